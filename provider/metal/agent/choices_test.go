package agent

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/probe"
)

// assigned is a Service on one address, of whose ports the controller has granted one.
func assigned(t *testing.T, name, ip, assignment string, granted int, ports ...int32) *v1.Service {
	t.Helper()
	service := &v1.Service{}
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, `
metadata: {name: %s, uid: %[1]s}
spec: {type: LoadBalancer}
status:
  loadBalancer: {ingress: [{ip: %s, ports: [{port: %d, protocol: TCP}]}]}
  conditions: [{type: holdfast-lb.io/Assigned, status: "True", message: %s}]`,
		name, ip, granted, assignment), service); err != nil {
		t.Fatal(err)
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, v1.ServicePort{Port: port, Protocol: v1.ProtocolTCP})
	}
	return service
}

func podsOnNodeA(*v1.Service) []*discoveryv1.EndpointSlice {
	return []*discoveryv1.EndpointSlice{{
		Ports:     []discoveryv1.EndpointPort{{Port: new(int32(8080))}},
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}, NodeName: new("a")}},
	}}
}

func TestAClashingEditTakesNoPortFromTheServiceThatHadIt(t *testing.T) {
	state := stateOf("a", []*v1.Service{
		assigned(t, "editor", "192.0.2.10", "pool=p", 443, 80, 443, 8443),
		assigned(t, "holder", "192.0.2.10", "pool=p", 80, 80),
	}, podsOnNodeA, serviceState{})
	if editor, holder := state.Services[0].Ports, state.Services[1].Ports; len(editor) != 2 ||
		len(holder) != 1 || holder[0].Address.Port() != 80 {
		t.Errorf("the editor has %v, and the holder %v", editor, holder)
	}
}

func TestRenamingAPortKeepsItsBackends(t *testing.T) {
	service := assigned(t, "local", "192.0.2.11", "pool=p routerID=101", 80, 80)
	services := []*v1.Service{service}
	state := stateOf("a", services, podsOnNodeA, serviceState{})
	for _, edit := range []struct {
		port v1.ServicePort
		want string
	}{
		{v1.ServicePort{Name: "renamed", Port: 80}, "[10.0.0.1:8080]"},
		{v1.ServicePort{Name: "again", Port: 80}, "[10.0.0.1:8080]"},
		// What the old port's pods speak may not be what this one's clients do.
		{v1.ServicePort{Name: "another", Port: 443}, "[]"},
	} {
		service.Spec.Ports[0].Name, service.Spec.Ports[0].Port = edit.port.Name, edit.port.Port
		state = stateOf("a", services, podsOnNodeA, state)
		if got := state.Services[0]; fmt.Sprint(got.Ports[0].Backends) != edit.want || !got.Served {
			t.Errorf("port %s has the back ends %v, want %s; served: %t",
				edit.port.Name, got.Ports[0].Backends, edit.want, got.Served)
		}
	}
}

