package replication

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

type director struct {
	*fakeStore
	*Replicator
	listener    atomic.Pointer[pipes]
	credentials *Credentials
}

// A trio is three directors on virtual time, of which the first holds the VIP.
type trio struct {
	*testing.T
	all [3]*director
}

func inTrio(t *testing.T, test func(c *trio, master, backup *director)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c, credentials := &trio{T: t}, newCredentials(t, CertificateName)
		for i := range c.all {
			c.all[i] = &director{fakeStore: newFakeStore(), credentials: credentials}
			c.all[i].listener.Store(newPipes())
		}
		c.all[0].holds = true
		c.all[0].packet(connection(1))
		for _, d := range c.all {
			c.start(d)
			defer func() { must(t, d.Replicator.Close()) }()
		}
		time.Sleep(2 * time.Second)
		test(c, c.all[0], c.all[1])
	})
}

func (c *trio) start(d *director) {
	d.Replicator = Start(c.Context(), Options{
		Store: d.fakeStore, Listener: d.listener.Load(), Credentials: d.credentials, OnCaughtUp: func() {},
		Dial: func(ctx context.Context, _, address string) (net.Conn, error) {
			return c.all[netip.MustParseAddrPort(address).Port()].listener.Load().dial(ctx)
		},
	})
	var peers []netip.AddrPort
	for i, other := range c.all {
		if other != d {
			peers = append(peers, netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(i)))
		}
	}
	d.Follow(c.Context(), peers)
}

func (c *trio) restart(d *director, meanwhile func()) {
	must(c.T, d.Replicator.Close())
	meanwhile()
	d.with(func() { d.events = nil })
	d.listener.Store(newPipes())
	c.start(d)
}

func (d *director) ports() []uint16 {
	flows, _ := d.List()
	var ports []uint16
	for id := range maps.Keys(flows) {
		ports = append(ports, id.Client.Port())
	}
	slices.Sort(ports)
	return ports
}

func (d *director) written() (writes int) {
	d.with(func() { writes, d.writes = d.writes, 0 })
	return writes
}

// allHave requires that after a time every director has the connections from exactly these ports.
func (c *trio) allHave(after time.Duration, ports ...uint16) {
	c.Helper()
	time.Sleep(after)
	synctest.Wait()
	for i, d := range c.all {
		if got := d.ports(); !slices.Equal(got, ports) {
			c.Errorf("director %d has %v, want %v", i, got, ports)
		}
	}
}

func TestChangesFollowTheSnapshot(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		c.allHave(0, 1)
		master.packet(connection(2), closed(connection(1)))
		c.allHave(2*round, 2)
		if status := backup.Status(); status.Connected != 2 || status.Err != nil || master.Status().Lag > 2*round {
			t.Errorf("the backup has %+v, and the master %+v", status, master.Status())
		}
	})
}

func TestAShortConnectionCostsThePeersNothing(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		backup.written()
		for port := uint16(2); port < 20; port++ {
			master.packet(connection(port))
			time.Sleep(round - time.Millisecond)
			ended := connection(port)
			ended.State = flow.TimeWait
			master.packet(ended)
		}
		c.allHave(time.Second, 1)
		if writes := backup.written(); writes > 0 {
			t.Errorf("the backup made %d writes", writes)
		}
	})
}

func TestAnOverflowIsMended(t *testing.T) {
	inTrio(t, func(c *trio, master, _ *director) {
		master.with(func() {
			master.put(connection(2))
			master.put(closed(connection(1)))
			master.missed = true
		})
		c.allHave(2*round, 2)
	})
}

func TestARestartMendsWhatWasMissedAndWritesNothingElse(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		for n, d := range []*director{master, backup} {
			port := uint16(10 * (n + 1))
			backup.written()
			c.restart(d, func() { master.packet(connection(port)) })
			time.Sleep(2 * snapshotInterval)
			if writes := backup.written(); writes != 1 {
				t.Errorf("after the restart of director %d, the backup made %d writes", n, writes)
			}
		}
		c.restart(master, func() { master.packet(closed(connection(1))) })
		c.allHave(3*time.Second, 10, 20)
	})
}

func TestExpiringCopiesAreRenewed(t *testing.T) {
	inTrio(t, func(_ *trio, _, backup *director) {
		old := connection(1)
		old.Expiring = true
		backup.packet(old)
		time.Sleep(snapshotInterval)
		if flows, _ := backup.List(); flows[old.ID] != connection(1) {
			t.Errorf("the copy is %+v", flows[old.ID])
		}
	})
}

