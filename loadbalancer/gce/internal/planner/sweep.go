package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// sweep removes whatever the plan has not kept, users before what they use.
// With nothing kept, that is the deletion of the balancer.
func (p *planner) sweep() {
	why := "no longer needed"
	if p.Want.Absent {
		why = "the Service needs no balancer"
	}
	removeOwn := func(after []stepID, kinds ...model.Kind) {
		for _, key := range p.live.Keys() {
			if slices.Contains(kinds, key.Kind) && key.Base() == p.Want.Base && !p.kept[key] {
				p.remove(key, why, after...)
			}
		}
	}

	removeOwn(p.everythingSoFar(), model.KindRule)
	unruled := p.everythingSoFar()
	removeOwn(unruled, model.KindPool, model.KindBackend)
	for _, backend := range model.All(p.live, func(b model.Backend) bool { return !p.owns(b) && p.unused(b.Key()) }) {
		p.removeShared(backend.Key(), backend.Key(), unruled)
	}
	p.releaseAddresses(why, unruled)

	untargeted := slices.Concat(unruled, p.stepsOnKinds(model.KindPool, model.KindBackend))
	removeOwn(untargeted, model.KindFirewall, model.KindLegacyCheck)
	p.sweepGroups(untargeted)
	for _, kind := range []model.Kind{model.KindLegacyCheck, model.KindCheck} {
		p.sweepNodeCheck(p.Config.NodeCheck(kind), untargeted)
	}
	removeOwn(slices.Concat(untargeted, p.stepsOnKinds(model.KindGroup)), model.KindCheck)
	p.keepChecksAsTrace()
}

// unused reports whether no one will use a shared resource after this plan.
func (p *planner) unused(key model.Key) bool {
	return !p.kept[key] && !p.usedByOthers(key)
}

func (p *planner) usedByOthers(key model.Key) bool {
	return slices.ContainsFunc(p.Observed.Users[key], func(user model.Key) bool {
		_, changed := p.last[user]
		return !changed || p.live.Has(user)
	})
}

func (p *planner) removeShared(key, guard model.Key, after []stepID) {
	p.remove(key, "its last user is gone", after...).Action.Guard = guard
}

// sweepNodeCheck removes a shared check, its firewall first. A firewall that
// is there without its check was left by upstream, and stays until a deletion.
func (p *planner) sweepNodeCheck(check model.Key, after []stepID) {
	firewall := model.ProbeFirewall(check)
	if !p.unused(check) {
		return
	}
	if p.live.Has(firewall) && (p.live.Has(check) || p.Want.Absent) {
		p.removeShared(firewall, check, after)
	}
	if p.live.Has(check) {
		p.removeShared(check, check, slices.Concat(after, p.stepsOn(firewall), p.stepsOnKinds(model.KindGroup)))
	}
}

// sweepGroups removes the instance groups with the last internal balancer.
// ingress-gce makes them too, so it takes a trace of such a balancer of ours.
func (p *planner) sweepGroups(after []stepID) {
	shared := p.Config.NodeCheck(model.KindCheck)
	trace := p.live.Has(p.Want.Base.Key(model.KindCheck)) || p.live.Has(shared) && p.unused(shared)
	if p.Config.UnmanagedGroups || p.Want.Internal && !p.Want.Absent || !p.Want.Internal && !trace {
		return
	}
	for _, group := range model.All(p.live, func(g model.Group) bool { return !g.NamedPorts && p.unused(g.Key()) }) {
		p.removeShared(group.Key(), group.Key(), after)
	}
}

// keepChecksAsTrace leaves internal checks to the next plan when this one
// removes a backend service. Two Services that leave at once each see the
// other using the groups, and the check makes the slower one look again.
func (p *planner) keepChecksAsTrace() {
	removes := func(s step, kind model.Kind) bool {
		return s.Action.Op == model.Delete && s.Action.Resource.Key().Kind == kind
	}
	if slices.ContainsFunc(p.steps, func(s step) bool { return removes(s, model.KindBackend) }) {
		for id, s := range p.steps {
			p.steps[id].Tentative = s.Tentative || removes(s, model.KindCheck)
		}
	}
}

// releaseAddresses releases what was reserved for this Service, or for one
// that is gone, unless another Service uses or names the IP, or a VM has it.
func (p *planner) releaseAddresses(why string, after []stepID) {
	for _, address := range model.All(p.live, func(a model.Address) bool { return p.owns(a) || p.Observed.Abandoned[a.Key()] }) {
		if p.kept[address.Key()] || address.IP == p.ip.addr || p.othersNeed(address.IP) || address.Occupied() {
			continue
		}
		if p.owns(address) {
			p.remove(address.Key(), why, after...)
		} else {
			p.remove(address.Key(), "its Service and its last user are gone", after...)
		}
	}
}
