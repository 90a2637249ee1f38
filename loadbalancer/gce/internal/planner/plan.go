package planner

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// Input is everything that a plan depends on.
type Input struct {
	Config   model.Config
	Want     Desired
	Fleet    Fleet
	Observed model.Observed
	// NoAddressQuota and TakenIP are what only a refused reservation can teach:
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
}

// Plan returns the steps from what is observed to what is wanted, or a
// refusal. It can start from any state that a crash or a person leaves.
func Plan(in Input) (Result, error) {
	p := newPlanner(in)
	if in.Want.Absent {
		p.sweep()
		return p.result(), nil
	}
	if err := p.decide(); err != nil {
		return Result{}, err
	}

	// Make: nothing here takes traffic away.
	p.reserveIPs()
	p.prepareProbes()
	p.admitNewNodes()
	if in.Want.Internal {
		p.prepareBackends()
	} else {
		p.preparePools()
	}
	// Switch.
	p.changeRules()
	p.settleTrafficFirewall()
	// Break.
	p.dropRules()
	p.removeOldNodes()
	p.narrowFirewalls()
	if !in.Want.Internal {
		p.settleAffinity()
	}
	keepDeny := p.wantsDeny()
	p.sweep()
	if keepDeny {
		p.settleDeny()
	}
	return p.result(), p.weighInterruptions()
}

// Upkeep plans only for changes of nodes, on whatever balancer exists. It is
// for a Service whose edit is refused or fails: that keeps serving, so it must
// keep following the cluster.
func Upkeep(in Input) Result {
	p := newPlanner(in)
	p.Want.Notices = nil
	p.adoptLiveTargets()
	p.admitNewNodes()
	for _, key := range p.targets {
		if key.Kind == model.KindPool {
			p.addMembers(key, p.Fleet.Members)
			continue
		}
		backend, _ := model.Find[model.Backend](p.live, key)
		backend.Groups = model.KeySet(backend.Groups, p.fillGroups())
		patch(p, backend, p.stepsOn(backend.Groups...)...)
	}
	p.removeOldNodes()
	return p.result()
}

// A planner adds steps in order, and applies each to its own copy of the
// observed state, so that later decisions see the earlier ones.
type planner struct {
	Input
	steps   loadbalancer.Plan[model.Action]
	notices []loadbalancer.Notice
	live    model.Resources
	// last is the latest step on each resource; steps on one resource never overlap.
	last map[model.Key]loadbalancer.StepID
	// kept holds what must exist at the end. The sweep removes the rest.
	kept map[model.Key]bool

	ip    choice
	rules layout
	// check is zero for a legacy pool that is left without one.
	check model.Key
	// targets are the pools or backend services that carry traffic.
	targets []model.Key
}

func newPlanner(in Input) *planner {
	return &planner{
		Input: in, live: maps.Clone(in.Observed.Resources),
		last: map[model.Key]loadbalancer.StepID{}, kept: map[model.Key]bool{},
	}
}

// decide settles everything that can be refused, before any step exists.
func (p *planner) decide() (err error) {
	if p.ip, err = p.chooseIP(); err != nil {
		return err
	}
	if p.rules, err = p.layOutRules(); err != nil {
		return err
	}
	p.check = p.chooseCheck()
	return p.checkTags()
}

func (p *planner) weighInterruptions() error {
	var causes []string
	for _, step := range p.steps.Interruptions() {
		causes = append(causes, step.String())
	}
	if len(causes) > 0 && p.Want.Interruptions == Never {
		return loadbalancer.Refusef(loadbalancer.ReasonInterruptionRefused,
			"this change would interrupt traffic, and annotation %s is %s: undo the change or lift the annotation (%s)",
			annotationInterruptions, Never, strings.Join(causes, ", "))
	}
	return nil
}

func (p *planner) result() Result {
	result := Result{Steps: p.steps, IP: p.ip.addr, Notices: slices.Concat(p.Want.Notices, p.notices)}
	for _, step := range p.steps.Interruptions() {
		result.Notices = append(result.Notices, loadbalancer.Noticef(loadbalancer.ReasonInterrupting, "Traffic will be interrupted: %s", step))
	}
	for key := range p.kept {
		if key.Base() == "" {
			result.Shared = append(result.Shared, key)
		}
	}
	result.Shared = model.KeySet(result.Shared)
	if len(p.rules.add) > 0 {
		result.ChangesIP = p.Want.Published.IsValid() && p.Want.Published != p.ip.addr ||
			slices.ContainsFunc(p.rules.drop, func(rule model.Rule) bool { return rule.IP != p.ip.addr })
	}
	return result
}

func (p *planner) notify(reason loadbalancer.Reason, format string, args ...any) {
	p.notices = append(p.notices, loadbalancer.Noticef(reason, format, args...))
}

func (p *planner) owns(resource model.Resource) bool { return resource.Key().Base() == p.Want.Base }

func (p *planner) ownRules() []model.Rule {
	return model.All(p.live, func(rule model.Rule) bool { return p.owns(rule) })
}

// adoptLiveTargets takes the balancer as its rules show it.
func (p *planner) adoptLiveTargets() {
	for _, rule := range p.ownRules() {
		key := p.Config.KeyOf(rule.Target)
		if !p.live.Has(key) {
			continue
		}
		p.targets = model.KeySet(p.targets, []model.Key{key})
		switch target := p.live[key].(type) {
		case model.Pool:
			p.check = p.Config.KeyOf(target.Check)
		case model.Backend:
			p.check = p.Config.KeyOf(target.Check)
		}
	}
}
