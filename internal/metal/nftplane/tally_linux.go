package nftplane

import (
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// snatPorts is how many source ports a VIP has towards one port of one pod.
const snatPorts = 64512

// eviction is the flows that one step ends.
type eviction struct {
	entries []conntrack.Entry
	pins    []flow.Flow
	why     string
	// interrupts says that the flows were still wanted.
	interrupts bool
}

type portRange struct {
	protocol flow.Protocol
	vip      netip.Addr
	backend  netip.AddrPort
}

// tally is what one pass over the kernel's flows has found.
type tally struct {
	endpoints *endpoints
	start     time.Time
	// suspects are the back ends whose answered flows are worth noting.
	suspects map[destination]*silence

	draining   map[destination]int
	evictions  map[destination]*eviction
	ports      map[portRange]int
	unanswered map[destination][]netip.AddrPort
	answered   map[destination][]netip.AddrPort
}

func newTally(e *endpoints, suspects map[destination]*silence, now time.Time) *tally {
	return &tally{
		endpoints: e, start: now, suspects: suspects,
		draining: map[destination]int{}, evictions: map[destination]*eviction{}, ports: map[portRange]int{},
		unanswered: map[destination][]netip.AddrPort{}, answered: map[destination][]netip.AddrPort{},
	}
}

func (t *tally) addEntry(entry conntrack.Entry) {
	var ended *eviction
	switch inZone := entry.Zone == conntrack.HolderZone; {
	case inZone && t.hasLeftZone(keyOf(entry.ID)):
		// No packet finds such an entry any more, and it would stay for days.
		ended = t.evict(destination{keyOf(entry.ID), entry.Backend}, "the port's policy or SNAT has changed", false)
	case inZone:
		t.ports[portRange{entry.Protocol, entry.Server.Addr(), entry.Backend}]++
		fallthrough
	default:
		ended = t.add(flowOf(entry))
	}
	if ended != nil {
		ended.entries = append(ended.entries, entry)
	}
}

func (t *tally) hasLeftZone(key ipvs.Key) bool {
	t.endpoints.mu.Lock()
	defer t.endpoints.mu.Unlock()
	server := t.endpoints.servers[key]
	return server != nil && server.SNAT != ipvs.ToVIP
}

func (t *tally) addPin(pin flow.Flow) {
	if ended := t.add(pin); ended != nil {
		ended.pins = append(ended.pins, pin)
	}
}

// add counts a flow. If the flow must end, it returns the eviction to put it in.
func (t *tally) add(f flow.Flow) *eviction {
	e, at := t.endpoints, destination{keyOf(f.ID), f.Backend}
	e.mu.Lock()
	defer e.mu.Unlock()
	server := e.servers[at.server]
	switch {
	case e.removed[at.server]:
		return t.evict(at, "the port is gone", false)
	case server == nil, server.Forwarded != f.Pin, server.Undecided:
		// The conntrack entries of a forwarded port are kube-proxy's to end.
		return nil
	case isTarget(server, f.Backend):
		t.noteAnswer(at, f)
		return nil
	case f.State == flow.Closed:
		return nil
	case slices.Contains(server.Unreachable, f.Backend):
		return t.evict(at, "its host is unreachable", false)
	}
	if d, known := e.drains[at]; known && server.DrainTimeout > 0 && t.start.Sub(d.since) >= server.DrainTimeout {
		return t.evict(at, "they outlasted the drain timeout of "+server.DrainTimeout.String(), true)
	}
	t.draining[at]++
	return nil
}

func (t *tally) evict(at destination, why string, interrupts bool) *eviction {
	if t.evictions[at] == nil {
		t.evictions[at] = &eviction{why: why, interrupts: interrupts}
	}
	return t.evictions[at]
}

// noteAnswer looks only at TCP, because a UDP server need not answer. A pin shows no answers at all.
func (t *tally) noteAnswer(at destination, f flow.Flow) {
	switch {
	case f.Protocol != flow.TCP || f.Pin:
	case f.State == flow.Unanswered:
		t.unanswered[at] = append(t.unanswered[at], f.Client)
	case t.suspects[at] != nil:
		t.answered[at] = append(t.answered[at], f.Client)
	}
}

func (t *tally) fullestPortRange() float64 {
	fullest := 0
	for _, used := range t.ports {
		fullest = max(fullest, used)
	}
	return float64(fullest) / snatPorts
}

// recordDrains brings the drains up to date. One that began before this process did starts again now.
func (t *tally) recordDrains(removed []ipvs.Key) {
	e := t.endpoints
	e.mu.Lock()
	defer e.mu.Unlock()
	for at := range t.draining {
		if _, known := e.drains[at]; !known {
			e.drains[at] = drain{since: t.start}
		}
	}
	for at, d := range e.drains {
		if d.since.After(t.start) {
			continue
		}
		d.counted, d.flows = true, t.draining[at]
		if d.flows > 0 {
			d.seen = t.start
		}
		e.drains[at] = d
		// An edit during the census may have brought the back end back, or removed its server.
		server := e.servers[at.server]
		if server == nil || isTarget(server, at.backend) || t.start.Sub(d.seen) > formerFor {
			delete(e.drains, at)
		}
	}
	for _, key := range removed {
		delete(e.removed, key)
	}
}
