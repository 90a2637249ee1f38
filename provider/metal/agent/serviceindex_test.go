package agent

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"pgregory.net/rapid"
)

func TestTheIndexAgreesWithDerivingEverything(t *testing.T) {
	rapid.Check(t, func(draws *rapid.T) {
		objects := map[string]*v1.Service{}
		index := newServiceIndex("a", podsOnNodeA, serviceState{})
		small := func(label string) int { return rapid.IntRange(0, 2).Draw(draws, label) }
		for range 12 {
			name := fmt.Sprint("s", rapid.IntRange(0, 4).Draw(draws, "name"))
			delete(objects, "/"+name)
			if small("exists") > 0 {
				service := assigned(t, name, vip(byte(10+small("vip"))).String(), "pool=p", 80+small("granted"),
					int32(80+small("port")))
				if second := small("second"); second > 0 {
					ingress := service.Status.LoadBalancer.Ingress[0]
					ingress.IP = fmt.Sprint("2001:db8::", second)
					service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, ingress)
				}
				objects["/"+name] = service
			}
			before := index.state()
			change := index.update(map[string]*v1.Service{"/" + name: objects["/"+name]})
			differs := change.addedOrRemoved || len(change.edited) > 0
			want := stateOf("a", slices.Collect(maps.Values(objects)), podsOnNodeA, serviceState{})
			options := cmp.Options{cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}), cmpopts.EquateEmpty()}
			diff := cmp.Diff(want, index.state(), options)
			if diff != "" || differs == cmp.Equal(before, want, options) {
				draws.Fatalf("it says that the state differs: %t (-want +got):\n%s", differs, diff)
			}
		}
	})
}

func TestAChangeDerivesOnlyTheServicesOnItsAddress(t *testing.T) {
	var derived []string
	index := newServiceIndex("a", func(s *v1.Service) []*discoveryv1.EndpointSlice {
		derived = append(derived, s.Name)
		return podsOnNodeA(s)
	}, serviceState{})
	all := map[string]*v1.Service{
		"/a": assigned(t, "a", "192.0.2.10", "pool=p", 80, 80), "/b": assigned(t, "b", "192.0.2.10", "pool=p", 81, 81),
		"/c": assigned(t, "c", "192.0.2.11", "pool=p", 80, 80),
	}
	index.update(all)
	derived = nil
	index.update(map[string]*v1.Service{"/a": all["/a"], "/internal": {}})
	if !slices.Equal(derived, []string{"a", "b"}) {
		t.Errorf("it derived %v", derived)
	}
}
