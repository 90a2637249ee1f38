package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// endpointServices is the targetKind of balancers on endpoint groups.
type endpointServices struct{}

// choose gives all new rules one backend service. An internal rule that stays keeps the one it has.
func (endpointServices) choose(c choices, rules *layout) []model.Key {
	usual := c.Spec.usualTarget()
	var targets []model.Key
	for _, rule := range slices.DeleteFunc(slices.Clone(rules.keep), c.hasForeignTarget) {
		if rule.Internal {
			targets = append(targets, c.Config.KeyOf(rule.Target))
		} else {
			targets = append(targets, usual)
		}
	}
	for i := range rules.add {
		rules.add[i].Target, targets = c.Config.Link(usual), append(targets, usual)
	}
	c.orderAndName(rules)
	return model.KeySet(targets)
}

func (endpointServices) build(c choices, wanted model.Resources) {
	groups := c.planEndpointGroups()
	for _, group := range groups {
		wanted.Add(group)
	}
	for _, key := range c.targets {
		backend, _ := model.Find[model.BackendService](c.live(), key)
		backend.Name, backend.Description = key.Name, c.Spec.Owner.Description()
		backend.External, backend.Affinity, backend.Check = !c.Spec.IsInternal(), c.Spec.Affinity, c.checkLink()
		// One that began as a classic backend service keeps its protocol until a rule needs another.
		needsAnother := func(rule model.ForwardingRule) bool {
			return rule.Target == c.Config.Link(key) && rule.Protocol != backend.Protocol
		}
		if backend.Protocol == "" || len(model.All(wanted, needsAnother)) > 0 {
			backend.Protocol = model.Unspecified
		}
		// A zone that was never read has groups that we know only from the backend service.
		unknown := slices.DeleteFunc(slices.Clone(backend.Groups), func(group model.Key) bool {
			return group.Kind != model.KindEndpointGroup || c.live().Has(group) || !c.unreadable(group.Zone)
		})
		backend.Groups = model.KeySet(attachedGroups(groups), unknown)
		wanted.Add(c.withSettings(backend))
	}
}

func (endpointServices) prepare(t *transition) { t.prepareBackends(t.fillEndpointGroups()) }

// finish detaches VMs, which drains their connections. A group leaves the backend service only in a later plan.
func (endpointServices) finish(t *transition) {
	added := t.memberSteps()
	if t.Spec.Local {
		// Nodes without a pod must go however long the others take, unless their pod has moved to one of those.
		added = stepsWhere(t.last, func(key model.Key) bool { return key.Kind == model.KindEndpointGroup })
	}
	t.optionally(true, func() {
		t.emptyEndpointGroups(added)
		for _, key := range t.targets {
			t.finishBackend(key)
		}
	})
	t.eachFront(t.narrowFirewalls)
}

// fillEndpointGroups creates the wanted groups and attaches their new members. It returns their keys.
func (t *transition) fillEndpointGroups() []model.Key {
	groups := model.All(t.wanted, func(model.EndpointGroup) bool { return true })
	var keys []model.Key
	for _, group := range groups {
		keys = append(keys, group.Key())
	}
	t.optionally(t.hasStayingMember(keys) && !t.changesBackend(), func() {
		for _, group := range groups {
			if empty := group; !t.state.Has(group.Key()) {
				empty.Members = nil
				// The check is created first and deleted last: it is what shows that groups may be left over.
				create(t, empty, t.stepsOn(t.check)...)
			}
			t.addMembers(group.Key(), group.Members)
		}
	})
	return keys
}

// emptyEndpointGroups detaches the members that are not wanted. While an earlier
// process is detaching VMs, any member may be one of those, and so none can be spared.
func (t *transition) emptyEndpointGroups(after []stepID) {
	for _, vms := range t.Observed.Draining {
		if len(vms) == 0 {
			return
		}
	}
	for _, group := range model.All(t.wanted, func(model.EndpointGroup) bool { return true }) {
		t.removeMembers(group.Key(), group.Members, after...)
	}
}

// sweepEndpointGroups removes the groups that no backend service has any more, and after the last of them the check.
func (t *transition) sweepEndpointGroups(after []stepID) {
	left := len(t.Observed.Unreadable) > 0
	for _, group := range model.All(t.state, func(g model.EndpointGroup) bool { return !t.wanted.Has(g.Key()) }) {
		key := group.Key()
		if !t.owns(group) && !t.takesOver(key.Base()) {
			continue
		}
		attached := model.All(t.state, func(b model.BackendService) bool { return slices.Contains(b.Groups, key) })
		if _, draining := t.Observed.Draining[key]; draining || len(attached) > 0 || t.unreadable(key.Zone) {
			left = true
			continue
		}
		backendSteps := stepsWhere(t.last, func(key model.Key) bool { return key.Kind == model.KindBackendService })
		t.optionally(t.Spec.UsesEndpointGroups() && !t.Spec.Absent, func() {
			t.remove(key, t.whyUnwanted(), slices.Concat(after, backendSteps)...)
		})
	}
	if !left {
		t.removeOwn(slices.Concat(after, t.stepsOnKinds(model.KindEndpointGroup, model.KindFirewall)),
			model.KindRegionHealthCheck)
	}
}
