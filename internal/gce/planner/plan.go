// Package planner decides what a Service needs on GCE and which steps lead
// there. Everything in it is pure. A plan is made in five stages:
//
//   - Parse turns a Service into a Spec.
//   - resolve makes the choices that depend on the live resources, or refuses.
//     The backend is chosen first, since the other choices depend on it.
//   - build returns the resources as they should be at rest.
//   - transition orders the steps from the live resources to those.
//   - Filters apply a policy to the finished plan. Plan applies the one for
//     interruptions. Its caller applies those that depend on earlier attempts.
package planner

import (
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// Input is everything that a plan depends on.
type Input struct {
	Config    model.Config
	Spec      Spec
	Nodes     NodeSet
	Endpoints Endpoints
	Observed  model.Observed
	// NoAddressQuota and TakenIP are what only a refused reservation shows:
	// that the quota is used up, and that an internal IP is not free after all.
	NoAddressQuota bool
	TakenIP        netip.Addr

	// whole holds both families' resources once forFamily has narrowed Observed.
	whole model.Resources
}

// Result is a plan and what it amounts to.
type Result struct {
	Steps loadbalancer.Plan[model.Action]
	// IP is the Service's first IP after the plan. It is invalid while the server has
	// yet to choose it, and for a deletion.
	IP        netip.Addr
	ChangesIP bool
	// Shared lists the shared resources that the Service relies on.
	Shared []model.Key
	// Notices are to be told before the first step.
	Notices []loadbalancer.Notice
	// Waits names the parts of a refused edit that the plan leaves out.
	Waits []string
	// NoMembers says that no node will get traffic, and AwaitsMembers that the plan adds a rule even so.
	NoMembers, AwaitsMembers bool
	// Unfinished says that a deletion has to leave endpoint groups, which drain or are in a failing zone.
	Unfinished bool
	// RetryAfter, unless zero, is when a later plan may have more to do.
	RetryAfter time.Duration

	// groupMembers are the steps that change the members of instance groups, and that no edit needs.
	groupMembers []stepID
}

// Plan returns the steps from what is observed to what is wanted, or a
// refusal. It can start from any state that a crash or a person leaves.
func Plan(in Input) (Result, error) {
	in = in.withChosenBackend()
	if in.Spec.Absent {
		return planDeletion(in), nil
	}
	if err := in.checkBackend(); err != nil {
		return Result{}, err
	}
	families, err := resolve(in)
	if err != nil {
		return Result{}, err
	}
	result := planFor(in, families)
	if result.NoMembers && in.changesBackend() {
		return Result{}, loadbalancer.Refusef(loadbalancer.ReasonNodesLeftOut,
			"no node that can serve the Service can be a member of backend %s now, "+
				"so the balancer does not move to it yet", in.Spec.Backend)
	}
	result.Notices = slices.Concat(in.Spec.Notices, in.backendNotices(), result.Notices)
	return result, refuseInterruptions(result, in.Spec.Interruptions)
}

func planDeletion(in Input) Result {
	t := newTransition(in, model.Resources{}, resolveDeletion(in))
	t.eachFamily(t.reserveBeforeDeletion)
	t.eachFamily(t.labelAddresses)
	t.sweep()
	// The sweep keeps the regional health check for as long as any endpoint group remains.
	return Result{Steps: t.steps, Unfinished: t.state.Has(in.Spec.Base.Key(model.KindRegionHealthCheck))}
}

// planFor takes the choices for each family that is served.
func planFor(in Input, families []choices) Result {
	wanted, first := build(families), families[0]
	t := newTransition(in, wanted, families...)
	t.run()

	result := Result{Steps: t.steps, IP: first.front.ip, RetryAfter: first.retryAfter(), groupMembers: t.groupMembers}
	result.NoMembers = first.hasNoMembers(wanted)
	for _, c := range families {
		result.ChangesIP = result.ChangesIP || c.changesIP()
		result.AwaitsMembers = result.AwaitsMembers || result.NoMembers && len(c.front.rules.add) > 0
		result.Notices = append(result.Notices, c.notices...)
	}
	result.Notices = append(result.Notices, first.nodesLeftOut()...)
	for _, c := range families {
		result.Notices = append(result.Notices, c.portsStillForwarded()...)
	}
	for _, step := range t.steps.Interruptions() {
		notice := loadbalancer.Noticef(loadbalancer.ReasonInterrupting, "Traffic will be interrupted: %s", step)
		result.Notices = append(result.Notices, notice)
	}
	for _, key := range wanted.Keys() {
		if key.Base() == "" { // Its name is no Service's.
			result.Shared = append(result.Shared, key)
		}
	}
	return result
}

func (in Input) live() model.Resources { return in.Observed.Resources }

func (in Input) owns(resource model.Resource) bool {
	return in.Spec.Base != "" && resource.Key().Base() == in.Spec.Base
}

func (in Input) ownRules() []model.ForwardingRule {
	return model.All(in.live(), func(rule model.ForwardingRule) bool { return in.owns(rule) })
}

func (in Input) firewall(key model.Key) (model.Firewall, bool) {
	return model.Find[model.Firewall](in.live(), key)
}
