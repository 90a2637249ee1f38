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
		return s.Kind == string(model.KindBackendService) && (changesField(s, "healthChecks") || swapsGroups(s))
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
		if oldPool || oldCheck || key.Kind == model.KindAddress || in.isOfOtherBackend(key) {
			ids = append(ids, stepID(id))
		}
	}
	return ids
}

// isOfOtherBackend reports whether only the backend that the Service does not have needs such a resource.
func (in Input) isOfOtherBackend(key model.Key) bool {
	base := in.Spec.Base
	if !in.Spec.UsesEndpointGroups() {
		return key.Kind == model.KindEndpointGroup || key.Kind == model.KindRegionHealthCheck ||
			key == base.ExternalBackend() || key == base.Stem(model.IPv4).ProbeFirewall()
	}
	for _, kind := range []model.Kind{model.KindHealthCheck, model.KindHTTPHealthCheck} {
		if key.Kind == kind || key == model.ProbeFirewall(base.Key(kind)) ||
			key == model.ProbeFirewall(in.Config.NodeCheck(kind)) {
			return true
		}
	}
	return key.Kind == model.KindTargetPool || key.Kind == model.KindInstanceGroup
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
	for other, group := range in.live() {
		if key.Zone != "" && other.Kind == key.Kind && other.Base() == key.Base() {
			members = model.Set(members, model.MembersOf(group))
		}
	}
	return model.Common(members, in.Nodes.Members)
}
