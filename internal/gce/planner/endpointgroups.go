package planner

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

const (
	// With policy Cluster any node will do, and each member costs probes and a write when it goes.
	internalSubset, externalSubset = 24, 250
	// maxInternalMembers and maxGroupsPerBackend are the API's limits. maxExternalMembers is what GKE allows itself.
	maxInternalMembers, maxExternalMembers = 250, 3000
	maxGroupsPerBackend                    = 50
	maxEndpointsPerCall                    = 500
)

// Endpoints says where a Service's pods are.
type Endpoints struct {
	// Nodes holds the sorted names of the nodes that have an endpoint, be it ready, starting or terminating.
	Nodes []string
	// Known is false if the EndpointSlices were not read, and Problem then says why.
	Known   bool
	Problem string
}

// Version differs between inputs whose nodes or endpoints would lead to different plans.
func (in Input) Version() uint64 {
	if !in.Spec.UsesEndpointGroups() {
		return in.Nodes.Version
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, in.Nodes.versionWithIPs, in.Endpoints.Nodes)
	return hash.Sum64()
}

// FollowsPods reports whether the members are the nodes that have pods. If those are not
// known, any node can be one, and the health check finds the pods as it does for a pool.
func (in Input) FollowsPods() bool {
	return in.Spec.UsesEndpointGroups() && in.Spec.Local && in.Endpoints.Known
}

// HasPod reports whether a VM's node has an endpoint of the Service.
func (in Input) HasPod(vm model.VM) bool {
	node, found := in.Nodes.nodes[vm]
	return found && model.Contains(in.Endpoints.Nodes, node.Name)
}

func (in Input) ownEndpointGroups() []model.EndpointGroup {
	return model.All(in.live(), func(group model.EndpointGroup) bool { return in.owns(group) })
}

// isFixed reports whether a group must be left as it is.
func (in Input) isFixed(group model.EndpointGroup) bool {
	return group.Unread || in.unreadable(group.Zone)
}

// candidates returns the VMs that may get the Service's traffic.
func (in Input) candidates() []model.VM {
	if !in.FollowsPods() {
		return in.Nodes.Members
	}
	var vms []model.VM
	for _, name := range in.Endpoints.Nodes {
		if vm, found := in.Nodes.byName[name]; found {
			vms = append(vms, vm)
		}
	}
	return model.Set(vms)
}

// memberLimit returns how many members the Service may have.
func (in Input) memberLimit() int {
	// A move drains nothing, so it starts with all the nodes. Those that leave afterwards drain.
	switch all := in.Spec.Local || in.changesBackend(); {
	case all && in.Spec.IsInternal():
		return maxInternalMembers
	case all:
		return maxExternalMembers
	case in.Spec.IsInternal():
		return internalSubset
	default:
		return externalSubset
	}
}

// planEndpointGroups returns the groups that the Service should have. Each zone and subnetwork
// with nodes has one, even without members, so that a pod's move needs no other write.
func (in Input) planEndpointGroups() []model.EndpointGroup {
	groups := model.Resources{}
	for _, place := range in.Nodes.places {
		if key := in.Spec.Base.EndpointGroup(place.zone, place.subnetwork.Name); !in.unreadable(place.zone) {
			groups.Add(
				model.EndpointGroup{Zone: key.Zone, Name: key.Name, Owner: in.Spec.Owner, Subnetwork: place.subnetwork})
		}
	}
	needed := maps.Clone(groups)
	for _, group := range in.ownEndpointGroups() {
		groups.Add(group)
	}
	members := in.planEndpoints(groups)
	var planned []model.EndpointGroup
	for _, group := range model.All(groups, func(model.EndpointGroup) bool { return true }) {
		inUse := len(group.Members) > 0 || in.isFixed(group) || in.stillDrains(group.Key()) > 0
		if !in.isFixed(group) {
			group.Members = members[group.Key()]
		}
		if inUse || needed.Has(group.Key()) {
			planned = append(planned, group)
		}
	}
	return planned
}

// planEndpoints returns the members of each group that can be written.
func (in Input) planEndpoints(groups model.Resources) map[model.Key][]model.VM {
	groupOf := map[model.VM]model.Key{}
	var live, held, eligible []model.VM
	for _, group := range in.ownEndpointGroups() {
		for _, vm := range model.Without(group.Members, in.Nodes.Replaced(group)) {
			live, groupOf[vm] = append(live, vm), group.Key()
			// A node that is being scaled down has no use once its pods are gone.
			_, found := in.Nodes.nodes[vm]
			if in.Nodes.Holds(vm) && (!found || !in.FollowsPods()) {
				held = append(held, vm)
			}
		}
	}
	live = model.Set(live)
	keys := map[place]model.Key{}
	for _, place := range in.Nodes.places {
		keys[place] = in.Spec.Base.EndpointGroup(place.zone, place.subnetwork.Name)
	}
	for _, vm := range in.candidates() {
		key := keys[place{vm.Zone(), in.Nodes.nodes[vm].Subnetwork}]
		if model.Contains(live, vm) {
			eligible = append(eligible, vm)
		} else if in.canJoin(groups, key, vm) {
			eligible, groupOf[vm] = append(eligible, vm), key
		}
	}
	chosen := in.chooseMembers(eligible, live, in.memberLimit()-min(len(held), in.memberLimit()/2))
	if len(chosen) == 0 || len(live) > 0 && in.firewallAdmitsNoNode() {
		// The last members stay. Having no usable node is more likely a fault than a wish, and
		// a pod that is started again on a node that drains would have to wait for that to end.
		chosen = live
	}
	members := map[model.Key][]model.VM{}
	for _, vm := range model.Set(chosen, held) {
		members[groupOf[vm]] = append(members[groupOf[vm]], vm)
	}
	return members
}

