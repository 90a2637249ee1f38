package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// maxGroupSize is the upstream provider's limit, which ingress-gce keeps too.
const maxGroupSize = 1000

// acceptsBackend reports whether an internal rule may stay on its backend
// service. The API cannot point it at another.
func (p *planner) acceptsBackend(rule model.Rule) bool {
	key := p.Config.KeyOf(rule.Target)
	switch {
	case p.Want.ShareBackend:
		return key == p.Config.SharedBackend(rule.Protocol, p.Want.Affinity)
	case key == p.Want.Base.Key(model.KindBackend):
		return true
	default:
		exact := p.Want.Interruptions == Allowed && len(p.Want.Traffic) == 1
		return !exact && key == p.Want.Base.FurtherBackend(rule.Protocol)
	}
}

// chooseBackends gives each protocol a backend service: its rule's, else the
// usual one unless the other protocol has that.
func (p *planner) chooseBackends() map[model.Protocol]model.Key {
	chosen := map[model.Protocol]model.Key{}
	usual := p.Want.Base.Key(model.KindBackend)
	var usualFor model.Protocol
	for _, rule := range p.rules.keep {
		if chosen[rule.Protocol] = p.Config.KeyOf(rule.Target); chosen[rule.Protocol] == usual {
			usualFor = rule.Protocol
		}
	}
	if live, _ := model.Find[model.Backend](p.live, usual); usualFor == "" && p.Want.Traffic[live.Protocol] != nil {
		usualFor = live.Protocol
	}
	for _, protocol := range p.Want.Traffic.Protocols() {
		switch _, settled := chosen[protocol]; {
		case settled:
		case p.Want.ShareBackend:
			chosen[protocol] = p.Config.SharedBackend(protocol, p.Want.Affinity)
		case usualFor == "" || usualFor == protocol:
			chosen[protocol], usualFor = usual, protocol
		default:
			chosen[protocol] = p.Want.Base.FurtherBackend(protocol)
		}
	}
	return chosen
}

func (p *planner) prepareBackends() {
	p.rules.backends = p.chooseBackends()
	groups := p.fillGroups()
	ready := slices.Concat(p.stepsOn(groups...), p.stepsOn(p.check, model.ProbeFirewall(p.check)))

	protocols := map[model.Key]model.Protocol{}
	for protocol, key := range p.rules.backends {
		protocols[key], p.targets = protocol, append(p.targets, key)
	}
	for _, rule := range p.rules.keep {
		p.targets = append(p.targets, p.Config.KeyOf(rule.Target))
	}
	p.targets = model.KeySet(p.targets)
	for _, key := range p.targets {
		// A live protocol changes only once the rules that use it are gone.
		backend, exists := model.Find[model.Backend](p.live, key)
		if !exists {
			backend = model.Backend{Name: key.Name, Protocol: protocols[key]}
			if !p.Want.ShareBackend {
				backend.Description = model.Owner{Service: p.Want.Owner.Service}.Description()
			}
		}
		backend.Affinity, backend.Check = p.Want.Affinity, p.Config.Link(p.check)
		backend.Groups = model.KeySet(backend.Groups, groups)
		ensure(p, backend, ready...)
	}
}

// groupMembers returns the VMs that belong in the groups: as upstream, those of
// the cluster's subnetwork, and in a crowded zone the first by name.
func (p *planner) groupMembers() (all []model.VM, byZone map[string][]model.VM) {
	byZone = map[string][]model.VM{}
	for _, vm := range model.Without(p.Fleet.Members, p.Fleet.otherSubnet) {
		if zone := vm.Zone(); len(byZone[zone]) < maxGroupSize {
			all, byZone[zone] = append(all, vm), append(byZone[zone], vm)
		}
	}
	return all, byZone
}

// fillGroups returns the groups that hold nodes, and puts the nodes in them.
func (p *planner) fillGroups() []model.Key {
	all, byZone := p.groupMembers()
	var keys []model.Key
	if p.Config.UnmanagedGroups {
		for _, group := range model.All(p.live, func(g model.Group) bool { return byZone[g.Zone] != nil }) {
			keys = append(keys, group.Key())
		}
		return keys
	}
	for len(all) > 0 {
		group := model.Group{Zone: all[0].Zone(), Name: p.Config.GroupName()}
		// The check comes first and goes last: it shows that groups may be left over.
		if !p.live.Has(group.Key()) {
			create(p, group, p.stepsOn(p.check)...).Why = "the zone has nodes"
		}
		p.addMembers(group.Key(), byZone[group.Zone])
		p.kept[group.Key()] = true
		keys, all = append(keys, group.Key()), all[len(byZone[group.Zone]):]
	}
	return keys
}

// drainGroups removes nodes from their groups, and only then detaches the
// empty ones: leaving a group drains connections, and detaching it cuts them.
func (p *planner) drainGroups(backends []model.Key, after []stepID) {
	staying, byZone := p.groupMembers()
	if len(staying) == 0 {
		return
	}
	var idle []model.Key
	for _, group := range model.All(p.live, func(model.Group) bool { return true }) {
		if !p.Config.UnmanagedGroups {
			p.removeMembers(group.Key(), staying, after...)
		}
		if byZone[group.Zone] == nil && len(model.MembersOf(p.live[group.Key()])) == 0 {
			idle = append(idle, group.Key())
		}
	}
	for _, key := range backends {
		backend, _ := model.Find[model.Backend](p.live, key)
		backend.Groups = slices.DeleteFunc(slices.Clone(backend.Groups), func(group model.Key) bool { return slices.Contains(idle, group) })
		patch(p, backend, p.stepsOn(idle...)...)
	}
}
