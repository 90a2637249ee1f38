package planner

import (
	"iter"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const maxMembersPerCall = 1000

func inBatches(key model.Key, vms []model.VM) iter.Seq[[]model.VM] {
	if key.Kind == model.KindEndpointGroup {
		return slices.Chunk(vms, maxEndpointsPerCall)
	}
	return slices.Chunk(vms, maxMembersPerCall)
}

// liveMembers returns the VMs in the Service's pools or endpoint groups, or in the cluster's instance groups.
func (in Input) liveMembers() []model.VM {
	var members []model.VM
	for key, resource := range in.live() {
		isUsedGroup := key.Kind == model.KindInstanceGroup && (!in.isExternal(key) || in.isAttached(key))
		if key.Kind == in.Spec.Members && (isUsedGroup || in.owns(resource)) {
			members = append(members, model.MembersOf(resource)...)
		}
	}
	return model.Set(members)
}

// hasNoMembers reports whether no node would get the traffic although one should.
func (in Input) hasNoMembers(wanted model.Resources) bool {
	noPods := in.FollowsPods() && len(in.Endpoints.Nodes) == 0
	if noPods || in.Spec.Members == model.KindInstanceGroup && in.Config.UnmanagedGroups {
		return false
	}
	for key, resource := range wanted {
		// Members of a group that was never read are unknown, not absent.
		backend, _ := model.Find[model.BackendService](wanted, key)
		endpoints, _ := model.Find[model.EndpointGroup](wanted, key)
		unknown := slices.ContainsFunc(backend.Groups, func(group model.Key) bool { return !wanted.Has(group) })
		if unknown || endpoints.Unread || slices.ContainsFunc(model.MembersOf(resource), in.canServe) {
			return false
		}
	}
	return true
}

// canServe is false for a member that is known to lack the pod or the IPv6 address that the Service needs.
func (in Input) canServe(vm model.VM) bool {
	node, found := in.Nodes.nodes[vm]
	if !found {
		return true
	}
	lacksPod := in.Spec.Local && len(in.Endpoints.Nodes) > 0 && !in.HasPod(vm)
	return !lacksPod && (node.HasIPv6 || !in.Spec.UsesEndpointGroups() || !in.Spec.Has(model.IPv6))
}

// withoutRejected leaves out the VMs that the API has refused, so that the others can join.
func (in Input) withoutRejected(vms []model.VM) []model.VM {
	rejected := in.Observed.Rejected[in.Spec.Members]
	if len(rejected) == 0 {
		return vms
	}
	return slices.DeleteFunc(slices.Clone(vms), func(vm model.VM) bool { return rejected[vm] != "" })
}

// addMembers adds to a pool or group those of the VMs that it lacks, once the firewalls admit them.
func (t *transition) addMembers(key model.Key, wanted []model.VM) (ids []stepID) {
	var admitted []stepID
	for id, s := range t.steps {
		admits := s.Action.Op == model.Insert || changesField(s, "targetTags")
		if s.Kind == string(model.KindFirewall) && admits {
			admitted = append(admitted, stepID(id))
		}
	}
	for batch := range inBatches(key, model.Without(wanted, model.MembersOf(t.state[key]))) {
		t.changeMembers(key, model.AddMembers, batch, admitted)
		ids = append(ids, t.last[key])
	}
	return ids
}

// removeMembers takes out of a pool or group the VMs that are not wanted, and returns its steps.
func (t *transition) removeMembers(key model.Key, wanted []model.VM, after ...stepID) []stepID {
	var ids []stepID
	for batch := range inBatches(key, model.Without(model.MembersOf(t.state[key]), wanted)) {
		t.changeMembers(key, model.RemoveMembers, batch, after)
		ids = append(ids, t.last[key])
	}
	return ids
}

func (t *transition) changeMembers(key model.Key, op model.Op, batch []model.VM, after []stepID) {
	var change struct {
		Added   []model.VM `diff:"instances added"`
		Removed []model.VM `diff:"instances removed"`
	}
	members := model.MembersOf(t.state[key])
	if op == model.AddMembers {
		change.Added, members = batch, model.Set(members, batch)
	} else {
		change.Removed, members = batch, model.Without(members, batch)
	}
	changed := model.WithMembers(t.state[key], members)
	if group, isEndpoints := changed.(model.EndpointGroup); isEndpoints {
		changed = t.Nodes.withIPs(group, change.Added)
	}
	t.add(step{
		Verb: loadbalancer.Update, Differences: loadbalancer.Describe(change), Additive: op == model.AddMembers,
		Action: model.Action{Op: op, Resource: changed, Members: batch},
	}, after...)
}

// nodesAreLeaving reports whether some live member is about to be removed, or may still be draining.
func (t *transition) nodesAreLeaving() bool {
	var staying []model.VM
	for _, resource := range t.wanted {
		staying = append(staying, model.MembersOf(resource)...)
	}
	return len(model.Without(t.liveMembers(), model.Set(staying))) > 0
}

func changesField(s step, field string) bool {
	return slices.ContainsFunc(s.Differences, func(d loadbalancer.Difference) bool { return d.Field == field })
}

// FollowsNodes reports whether a step is of a kind that a change of nodes alone brings about.
func FollowsNodes(s step) bool {
	switch s.Action.Op {
	case model.AddMembers, model.RemoveMembers:
		return true
	case model.Insert:
		return s.Kind == string(model.KindInstanceGroup) || s.Kind == string(model.KindEndpointGroup)
	case model.Patch:
		return len(s.Differences) == 1 && !swapsGroups(s) &&
			(changesField(s, "backends") || changesField(s, "targetTags"))
	default:
		return false
	}
}
