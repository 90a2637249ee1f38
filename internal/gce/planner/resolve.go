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

// choices is one family's Input with everything settled that the Spec leaves open.
type choices struct {
	Input
	// predecessors are the deleted Services of this one's name whose resources remain.
	predecessors []model.Base
	// claimed holds the IPs of every family's front end.
	claimed []netip.Addr
	// requestedBy names the field that asks for Spec.Requested.
	requestedBy string
	front       frontEnd
	// check is zero for a legacy pool that is left without one.
	check model.Key
	// targets are the pools or backend services that carry traffic now, or are about to.
	targets []model.Key
	// partial is set by PlanSafeParts. It leaves alone whatever is not wanted, and replaces no pool.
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

// A targetKind is what differs between target pools and the two kinds of backend service.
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
	switch {
	case in.Spec.UsesEndpointGroups():
		return endpointServices{}
	case in.Spec.IsInternal():
		return backendServices{}
	default:
		return targetPools{}
	}
}

// resolve chooses each family's IP, rules and targets, or refuses them, before any step exists.
func resolve(in Input) ([]choices, error) {
	var families []choices
	var claimed []netip.Addr
	predecessors := in.findPredecessors()
	for _, family := range in.Spec.Families {
		c := choices{Input: in.forFamily(family), predecessors: predecessors, admitted: in.Spec.Traffic}
		err := c.useNamedAddress()
		if err == nil {
			c.front, err = c.chooseIP()
		}
		if err != nil {
			return nil, err
		}
		families, claimed = append(families, c), append(claimed, c.front.ip)
	}
	for i := range families {
		families[i].claimed = claimed
		if err := families[i].resolveRules(); err != nil {
			return nil, err
		}
	}
	return withAllTargets(families), nil
}

func (c *choices) resolveRules() (err error) {
	c.front.rules, err = c.layOutRules()
	if err != nil {
		return err
	}
	c.front.reserve = c.chooseReservation()
	c.check = c.chooseCheck()
	c.targets = c.targetKind().choose(*c, &c.front.rules)
	c.notices = slices.Concat(c.notices, c.addressNotices(), c.reservationNotices(), c.familyNotices())
	return cmp.Or(c.checkIPv6(), c.checkShape(), c.checkTags())
}

// withAllTargets gives each front end the other's targets too, since they are made for both at once.
func withAllTargets(families []choices) []choices {
	if len(families) > 1 {
		targets := model.KeySet(families[0].targets, families[1].targets)
		families[0].targets, families[1].targets = targets, targets
	}
	return families
}

// resolveDeletion lets a Service that goes in the middle of a takeover finish off its predecessor.
func resolveDeletion(in Input) choices {
	return choices{Input: in.forFamily(model.IPv4), predecessors: in.findPredecessors(), claimed: in.Spec.IPs()}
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
	switch c.Spec.Members {
	case model.KindInstanceGroup:
		return c.groupsRetryAfter()
	case model.KindEndpointGroup:
		return c.endpointsRetryAfter()
	default:
		return 0
	}
}
