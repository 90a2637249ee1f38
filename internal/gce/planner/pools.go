package planner

import (
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	maxMembersOnInsert = 200
	// healthSample bounds a wait's reads: the API reports one member a call.
	healthSample = 10
)

// targetPools is the targetKind of classic external balancers.
type targetPools struct{}

// choose takes the pools that rules point at, or the usual pool if there are none.
func (targetPools) choose(c choices, rules *layout) []model.Key {
	usual := c.Spec.Base.Key(model.KindTargetPool)
	targets := slices.DeleteFunc([]model.Key{usual, c.Spec.Base.SwapPool()}, func(key model.Key) bool {
		return !c.live().Has(key) || len(c.rulesTo(c.live(), key)) == 0
	})
	if len(targets) == 0 {
		targets = []model.Key{usual}
	}
	for i := range rules.add {
		rules.add[i].Target = c.Config.Link(targets[0])
	}
	c.orderAndName(rules)
	return targets
}

func (targetPools) build(c choices, wanted model.Resources) {
	serving := model.MembersOf(c.live()[c.targets[0]])
	members := c.Nodes.Members
	if eligible := c.withoutRejected(members); len(eligible) < len(members) {
		members = model.Set(eligible, model.Common(members, serving))
	}
	if len(members) == 0 || len(serving) > 0 && c.firewallAdmitsNoNode() {
		// The last members stay: having no usable node is more likely a fault than a wish.
		members = serving
	}
	wanted.Add(model.TargetPool{
		Name: string(c.Spec.Base), Owner: c.Spec.Owner, Affinity: c.Spec.Affinity, Check: c.checkLink(),
		Members: c.Nodes.atRest(serving, members),
	})
}

func (targetPools) prepare(t *transition) {
	wanted := t.wantedPool()
	if len(t.rulesTo(t.state, t.targets[0])) == 0 {
		t.removeIfAffinityDiffers(t.targets[0])
	}
	if first := t.membersWithPods(); len(first) > 0 {
		t.preparePool(t.targets[0], first)
		return
	}
	for _, key := range t.targets {
		members := model.MembersOf(t.state[key])
		if t.resumesLocalSwap() && len(members) > 0 && len(model.Without(wanted.Members, members)) > 0 {
			// New members must wait until the probes have shown which of the present ones have a pod.
			t.awaitHealth(key, members, nil)
		}
		t.preparePool(key, wanted.Members)
	}
}

// membersWithPods returns the members with which a pool takes over from endpoint groups
// under policy Local. See moveRulesTo for why it does not start with all.
func (t *transition) membersWithPods() []model.VM {
	if !t.Spec.Local || t.partial || !t.changesBackend() {
		return nil
	}
	var members []model.VM
	for _, group := range t.ownEndpointGroups() {
		members = model.Set(members, group.Members)
	}
	return model.Common(members, t.wantedPool().Members)
}

func (targetPools) finish(t *transition) {
	if first := t.membersWithPods(); len(first) > 0 && len(first) < len(t.wantedPool().Members) {
		t.awaitHealth(t.targets[0], first, t.stepsOnKinds(model.KindForwardingRule))
		t.addMembers(t.targets[0], t.wantedPool().Members)
	}
	added := t.memberSteps()
	t.optionally(true, func() {
		for _, key := range t.targets {
			t.removeMembers(key, t.wantedPool().Members, added...)
		}
	})
	t.narrowFirewalls()
	if !t.partial {
		t.switchAffinity()
	}
}

func (t *transition) wantedPool() model.TargetPool {
	pool, _ := model.Find[model.TargetPool](t.wanted, t.Spec.Base.Key(model.KindTargetPool))
	return pool
}

// resumesLocalSwap reports whether a change of affinity or backend under policy Local
// was cut short, which leaves pools with only the members that were healthy.
func (in Input) resumesLocalSwap() bool {
	return in.Spec.Local && (in.live().Has(in.Spec.Base.SwapPool()) || in.live().Has(in.Spec.Base.ExternalBackend()))
}

// rulesTo returns the Service's rules that point at a target.
func (in Input) rulesTo(resources model.Resources, target model.Key) []model.ForwardingRule {
	link := in.Config.Link(target)
	return model.All(resources, func(rule model.ForwardingRule) bool { return rule.Target == link && in.owns(rule) })
}

