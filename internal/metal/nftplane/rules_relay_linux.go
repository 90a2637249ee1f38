package nftplane

import (
	"fmt"
	"time"

	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
)

// The objects of a table with VIPs that were taken over from another load balancer.
const (
	mapRelays = "relays"
	// mapOwnRelays has the VIPs whose former node is this one.
	mapOwnRelays = "own-relays"
	// newClientTimeout is short, to bound the set. A connection that idles for longer loses one packet.
	newClientTimeout = time.Minute
)

// relayingPart returns the chains that find the packets of connections which were opened before a takeover.
func (f family) relayingPart() *part {
	p := &part{kind: "relaying", name: string(f.ip)}
	for _, name := range []string{mapRelays, mapOwnRelays} {
		p.sets = append(p.sets, set{name: name, typeOf: f.destination() + " : verdict", isMap: true})
	}
	toServer := fmt.Sprintf("meta l4proto tcp %s @%s %s", f.port(), setPorts, isHeld)
	p.chains = []chain{
		{
			// This comes before the chain zone, because the first zone that is set counts.
			name: "former-zone", at: filterAt(knftables.PreroutingHook, "-310"),
			rules: []string{
				fmt.Sprintf("%s %s != @%s %s vmap @%s", toServer, f.port(), setKeepClient, f.destination(),
					mapOwnRelays),
			},
		},
		{
			// This comes after the pins and the source ranges, and before a pod or a node is picked.
			name: "former-node", at: filterAt(knftables.PreroutingHook, "-145"),
			rules: []string{fmt.Sprintf("ct state new,invalid tcp flags & (syn | ack) != syn %s %s vmap @%s",
				toServer, f.destination(), mapRelays)},
		},
	}
	return p.seal()
}

// relayPart passes a VIP's unknown TCP packets to its former node, whose conntrack still translates them.
func (f family) relayPart(relay dataplane.Relay) *part {
	vip, name := text(relay.VIP), "relay/"+label(relay.VIP)
	p := &part{kind: "relay", name: vip, elements: []element{{mapRelays, vip, "goto " + name}}}
	if !relay.Node.Self {
		// dup does not check the TTL, and the node routes a packet that it does not know back here.
		p.addChain(name, fmt.Sprintf("%s > 1 dup to %s", f.ttl, text(relay.Node.Addr)), "drop")
		return p.seal()
	}

	// This node has the old connections in the default zone, and a packet is looked up in one zone only.
	// So a set lists the clients that belong in ours. One that is in neither is added, and sends again.
	clients, zone := "new-clients/"+label(relay.VIP), "zone/"+label(relay.VIP)
	client := f.source() + " . tcp sport"
	remember := fmt.Sprintf("update @%s { %s timeout %.0fs }", clients, client, newClientTimeout.Seconds())
	p.sets = []set{{name: clients, typeOf: client, timed: true, size: maxPins}}
	p.addChain(zone,
		isSYN+" "+remember,
		fmt.Sprintf("%s @%s %s", client, clients, remember),
		fmt.Sprintf("%s != @%s tcp flags & (syn | ack) != syn ct zone set 0", client, clients))
	p.addChain(name, fmt.Sprintf("%s != @%s %s != @%s %s drop", f.port(), setKeepClient, client, clients, remember))
	p.elements = append(p.elements, element{mapOwnRelays, vip, "goto " + zone})
	return p.seal()
}
