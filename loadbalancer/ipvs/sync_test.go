package ipvs

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func webKey() Key { return Key{Protocol: TCP, Address: netip.MustParseAddrPort("192.0.2.10:80")} }

func pod(n byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, n}), 8080)
}

// A host is a director with one server of two pods, on virtual time.
type host struct {
	*testing.T
	*fakeKernel
	dir      string
	director *Director
	want     Desired
	steps    atomic.Int64
}

func onHost(t *testing.T, test func(*host, *Server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &host{T: t, fakeKernel: newFakeKernel(), dir: t.TempDir(), want: Desired{
			Servers: []Server{{Key: webKey(), Scheduler: Maglev, Backends: []netip.AddrPort{pod(1), pod(2)}}},
			VIPs:    []VIP{{Addr: webKey().Address.Addr(), SNAT: ToVIP, Closed: true}},
			Sync:    SyncGroup{Interface: "eth0", ID: 100},
		}}
		h.restart()
		h.sync()
		test(h, &h.want.Servers[0])
	})
}

func (h *host) restart() {
	h.director = newDirector(Options{Dir: h.dir, OnStep: func(Step) { h.steps.Add(1) }}, h.fakeKernel)
}

func (h *host) sync() Report {
	h.Helper()
	h.steps.Store(0)
	report, err := h.director.Sync(h.Context(), h.want)
	if err != nil {
		h.Fatal(err)
	}
	synctest.Wait() // For the work on conntrack.
	return report
}

func (h *host) connect(to netip.AddrPort, connections int) {
	d := h.table[webKey()].destinations[to]
	d.connections = connections
	h.table[webKey()].destinations[to] = d
}

func (h *host) syncsTo(want map[netip.AddrPort]uint32) {
	h.Helper()
	h.sync()
	got := map[netip.AddrPort]uint32{}
	for address, d := range h.table[webKey()].destinations {
		got[address] = d.Weight
	}
	if !maps.Equal(got, want) {
		h.Fatalf("weights %v, want %v", got, want)
	}
}

type weights = map[netip.AddrPort]uint32

func TestARestartTakesNoStep(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		h.restart()
		if !h.sync().Serving || h.steps.Load() != 0 || len(h.daemons) != 2 {
			h.Errorf("%d steps, daemons %v", h.steps.Load(), h.daemons)
		}
	})
}

func TestADrainEndsWithItsConnections(t *testing.T) {
	onHost(t, func(h *host, server *Server) {
		h.connect(pod(2), 1)
		server.Backends = server.Backends[:1]
		h.syncsTo(weights{pod(1): 1, pod(2): 0})
		h.restart()
		h.sync()
		time.Sleep(time.Hour)
		if draining := h.sync().Draining; len(draining) != 1 || draining[0].Connections != 1 {
			h.Errorf("draining: %v", draining)
		}

		server.Backends = []netip.AddrPort{pod(1), pod(2)}
		h.syncsTo(weights{pod(1): 1, pod(2): 1})
		if h.steps.Load() != 1 {
			h.Errorf("coming back took %d steps", h.steps.Load())
		}
		// Even without connections it first gets weight 0, as one may be arriving.
		server.Backends = server.Backends[:1]
		h.connect(pod(2), 0)
		h.syncsTo(weights{pod(1): 1, pod(2): 0})
		h.syncsTo(weights{pod(1): 1})
	})
}

func TestADrainTimeoutEndsTheConnections(t *testing.T) {
	onHost(t, func(h *host, server *Server) {
		h.connect(pod(2), 1)
		server.Backends, server.DrainTimeout = server.Backends[:1], 10*time.Second
		for range 3 {
			h.syncsTo(weights{pod(1): 1, pod(2): 0})
			time.Sleep(6 * time.Second)
		}
		h.syncsTo(weights{pod(1): 1})
		if !slices.Equal(h.ended, []netip.AddrPort{pod(2)}) || h.sysctls[expireOrphans] != "0" {
			h.Errorf("ended %v, and left the setting at %s", h.ended, h.sysctls[expireOrphans])
		}
		if !slices.Equal(h.forgotten, h.ended) {
			h.Errorf("conntrack forgot the flows of %v, want those of %v", h.forgotten, h.ended)
		}
	})
}

func TestAFlushIsUndoneWithItsDrains(t *testing.T) {
	onHost(t, func(h *host, server *Server) {
		h.connect(pod(2), 1)
		server.Backends = server.Backends[:1]
		h.sync()
		h.sync()
		clear(h.table)
		h.revision, h.links[kubeProxyLink] = "", true
		if report := h.sync(); !report.KubeProxyIPVS || len(report.Vanished) != 1 || h.revision == "" {
			h.Errorf("report %+v, revision %q", report, h.revision)
		}
		if destinations := h.table[webKey()].destinations; len(destinations) != 2 || destinations[pod(2)].Weight != 0 {
			h.Errorf("destinations: %v", destinations)
		}
	})
}

