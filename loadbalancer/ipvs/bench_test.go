package ipvs

import (
	"net/netip"
	"testing"
	"time"
)

// BenchmarkAnEndpointChange measures the agent's own work among 1,000 servers of ten pods, on the fake kernel.
func BenchmarkAnEndpointChange(b *testing.B) {
	var want Desired
	for n := range 1000 {
		vip := netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)})
		server := Server{Key: Key{Protocol: TCP, Address: netip.AddrPortFrom(vip, 80)}, Scheduler: Maglev}
		for i := range byte(10) {
			server.Backends = append(server.Backends, pod(i))
		}
		want.Servers, want.VIPs = append(want.Servers, server), append(want.VIPs, VIP{Addr: vip, SNAT: ToVIP})
	}
	director := newDirector(Options{Dir: b.TempDir(), OnStep: func(Step) {}}, newFakeKernel())
	defer director.stopJob()
	director.atRest = &restingServers{}
	sync := func() {
		if _, err := director.Sync(b.Context(), want); err != nil {
			b.Fatal(err)
		}
	}
	sync()
	sync()
	for n := byte(0); b.Loop(); n++ {
		// A poll reads every server, and is not what is measured.
		director.atRest.read = time.Now()
		want.Servers[0].Backends = []netip.AddrPort{pod(n % 2)}
		sync()
	}
}
