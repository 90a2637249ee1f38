package nftplane

import (
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

// unansweredAfter is how long a back end may leave new connections without an answer before that is reported.
const unansweredAfter = 5 * time.Second

// silence follows a pod that has left a connection unanswered. It ends when conntrack has forgotten the last of those.
type silence struct {
	// unanswered and answered are the clients at the last census. answered is nil after the first.
	unanswered, answered map[netip.AddrPort]bool
	// since is zero if the pod has answered a new connection after the last one that it did not.
	since time.Time
}

// renew returns the clients as a set, and whether the former set lacks one of them.
func renew(former map[netip.AddrPort]bool, clients []netip.AddrPort) (next map[netip.AddrPort]bool, grown bool) {
	next = make(map[netip.AddrPort]bool, len(clients))
	for _, client := range clients {
		next[client], grown = true, grown || !former[client]
	}
	return next, grown
}

// silences returns the suspects for the next census.
func (t *tally) silences() map[destination]*silence {
	next := map[destination]*silence{}
	for at, clients := range t.unanswered {
		s := &silence{since: t.start}
		var tried, answered bool
		if old := t.suspects[at]; old == nil {
			s.unanswered, _ = renew(nil, clients)
		} else {
			s.unanswered, tried = renew(old.unanswered, clients)
			s.answered, answered = renew(old.answered, t.answered[at])
			switch {
			case answered && old.answered != nil:
				s.since = time.Time{}
			case !tried || !old.since.IsZero():
				s.since = old.since
			}
		}
		next[at] = s
	}
	return next
}

func (s *silence) lasting(now time.Time) bool {
	return !s.since.IsZero() && now.Sub(s.since) >= unansweredAfter
}

// unresolvedNeighbours returns since when each address has not answered ARP or neighbour discovery.
func unresolvedNeighbours(former map[netip.Addr]time.Time, now time.Time) map[netip.Addr]time.Time {
	// A failed or partial list only makes the report late.
	neighbours, _ := netlink.NeighList(0, netlink.FAMILY_ALL)
	unresolved := map[netip.Addr]time.Time{}
	for _, neighbour := range neighbours {
		if addr, ok := netipx.FromStdIP(neighbour.IP); ok &&
			neighbour.State&(netlink.NUD_FAILED|netlink.NUD_INCOMPLETE) != 0 {
			unresolved[addr] = now
			if since, known := former[addr]; known {
				unresolved[addr] = since
			}
		}
	}
	return unresolved
}
