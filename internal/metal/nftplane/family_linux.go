package nftplane

import (
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// family is an IP family as nft writes it. Each has a table of its own, because the family inet has no dup statement.
type family struct {
	// ip names the table's family, and the header in a rule.
	ip     knftables.Family
	number uint8
	// icmp is a protocol keyword. Other names need /etc/protocols, which an image may lack.
	icmp, icmpErrors string
	ttl              string
}

func families() [2]family {
	const errors = "destination-unreachable, time-exceeded, parameter-problem"
	return [2]family{
		{knftables.IPv4Family, unix.NFPROTO_IPV4, "icmp", "icmp type { " + errors + " }", "ip ttl"},
		{
			knftables.IPv6Family, unix.NFPROTO_IPV6, "icmpv6", "icmpv6 type { packet-too-big, " + errors + " }",
			"ip6 hoplimit",
		},
	}
}

func (f family) has(addr netip.Addr) bool { return addr.Is4() == (f.number == unix.NFPROTO_IPV4) }

func (f family) source() string      { return string(f.ip) + " saddr" }
func (f family) destination() string { return string(f.ip) + " daddr" }

// port is the key of the sets of virtual servers.
func (f family) port() string { return f.destination() + " . meta l4proto . th dport" }

// flow is the key of a protocol's pins.
func (f family) flow(protocol flow.Protocol) string {
	return fmt.Sprintf("%s . %s sport . %s . %[2]s dport", f.source(), keyword(protocol), f.destination())
}

func keyword(protocol flow.Protocol) string {
	if protocol == flow.UDP {
		return "udp"
	}
	return "tcp"
}

func protocolOf(key ipvs.Key) flow.Protocol {
	if key.Protocol == ipvs.UDP {
		return flow.UDP
	}
	return flow.TCP
}

func keyOf(id flow.ID) ipvs.Key {
	if id.Protocol == flow.UDP {
		return ipvs.Key{Protocol: ipvs.UDP, Address: id.Server}
	}
	return ipvs.Key{Protocol: ipvs.TCP, Address: id.Server}
}

// text leaves out an address's zone, which is free text.
func text(addr netip.Addr) string { return addr.WithZone("").String() }

// label returns an address as part of an object's name, which can have no colon.
func label(addr netip.Addr) string { return strings.ReplaceAll(text(addr), ":", "_") }

// serverName is the name that the chains and sets of a virtual server start from.
func serverName(key ipvs.Key) string {
	return fmt.Sprintf("%s/%s/%d", keyword(protocolOf(key)), label(key.Address.Addr()), key.Address.Port())
}

// affinitySet names the set of the clients that stay with a pod, or with a node, whose port is 0.
func affinitySet(key ipvs.Key, backend netip.AddrPort) string {
	return fmt.Sprintf("clients/%s/%s/%d", serverName(key), label(backend.Addr()), backend.Port())
}
