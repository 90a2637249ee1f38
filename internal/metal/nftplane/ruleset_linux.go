package nftplane

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

type partKind int

const (
	partBase partKind = iota
	partForwarding
	partVIP
	partServer
	partHairpin
	partSegment
	partRelaying
	partRelay
)

type partID struct {
	kind partKind
	key  ipvs.Key
	link string
}

func addressID(kind partKind, addr netip.Addr) partID {
	return partID{kind: kind, key: ipvs.Key{Address: netip.AddrPortFrom(addr, 0)}}
}

// partInput is all that a part is built from.
type partInput struct {
	phase dataplane.Phase
	links []string
	mark  uint32
	relay dataplane.Relay
	vip   ipvs.VIP
	// addresses are the nodes of a VIP, or the VIPs of a segment.
	addresses []netip.Addr
	server    *dataplane.Server
}

func (in partInput) equal(other partInput) bool {
	return in.phase == other.phase && in.mark == other.mark && in.relay == other.relay && in.vip == other.vip &&
		slices.Equal(in.links, other.links) && slices.Equal(in.addresses, other.addresses) &&
		(in.server == nil || sameRules(in.server, other.server))
}

// sameRules reports whether two versions of a server need the same rules.
func sameRules(a, b *dataplane.Server) bool {
	return a.Scheduler == b.Scheduler && a.Persistence == b.Persistence && a.SNAT == b.SNAT &&
		a.Restricted == b.Restricted && a.Forwarded == b.Forwarded &&
		slices.Equal(a.Backends, b.Backends) && slices.Equal(a.Sources, b.Sources) && slices.Equal(a.Nodes, b.Nodes)
}

// sameDesired is far cheaper than building a ruleset, even one whose parts are all known.
func sameDesired(a, b dataplane.Desired) bool {
	if a.Phase != b.Phase || a.Interface != b.Interface || len(a.Servers) != len(b.Servers) {
		return false
	}
	for i := range a.Servers {
		x, y := &a.Servers[i], &b.Servers[i]
		if x.Key != y.Key || x.DrainTimeout != y.DrainTimeout || x.Undecided != y.Undecided || !sameRules(x, y) ||
			!slices.Equal(x.Standby, y.Standby) || !slices.Equal(x.Unreachable, y.Unreachable) {
			return false
		}
	}
	sameSegment := func(x, y dataplane.Segment) bool {
		return x.Interface == y.Interface && x.Mark == y.Mark && slices.Equal(x.VIPs, y.VIPs)
	}
	return slices.Equal(a.VIPs, b.VIPs) && slices.Equal(a.Relays, b.Relays) &&
		slices.EqualFunc(a.Segments, b.Segments, sameSegment)
}

type builtPart struct {
	*part
	input partInput
}

// ruleset is the contents of one family's table. It is empty if the family has no VIP.
type ruleset struct {
	parts    map[partID]builtPart
	revision revision
}

// build returns the wanted ruleset. It takes from the former one every part whose input is the same.
func (f family) build(want dataplane.Desired, canPin bool, former *ruleset) *ruleset {
	former = cmp.Or(former, &ruleset{})
	rules := make(map[partID]builtPart, len(former.parts))
	add := func(id partID, input partInput, build func() *part) {
		if old, found := former.parts[id]; found && old.input.equal(input) {
			rules[id] = builtPart{old.part, input}
		} else {
			rules[id] = builtPart{build(), input}
		}
	}
	nodesOf := map[netip.Addr][]netip.Addr{}
	for i := range want.Servers {
		server := &want.Servers[i]
		vip := server.Address.Addr()
		if !f.has(vip) {
			continue
		}
		add(partID{kind: partServer, key: server.Key}, partInput{server: server},
			func() *part { return f.serverPart(*server, canPin) })
		if server.SNAT == ipvs.KeepClient {
			for _, pod := range server.Backends {
				add(addressID(partHairpin, pod.Addr()), partInput{}, func() *part { return hairpinPart(pod.Addr()) })
			}
		}
		if server.Forwarded {
			nodesOf[vip] = withOtherNodes(nodesOf[vip], server.Nodes)
		}
	}
	for _, vip := range want.VIPs {
		if f.has(vip.Addr) {
			add(addressID(partVIP, vip.Addr), partInput{vip: vip, addresses: nodesOf[vip.Addr]},
				func() *part { return f.vipPart(vip, nodesOf[vip.Addr]) })
		}
	}
	f.buildPaths(want, canPin, nodesOf, add)
	if len(rules) > 0 {
		add(partID{kind: partBase}, partInput{phase: want.Phase}, func() *part { return f.basePart(want.Phase) })
	}
	built := &ruleset{parts: rules}
	for _, p := range rules {
		built.revision = built.revision.plus(p.revision)
	}
	return built
}

// buildPaths adds the parts that choose where packets go, apart from a pod: segments, relays and forwarding.
func (f family) buildPaths(
	want dataplane.Desired, canPin bool, nodesOf map[netip.Addr][]netip.Addr, add func(partID, partInput, func() *part),
) {
	links := []string{want.Interface}
	for _, s := range want.Segments {
		if s.Interface != want.Interface {
			links = append(links, s.Interface)
		}
		vips := slices.DeleteFunc(slices.Clone(s.VIPs), func(vip netip.Addr) bool { return !f.has(vip) })
		if s.Mark != 0 && len(vips) > 0 {
			add(partID{kind: partSegment, link: s.Interface}, partInput{mark: s.Mark, addresses: vips},
				func() *part { return f.segmentPart(s.Interface, s.Mark, vips) })
		}
	}
	for _, relay := range want.Relays {
		// Without pins, a forwarded flow could not be told from one that is older than the takeover.
		if f.has(relay.VIP) && (canPin || len(nodesOf[relay.VIP]) == 0) {
			add(partID{kind: partRelaying}, partInput{}, f.relayingPart)
			add(addressID(partRelay, relay.VIP), partInput{relay: relay}, func() *part { return f.relayPart(relay) })
		}
	}
	if len(nodesOf) > 0 {
		add(partID{kind: partForwarding}, partInput{links: links},
			func() *part { return f.forwardingPart(links, canPin) })
	}
}

func withOtherNodes(addresses []netip.Addr, nodes []dataplane.Node) []netip.Addr {
	for _, node := range nodes {
		if !node.Self && !slices.Contains(addresses, node.Addr) {
			addresses = append(addresses, node.Addr)
		}
	}
	return addresses
}

// changesTo returns the parts that differ, in a fixed order.
func (r *ruleset) changesTo(next *ruleset) []change {
	differing := map[partID]change{}
	for id, wanted := range next.parts {
		if old := r.parts[id].part; old == nil || old.revision != wanted.revision {
			differing[id] = change{cmp.Or(old, &part{}), wanted.part}
		}
	}
	for id, old := range r.parts {
		if _, wanted := next.parts[id]; !wanted {
			differing[id] = change{old.part, &part{}}
		}
	}
	changes := make([]change, 0, len(differing))
	for _, id := range slices.SortedFunc(maps.Keys(differing), func(a, b partID) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), a.key.Compare(b.key), cmp.Compare(a.link, b.link))
	}) {
		changes = append(changes, differing[id])
	}
	return changes
}

// timedSets returns the names of the sets that packets fill.
func (r *ruleset) timedSets() map[string]bool {
	names := map[string]bool{}
	for _, p := range r.parts {
		for _, s := range p.sets {
			if s.timed {
				names[s.name] = true
			}
		}
	}
	return names
}
