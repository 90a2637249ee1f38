package agent

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// serviceIndex keeps a serviceState up to date. A change derives again only
// the Services that it names, and those that share an address with them.
type serviceIndex struct {
	node     string
	slicesOf func(*v1.Service) []*discoveryv1.EndpointSlice

	// objects holds the assigned Services by name, and order the same with the oldest first.
	objects map[string]*v1.Service
	order   []string
	byVIP   map[netip.Addr][]string
	// derived starts with the saved state, from which a renamed port keeps its back ends.
	derived map[string]service
}

func newServiceIndex(
	node string, slicesOf func(*v1.Service) []*discoveryv1.EndpointSlice, saved serviceState,
) *serviceIndex {
	x := &serviceIndex{
		node: node, slicesOf: slicesOf,
		objects: map[string]*v1.Service{}, byVIP: map[netip.Addr][]string{}, derived: map[string]service{},
	}
	for _, s := range saved.Services {
		x.derived[s.Name] = s
	}
	return x
}

// serviceChange is how a serviceState differs from the one before.
type serviceChange struct {
	addedOrRemoved bool
	edited         []service
}

// update takes the current version of each Service that has changed, or whose
// slices have, and nil for one that is gone.
func (x *serviceIndex) update(changed map[string]*v1.Service) (change serviceChange) {
	var vips []netip.Addr
	var before serviceState
	for name, object := range changed {
		if object != nil && !record.IsAssigned(object) {
			object = nil
		}
		old := x.objects[name]
		vips = append(vips, x.replace(name, object)...)
		if (old == nil) != (object == nil) || old != nil && old.UID != object.UID {
			change.addedOrRemoved = true
		}
		if object == nil {
			before.Services = append(before.Services, x.derived[name])
			delete(x.derived, name)
		}
	}
	if change.addedOrRemoved {
		x.order = slices.SortedFunc(maps.Keys(x.objects), func(a, b string) int {
			return byAge(x.objects[a], x.objects[b])
		})
	}

	affected := x.sharing(vips)
	for name := range changed {
		if x.objects[name] != nil {
			affected[name] = x.objects[name]
		}
	}
	for name := range affected {
		before.Services = append(before.Services, x.derived[name])
	}
	for _, s := range stateOf(x.node, slices.Collect(maps.Values(affected)), x.slicesOf, before).Services {
		if !reflect.DeepEqual(s, x.derived[s.Name]) {
			change.edited = append(change.edited, s)
		}
		x.derived[s.Name] = s
	}
	return change
}

// replace returns the addresses of both versions of a Service.
func (x *serviceIndex) replace(name string, object *v1.Service) (vips []netip.Addr) {
	if old := x.objects[name]; old != nil {
		vips = record.Read(old).Addresses
		for _, vip := range vips {
			x.byVIP[vip] = slices.DeleteFunc(x.byVIP[vip], func(user string) bool { return user == name })
			if len(x.byVIP[vip]) == 0 {
				delete(x.byVIP, vip)
			}
		}
		delete(x.objects, name)
	}
	if object != nil {
		x.objects[name] = object
		for _, vip := range record.Read(object).Addresses {
			x.byVIP[vip], vips = append(x.byVIP[vip], name), append(vips, vip)
		}
	}
	return vips
}

// sharing returns the Services on some addresses, and those on any other address of theirs.
func (x *serviceIndex) sharing(vips []netip.Addr) map[string]*v1.Service {
	found := map[string]*v1.Service{}
	for ; len(vips) > 0; vips = vips[1:] {
		for _, name := range x.byVIP[vips[0]] {
			if found[name] == nil {
				found[name] = x.objects[name]
				vips = append(vips, record.Read(found[name]).Addresses...)
			}
		}
	}
	return found
}

func (x *serviceIndex) state() serviceState {
	state := serviceState{Known: true, Listed: true}
	state.Services = slices.Grow(state.Services, len(x.order))
	for _, name := range x.order {
		state.Services = append(state.Services, x.derived[name])
	}
	return state
}
