package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// backendServices is the targetKind of classic internal balancers.
type backendServices struct{}

// acceptsBackend reports whether an internal rule may stay on its backend
// service. The API cannot point it at another.
func (in Input) acceptsBackend(rule model.ForwardingRule) bool {
	key := in.Config.KeyOf(rule.Target)
	switch {
	case in.Spec.ShareBackend:
		return key == in.Config.SharedBackend(rule.Protocol, in.Spec.Affinity)
	case key == in.Spec.Base.Key(model.KindBackendService):
		return true
	default:
		exact := in.Spec.Interruptions == Allowed && len(in.Spec.Traffic) == 1 && !in.Spec.UsesEndpointGroups()
		return !exact && key == in.Spec.Base.FurtherBackend(rule.Protocol)
	}
}

// choose gives each protocol a backend service: its rule's, else the usual one unless the other protocol has that.
func (backendServices) choose(c choices, rules *layout) []model.Key {
	var targets []model.Key
	chosen := map[model.Protocol]model.Key{}
	usual := c.Spec.Base.Key(model.KindBackendService)
	var usualFor model.Protocol
	for _, rule := range slices.DeleteFunc(slices.Clone(rules.keep), c.hasForeignTarget) {
		key := c.Config.KeyOf(rule.Target)
		chosen[rule.Protocol], targets = key, append(targets, key)
		if key == usual {
			usualFor = rule.Protocol
		}
	}
	live, _ := model.Find[model.BackendService](c.live(), usual)
	if usualFor == "" && c.Spec.Traffic[live.Protocol] != nil {
		usualFor = live.Protocol
	}
	for i, rule := range rules.add {
		switch _, settled := chosen[rule.Protocol]; {
		case settled:
		case c.Spec.ShareBackend:
			chosen[rule.Protocol] = c.Config.SharedBackend(rule.Protocol, c.Spec.Affinity)
		case usualFor == "" || usualFor == rule.Protocol:
			chosen[rule.Protocol], usualFor = usual, rule.Protocol
		default:
			chosen[rule.Protocol] = c.Spec.Base.FurtherBackend(rule.Protocol)
		}
		rules.add[i].Target, targets = c.Config.Link(chosen[rule.Protocol]), append(targets, chosen[rule.Protocol])
	}
	c.orderAndName(rules)
	return model.KeySet(targets)
}

func (backendServices) build(c choices, wanted model.Resources) {
	groups := c.planGroups()
	for _, group := range groups.all() {
		wanted.Add(group)
	}
	for _, rule := range slices.Concat(c.front.rules.keep, c.front.rules.add) {
		key := c.Config.KeyOf(rule.Target)
		if !slices.Contains(c.targets, key) {
			continue
		}
		backend, exists := model.Find[model.BackendService](c.live(), key)
		if !exists && !c.Spec.ShareBackend {
			backend.Description = model.Owner{Service: c.Spec.Owner.Service}.Description()
		}
		backend.Name, backend.Protocol = key.Name, rule.Protocol
		backend.Affinity, backend.Check = c.Spec.Affinity, c.checkLink()
		if c.hasOtherGroups(backend) {
			backend.Groups = nil
		}
		backend.Groups = c.groupsFor(backend, groups)
		wanted.Add(c.withSettings(backend))
	}
}

func (backendServices) prepare(t *transition) { t.prepareBackends(t.fillGroups()) }

// finish removes nodes from their groups, and only then detaches the empty
// ones: leaving a group drains connections, and detaching it cuts them.
func (backendServices) finish(t *transition) {
	added := t.memberSteps()
	t.optionally(true, func() {
		for _, group := range t.ownGroupsIn(t.wanted) {
			t.groupMembers = append(t.groupMembers, t.removeMembers(group.Key(), group.Members, added...)...)
		}
		for _, key := range t.targets {
			t.finishBackend(key, added...)
		}
	})
	t.eachFront(t.narrowFirewalls)
}