func TestWhichInstancesANodeJoins(t *testing.T) {
	cfg, err := config.Parse("file", "pools: [{name: p, addresses: [192.0.2.10-192.0.2.20]}]")
	if err != nil {
		t.Fatal(err)
	}
	services := []*v1.Service{
		assigned(t, "cluster", "192.0.2.10", "pool=p", 80, 80),
		assigned(t, "local", "192.0.2.11", "pool=p routerID=101", 80, 80),
	}
	withPod := stateOf("a", services, podsOnNodeA, serviceState{})
	without := stateOf("b", services, podsOnNodeA, serviceState{})
	sound, held := ipvs.Report{Serving: true, Filtered: true}, []netip.Addr{netip.MustParseAddr("192.0.2.11")}
	for _, c := range []struct {
		state  serviceState
		kernel ipvs.Report
		want   string
	}{
		{serviceState{}, sound, ""},
		{withPod, sound, "local_101 [192.0.2.11] unfit=false; services_100 [192.0.2.10] unfit=false"},
		{without, sound, "local_101 [192.0.2.11] unfit=true; services_100 [192.0.2.10] unfit=false"},
		{withPod, ipvs.Report{Serving: true}, "local_101 [192.0.2.11] unfit=false; services_100 [] unfit=false"},
		{
			withPod,
			ipvs.Report{Filtered: true},
			"local_101 [192.0.2.11] unfit=true; services_100 [192.0.2.10] unfit=true",
		},
	} {
		var got []string
		want := buildDesired(inputs{
			placement: placement{cfg: cfg, serviceLink: vrrp.Link{Name: "eth0"}}, services: c.state,
		})
		for _, i := range want.allowedBy(c.kernel, held) {
			got = append(got, fmt.Sprintf("%s %v unfit=%t", i.Name, i.VIPs, i.Unfit))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestWhichAPIServersGetConnections(t *testing.T) {
	backend := func(n byte) netip.AddrPort { return netip.AddrPortFrom(netip.AddrFrom4([4]byte{0, 0, 0, n}), 1) }
	// The cluster names the first two, and only the file the third.
	for want, states := range map[string][3]probe.State{
		"[0.0.0.1:1 0.0.0.2:1] [] false":           {probe.Ready, probe.Ready, probe.Ready},
		"[0.0.0.1:1] [] false":                     {probe.Ready, probe.NotReady, probe.Unknown},
		"[0.0.0.2:1] [0.0.0.1:1] false":            {probe.Unreachable, probe.Listening, probe.NotReady},
		"[0.0.0.3:1] [] false":                     {probe.NotReady, probe.NotReady, probe.Ready},
		"[0.0.0.1:1 0.0.0.2:1 0.0.0.3:1] [] false": {probe.Unreachable, probe.NotReady, probe.NotReady},
		"[0.0.0.1:1] [] true":                      {probe.Ready, probe.Unknown, probe.NotReady},
	} {
		server := controlPlaneServer(config.VirtualServer{}, []netip.AddrPort{backend(1), backend(2)},
			[]netip.AddrPort{backend(3)},
			func(b netip.AddrPort) probe.State { return states[b.Addr().As4()[3]-1] })
		if got := fmt.Sprint(server.Backends, server.Unreachable, server.Undecided); got != want {
			t.Errorf("%q gives %s, want %s", states, got, want)
		}
	}
}

// The controller and the directors learn of a switch of planes at different times.
func TestHowEachPlaneServesEachAssignment(t *testing.T) {
	for c, want := range map[[2]string]string{
		{"nftables", "pool=p policy=Local"}:              "services_100 unfit=false none [] [{192.0.2.1 false}]",
		{"nftables", "pool=p routerID=101 policy=Local"}: "local_101 unfit=false none [] [{192.0.2.1 false}]",
		{"nftables", "pool=p routerID=101"}:              "local_101 unfit=true none [] []",
		{"ipvs", "pool=p routerID=101 policy=Local"}:     "local_101 unfit=true none [] []",
		{"ipvs", "pool=p policy=Local"}:                  "services_100 unfit=false vip [10.0.0.1:8080] []",
	} {
		cfg, err := config.Parse("file", "pools: {name: p, addresses: 192.0.2.10}\ntraffic: {dataPlane: "+c[0]+"}")
		if err != nil {
			t.Fatal(err)
		}
		services := []*v1.Service{assigned(t, "web", "192.0.2.10", c[1], 80, 80)}
		d := buildDesired(inputs{
			placement: placement{cfg: cfg, serviceLink: vrrp.Link{Name: "eth0"}},
			services:  stateOf("b", services, podsOnNodeA, serviceState{}),
			findNode: func(name string, _ netip.Addr) (dataplane.Node, bool) {
				return dataplane.Node{Addr: vip(1)}, name == "a"
			},
		})
		group, server := d.routers[0], d.traffic.Servers[0]
		got := fmt.Sprintf("%s unfit=%t %s %v %v", group.Name, group.Unfit, server.SNAT, server.Backends, server.Nodes)
		if got != want {
			t.Errorf("%v gives %q, want %q", c, got, want)
		}
	}
}
