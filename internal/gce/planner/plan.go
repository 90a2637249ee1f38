// Package planner decides what a Service needs on GCE and which steps lead
// there. Everything in it is pure. A plan is made in five stages:
//
//   - Parse turns a Service into a Spec.
//   - resolve makes the choices that depend on the live resources, or refuses.
//   - build returns the resources as they should be at rest.
//   - transition orders the steps from the live resources to those.
//   - A filter then applies a policy to the finished plan.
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
	Config   model.Config
	Spec     Spec
	Nodes    NodeSet
	Observed model.Observed
	// NoAddressQuota and TakenIP are what only a refused reservation shows:
	// that the quota is used up, and that an internal IP is not free after all.
	NoAddressQuota bool
	TakenIP        netip.Addr
}

// Result is a plan and what it amounts to.
type Result struct {
	Steps loadbalancer.Plan[model.Action]
	// IP is the Service's IP after the plan. It is invalid while the server has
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
	// RetryAfter, unless zero, is when a later plan may have more to do.
	RetryAfter time.Duration

	// groupMembers are the steps that change the members of instance groups, and that no edit needs.
	groupMembers []stepID
}

// Plan returns the steps from what is observed to what is wanted, or a
// refusal. It can start from any state that a crash or a person leaves.
func Plan(in Input) (Result, error) {
	if in.Spec.Absent {
		return planDeletion(in), nil
	}
	chosen, err := resolve(in)
	if err != nil {
		return Result{}, err
	}
	result := planFor(chosen)
	return result, refuseInterruptions(result, in.Spec.Interruptions)
}

func planDeletion(in Input) Result {
	t := newTransition(resolveDeletion(in), model.Resources{})
	t.reserveBeforeDeletion()
	t.labelAddresses()
	t.sweep()
	return Result{Steps: t.steps}
}

func planFor(c choices) Result {
	wanted := build(c)
	t := newTransition(c, wanted)
	t.run()

	result := Result{
		Steps:        t.steps,
		IP:           c.front.ip,
		ChangesIP:    c.changesIP(),
		RetryAfter:   c.retryAfter(),
		groupMembers: t.groupMembers,
		Notices:      slices.Concat(c.Spec.Notices, c.notices, c.nodesLeftOut(), c.portsStillForwarded()),
	}
	for _, step := range t.steps.Interruptions() {
		notice := loadbalancer.Noticef(loadbalancer.ReasonInterrupting, "Traffic will be interrupted: %s", step)
		result.Notices = append(result.Notices, notice)
	}
	result.NoMembers = c.Spec.Members != model.KindInstanceGroup || !c.Config.UnmanagedGroups
	for _, key := range wanted.Keys() {
		if key.Base() == "" {
			result.Shared = append(result.Shared, key)
		}
		// Members of a group that was never read are unknown, not absent.
		backend, _ := model.Find[model.BackendService](wanted, key)
		unknown := slices.ContainsFunc(backend.Groups, func(group model.Key) bool { return !wanted.Has(group) })
		result.NoMembers = result.NoMembers && len(model.MembersOf(wanted[key])) == 0 && !unknown
	}
	result.AwaitsMembers = result.NoMembers && len(c.front.rules.add) > 0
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
