package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// maxGroupSize is the upstream provider's limit, which ingress-gce keeps too.
const maxGroupSize = 1000

// groupPlan is what the cluster's instance groups should be. It is the same for every Service.
type groupPlan struct {
	// wanted is sorted. It includes the groups that have no nodes, which go only with the last internal balancer.
	wanted []model.InstanceGroup
	// external holds the external groups that have nodes and can be attached.
	external []model.InstanceGroup
	// eligible holds each zone's VMs that belong in its group.
	eligible map[string][]model.VM
	// serves says that some eligible VM is, or is about to be, a member. Until then none is removed.
	serves bool
}

func (p groupPlan) all() []model.InstanceGroup { return slices.Concat(p.wanted, p.external) }

func (p groupPlan) hasMember(keys []model.Key) bool {
	return slices.ContainsFunc(p.all(), func(group model.InstanceGroup) bool {
		return len(group.Members) > 0 && slices.Contains(keys, group.Key())
	})
}

// eligibleByZone returns the VMs that belong in the groups: as upstream, those of
// the cluster's subnetwork that no external group has, and in a crowded zone the first by name.
func (in Input) eligibleByZone() (byZone map[string][]model.VM, surplus []model.VM) {
	byZone = map[string][]model.VM{}
	for _, vm := range model.Without(in.Nodes.Members, model.Set(in.Nodes.otherSubnet, in.externalMembers())) {
		if zone := vm.Zone(); len(byZone[zone]) < maxGroupSize {
			byZone[zone] = append(byZone[zone], vm)
		} else {
			surplus = append(surplus, vm)
		}
	}
	return byZone, surplus
}

func (in Input) groupIn(zone string) model.Key {
	return model.Key{Kind: model.KindInstanceGroup, Zone: zone, Name: in.Config.GroupName()}
}

func (in Input) ownGroups() []model.InstanceGroup { return in.ownGroupsIn(in.live()) }

func (in Input) ownGroupsIn(set model.Resources) []model.InstanceGroup {
	return model.All(set, func(group model.InstanceGroup) bool { return !in.isExternal(group.Key()) })
}

func (in Input) planGroups() groupPlan {
	plan := groupPlan{wanted: in.ownGroups(), external: in.usableExternalGroups()}
	plan.eligible, _ = in.eligibleByZone()
	servesExternally := slices.ContainsFunc(plan.external, in.hasEligibleNode)
	if in.Config.UnmanagedGroups {
		plan.serves = len(plan.eligible) > 0 || servesExternally
		return plan
	}
	servesNow := servesExternally || slices.ContainsFunc(plan.wanted, func(group model.InstanceGroup) bool {
		return len(model.Common(group.Members, plan.eligible[group.Zone])) > 0
	})
	// A busy group is waited for only if there is no other way to get a member.
	fixed := func(group model.InstanceGroup) bool {
		return in.unreadable(group.Zone) || in.Observed.Busy[group.Key()] && servesNow
	}
	for zone := range plan.eligible {
		group := model.InstanceGroup{Zone: zone, Name: in.Config.GroupName()}
		if !in.live().Has(group.Key()) && !fixed(group) {
			plan.wanted = append(plan.wanted, group)
		}
	}
	slices.SortStableFunc(plan.wanted, func(a, b model.InstanceGroup) int { return cmp.Compare(a.Zone, b.Zone) })

	plan.serves = servesNow || slices.ContainsFunc(plan.wanted, func(group model.InstanceGroup) bool {
		return !fixed(group) && len(in.withoutRejected(plan.eligible[group.Zone])) > 0
	})
	plan.serves = plan.serves && !in.firewallAdmitsNoNode()
	for i, group := range plan.wanted {
		if plan.serves && !fixed(group) {
			plan.wanted[i].Members = in.Nodes.atRest(group.Members, in.withoutRejected(plan.eligible[group.Zone]))
		} else if !fixed(group) {
			plan.wanted[i].Members = in.withoutRejected(group.Members)
		}
	}
	return plan
}

func (in Input) unreadable(zone string) bool {
	return slices.Contains(in.Observed.Unreadable, zone) || slices.Contains(in.Nodes.unreadable, zone)
}

// groupsFor returns the groups that a backend service should have. It holds the live ones.
func (in Input) groupsFor(backend model.BackendService, plan groupPlan) []model.Key {
	keys := in.externalGroupsFor(backend, plan)
	for _, group := range plan.wanted {
		key := group.Key()
		hasNodes := len(plan.eligible[group.Zone]) > 0 && !in.unreadable(group.Zone)
		inUse := len(group.Members) > 0 || in.Config.UnmanagedGroups && in.Nodes.holdsIn(group.Zone)
		leftAlone := !plan.serves || in.unreadable(group.Zone) || in.Observed.Busy[key]
		if hasNodes ||
			slices.Contains(backend.Groups, key) && (inUse || leftAlone || in.drainingLeft(backend, key) > 0) {
			keys = append(keys, key)
		}
	}
	if !plan.hasMember(keys) {
		// Members that are only held, as in a failing zone, are better than none.
		for _, group := range plan.all() {
			if len(group.Members) > 0 {
				keys = append(keys, group.Key())
			}
		}
	}
	// A zone that was never read has groups that we know only from the backend service.
	return model.KeySet(keys, slices.DeleteFunc(slices.Clone(backend.Groups), in.live().Has))
}

