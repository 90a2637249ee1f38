package nftplane

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/nft"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// hashSeed is the same on all directors, so that a new master picks the same
// back end for a connection that it has no copy of. The kernel's default is random.
const hashSeed = 0x686f6c64

// serverPart returns the objects of one port of one VIP. canPin is false if nft cannot write this family's pins.
func (f family) serverPart(server dataplane.Server, canPin bool) *part {
	p := &part{kind: "virtual server", name: server.String()}
	name := serverName(server.Key)
	key := fmt.Sprintf("%s . %s . %d",
		text(server.Address.Addr()), keyword(protocolOf(server.Key)), server.Address.Port())
	add := func(set, value string) { p.elements = append(p.elements, element{set, key, value}) }

	add(setPorts, "")
	switch server.SNAT {
	case ipvs.ToNode:
		add(setToNode, "")
	case ipvs.KeepClient:
		add(setKeepClient, "")
	case ipvs.ToVIP:
	}
	if server.Restricted {
		p.addChain("sources/"+name, f.sourceRule(server.Sources))
		add(mapRestricted, "jump sources/"+name)
	}
	p.addChain(name, f.dnatRules(p, server)...)
	add(mapServers, "goto "+name)
	if server.Forwarded {
		p.addChain("nodes/"+name, f.nodeRules(p, server, canPin)...)
		add(setForwarded, "")
		add(mapForwarded, "goto nodes/"+name)
	}
	return p.seal()
}

func (f family) sourceRule(sources []netip.Prefix) string {
	if admitted := nft.Ranges(sources, f.has); admitted != "" {
		return fmt.Sprintf("%s != %s drop", f.source(), admitted)
	}
	return "drop"
}

func (f family) dnatRules(p *part, server dataplane.Server) []string {
	protocol := "meta l4proto " + keyword(protocolOf(server.Key))
	switch {
	case len(server.Backends) == 0 && server.Forwarded:
		return nil // kube-proxy serves this node's own clients.
	case len(server.Backends) == 0:
		// A translation that changes nothing keeps a host port of the same number from taking the connection.
		return []string{"dnat to " + f.destination()}
	case server.Persistence > 0:
		targets := make([]target, len(server.Backends))
		for i, backend := range server.Backends {
			to := netip.AddrPortFrom(backend.Addr().WithZone(""), backend.Port())
			targets[i] = target{backend, []string{fmt.Sprintf("%s dnat to %s", protocol, to)}}
		}
		return f.dispatch(p, server, targets)
	}
	choices := make([]string, len(server.Backends))
	for i, backend := range server.Backends {
		choices[i] = fmt.Sprintf("%d : %s . %d", i, text(backend.Addr()), backend.Port())
	}
	return []string{fmt.Sprintf("%s dnat %s addr . port to %s map { %s }",
		protocol, f.ip, f.scheduler(server, len(choices)), strings.Join(choices, ", "))}
}

// scheduler returns an expression whose value is below n.
func (f family) scheduler(server dataplane.Server, n int) string {
	switch {
	case server.Scheduler == "rr" || server.Scheduler == "wrr":
		return fmt.Sprintf("numgen inc mod %d", n)
	case server.Scheduler == "sh" || server.Persistence > 0:
		return fmt.Sprintf("jhash %s mod %d seed %#x", f.source(), n, hashSeed)
	default:
		return fmt.Sprintf("jhash %s . th sport mod %d seed %#x", f.source(), n, hashSeed)
	}
}

// A target is a pod or a node, with the rules that send a packet there.
type target struct {
	address netip.AddrPort
	rules   []string
}

// dispatch adds a chain for each target, and returns the rules that pick one. With affinity each target
// has a set of its clients. That goes with the target, so no client stays with an endpoint that was removed.
func (f family) dispatch(p *part, server dataplane.Server, targets []target) []string {
	var rules, choices []string
	for i, t := range targets {
		name := fmt.Sprintf("to/%s/%s/%d", serverName(server.Key), label(t.address.Addr()), t.address.Port())
		if server.Persistence > 0 {
			clients := affinitySet(server.Key, t.address)
			p.sets = append(p.sets, set{name: clients, typeOf: f.source(), timed: true})
			rules = append(rules, fmt.Sprintf("%s @%s goto %s", f.source(), clients, name))
			remember := fmt.Sprintf("update @%s { %s timeout %.0fs }",
				clients, f.source(), server.Persistence.Seconds())
			t.rules = append([]string{remember}, t.rules...)
		}
		p.addChain(name, t.rules...)
		choices = append(choices, fmt.Sprintf("%d : goto %s", i, name))
	}
	return append(rules, fmt.Sprintf("%s vmap { %s }", f.scheduler(server, len(targets)), strings.Join(choices, " , ")))
}
