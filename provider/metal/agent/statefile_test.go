package agent

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// The first release wrote these files. They must always open.
func TestStateFilesOfVersion1(t *testing.T) {
	const dir = "testdata/version1"
	addresses := cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{})
	ports := func(vip netip.Addr) []servicePort {
		return []servicePort{{
			Key:      ipvs.Key{Protocol: ipvs.TCP, Address: netip.AddrPortFrom(vip, 80)},
			Backends: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:8080")},
		}}
	}
	want := []service{
		{
			Name:        "default/local",
			VIPs:        []netip.Addr{vip(11)},
			RouterID:    101,
			Scheduler:   "rr",
			Persistence: 3 * time.Hour,
			Restricted:  true,
			Sources:     []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Ports:       ports(vip(11)),
			Served:      true,
		},
		{Name: "default/web", VIPs: []netip.Addr{vip(10)}, Ports: ports(vip(10)), Served: true},
	}
	state, _, err := newServiceStore(dir).file.load()
	if diff := cmp.Diff(want, state.Services, addresses); err != nil || diff != "" {
		t.Errorf("services.json: %v (-want +got):\n%s", err, diff)
	}
	servers, _, err := new(apiServersFile(dir)).load()
	wantServers := []netip.AddrPort{
		netip.MustParseAddrPort("192.0.2.1:6443"), netip.MustParseAddrPort("[2001:db8::2]:6443"),
	}
	if diff := cmp.Diff(wantServers, servers, addresses); err != nil || diff != "" {
		t.Errorf("apiservers.json: %v (-want +got):\n%s", err, diff)
	}
}

func TestAStateFileOfALaterVersionIsNotRead(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "services.json"), []byte(`{"version":2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, found, err := newServiceStore(dir).file.load(); found || err == nil {
		t.Errorf("found: %t: %v", found, err)
	}
}
