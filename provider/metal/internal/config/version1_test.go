package config

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go4.org/netipx"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
)

func TestKeysAndDefaultsOfVersion1(t *testing.T) {
	addr := netip.MustParseAddr
	pool, vips := []netipx.IPRange{netipx.MustParseIPRange("192.0.2.10-192.0.2.20")}, []netip.Addr{addr("192.0.2.5")}
	backends := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443")}
	compare := func(got, want *Config) {
		t.Helper()
		diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netipx.IPRange{}))
		if diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}

	file, err := Open("testdata/version1/holdfast.yaml")
	if err != nil {
		t.Fatal(err)
	}
	services := lbclass.Selector{Classes: []string{"holdfast-lb.io/lb"}}
	compare(file.Current(), &Config{
		Services:       services,
		Pools:          []Pool{{Name: "shop", Ranges: pool, Namespaces: []string{"shop"}}},
		VRRP:           Router{"eth1", 7, time.Second, "IPv6", addr("2001:db8::1"), []netip.Addr{addr("2001:db8::2")}},
		LocalRouterIDs: IDRange{10, 20},
		Traffic: Traffic{
			DataPlane: "ipvs",
			SNAT:      "node", Scheduler: "rr", TCPDrainTimeout: time.Minute, UDPDrainTimeout: 2 * time.Second,
		},
		ControlPlane: ControlPlane{
			Instances: []Instance{
				{Router{"eth2", 8, 2 * time.Second, "IPv4", addr("192.0.2.1"), []netip.Addr{addr("192.0.2.2")}}, vips},
			},
			VirtualServers: []VirtualServer{{netip.AddrPortFrom(vips[0], 443), "lc", time.Minute, time.Second}},
			Backends:       backends, CAFile: "/ca.crt", Kubeconfig: "/agent.conf",
		},
	})

	const advert = 200 * time.Millisecond
	compare(mustParse(t, `pools: [{name: any, addresses: [192.0.2.10-192.0.2.20]}]
controlPlane: {vrrpInstances: [{virtualIPs: [192.0.2.5]}], virtualServers: [{address: 192.0.2.5}], `+
		`backends: [192.0.2.1]}`), &Config{
		Services:       services,
		Pools:          []Pool{{Name: "any", Ranges: pool, AutoAssign: true}},
		VRRP:           Router{RouterID: 100, AdvertInterval: advert, IPFamily: "IPv4"},
		LocalRouterIDs: IDRange{101, 200},
		Traffic: Traffic{
			DataPlane: "ipvs", SNAT: "vip", Scheduler: "mh", UDPDrainTimeout: 10 * time.Second, ConnectionSync: true,
		},
		ControlPlane: ControlPlane{
			Instances: []Instance{{Router{RouterID: 51, AdvertInterval: advert, IPFamily: "IPv4"}, vips}},
			VirtualServers: []VirtualServer{
				{Address: netip.AddrPortFrom(vips[0], 6443), Scheduler: "rr", CheckInterval: 500 * time.Millisecond},
			},
			Backends: backends, CAFile: "/etc/kubernetes/pki/ca.crt", Kubeconfig: "/etc/kubernetes/admin.conf",
		},
	})
}
