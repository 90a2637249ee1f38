package ipvs

import (
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const oneConnection = "TCP CB007101 03E8 C000020A 0050 0A000001 1F90 ESTABLISHED 899\n"

func (h *host) hold() { h.local = map[netip.Addr]bool{webKey().Address.Addr(): true} }

func TestASyncDoesNotWaitForTheTableOfConnections(t *testing.T) {
	onHost(t, func(h *host, server *Server) {
		table, lines := io.Pipe()
		h.slowTable = table
		h.connect(pod(1), 1)
		h.hold()
		h.sync()
		server.Backends = []netip.AddrPort{pod(1), pod(3)}
		h.syncsTo(weights{pod(1): 1, pod(2): 0, pod(3): 1})
		if held := h.director.state.current().Held; len(held) > 0 {
			h.Errorf("%v counts as taken over already, so a restart would not finish that", held)
		}

		_, _ = io.WriteString(lines, oneConnection)
		_ = lines.Close()
		synctest.Wait()
		if len(h.tracked) != 1 || len(h.director.state.current().Held) != 1 {
			h.Errorf("conntrack was given %v", h.tracked)
		}
	})
}

func TestAConnectionThatIsSyncedAfterTheTakeoverIsTakenOverToo(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		h.hold()
		h.sync()
		h.connect(pod(1), 1)
		h.connections = oneConnection
		for range 3 {
			time.Sleep(syncLag)
			h.sync()
		}
		if len(h.tracked) != 1 {
			h.Errorf("conntrack was given %v", h.tracked)
		}
	})
}

func TestAnEvictionThatIsKilledLeavesNoSettingRaised(t *testing.T) {
	for _, before := range []string{"0", "1"} {
		onHost(t, func(h *host, server *Server) {
			h.sysctls[expireOrphans] = before
			server.Backends, server.Unreachable = server.Backends[:1], []netip.AddrPort{pod(2)}
			// As with SIGKILL, nothing after this call runs.
			h.afterRemoval = runtime.Goexit
			evict := Action{op: evictDestination, key: destinationKey{webKey(), pod(2)}}
			go h.director.execute(h.Context(), evict) //nolint:errcheck // It does not return.
			synctest.Wait()
			if h.sysctls[expireOrphans] != "1" {
				h.Fatal("the eviction did not raise the setting")
			}
			h.restart()
			h.sync()
			if h.sysctls[expireOrphans] != before {
				h.Errorf("the setting is %s, and was %s", h.sysctls[expireOrphans], before)
			}
		})
	}
}

func TestACorruptStateFileIsReportedAndRebuilt(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		before := h.director.state.current()
		if err := os.WriteFile(filepath.Join(h.dir, stateFileName), []byte(`{"version": 1, "serv`), 0o600); err != nil {
			h.Fatal(err)
		}
		h.restart()
		if report := h.sync(); report.Unreadable == nil || !report.Serving || h.steps.Load() != 0 {
			h.Errorf("%d steps, and the report %+v", h.steps.Load(), report)
		}
		h.restart()
		if h.director.unreadable != nil || !reflect.DeepEqual(h.director.state.current(), before) {
			h.Errorf("the state is %+v, and was %+v: %v", h.director.state.current(), before, h.director.unreadable)
		}
	})
}

func TestWhichDestinationsAreUnanswered(t *testing.T) {
	for name, c := range map[string]struct {
		later counters
		held  bool
		want  []netip.AddrPort
	}{
		"repeated attempts":        {counters{connections: 1, sent: 3}, true, []netip.AddrPort{pod(2)}},
		"one packet":               {counters{connections: 1, sent: 1}, true, nil},
		"no new connection":        {counters{sent: 9}, true, nil},
		"an answer":                {counters{connections: 9, sent: 9, received: 1}, true, nil},
		"another director has VIP": {counters{connections: 1, sent: 3}, false, nil},
	} {
		onHost(t, func(h *host, _ *Server) {
			if c.held {
				h.hold()
			}
			h.sync()
			h.table[webKey()].destinations[pod(2)] = destination{Weight: 1, NAT: true, counters: c.later}
			for _, step := range []struct {
				after time.Duration
				want  []netip.AddrPort
			}{{0, nil}, {unansweredAfter, c.want}, {unansweredTTL, nil}} {
				time.Sleep(step.after)
				if got := h.sync().Unanswered[webKey()]; !slices.Equal(got, step.want) {
					h.Errorf("%s, after %s more: %v, want %v", name, step.after, got, step.want)
				}
			}
		})
	}
}

func TestCleanupRemovesOnlyWhatIsOurs(t *testing.T) {
	const conntrack, forwarding = "ipv4/vs/conntrack", "ipv4/ip_forward"
	for _, shared := range []bool{false, true} {
		onHost(t, func(h *host, _ *Server) {
			h.sysctls[conntrack], h.sysctls[forwarding] = "0", "0"
			h.hold()
			h.sync()
			others, setting := map[Key]liveServer{}, "0"
			if shared {
				others[Key{Protocol: UDP, Address: webKey().Address}], setting = liveServer{}, "1"
			}
			maps.Copy(h.table, others)
			h.restart()
			if err := h.director.cleanup(h.Context()); err != nil {
				h.Fatal(err)
			}
			files, _ := os.ReadDir(h.dir)
			if !reflect.DeepEqual(h.table, others) || len(h.daemons)+len(files) > 0 || h.revision != "" ||
				len(h.forgottenVIPs) != 1 {
				h.Errorf("table %v, daemons %v, files %v, revision %q, forgotten %v",
					h.table, h.daemons, files, h.revision, h.forgottenVIPs)
			}
			if h.sysctls[conntrack] != setting || h.sysctls[forwarding] != "1" || h.sysctls[expireOrphans] != "0" {
				h.Errorf("with another user of IPVS (%t), the settings are %v", shared, h.sysctls)
			}
		})
	}
}

func TestTheStateFileOfVersion1(t *testing.T) {
	l, err := readStateFile("testdata/version1")
	want := owned{Version: 1, Servers: []Key{webKey()}, SyncDaemons: true, Held: []netip.Addr{webKey().Address.Addr()}}
	if err != nil || !reflect.DeepEqual(l.current(), want) {
		t.Errorf("got %+v: %v", l.current(), err)
	}
}
