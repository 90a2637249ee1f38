package planner

import (
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

const (
	maxMembersOnInsert = 200
	// healthSample bounds a wait's reads: the API reports one member a call.
	healthSample = 10
)

// preparePools readies the pools that rules point at, or the usual pool if
// there are none.
func (p *planner) preparePools() {
	usual := p.Want.Base.Key(model.KindPool)
	for _, key := range []model.Key{usual, p.Want.Base.SwapPool()} {
		if p.live.Has(key) && len(p.rulesOn(key)) > 0 {
			p.targets = append(p.targets, key)
		}
	}
	if len(p.targets) == 0 {
		p.removeIfAffinityDiffers(usual)
		p.targets = []model.Key{usual}
	}
	for _, key := range p.targets {
		// The pool may be too new to tell nodes with a pod from those about to join.
		if members := model.MembersOf(p.live[key]); p.resumesLocalSwap() && len(members) > 0 && len(model.Without(p.Fleet.Members, members)) > 0 {
			p.awaitHealth(key, members, nil)
		}
		p.preparePool(key, p.Fleet.Members)
	}
	p.kept[usual] = true
}

// resumesLocalSwap reports whether a change of affinity under policy Local was
// cut short, which leaves pools with only the members that were healthy.
func (p *planner) resumesLocalSwap() bool {
	return p.Want.Local && p.Observed.Resources.Has(p.Want.Base.SwapPool())
}

func (p *planner) rulesOn(target model.Key) []model.Rule {
	return slices.DeleteFunc(p.ownRules(), func(rule model.Rule) bool { return rule.Target != p.Config.Link(target) })
}

func (p *planner) preparePool(key model.Key, members []model.VM, after ...stepID) {
	var check cloudapi.Link
	if p.check != (model.Key{}) {
		check = p.Config.Link(p.check)
	}
	pool, exists := model.Find[model.Pool](p.live, key)
	if !exists {
		create(p, model.Pool{
			Name: key.Name, Owner: p.Want.Owner, Affinity: p.Want.Affinity, Check: check,
			Members: slices.Clip(members[:min(len(members), maxMembersOnInsert)]),
		}, slices.Concat(after, p.stepsOn(p.check))...)
	} else if pool.Check != check {
		// A pool holds one check. In between it has none, and sends to every member.
		probed := p.stepsOn(p.check, model.ProbeFirewall(p.check))
		pool.Check = cloudapi.Link{}
		update(p, model.DetachCheck, pool, probed...)
		pool.Check = check
		update(p, model.AttachCheck, pool, probed...)
	}
	p.addMembers(key, members)
}

func (p *planner) removeIfAffinityDiffers(key model.Key) {
	if pool, exists := model.Find[model.Pool](p.live, key); exists && pool.Affinity != p.Want.Affinity {
		why := fmt.Sprintf("sessionAffinity %s -> %s cannot be changed in place", pool.Affinity, p.Want.Affinity)
		p.remove(key, why, p.stepsOnKinds(model.KindRule)...)
	}
}

// settleAffinity ends with every rule on the usual pool, and that with the
// wanted affinity. A pool's affinity is fixed, so another serves meanwhile.
func (p *planner) settleAffinity() {
	usual := p.Want.Base.Key(model.KindPool)
	if pool, _ := model.Find[model.Pool](p.live, usual); pool.Affinity != p.Want.Affinity && len(p.rulesOn(usual)) > 0 {
		p.moveRulesTo(p.Want.Base.SwapPool())
	}
	p.removeIfAffinityDiffers(usual)
	if len(p.rulesOn(usual)) == len(p.ownRules()) {
		return
	}
	first := p.moveRulesTo(usual)
	if len(model.Without(p.Fleet.Members, first)) > 0 {
		p.awaitHealth(usual, first, p.stepsOnKinds(model.KindRule))
		p.addMembers(usual, p.Fleet.Members)
	}
}

// moveRulesTo points every rule at a pool, and returns the members it was given.
//
// A pool may get no probe until a rule points at it, and one with no healthy
// member sends to all. With policy Local that would include nodes without a
// pod, so the pool starts with the members that are healthy now.
func (p *planner) moveRulesTo(key model.Key) []model.VM {
	// A member that is in doubt is not removed, so it moves along.
	serving := model.MembersOf(p.Observed.Resources[p.targets[0]])
	members := model.Set(p.Fleet.Members, model.Without(serving, p.Fleet.leaving(serving, p.Fleet.Members)))
	healthy := p.Observed.Healthy
	if len(healthy) == 0 && p.resumesLocalSwap() {
		healthy = model.MembersOf(p.Observed.Resources[p.Want.Base.SwapPool()])
	}
	if healthy = model.Without(members, model.Without(members, healthy)); len(healthy) > 0 {
		members = healthy
	}
	ready := p.everythingSoFar()
	p.preparePool(key, members, ready...)
	p.removeMembers(key, p.Fleet.Members)
	p.awaitHealth(key, members, ready)
	for _, rule := range p.ownRules() {
		rule.Target = p.Config.Link(key)
		update(p, model.SetTarget, rule, p.stepsOn(key)...)
	}
	return members
}

func (p *planner) awaitHealth(key model.Key, members []model.VM, after []stepID) {
	p.add(step{
		Verb: loadbalancer.Await, Why: "until its members pass their health check, or for a bounded time", Additive: true,
		Action: model.Action{Op: model.AwaitHealth, Resource: p.live[key], Members: members[:min(len(members), healthSample)]},
	}, after...)
}

// NeedsHealth returns the pool whose healthy members a plan would use, if any.
func NeedsHealth(cfg model.Config, want Desired, live model.Resources) (model.Pool, bool) {
	if want.Local && !want.Internal {
		for _, rule := range model.All(live, func(rule model.Rule) bool { return rule.Key().Base() == want.Base }) {
			pool, found := model.Find[model.Pool](live, cfg.KeyOf(rule.Target))
			if found && (pool.Affinity != want.Affinity || pool.Key() == want.Base.SwapPool()) {
				return pool, true
			}
		}
	}
	return model.Pool{}, false
}
