package model

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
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
	for _, resource := range set {
		if typed, ok := resource.(T); ok && match(typed) {
			found = append(found, typed)
		}
	}
	slices.SortFunc(found, func(a, b T) int { return compareKeys(a.Key(), b.Key()) })
	return found
}

// Add puts resources in the set.
func (r Resources) Add(resources ...Resource) {
	for _, resource := range resources {
		r[resource.Key()] = resource
	}
}

// Of returns the resources that are named after a Base.
func (r Resources) Of(base Base) Resources {
	found := maps.Clone(r)
	maps.DeleteFunc(found, func(key Key, _ Resource) bool { return key.Base() != base })
	return found
}

// Keys returns the sorted keys.
func (r Resources) Keys() []Key { return KeySet(slices.Collect(maps.Keys(r))) }

// Has reports whether the resource is in the set.
func (r Resources) Has(key Key) bool { return r[key] != nil }

// Observed is all that the plan for one Service is made from.
type Observed struct {
	// Resources holds the Service's own resources, the shared ones, the addresses,
	// rules and firewalls on any IP that it has or asks for, and its namesakes'.
	Resources Resources
	// Namesakes are the other Bases whose descriptions have the Service's namespace and name.
	Namesakes []Base
	// Users names, for each shared resource, some of those that refer to it,
	// leaving out the Service's own. Shared users are always listed. The zero
	// Key stands for a user that is not in any list.
	Users map[Key][]Key
	// Peers holds, for each of those IPs, the other Services that name or publish it.
	Peers map[netip.Addr][]Peer
	// Abandoned holds the addresses reserved for a Service that is gone.
	Abandoned map[Key]bool
	// DeniedTags holds the target tags of every Service's deny firewall.
	DeniedTags []string
	// SubnetRange is the wanted subnetwork's range, where it matters and can be read.
	SubnetRange netip.Prefix
	// IPv6Subnet is the subnetwork of a new IPv6 address, where that matters and can be read.
	IPv6Subnet Subnet
	// Healthy holds the serving pool's healthy members, where that matters.
	Healthy []VM

	// Unreadable holds the zones whose groups cannot be read or written now.
	Unreadable []string
	// NeverRead holds those among them whose groups are not known at all.
	NeverRead []string
	// Busy holds the instance groups that have a long operation running, such as a drain.
	Busy map[Key]bool
	// EmptyFor says for how long each group without members has been seen so.
	EmptyFor map[Key]time.Duration
	// Rejected holds the VMs that the API has refused as members of a kind of resource, and why.
	Rejected map[Kind]map[VM]string
	// Draining holds the VMs that are being detached from each of the Service's endpoint
	// groups. If an earlier process began that, the group is there without VMs.
	Draining map[Key][]VM
	// MoveRefused says that the API has refused an undocumented step for this Service.
	MoveRefused bool
}

// Subnet is what a subnetwork has of IPv6.
type Subnet struct {
	Link cloudapi.Link
	// Range is invalid without IPv6.
	Range    netip.Prefix
	Internal bool
}

// Peer is another Service on the same IP.
type Peer struct {
	Base Base
	// Traffic is what it asks for on that IP. It is nil if the Service cannot be served there.
	Traffic Traffic
	// NeverInterrupts says that it will not replace a rule that has a port it wants.
	NeverInterrupts bool
	// Successor says that it has the name of the Service that is being deleted.
	Successor bool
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
	SetLabels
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
	// Undocumented marks a change of backend that the API may refuse. The other way to it interrupts traffic.
	Undocumented bool
}
