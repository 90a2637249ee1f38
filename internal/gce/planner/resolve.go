package planner

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// RetryInterval is how soon a zone or group that had to be left alone is looked at again.
const RetryInterval = 10 * time.Second

// choices is an Input with everything settled that the Spec leaves open.
type choices struct {
	Input
	// predecessors are the deleted Services of this one's name whose resources remain.
	predecessors []model.Base
	// requestedBy names the field that asks for Spec.Requested.
	requestedBy string
	front       frontEnd
	// check is zero for a legacy pool that is left without one.
	check model.Key
	// targets are the pools or backend services that carry traffic now, or are about to.
	targets []model.Key
	// partial leaves alone whatever is not wanted, and replaces no pool.
	partial bool
	// admitted is what the firewall lets in. It is the Spec's traffic, unless a change of ports has to wait.
	admitted model.Traffic
	// closed disables the firewall for clients, when nothing that it admits is wanted any more.
	closed  bool
	notices []loadbalancer.Notice
}

// A frontEnd is what one IP family has of its own: the IP, its reservation and its rules.
type frontEnd struct {
	// ip is invalid when the server is to choose a new one.
	ip         netip.Addr
	tier       model.Tier
	subnetwork cloudapi.Link
	// reserved says that an address holds the IP, and inUse that a rule of the Service's or its predecessor's does.
	reserved, inUse bool
	// shareable says that the IP can carry more than one rule.
	shareable bool

	rules layout
	// reserve is the address to create for the IP, if any.
	reserve *model.Address
}

// A targetKind is what differs between target pools and backend services.
type targetKind interface {
	// choose returns the targets, and points the rules that are to be added at them.
	choose(c choices, rules *layout) []model.Key
	// build adds the targets and their members to the wanted resources.
	build(c choices, wanted model.Resources)
	// prepare readies the targets for traffic, and takes nothing away.
	prepare(t *transition)
	// finish removes old members, and makes the changes that have to come last.
	finish(t *transition)
}

func (in Input) targetKind() targetKind {
	if in.Spec.Target == model.KindBackendService {
		return backendServices{}
	}
	return targetPools{}
}

// resolve settles everything that can be refused, before any step exists.
func resolve(in Input) (choices, error) {
	c := choices{Input: in, predecessors: in.findPredecessors(), admitted: in.Spec.Traffic}
	err := c.useNamedAddress()
	if err != nil {
		return c, err
	}
	c.front, err = c.chooseIP()
	if err != nil {
		return c, err
	}
	c.front.rules, err = c.layOutRules()
	if err != nil {
		return c, err
	}
	c.front.reserve = c.chooseReservation()
	c.check = c.chooseCheck()
	c.targets = c.targetKind().choose(c, &c.front.rules)
	c.notices = slices.Concat(c.notices, c.addressNotices(), c.reservationNotices())
	err = cmp.Or(c.checkShape(), c.checkTags())
	return c, err
}

// resolveDeletion lets a Service that goes in the middle of a takeover finish off its predecessor.
func resolveDeletion(in Input) choices {
	return choices{Input: in, predecessors: in.findPredecessors()}
}

func (c choices) changesIP() bool {
	leaves := func(rule model.ForwardingRule) bool { return rule.IP != c.front.ip }
	published := c.Spec.Published
	return len(c.front.rules.add) > 0 &&
		(published.IsValid() && published != c.front.ip || slices.ContainsFunc(c.front.rules.dropped(), leaves))
}

// retryAfter returns when something that the plan has to leave alone may have changed, or zero.
func (c choices) retryAfter() time.Duration {
	if c.Nodes.Incomplete() || len(c.Observed.Rejected[c.Spec.Members]) > 0 {
		return RetryInterval
	}
	if c.Spec.Members == model.KindInstanceGroup {
		return c.groupsRetryAfter()
	}
	return 0
}
