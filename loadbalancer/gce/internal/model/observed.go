package model

import (
	"maps"
	"net/netip"
	"slices"
)

// Resources is a set of resources.
type Resources map[Key]Resource

// Find returns the resource with that key.
func Find[T Resource](set Resources, key Key) (T, bool) {
	resource, found := set[key].(T)
	return resource, found
}

// All returns the resources of one type that match, in the order of their names.
func All[T Resource](set Resources, match func(T) bool) []T {
	var found []T
	for _, key := range set.Keys() {
		if resource, ok := set[key].(T); ok && match(resource) {
			found = append(found, resource)
		}
	}
	return found
}

// Keys returns the sorted keys.
func (r Resources) Keys() []Key { return KeySet(slices.Collect(maps.Keys(r))) }

// Has reports whether the resource is in the set.
func (r Resources) Has(key Key) bool { return r[key] != nil }

// Observed is all that the plan for one Service is made from.
type Observed struct {
	// Resources holds the Service's own resources, the shared ones, and the
	// addresses, rules and firewalls on any IP that it has, had or asks for.
	Resources Resources
	// Users names, for each shared resource, some of those that refer to it,
	// leaving out the Service's own. Shared users are always listed. The zero
	// Key stands for a user that is not in any list.
	Users map[Key][]Key
	// Wanted holds the IPs that other Services name or publish.
	Wanted map[netip.Addr]bool
	// Abandoned holds the addresses reserved for a Service that is gone.
	Abandoned map[Key]bool
	// DeniedTags holds the target tags of every Service's deny firewall.
	DeniedTags []string
	// SubnetRange is the wanted subnetwork's range, where it matters and can be read.
	SubnetRange netip.Prefix
	// Healthy holds the serving pool's healthy members, where that matters.
	Healthy []VM
}

// Op is the API method that a step needs.
type Op int

// The operations.
const (
	Insert Op = iota
	Delete
	// Patch gives the resource the fields of Action.Resource.
	Patch
	SetTarget
	AddMembers
	RemoveMembers
	AttachCheck
	DetachCheck
	AwaitHealth
)

// Action is a step as the executor sees it.
type Action struct {
	Op Op
	// Before is the resource ahead of the step, and nil for an Insert.
	Before Resource
	// Resource is the resource after the step, or the one to delete.
	Resource Resource
	// Members are the VMs to add, remove or wait for.
	Members []VM
	// Guard, for the deletion of a shared resource, must still have no user.
	Guard Key
}
