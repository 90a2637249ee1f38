package ipvs

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// A destination is unanswered once it has been sent this many packets, with a
	// new connection among them, and has sent none back for this long. The kernel
	// may update the counters only every two seconds.
	unansweredPackets = 3
	unansweredAfter   = 5 * time.Second
	// unansweredTTL ends the report when no client tries any more.
	unansweredTTL = 5 * time.Minute
)

// counters are a destination's totals on this host.
type counters struct{ connections, sent, received uint64 }

// silence is what a destination's counters have shown since it last answered.
type silence struct {
	answered, latest counters
	// first and last are when unanswered packets to it were first and last seen.
	first, last time.Time
}

func (s silence) next(now time.Time, current counters) silence {
	restarted := current.sent < s.latest.sent
	forgotten := !s.last.IsZero() && now.Sub(s.last) > unansweredTTL
	if current.received != s.answered.received || restarted || forgotten {
		return silence{answered: current, latest: current}
	}
	if current.sent > s.latest.sent {
		if s.first.IsZero() {
			s.first = now
		}
		s.last = now
	}
	s.latest = current
	return s
}

func (s silence) unanswered(now time.Time) bool {
	tried := s.latest.connections > s.answered.connections && s.latest.sent >= s.answered.sent+unansweredPackets
	return tried && now.Sub(s.first) >= unansweredAfter
}

// findUnanswered looks only at TCP, because a UDP server need not answer, and
// only at VIPs that this host holds.
func (d *Director) findUnanswered(live observed) map[Key][]netip.AddrPort {
	found, silences := map[Key][]netip.AddrPort{}, map[destinationKey]silence{}
	for server, s := range live.servers {
		if server.Protocol != TCP || !live.local[server.Address.Addr()] {
			continue
		}
		for address, dest := range s.destinations {
			key := destinationKey{server, address}
			last, known := d.silences[key]
			if !known {
				last = silence{answered: dest.counters, latest: dest.counters}
			}
			silences[key] = last.next(live.now, dest.counters)
			if dest.Weight > 0 && silences[key].unanswered(live.now) {
				found[server] = append(found[server], address)
			}
		}
		slices.SortFunc(found[server], netip.AddrPort.Compare)
	}
	d.silences = silences
	return found
}