// drainingLeft returns for how long a group's last members may still have connections.
// An operation that removes them may or may not last that long, so it proves nothing.
func (in Input) drainingLeft(backend model.BackendService, group model.Key) time.Duration {
	return backend.Draining - in.Observed.EmptyFor[group]
}

func (c choices) groupsRetryAfter() time.Duration {
	eligible, _ := c.eligibleByZone()
	var delays []time.Duration
	for _, group := range model.All(c.live(), func(model.InstanceGroup) bool { return true }) {
		expected := eligible[group.Zone]
		if c.isExternal(group.Key()) {
			expected = nil
		}
		if c.Observed.Busy[group.Key()] || c.unreadable(group.Zone) {
			delays = append(delays, RetryInterval)
		}
		for _, key := range c.targets {
			backend, _ := model.Find[model.BackendService](c.live(), key)
			idle := len(group.Members)+len(expected) == 0 && slices.Contains(backend.Groups, group.Key())
			if left := c.drainingLeft(backend, group.Key()); idle && left > 0 {
				delays = append(delays, left)
			}
		}
	}
	for zone := range eligible {
		if c.unreadable(zone) || c.Observed.Busy[c.groupIn(zone)] {
			delays = append(delays, RetryInterval)
		}
	}
	if len(delays) == 0 {
		return 0
	}
	return slices.Min(delays)
}

func (c choices) nodesLeftOutOfGroups(add func(cause string, names ...string)) {
	eligible, surplus := c.eligibleByZone()
	add(fmt.Sprintf("do not fit in their zone's instance group of %d", maxGroupSize), c.Nodes.namesOf(surplus)...)
	add("are in another subnetwork than the instance groups",
		c.Nodes.namesOf(model.Without(c.Nodes.otherSubnet, c.externalMembers()))...)
	for _, zone := range c.Observed.Unreadable {
		key := c.groupIn(zone)
		if !c.Config.UnmanagedGroups {
			missing := model.Without(eligible[zone], model.MembersOf(c.live()[key]))
			add("cannot join their instance group while zone "+zone+" fails", c.Nodes.namesOf(missing)...)
		}
	}
}

// fillGroups creates the wanted groups and adds their new members. It returns their keys.
func (t *transition) fillGroups() []model.Key {
	groups := t.ownGroupsIn(t.wanted)
	var keys []model.Key
	for _, group := range groups {
		keys = append(keys, group.Key())
	}
	// A move needs its members before the switch, whatever the groups hold for others.
	serves := t.hasStayingMember(keys) && !t.changesBackend()
	for _, group := range groups {
		key, members := group.Key(), model.MembersOf(t.state[group.Key()])
		// A group with a VM that is in another balancer's group cannot be attached at all.
		t.removeMembers(key, t.withoutRejected(members))
		t.optionally(serves, func() {
			if !t.state.Has(key) {
				// The check is created first and deleted last: it is what shows that groups may be left over.
				create(t, model.InstanceGroup{Zone: group.Zone, Name: group.Name}, t.stepsOn(t.check)...).
					Why = "the zone has nodes"
			}
			if added := t.addMembers(key, group.Members); serves {
				t.groupMembers = append(t.groupMembers, added...)
			}
		})
	}
	return keys
}

// hasStayingMember reports whether any of the groups has a live member that is also wanted.
func (t *transition) hasStayingMember(groups []model.Key) bool {
	return slices.ContainsFunc(groups, func(key model.Key) bool {
		return len(model.Common(model.MembersOf(t.live()[key]), model.MembersOf(t.wanted[key]))) > 0
	})
}

// PlanGroup brings the members of one live group in line, for all the backend services
// that use it. No node is removed while any of those would be left without a member.
func PlanGroup(in Input, key model.Key, users []model.BackendService) Result {
	in.Spec.setScheme(Internal)
	wanted := model.Resources{}
	for _, group := range in.planGroups().all() {
		wanted.Add(group)
	}
	t := newTransition(in, wanted, choices{Input: in})
	stranded := func(backend model.BackendService) bool { return !t.hasStayingMember(backend.Groups) }
	if !in.live().Has(key) || in.isExternal(key) {
		return Result{}
	}
	t.addMembers(key, model.MembersOf(wanted[key]))
	if !slices.ContainsFunc(users, stranded) {
		t.removeMembers(key, model.MembersOf(wanted[key]))
	}
	return Result{Steps: t.steps}
}