func TestAFlowWaitsUntilItsEndpointIsKnown(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		early, gone := connection(2), connection(3)
		early.Backend = netip.MustParseAddrPort("10.0.0.2:8080")
		gone.Backend = early.Backend
		master.packet(early, gone)
		time.Sleep(time.Second)
		if got := backup.ports(); len(got) != 1 || backup.Status().Refused != 2 {
			t.Errorf("the backup has %v, and %+v", got, backup.Status())
		}
		master.packet(closed(gone))
		time.Sleep(time.Second)
		for _, d := range c.all {
			d.with(func() { d.backends = append(d.backends, early.Backend) })
		}
		c.allHave(round, 1, 2)
	})
}

func TestTheLoserOfTwoMastersHarmsNoCopyForLong(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		c.restart(backup, func() {
			backup.with(func() { backup.holds = true })
			master.packet(connection(2), closed(connection(1)))
		})
		time.Sleep(3 * time.Second)
		if got := master.ports(); !slices.Equal(got, []uint16{2}) {
			t.Errorf("the true master has %v", got)
		}
		backup.with(func() { backup.holds = false })
		c.allHave(time.Second, 2)
	})
}

func TestTheLastChangesLeaveWithTheVIP(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		master.with(func() {
			master.put(connection(2))
			master.holds = false
		})
		backup.with(func() { backup.holds = true })
		c.allHave(time.Second, 1, 2)
	})
}

func TestFlushWaitsForEveryPeer(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		flush := func() error {
			ctx, cancel := context.WithTimeout(c.Context(), time.Second)
			defer cancel()
			return master.Flush(ctx)
		}
		master.packet(connection(2))
		must(t, flush())
		c.allHave(0, 1, 2)

		backup.with(func() { backup.full = true })
		master.packet(connection(3))
		if err := flush(); err == nil || !strings.Contains(err.Error(), "has not acknowledged") {
			t.Errorf("with a peer whose table is full, a flush gives: %v", err)
		}
		if backup.CaughtUp([]netip.Addr{vip()}) || backup.Status().Err == nil || master.Status().Lag < time.Second {
			t.Errorf("that peer has %+v, and the master %+v", backup.Status(), master.Status())
		}
		backup.with(func() { backup.full = false })
		c.allHave(2*repairInterval, 1, 2, 3)
		must(t, flush())

		for _, d := range c.all[1:] {
			d.Follow(c.Context(), nil)
		}
		synctest.Wait()
		if err := flush(); err == nil || !strings.Contains(err.Error(), "no other director is connected") {
			t.Errorf("without a peer, a flush gives: %v", err)
		}
	})
}

func TestOnlyTheHoldersSnapshotCatchesUp(t *testing.T) {
	inTrio(t, func(c *trio, master, backup *director) {
		vips := []netip.Addr{vip()}
		if !backup.CaughtUp(vips) {
			t.Error("the backup has not caught up")
		}
		c.restart(master, func() {
			c.restart(backup, func() {})
			time.Sleep(10 * time.Second)
			if backup.CaughtUp(vips) || backup.Status().Connected != 1 {
				t.Errorf("without the holder, the backup has caught up: %+v", backup.Status())
			}
		})
	})
}

// Each stranger trusts the directors, so that only their own check can keep it out.
func TestAStrangerNeitherReadsNorWrites(t *testing.T) {
	for name, sharesAuthority := range map[string]bool{CertificateName: false, "kubelet": true} {
		inTrio(t, func(c *trio, master, stranger *director) {
			c.restart(stranger, func() {
				stranger.credentials = newCredentials(t, name)
				ours, _ := os.ReadFile(filepath.Join(master.credentials.Dir, "tls.crt"))
				theirs, _ := os.ReadFile(filepath.Join(stranger.credentials.Dir, "tls.crt"))
				must(t, os.WriteFile(filepath.Join(stranger.credentials.Dir, "ca.crt"), ours, 0o600))
				if sharesAuthority {
					both := slices.Concat(ours, theirs)
					must(t, os.WriteFile(filepath.Join(master.credentials.Dir, "ca.crt"), both, 0o600))
				}
				stranger.with(func() { stranger.holds = true })
				stranger.packet(connection(9))
			})
			master.packet(connection(2))
			time.Sleep(20 * time.Second)
			if got := c.all[2].ports(); !slices.Equal(got, []uint16{1, 2}) || stranger.Status().Connected > 0 {
				t.Errorf("%s: a backup has %v, and the stranger %+v", name, got, stranger.Status())
			}
		})
	}
}

func TestBadCredentialsAreNamed(t *testing.T) {
	must(t, newCredentials(t, CertificateName).Check())
	for want, c := range map[string]*Credentials{
		"read tls.crt and tls.key in": {Dir: t.TempDir()}, "must be valid for the DNS name": newCredentials(t, "other"),
	} {
		if err := c.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
