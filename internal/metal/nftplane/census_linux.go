package nftplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// A census reads every flow, so it pauses for many times as long as the last one took.
const (
	drainingPause, drainingShare = 500 * time.Millisecond, 30
	restingPause, restingShare   = 3 * time.Second, 200
)

// census counts the kernel's flows in the background. That ends drains, and shows which back ends do not answer.
type census struct {
	tables    flowTables
	endpoints *endpoints
	onStep    func(Step)
	latest    atomic.Pointer[findings]

	suspects   map[destination]*silence
	unresolved map[netip.Addr]time.Time
}

// findings are the result of one census.
type findings struct {
	start      time.Time
	unanswered map[ipvs.Key][]netip.AddrPort
	snatPorts  float64
	// open counts the TCP connections and the pins that the rules of this plane carry.
	open int
	err  error
}

func (c *census) run(ctx context.Context) {
	var last time.Time
	var cost time.Duration
	ticker := time.NewTicker(drainingPause)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		pause := max(restingPause, restingShare*cost)
		removed, draining, forwarding := c.work()
		if draining || len(removed) > 0 || len(c.suspects) > 0 {
			pause = drainingShare * cost
		}
		if time.Since(last) >= pause {
			start := time.Now()
			c.latest.Store(c.take(start, removed, forwarding))
			last, cost = time.Now(), time.Since(start)
		}
	}
}

// work returns the servers that are gone, and whether any back end drains, and any server is forwarded.
func (c *census) work() (removed []ipvs.Key, draining, forwarding bool) {
	e := c.endpoints
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, d := range e.drains {
		draining = draining || !d.counted || d.flows > 0
	}
	return slices.Collect(maps.Keys(e.removed)), draining, e.forwarding
}

func (c *census) take(now time.Time, removed []ipvs.Key, forwarding bool) *findings {
	t, found := newTally(c.endpoints, c.suspects, now), &findings{start: now}
	found.err = c.tables.conntrack.List(true, func(entry conntrack.Entry) {
		if entry.Protocol == flow.TCP && entry.State != flow.Closed && c.carries(entry) {
			found.open++
		}
		t.addEntry(entry)
	})
	if found.err == nil && forwarding {
		c.unresolved = unresolvedNeighbours(c.unresolved, now)
		found.err = c.tables.nftables.pins(func(pin flow.Flow, _ time.Duration) {
			if pin.Protocol == flow.TCP && pin.State != flow.Closed {
				found.open++
			}
			t.addPin(pin)
		})
	}
	if found.err == nil {
		found.err = c.evict(t.evictions)
	}
	if found.err != nil {
		return found
	}
	t.recordDrains(removed)
	c.suspects = t.silences()
	found.snatPorts, found.unanswered = t.fullestPortRange(), c.unanswered(now)
	return found
}

// carries reports whether our rules translated an entry, and not kube-proxy's.
func (c *census) carries(entry conntrack.Entry) bool {
	c.endpoints.mu.Lock()
	defer c.endpoints.mu.Unlock()
	server := c.endpoints.servers[keyOf(entry.ID)]
	return server != nil && server.SNAT != ipvs.KeepClient
}

// evict deletes flows. The client's next packet then goes to another back end, which resets a TCP connection.
func (c *census) evict(evictions map[destination]*eviction) error {
	var errs []error
	for at, e := range evictions {
		pins := edits{}
		for _, pin := range e.pins {
			pins.pin(pin, remove)
		}
		if err := errors.Join(c.tables.conntrack.Delete(e.entries), c.tables.nftables.write(pins)); err != nil {
			errs = append(errs, err)
			continue
		}
		c.onStep(Step{
			Verb: loadbalancer.Delete, Kind: "conntrack entries", Name: fmt.Sprintf("%s of %s", at.backend, at.server),
			Why: fmt.Sprintf("%d flows: %s", len(e.entries)+len(e.pins), e.why), Interrupts: e.interrupts,
		})
	}
	return errors.Join(errs...)
}

func (c *census) unanswered(now time.Time) map[ipvs.Key][]netip.AddrPort {
	found := map[ipvs.Key][]netip.AddrPort{}
	for at, s := range c.suspects {
		if s.lasting(now) {
			found[at.server] = append(found[at.server], at.backend)
		}
	}
	for _, backends := range found {
		slices.SortFunc(backends, netip.AddrPort.Compare)
	}
	c.endpoints.mu.Lock()
	defer c.endpoints.mu.Unlock()
	for key, server := range c.endpoints.servers {
		for _, node := range server.Nodes {
			if since, unresolved := c.unresolved[node.Addr]; unresolved && now.Sub(since) >= unansweredAfter {
				found[key] = append(found[key], netip.AddrPortFrom(node.Addr, 0))
			}
		}
	}
	return found
}