func (t *transition) preparePool(key model.Key, members []model.VM, after ...stepID) {
	wanted := t.wantedPool()
	pool, exists := model.Find[model.TargetPool](t.state, key)
	if !exists {
		wanted.Name, wanted.Members = key.Name, slices.Clip(members[:min(len(members), maxMembersOnInsert)])
		create(t, wanted, slices.Concat(after, t.stepsOn(t.check))...)
	} else if pool.Check != wanted.Check {
		// A pool holds one check. In between it has none, and sends to every member.
		probed := t.stepsOn(t.check, t.probeFirewall())
		pool.Check = cloudapi.Link{}
		update(t, model.DetachCheck, pool, probed...)
		pool.Check = wanted.Check
		update(t, model.AttachCheck, pool, probed...)
	}
	serves := len(model.Without(pool.Members, members)) < len(pool.Members)
	t.optionally(serves, func() { t.addMembers(key, members) })
}

func (t *transition) removeIfAffinityDiffers(key model.Key) {
	if pool, exists := model.Find[model.TargetPool](t.state, key); exists && pool.Affinity != t.Spec.Affinity {
		why := fmt.Sprintf("sessionAffinity %s -> %s cannot be changed in place", pool.Affinity, t.Spec.Affinity)
		t.remove(key, why, t.stepsOnKinds(model.KindForwardingRule)...)
	}
}

// switchAffinity ends with every rule on the usual pool, and that with the
// wanted affinity. A pool's affinity is fixed, so another serves meanwhile.
func (t *transition) switchAffinity() {
	wanted := t.wantedPool()
	usual := wanted.Key()
	pool, _ := model.Find[model.TargetPool](t.state, usual)
	if pool.Affinity != wanted.Affinity && len(t.rulesTo(t.state, usual)) > 0 {
		t.moveRulesTo(t.Spec.Base.SwapPool())
	}
	t.removeIfAffinityDiffers(usual)
	if len(t.rulesTo(t.state, usual)) == len(t.front.rules.keep)+len(t.front.rules.add) {
		return
	}
	first := t.moveRulesTo(usual)
	if len(model.Without(wanted.Members, first)) > 0 {
		t.awaitHealth(usual, first, t.stepsOnKinds(model.KindForwardingRule))
		t.addMembers(usual, wanted.Members)
	}
}

// moveRulesTo points every rule at a pool, and returns the members it was given.
//
// A pool may get no probe until a rule points at it, and one with no healthy
// member sends to all. With policy Local that would include nodes without a
// pod, so the pool starts with the members that are healthy now.
func (t *transition) moveRulesTo(key model.Key) []model.VM {
	members, healthy := t.wantedPool().Members, t.Observed.Healthy
	if len(healthy) == 0 && t.resumesLocalSwap() {
		healthy = model.MembersOf(t.live()[t.Spec.Base.SwapPool()])
	}
	healthy = model.Common(members, healthy)
	if len(healthy) > 0 {
		members = healthy
	}
	ready := t.everythingSoFar()
	t.preparePool(key, members, ready...)
	t.removeMembers(key, t.wantedPool().Members)
	t.awaitHealth(key, members, ready)
	for _, rule := range model.All(t.state, func(rule model.ForwardingRule) bool { return t.owns(rule) }) {
		rule.Target = t.Config.Link(key)
		update(t, model.SetTarget, rule, t.stepsOn(key)...)
	}
	return members
}

func (t *transition) awaitHealth(key model.Key, members []model.VM, after []stepID) {
	t.add(step{
		Verb:     loadbalancer.Await,
		Why:      "until its members pass their health check, or for a bounded time",
		Additive: true,
		Action: model.Action{
			Op: model.AwaitHealth, Resource: t.state[key], Members: members[:min(len(members), healthSample)],
		},
	}, after...)
}

// NeedsHealth returns the pool whose healthy members a plan would use, if any.
func NeedsHealth(cfg model.Config, spec Spec, live model.Resources) (model.TargetPool, bool) {
	if spec.Local && spec.Target == model.KindTargetPool {
		for _, rule := range model.All(live, func(rule model.ForwardingRule) bool {
			return rule.Key().Base() == spec.Base
		}) {
			pool, found := model.Find[model.TargetPool](live, cfg.KeyOf(rule.Target))
			if found && (pool.Affinity != spec.Affinity || pool.Key() == spec.Base.SwapPool()) {
				return pool, true
			}
		}
	}
	return model.TargetPool{}, false
}
