package agent

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

func TestTheWantedStateIsBuiltAgainOnlyWhenAnInputDiffers(t *testing.T) {
	for name, change := range map[string]func(*inputs){
		"the Services": func(in *inputs) { in.services.Services = in.services.Services[1:] },
		"a held VIP":   func(in *inputs) { in.held = []netip.Addr{vip(99)} },
		"a takeover":   func(in *inputs) { in.takesOver = true },
		"a mark":       func(in *inputs) { in.marks["eth1"] = 2 },
		"a node's address": func(in *inputs) {
			in.nodeAddresses = map[netip.Addr]bool{vip(10): true}
		},
		"a segment": func(in *inputs) {
			in.findSegment = func(string) (vrrp.Link, bool) { return vrrp.Link{}, false }
		},
		"the way to a node": func(in *inputs) {
			in.findNode = func(string, netip.Addr) (dataplane.Node, bool) { return dataplane.Node{Addr: vip(2)}, true }
		},
	} {
		in := groupedInputs(t, "pool=p", "pool=p interface=eth1", "pool=p takeover=standby")
		in.services.Services[0].FormerNode, in.marks = "b", map[string]uint32{"eth1": 1}
		in.findNode = func(string, netip.Addr) (dataplane.Node, bool) { return dataplane.Node{Addr: vip(1)}, true }
		var cache desiredCache
		first := cache.get(in)
		if again := cache.get(in); &again.traffic.Servers[0] != &first.traffic.Servers[0] {
			t.Fatal("the same inputs are built twice")
		}
		change(&in)
		if got := cache.get(in); reflect.DeepEqual(got, first) || !reflect.DeepEqual(got, buildDesired(in)) {
			t.Errorf("after a change of %s, it returns %+v", name, got)
		}
	}
}
