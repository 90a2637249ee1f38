package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// External groups are instance groups that someone else keeps some of the nodes in, as OpenShift
// does with its masters. A VM can be in only one load-balanced group, so those nodes are reached
// by attaching their group as it is. No plan writes to one.

func (in Input) isExternal(group model.Key) bool { return in.Config.IsExternalGroup(group.Name) }

// externalGroups returns the external groups through which nodes get traffic. Of two
// that share a VM only one can be attached, and the one that is in use already comes first.
func (in Input) externalGroups() []model.InstanceGroup {
	if in.Config.ExternalGroupsPrefix == "" {
		return nil
	}
	candidates := model.All(in.live(), func(group model.InstanceGroup) bool {
		hasNode := in.hasEligibleNode(group) || slices.ContainsFunc(group.Members, in.Nodes.Holds)
		return in.isExternal(group.Key()) && hasNode
	})
	var chosen []model.InstanceGroup
	for _, inUse := range []bool{true, false} {
		for _, group := range candidates {
			used := in.isAttached(group.Key()) || len(in.Observed.Users[group.Key()]) > 0
			if used == inUse && !sharesAMember(group, chosen) {
				chosen = append(chosen, group)
			}
		}
	}
	return chosen
}

// externalMembers returns the VMs that stay out of the cluster's own groups.
func (in Input) externalMembers() []model.VM {
	var members []model.VM
	for _, group := range in.externalGroups() {
		members = append(members, group.Members...)
	}
	return model.Set(members)
}

func (in Input) hasEligibleNode(group model.InstanceGroup) bool {
	return len(model.Common(group.Members, in.Nodes.Members)) > 0
}

func sharesAMember(group model.InstanceGroup, others []model.InstanceGroup) bool {
	return slices.ContainsFunc(others, func(other model.InstanceGroup) bool {
		return len(model.Common(group.Members, other.Members)) > 0
	})
}

// isAttached reports whether one of the Service's backend services, or a shared one, has the group.
func (in Input) isAttached(group model.Key) bool {
	return len(model.All(in.live(), func(backend model.BackendService) bool {
		return slices.Contains(backend.Groups, group)
	})) > 0
}

// usableExternalGroups leaves out those that the API would refuse to attach. A node
// that is in one of our own groups too has to leave that first.
func (in Input) usableExternalGroups() []model.InstanceGroup {
	return slices.DeleteFunc(in.externalGroups(), func(group model.InstanceGroup) bool {
		refused := len(in.withoutRejected(group.Members)) < len(group.Members) || sharesAMember(group, in.ownGroups())
		return !in.isAttached(group.Key()) && (refused || in.unreadable(group.Zone))
	})
}

// externalGroupsFor returns the external groups that a backend service should have.
// One that holds no node any more stays while it drains, or while nothing else serves.
func (in Input) externalGroupsFor(backend model.BackendService, plan groupPlan) []model.Key {
	var keys []model.Key
	for _, group := range plan.external {
		if in.hasEligibleNode(group) || slices.Contains(backend.Groups, group.Key()) {
			keys = append(keys, group.Key())
		}
	}
	for _, key := range backend.Groups {
		draining := len(model.MembersOf(in.live()[key])) == 0 && in.drainingLeft(backend, key) > 0
		if in.isExternal(key) && (draining || !plan.serves || in.unreadable(key.Zone)) {
			keys = append(keys, key)
		}
	}
	return keys
}
