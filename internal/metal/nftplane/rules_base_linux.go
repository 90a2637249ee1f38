package nftplane

import (
	"fmt"
	"net/netip"

	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// The sets and maps that every table has.
const (
	setVIPs   = "vips"
	setClosed = "closed-vips"
	// setToVIP holds the VIPs that are the source of their own traffic to pods.
	setToVIP = "snat-vips"
	setPorts = "ports"
	// setToNode and setKeepClient hold the ports with the other two kinds of SNAT.
	setToNode     = "masqueraded-ports"
	setKeepClient = "unmasqueraded-ports"
	// setHairpin pairs with itself each pod that sees its clients' addresses.
	setHairpin    = "hairpins"
	mapServers    = "servers"
	mapRestricted = "restricted"
)

const (
	// isHeld matches only on the director that holds a packet's destination.
	isHeld = "fib daddr type local"
	isSYN  = "tcp flags & (syn | ack) == syn"

	// The first NAT rule to match wins. These come before those of IPVS's table, of kube-proxy and of host ports.
	dnatPriority knftables.BaseChainPriority = "-120"
	snatPriority knftables.BaseChainPriority = "80"
	// afterIPVS lets IPVS take its own connections during a switch of planes.
	afterIPVS knftables.BaseChainPriority = "200"
)

// basePart returns the chains that look a packet up in the sets.
func (f family) basePart(phase dataplane.Phase) *part {
	p := &part{kind: "packet filter", name: string(f.ip)}
	for _, name := range []string{setVIPs, setClosed, setToVIP} {
		p.sets = append(p.sets, set{name: name, typeOf: f.destination()})
	}
	for _, name := range []string{setPorts, setToNode, setKeepClient} {
		p.sets = append(p.sets, set{name: name, typeOf: f.port()})
	}
	for _, name := range []string{mapServers, mapRestricted} {
		p.sets = append(p.sets, set{name: name, typeOf: f.port() + " : verdict", isMap: true})
	}
	p.sets = append(p.sets, set{name: setHairpin, typeOf: f.source() + " . " + f.destination()})
	p.chains = append(p.chains, f.zoneChains(phase)...)
	p.chains = append(p.chains, f.guardChains()...)
	p.chains = append(p.chains, f.dnatChains(phase)...)
	p.chains = append(p.chains, f.snatChains()...)
	return p.seal()
}

func (f family) zoneChains(phase dataplane.Phase) []chain {
	protocols := "meta l4proto { tcp, udp }"
	if phase == dataplane.Leaving {
		protocols = "meta l4proto tcp" // IPVS keeps UDP in the default zone.
	}
	toZone := func(match string) string {
		return fmt.Sprintf("%s @%s %s %s ct zone set %d",
			f.destination(), setToVIP, match, isHeld, conntrack.HolderZone)
	}
	return []chain{
		{
			name: "zone", at: filterAt(knftables.PreroutingHook, knftables.RawPriority),
			rules: []string{
				toZone(fmt.Sprintf("%s %s != @%s", protocols, f.port(), setKeepClient)) + " accept",
				// An error must find its connection, or pods never learn of a narrow path.
				toZone(f.icmpErrors),
			},
		},
		{
			// These are the replies of host-network pods. This host's own clients stay in the
			// default zone, so that their connections do not depend on where the VIP is.
			name: "zone-own", at: filterAt(knftables.OutputHook, knftables.RawPriority),
			rules: []string{toZone(fmt.Sprintf("%s %s != @%s", protocols, f.port(), setPorts))},
		},
	}
}

func (f family) guardChains() []chain {
	isPort := fmt.Sprintf("%s @%s", f.port(), setPorts)
	return []chain{
		{name: "guard", rules: []string{
			"meta l4proto " + f.icmp + " accept",
			fmt.Sprintf("%s vmap @%s", f.port(), mapRestricted),
			isPort + " accept",
			"drop",
		}},
		{
			// Before any DNAT, which would otherwise open node ports and host ports on a VIP.
			name: "arrive", at: filterAt(knftables.PreroutingHook, knftables.ManglePriority),
			rules: []string{
				"ct state established,related accept",
				fmt.Sprintf("%s @%s %s goto guard", f.destination(), setClosed, isHeld),
			},
		},
		{
			// What was not translated must not reach the host's own listeners, nor its
			// TCP stack, which would answer a stray packet by resetting the connection.
			name: "untaken", at: filterAt(knftables.InputHook, afterIPVS),
			rules: []string{
				fmt.Sprintf("%s != @%s accept", f.destination(), setVIPs),
				"ct direction reply accept",
				fmt.Sprintf("%s %s reject with tcp reset", isPort, isSYN),
				isPort + " meta l4proto udp reject",
				isPort + " drop",
				fmt.Sprintf("%s @%s meta l4proto { tcp, udp } drop", f.destination(), setClosed),
			},
		},
	}
}

func (f family) dnatChains(phase dataplane.Phase) []chain {
	var arriving, own []string
	if phase == dataplane.Arriving {
		// After a failover, IPVS knows connections that conntrack does not.
		notSYN := "tcp flags & (syn | ack) != syn accept"
		arriving, own = []string{notSYN}, []string{notSYN}
	}
	if phase != dataplane.Leaving {
		pick := fmt.Sprintf("%s vmap @%s", f.port(), mapServers)
		own = append(own, pick)
		arriving = append(arriving,
			fmt.Sprintf("%s != @%s accept", f.destination(), setVIPs),
			// Replication needs no other events, and each one costs processor time.
			fmt.Sprintf("ct zone %d ct event set assured,protoinfo,destroy", conntrack.HolderZone),
			isHeld+" "+pick)
	}
	return []chain{
		{name: "pick", at: natAt(knftables.PreroutingHook, dnatPriority), rules: arriving},
		{name: "pick-own", at: natAt(knftables.OutputHook, dnatPriority), rules: own},
	}
}

func (f family) snatChains() []chain {
	vip := "ct original " + f.destination()
	toVIP := fmt.Sprintf("ct zone %d ct status dnat %s @%s snat to %[2]s", conntrack.HolderZone, vip, setToVIP)
	return []chain{
		{
			name: "leave", at: natAt(knftables.PostroutingHook, snatPriority),
			rules: []string{
				toVIP,
				fmt.Sprintf("%s != @%s accept", vip, setVIPs),
				"ct status & dnat == 0 accept",
				"fib saddr type local masquerade",
				fmt.Sprintf("meta l4proto { tcp, udp } %s . meta l4proto . ct original proto-dst @%s masquerade",
					vip, setToNode),
				// A pod that is sent to itself would drop a packet from its own address.
				fmt.Sprintf("%s . %s @%s masquerade", f.source(), f.destination(), setHairpin),
			},
		},
		// A host-network pod must see the same peer whichever director holds the VIP.
		{name: "stay", at: natAt(knftables.InputHook, snatPriority), rules: []string{toVIP}},
	}
}

// vipPart returns a VIP's elements. nodes are the other nodes that its packets are forwarded to.
func (f family) vipPart(vip ipvs.VIP, nodes []netip.Addr) *part {
	address := text(vip.Addr)
	p := &part{kind: "VIP", name: address, elements: []element{{set: setVIPs, key: address}}}
	if vip.Closed {
		p.elements = append(p.elements, element{set: setClosed, key: address})
	}
	if vip.SNAT == ipvs.ToVIP {
		p.elements = append(p.elements, element{set: setToVIP, key: address})
	}
	if len(nodes) > 0 {
		f.addErrorRelay(p, vip.Addr, nodes)
	}
	return p.seal()
}

func hairpinPart(pod netip.Addr) *part {
	p := &part{kind: "hairpin", name: text(pod)}
	p.elements = []element{{set: setHairpin, key: text(pod) + " . " + text(pod)}}
	return p.seal()
}
