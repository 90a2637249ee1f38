package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// MovesTraffic reports whether a step sends traffic or probes somewhere else.
// They may follow only some time after its operation has finished.
func MovesTraffic(s step) bool {
	switch s.Action.Op {
	case model.SetTarget, model.AttachCheck, model.DetachCheck:
		return true
	case model.Insert:
		return s.Kind == string(model.KindForwardingRule)
	case model.Patch:
		return s.Kind == string(model.KindBackendService) && changesField(s, "healthChecks")
	default:
		return false
	}
}

// Leftovers returns the steps that delete what traffic or probes were moved away from, in this plan or before it.
func (r Result) Leftovers(in Input) []loadbalancer.StepID {
	if in.Spec.Absent {
		return nil
	}
	checks := []model.Key{in.Spec.Base.Key(in.checkKind()), in.Config.NodeCheck(in.checkKind())}
	pools := []model.Key{in.Spec.Base.Key(model.KindTargetPool), in.Spec.Base.SwapPool()}
	var ids []stepID
	retargeted := false
	for id, s := range r.Steps {
		retargeted = retargeted || s.Action.Op == model.SetTarget
		if s.Action.Op != model.Delete {
			continue
		}
		key := s.Action.Resource.Key()
		forProbes := func(check model.Key) bool { return key == check || key == model.ProbeFirewall(check) }
		servesInstead := func(pool model.Key) bool { return pool != key && len(in.rulesTo(in.live(), pool)) > 0 }
		oldPool := in.Spec.Target == model.KindTargetPool && slices.Contains(pools, key) &&
			(retargeted || slices.ContainsFunc(pools, servesInstead))
		// A firewall that is still wanted is deleted only to be made again.
		oldCheck := slices.ContainsFunc(checks, forProbes) && !r.creates(key)
		if oldPool || oldCheck || key.Kind == model.KindAddress {
			ids = append(ids, stepID(id))
		}
	}
	return ids
}

func (r Result) creates(key model.Key) bool {
	return slices.ContainsFunc(r.Steps, func(s step) bool {
		return s.Action.Op == model.Insert && s.Action.Resource.Key() == key
	})
}

// Without returns the plan without some steps, and without those that need them.
func (r Result) Without(ids []loadbalancer.StepID) Result {
	return r.without(func(id stepID) bool { return slices.Contains(ids, id) })
}

// StayingMembers returns the wanted nodes that are in a pool, or in any of the groups if key is a group.
func (in Input) StayingMembers(key model.Key) []model.VM {
	members := model.MembersOf(in.live()[key])
	if key.Kind == model.KindInstanceGroup {
		for _, group := range model.All(in.live(), func(model.InstanceGroup) bool { return true }) {
			members = model.Set(members, group.Members)
		}
	}
	return model.Common(members, in.Nodes.Members)
}
