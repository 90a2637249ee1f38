package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// prepareBackends creates or corrects the backend services once the groups are ready. It detaches no group.
func (t *transition) prepareBackends(groups []model.Key) {
	ready := t.stepsOn(slices.Concat(groups, t.probeFirewalls(), []model.Key{t.check})...)
	for _, key := range t.targets {
		backend, _ := model.Find[model.BackendService](t.wanted, key)
		// A group must exist before it is attached, even where nothing waits for its members.
		after := slices.Clone(ready)
		for id, s := range t.steps {
			group := s.Action.Resource.Key()
			if s.Action.Op == model.Insert && slices.Contains(backend.Groups, group) && len(t.stepsOn(group)) == 0 {
				after = append(after, stepID(id))
			}
		}
		live, exists := model.Find[model.BackendService](t.state, key)
		if t.hasOtherGroups(live) {
			if t.partial {
				continue
			}
			live = t.swapGroups(live, backend.Groups, after)
		}
		if exists && backend.Protocol != model.Unspecified {
			backend.Protocol = live.Protocol
		}
		attached := live.Groups
		backend.Groups = model.KeySet(backend.Groups, attached)
		live.Groups = backend.Groups
		onlyGroups := exists && len(loadbalancer.Compare(live, backend)) == 0
		t.optionally(onlyGroups && t.hasStayingMember(attached), func() { ensure(t, backend, after...) })
	}
}

// hasOtherGroups reports whether a backend service has the other backend's kind of group.
func (in Input) hasOtherGroups(backend model.BackendService) bool {
	return len(backend.Groups) > 0 && !backend.Has(in.Spec.Members)
}

// swapGroups changes the kind of group. A backend service cannot have both at once.
func (t *transition) swapGroups(backend model.BackendService, groups []model.Key, after []stepID) model.BackendService {
	if t.Observed.MoveRefused {
		backend.Groups = nil
		emptying := patch(t, backend, after...)
		emptying.Interrupts, emptying.Why = true, "GCE has refused to change the kind of group in one write"
	}
	backend.Groups = groups
	if swap := patch(t, backend, after...); !t.Observed.MoveRefused {
		swap.Action.Undocumented = true
		swap.Why = "if GCE refuses this, the backend service has to be emptied first"
	}
	return backend
}

// swapsGroups reports whether a step is one of those that swapGroups begins with.
func swapsGroups(s step) bool {
	return s.Kind == string(model.KindBackendService) && (s.Action.Undocumented || s.Interrupts)
}

// finishBackend detaches the groups that are no longer wanted. added are the steps that add members elsewhere.
func (t *transition) finishBackend(key model.Key, added ...stepID) {
	wanted, _ := model.Find[model.BackendService](t.wanted, key)
	backend, _ := model.Find[model.BackendService](t.state, key)
	if t.hasOtherGroups(backend) {
		return
	}
	detached := func(group model.Key) bool {
		return slices.Contains(backend.Groups, group) && !slices.Contains(wanted.Groups, group)
	}
	after := stepsWhere(t.last, detached)
	if slices.ContainsFunc(backend.Groups, func(g model.Key) bool { return t.isExternal(g) && detached(g) }) {
		// An external group is not emptied, so nothing else makes it wait for the new members.
		after = append(after, added...)
	}
	backend.Groups = wanted.Groups
	patch(t, backend, after...)
}