// chooseMembers gives the VMs with IPv6 a subset of their own, since the others cannot serve that family.
func (in Input) chooseMembers(eligible, live []model.VM, size int) []model.VM {
	if in.Spec.Local || !in.Spec.Has(model.IPv6) || in.changesBackend() {
		return subset(eligible, live, size, in.Spec.Base)
	}
	return model.Set(subset(model.Without(eligible, in.Nodes.withoutIPv6), live, size, in.Spec.Base),
		subset(model.Common(eligible, in.Nodes.withoutIPv6), live, size, in.Spec.Base))
}

// canJoin reports whether the API would attach a VM now. It refuses one that is still being detached.
func (in Input) canJoin(groups model.Resources, key model.Key, vm model.VM) bool {
	group, found := model.Find[model.EndpointGroup](groups, key)
	return found && !in.isFixed(group) && in.Observed.Rejected[model.KindEndpointGroup][vm] == "" &&
		!model.Contains(group.Members, vm) && !slices.Contains(in.Observed.Draining[key], vm)
}

// stillDrains returns for how long a group's former members may yet have connections.
func (in Input) stillDrains(group model.Key) time.Duration {
	if _, draining := in.Observed.Draining[group]; draining {
		return RetryInterval
	}
	var left time.Duration
	for _, backend := range model.All(in.live(), func(b model.BackendService) bool { return in.owns(b) }) {
		if slices.Contains(backend.Groups, group) {
			left = max(left, in.drainingLeft(backend, group))
		}
	}
	return left
}

// attachedGroups returns the groups for a backend service. Past the API's limit, empty ones are left out.
func attachedGroups(groups []model.EndpointGroup) []model.Key {
	var used, empty []model.Key
	for _, group := range groups {
		if len(group.Members) > 0 || group.Unread {
			used = append(used, group.Key())
		} else {
			empty = append(empty, group.Key())
		}
	}
	keys := slices.Concat(used, empty)
	return keys[:min(len(keys), maxGroupsPerBackend)]
}

func (in Input) endpointsRetryAfter() time.Duration {
	waiting := len(in.Observed.Draining)+len(in.Observed.Unreadable) > 0
	if waiting || slices.ContainsFunc(in.ownEndpointGroups(), in.isFixed) {
		return RetryInterval
	}
	var longest time.Duration
	for _, group := range in.ownEndpointGroups() {
		if len(group.Members) == 0 && !slices.Contains(in.Nodes.places, place{group.Zone, group.Subnetwork}) {
			longest = max(longest, in.stillDrains(group.Key()))
		}
	}
	return longest
}

func (c choices) nodesLeftOutOfEndpointGroups(add func(cause string, names ...string)) {
	candidates, members := c.candidates(), c.liveMembers()
	if c.FollowsPods() {
		isKnown := func(name string) bool { return c.Nodes.byName[name] != "" }
		add("have pods of the Service, but are excluded from load balancers or have no VM",
			slices.DeleteFunc(slices.Clone(c.Endpoints.Nodes), isKnown)...)
		for _, draining := range c.Observed.Draining {
			add("have pods of the Service again, but cannot join their endpoint group until they have drained",
				c.Nodes.namesOf(model.Common(candidates, draining))...)
		}
	}
	if limit := c.memberLimit(); c.Spec.Local && len(candidates) > limit {
		add(fmt.Sprintf("do not fit in the balancer, which takes %d", limit),
			c.Nodes.namesOf(model.Without(candidates, subset(candidates, members, limit, c.Spec.Base)))...)
	}
	if c.Spec.Has(model.IPv6) {
		add("have no IPv6 address, so they get no IPv6 traffic: make their VMs dual-stack",
			c.Nodes.namesOf(model.Common(candidates, c.Nodes.withoutIPv6))...)
	}
	for _, zone := range c.Observed.Unreadable {
		waiting := slices.DeleteFunc(model.Without(candidates, members),
			func(vm model.VM) bool { return vm.Zone() != zone })
		add("cannot join their endpoint group while zone "+zone+" fails", c.Nodes.namesOf(waiting)...)
	}
}