func TestOnlyOurEntriesAreRemoved(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		foreign := Key{Protocol: UDP, Address: webKey().Address}
		h.table[foreign] = liveServer{}
		h.restart()
		h.want = Desired{}
		h.sync()
		if _, kept := h.table[foreign]; !kept || len(h.table) != 1 || len(h.daemons) != 0 || h.revision != "" {
			h.Errorf("table %v, daemons %v, revision %q", h.table, h.daemons, h.revision)
		}
		h.sync()
		h.daemons[sending], h.want.Sync = SyncGroup{Interface: "eth9"}, SyncGroup{Interface: "eth0", ID: 100}
		if !h.sync().ForeignSync || h.daemons[sending].Interface != "eth9" {
			h.Errorf("daemons: %v", h.daemons)
		}
	})
}

func TestNoServerAnswersBeforeItsFilter(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		clear(h.table)
		h.revision, h.failFilter = "", errors.New("no nftables")
		if report, err := h.director.Sync(h.Context(), h.want); err == nil || report.Serving || len(h.table) > 0 {
			h.Errorf("report %+v, table %v: %v", report, h.table, err)
		}
	})
}

func TestAStaleFilterServesButGuardsNoNewVIP(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		h.want.VIPs = append(h.want.VIPs, VIP{Addr: netip.MustParseAddr("192.0.2.11"), Closed: true})
		h.failFilter = errors.New("nft has crashed")
		if report, _ := h.director.Sync(h.Context(), h.want); !report.Serving || report.Filtered {
			h.Errorf("with the old filter: %+v", report)
		}
		h.failFilter = nil
		if made, found := h.sync(), h.sync(); !made.Filtered || !found.Filtered {
			h.Errorf("with the new filter: %+v, and then %+v", made, found)
		}
	})
}

func TestAHostServesUnlessEveryServerIsRefused(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		h.missing = "rr"
		h.want.Servers = append(h.want.Servers, Server{
			Key: Key{Protocol: UDP, Address: webKey().Address}, Scheduler: "rr",
		})
		if report, err := h.director.Sync(h.Context(), h.want); err == nil || !report.Serving {
			h.Errorf("with one of two servers: %+v: %v", report, err)
		}
		h.want.Servers = h.want.Servers[1:]
		if report, _ := h.director.Sync(h.Context(), h.want); report.Serving {
			h.Errorf("with none: %+v", report)
		}
	})
}

func TestSourceRangesNeverOpenByAccident(t *testing.T) {
	for want, ranges := range map[string][]string{
		"dport 80 ip saddr != { 10.0.0.0/8 } drop": {"10.1.0.0/16", "10.0.0.0/8", "fd00::/8"},
		"dport 80 drop": {"fd00::/8"},
	} {
		server := Server{Key: webKey(), Restricted: true}
		for _, text := range ranges {
			server.Sources = append(server.Sources, netip.MustParsePrefix(text))
		}
		f := filterFor(Desired{Servers: []Server{server}, VIPs: []VIP{{Addr: webKey().Address.Addr(), Closed: true}}})
		if rules := strings.Join(f.chains[0].rules, "\n"); !strings.Contains(rules, want) {
			t.Errorf("%v gives:\n%s", ranges, rules)
		}
	}
}

func TestAFormerMasterForgetsItsConnectionsOnce(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		vip := webKey().Address.Addr()
		for i, holds := range []bool{false, true, true, false, false} {
			h.restart()
			h.local = map[netip.Addr]bool{vip: holds}
			h.sync()
			if len(h.forgottenVIPs) != i/3 {
				h.Fatalf("after look %d, conntrack has forgotten %v", i, h.forgottenVIPs)
			}
		}
	})
}

func TestANewMasterTakesOverOpenConnectionsOnce(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		// Two clients have port 1001 and one pod, and the kernel lists one line twice.
		h.connections = `Pro FromIP   FPrt ToIP     TPrt DestIP   DPrt State       Expires PEName PEData
TCP CB007101 03E8 C000020A 0050 0A000001 1F90 ESTABLISHED     899
TCP CB007102 03E8 C000020A 0050 0A000002 1F90 CLOSE_WAIT       59
TCP CB007102 03E8 C000020A 0050 0A000002 1F90 CLOSE_WAIT       59
TCP CB007101 03E9 C000020A 0050 0A000001 1F90 ESTABLISHED     899
TCP CB007102 03E9 C000020A 0050 0A000001 1F90 ESTABLISHED     899
TCP CB007101 03EA C000020A 0050 0A000001 1F90 TIME_WAIT       100
TCP CB007101 03EB C000020B 0050 0A000001 1F90 ESTABLISHED     899
UDP CB007101 03EC C000020A 0050 0A000001 1F90 UDP             299
TCP 2001:0db8:0000:0000:0000:0000:0000:0001 03E8 2001:0db8:0000:0000:0000:0000:0000:0010 0050 ` +
			`fd00:0000:0000:0000:0000:0000:0000:0001 1F90 ESTABLISHED 899
`
		h.connect(pod(1), 1)
		h.sync()
		h.local = map[netip.Addr]bool{webKey().Address.Addr(): true}
		h.sync()
		h.restart()
		h.sync()
		var got []string
		for _, c := range slices.Compact(h.tracked) {
			got = append(got, fmt.Sprint(c.client, c.translated(), c.backend, c.expires))
		}
		want := []string{
			"203.0.113.1:1000 192.0.2.10:1000 10.0.0.1:8080 14m59s",
			"203.0.113.2:1000 192.0.2.10:1000 10.0.0.2:8080 59s",
		}
		if !slices.Equal(got, want) {
			t.Errorf("conntrack was given %q, want %q", got, want)
		}
	})
}
