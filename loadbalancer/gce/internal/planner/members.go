package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

const maxMembersPerCall = 1000

// addMembers adds to a pool or group those of the VMs that it lacks, once the
// firewalls admit them.
func (p *planner) addMembers(key model.Key, wanted []model.VM) {
	after := p.stepsOnKinds(model.KindFirewall)
	for batch := range slices.Chunk(model.Without(wanted, model.MembersOf(p.live[key])), maxMembersPerCall) {
		p.changeMembers(key, model.AddMembers, batch, after)
	}
}

func (p *planner) removeMembers(key model.Key, staying []model.VM, after ...stepID) {
	for batch := range slices.Chunk(p.Fleet.leaving(model.MembersOf(p.live[key]), staying), maxMembersPerCall) {
		p.changeMembers(key, model.RemoveMembers, batch, after)
	}
}

func (p *planner) changeMembers(key model.Key, op model.Op, batch []model.VM, after []stepID) {
	var change struct {
		Added   []model.VM `diff:"instances added"`
		Removed []model.VM `diff:"instances removed"`
	}
	members := model.MembersOf(p.live[key])
	if op == model.AddMembers {
		change.Added, members = batch, model.Set(members, batch)
	} else {
		change.Removed, members = batch, model.Without(members, batch)
	}
	p.add(step{
		Verb: loadbalancer.Update, Differences: loadbalancer.Describe(change), Additive: op == model.AddMembers,
		Action: model.Action{Op: op, Resource: model.WithMembers(p.live[key], members), Members: batch},
	}, after...)
}

// removeOldNodes takes nodes away once their successors are in place.
func (p *planner) removeOldNodes() {
	added := p.stepsOnKinds(model.KindPool, model.KindGroup, model.KindBackend)
	var backends []model.Key
	for _, key := range p.targets {
		if key.Kind == model.KindPool {
			p.removeMembers(key, p.Fleet.Members, added...)
		} else {
			backends = append(backends, key)
		}
	}
	if len(backends) > 0 {
		p.drainGroups(backends, added)
	}
}

// nodesAreLeaving reports whether some live member is about to be removed.
func (p *planner) nodesAreLeaving() bool {
	for key, resource := range p.live {
		if (key.Kind == model.KindGroup || p.owns(resource)) &&
			len(p.Fleet.leaving(model.MembersOf(resource), p.Fleet.Members)) > 0 {
			return true
		}
	}
	return false
}
