package nftplane

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

// The sets and maps of a table that forwards. Each protocol has pins and a journal of its own,
// because nft keeps the expression of a key only if that has four fields or fewer.
const (
	setForwarded = "forwarded-ports"
	mapForwarded = "forwarded"
	mapErrors    = "forwarded-errors"
	// setClosing holds the TCP flows whose client has sent a FIN or a reset.
	setClosing = "closing"
	// setJustClosed is the journal of closings.
	setJustClosed = "just-closed"
)

// pinMap names the map from a flow to its node.
func pinMap(protocol flow.Protocol) string { return "pins-" + keyword(protocol) }

// journalMap names the map of the newest pins. nftables sends no event when a packet adds an element, so
// replication polls this small map instead of all pins.
func journalMap(protocol flow.Protocol) string { return "just-pinned-" + keyword(protocol) }

const (
	// A pin lasts for openTimeout after each packet of an open TCP connection. In the handshake,
	// after the client's FIN, and for UDP, it lasts for briefTimeout.
	openTimeout    = 24 * time.Hour
	briefTimeout   = time.Minute
	journalTimeout = 2 * time.Second
	// maxPins bounds the kernel's memory under a flood. Flows beyond it go by the hash alone.
	maxPins = 1 << 20
)

// update returns the statement that adds a flow to a timed set or map, or renews it. Renewing keeps the old value.
func (f family) update(name string, protocol flow.Protocol, timeout time.Duration, value string) string {
	if value != "" {
		value = " : " + value
	}
	return fmt.Sprintf("update @%s { %s timeout %.0fs%s }", name, f.flow(protocol), timeout.Seconds(), value)
}

// forwardingPart returns the chains that take packets from some links before this node's kube-proxy does.
func (f family) forwardingPart(links []string, canPin bool) *part {
	p := &part{kind: "forwarding", name: string(f.ip), sets: []set{
		{name: setForwarded, typeOf: f.port()},
		{name: mapForwarded, typeOf: f.port() + " : verdict", isMap: true},
		{name: mapErrors, typeOf: f.destination() + " : verdict", isMap: true},
	}}
	// dup does not check the TTL, so two masters could pass a packet back and forth for ever.
	arrives := fmt.Sprintf(`iifname { "%s" } %s > 1`, strings.Join(links, `", "`), f.ttl)
	toServer := fmt.Sprintf("%s %s @%s %s", arrives, f.port(), setForwarded, isHeld)
	pick := []string{
		"ct state established,related accept",
		fmt.Sprintf("%s %s %s %s vmap @%s", arrives, f.icmpErrors, isHeld, f.destination(), mapErrors),
		fmt.Sprintf("%s %s vmap @%s", toServer, f.port(), mapForwarded),
	}
	// The source ranges are checked between these two chains, and so only for new flows.
	p.chains = append(p.chains, chain{
		name: "pick-node", at: filterAt(knftables.PreroutingHook, "-140"), rules: pick,
	})
	if canPin {
		p.chains = append(p.chains, chain{
			name: "find-pin", at: filterAt(knftables.PreroutingHook, "-160"),
			rules: []string{toServer + " goto pinned"},
		})
		f.addPins(p)
	}
	return p.seal()
}

// addPins adds the chains for flows that have a node. Conntrack knows those that this node serves itself.
func (f family) addPins(p *part) {
	tcp, udp := f.flow(flow.TCP), f.flow(flow.UDP)
	for _, protocol := range []flow.Protocol{flow.TCP, flow.UDP} {
		typeOf := f.flow(protocol) + " : " + f.destination()
		p.sets = append(p.sets,
			set{name: pinMap(protocol), typeOf: typeOf, isMap: true, timed: true, size: maxPins},
			set{name: journalMap(protocol), typeOf: typeOf, isMap: true, timed: true})
	}
	p.sets = append(p.sets, set{name: setClosing, typeOf: tcp, timed: true, size: maxPins},
		set{name: setJustClosed, typeOf: tcp, timed: true})

	// A statement on a map needs a value, even where the kernel does not use it.
	unused := f.destination()
	p.addChain("pinned", "meta l4proto tcp goto pinned-tcp", "goto pinned-udp")
	p.addChain("pinned-tcp",
		// A client may use the ports of a closed connection again.
		fmt.Sprintf("%s delete @%s { %s : %s } delete @%s { %[3]s : %[4]s } delete @%[6]s { %[3]s } "+
			"delete @%[7]s { %[3]s } accept",
			isSYN, pinMap(flow.TCP), tcp, unused, journalMap(flow.TCP), setClosing, setJustClosed),
		"ct state established goto renew-tcp",
		fmt.Sprintf("dup to %s map @%s goto renew-tcp", tcp, pinMap(flow.TCP)))
	p.addChain("renew-tcp",
		"tcp flags & (fin | rst) != 0 "+f.update(setClosing, flow.TCP, briefTimeout, "")+" "+
			f.update(setJustClosed, flow.TCP, journalTimeout, ""),
		fmt.Sprintf("%s @%s %s %s", tcp, setClosing, f.update(setClosing, flow.TCP, briefTimeout, ""),
			f.update(pinMap(flow.TCP), flow.TCP, briefTimeout, unused)),
		fmt.Sprintf("%s != @%s %s", tcp, setClosing, f.update(pinMap(flow.TCP), flow.TCP, openTimeout, unused)),
		"ct state established accept",
		"drop")
	p.addChain("pinned-udp",
		"ct status dnat accept",
		fmt.Sprintf("dup to %s map @%s goto renew-udp", udp, pinMap(flow.UDP)))
	p.addChain("renew-udp", f.update(pinMap(flow.UDP), flow.UDP, briefTimeout, unused), "drop")
}

// nodeRules returns the rules that pick a node for a new flow.
func (f family) nodeRules(p *part, server dataplane.Server, canPin bool) []string {
	if len(server.Nodes) == 0 {
		return nil
	}
	protocol := protocolOf(server.Key)
	targets := make([]target, len(server.Nodes))
	for i, node := range server.Nodes {
		t, address := target{address: netip.AddrPortFrom(node.Addr, 0)}, text(node.Addr)
		// A UDP pin to this node would outlast its conntrack entry, and then drop the flow's packets.
		if canPin && (!node.Self || protocol == flow.TCP) {
			// Each is a rule of its own, because a full map ends its rule.
			t.rules = append(t.rules, f.update(pinMap(protocol), protocol, briefTimeout, address),
				f.update(journalMap(protocol), protocol, journalTimeout, address))
		}
		if !node.Self {
			t.rules = append(t.rules, "dup to "+address+" drop")
		}
		targets[i] = t
	}
	return f.dispatch(p, server, targets)
}

// addErrorRelay copies a VIP's ICMP errors to all its nodes, because a rule cannot look up the packet that an error
// quotes. The TTL lets one node pass its copy on to a pod, and stops the copies that the others send back.
func (f family) addErrorRelay(p *part, vip netip.Addr, nodes []netip.Addr) {
	rules := []string{f.ttl + " set 3"}
	for _, node := range nodes {
		rules = append(rules, "dup to "+text(node))
	}
	name := "errors/" + label(vip)
	p.addChain(name, rules...)
	p.elements = append(p.elements, element{mapErrors, text(vip), "goto " + name})
}
