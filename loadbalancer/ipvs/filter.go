package ipvs

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/nft"
)

// holderZone is the conntrack zone of the TCP traffic that a VIP's holder SNATs.
// UDP stays in the default zone, because IPVS, which knows no zones, would leave its entries stale.
const holderZone = conntrack.HolderZone

// portKey is the key of the set of open ports. In a rule, IP stands for a family's header.
const portKey = "IP daddr . meta l4proto . th dport"

// hairpinKey is the key of the set of back ends that see their clients' addresses, each paired with itself.
const hairpinKey = "IP saddr . IP daddr"

// filter is our nftables table. It is built from parsed addresses and numbers only.
type filter struct {
	sets   []set
	chains []chain
}

type set struct {
	name string
	// typeOf is an expression, not a type: the host's nft 1.0 crashes on reading a
	// set that nft 1.1.2 or later declared by type.
	typeOf   string
	elements []string
}

type chain struct {
	name string
	// hook is empty in a chain that is only jumped to.
	hook hook
	kind chainKind
	// priority is in nft's syntax: a number, or a name with an optional offset.
	priority string
	rules    []string
}

// These types mirror those of knftables, which builds only on Linux. The
// command line imports this package on macOS.
type (
	hook      string
	chainKind string
)

const (
	onPrerouting  hook = "prerouting"
	onInput       hook = "input"
	onOutput      hook = "output"
	onPostrouting hook = "postrouting"

	filterChain chainKind = "filter"
	natChain    chainKind = "nat"
	routeChain  chainKind = "route"
)

// revision identifies the contents, so that an equal table is not rewritten.
func (f filter) revision() string {
	if len(f.chains) == 0 {
		return ""
	}
	sum := sha256.Sum256(fmt.Append(nil, f.sets, f.chains))
	return fmt.Sprintf("%x", sum[:8])
}

// sizes counts the rules of each chain and the elements of each set, which show whether a table is whole.
type sizes struct{ chains, sets map[string]int }

func (f filter) sizes() sizes {
	s := sizes{chains: map[string]int{}, sets: map[string]int{}}
	for _, c := range f.chains {
		s.chains[c.name] = len(c.rules)
	}
	for _, set := range f.sets {
		s.sets[set.name] = len(set.elements)
	}
	return s
}

func (s sizes) digest() string {
	sum := sha256.Sum256(fmt.Append(nil, s.chains, s.sets))
	return fmt.Sprintf("%x", sum[:8])
}

type family struct {
	// header is "ip" or "ip6", and ends the names of the family's sets.
	header string
	has    func(netip.Addr) bool
	// aboutTCP matches an ICMP error that quotes a TCP packet.
	aboutTCP string
}

func families() []family {
	const errors = "destination-unreachable, time-exceeded, parameter-problem"
	// The offsets are those of the quoted header's protocol, in bits.
	return []family{
		{"ip", netip.Addr.Is4, "icmp type { " + errors + " } @th,136,8 6"},
		{"ip6", netip.Addr.Is6, "icmpv6 type { packet-too-big, " + errors + " } @th,112,8 6"},
	}
}

func filterFor(want Desired) filter {
	if len(want.VIPs) == 0 {
		return filter{}
	}
	var f filter
	zone := chain{name: "separate", hook: onPrerouting, kind: filterChain, priority: "raw"}
	// Before any DNAT, which would otherwise open node ports and host ports on a VIP.
	arrive := chain{name: "arrive", hook: onPrerouting, kind: filterChain, priority: "mangle"}
	// Protocols are named by nft's own keywords. Other names need /etc/protocols, which an image may lack.
	guard := chain{
		name: "guard", rules: []string{"ct state established,related accept", "meta l4proto { icmp, icmpv6 } accept"},
	}
	// The first NAT rule to match wins. One that changes nothing keeps a host port
	// or node port of the same number from taking a virtual server's traffic.
	claim := chain{name: "claim", hook: onPrerouting, kind: natChain, priority: "-110"}
	claimOwn := chain{name: "claim-own", hook: onOutput, kind: natChain, priority: "-110"}
	// After IPVS. What it has not taken must not reach the host's own listeners,
	// nor its TCP stack, which would reset connections during a flush.
	untaken := chain{
		name:     "untaken",
		hook:     onInput,
		kind:     filterChain,
		priority: "200",
		rules:    []string{"ct direction reply accept"},
	}
	// Before the pod network's own masquerading. Others' DNAT is not ours to SNAT.
	leave := chain{
		name: "leave", hook: onPostrouting, kind: natChain, priority: "srcnat-10",
		rules: []string{`oifname "lo" accept`, "ct status dnat accept"},
	}
	// After IPVS, which leaves a packet for one of this host's own addresses on its
	// route to the VIP: out of the interface, on a backup. A change of mark has the
	// kernel route it again, and the second chain undoes that change.
	reroute := chain{name: "reroute", hook: onOutput, kind: routeChain, priority: "-90"}
	rerouted := chain{name: "rerouted", hook: onOutput, kind: filterChain, priority: "-89"}

	for _, fam := range families() {
		f.sets = append(f.sets, fam.sets(want)...)
		add := func(c *chain, rules ...string) {
			for _, rule := range rules {
				c.rules = append(c.rules, strings.ReplaceAll(rule, "IP", fam.header))
			}
		}
		// An error must find its connection, or pods never learn of a narrow path.
		for _, match := range []string{"meta l4proto tcp", fam.aboutTCP} {
			add(&zone, fmt.Sprintf("IP daddr @to-vip-IP %s fib daddr type local ct zone set %d", match, holderZone))
		}
		add(&arrive, "IP daddr @closed-IP fib daddr type local jump guard")
		add(&guard, fam.sourceRules(want.Servers)...)
		add(&guard, portKey+" @open-IP accept")
		for _, c := range []*chain{&claim, &claimOwn} {
			add(c, portKey+" @open-IP fib daddr type local dnat IP to IP daddr")
		}
		add(&untaken, "IP daddr @closed-IP meta l4proto { tcp, udp } drop")
		// IPVS has translated a packet whose destination is no longer the VIP.
		const translated = " IP daddr != @all-IP "
		for _, c := range []*chain{&reroute, &rerouted} {
			add(c,
				"ct direction original ct original IP daddr @all-IP"+translated+
					"fib daddr type local meta mark set meta mark ^ 1")
		}
		add(&leave,
			// IPVS takes this host's own clients even where the VIP is not.
			"ct original IP daddr @all-IP"+translated+"fib saddr type local masquerade",
			"ct original IP daddr @to-node-IP"+translated+"masquerade",
			"ct original IP daddr @to-vip-IP"+translated+"snat IP to ct original IP daddr",
			// A pod that is sent to itself would drop a packet from its own address.
			"ct original IP daddr @all-IP "+hairpinKey+" @hairpin-IP masquerade",
		)
	}
	guard.rules = append(guard.rules, "drop")
	f.chains = []chain{guard, zone, arrive, claim, claimOwn, untaken, reroute, rerouted, leave}
	return f
}

func (fam family) sets(want Desired) []set {
	vips := func(name string, match func(VIP) bool) set {
		s := set{name: name + "-" + fam.header, typeOf: fam.header + " daddr"}
		for _, vip := range want.VIPs {
			if fam.has(vip.Addr) && match(vip) {
				s.elements = append(s.elements, vip.Addr.WithZone("").String())
			}
		}
		return s
	}
	open := set{name: "open-" + fam.header, typeOf: strings.ReplaceAll(portKey, "IP", fam.header)}
	for _, server := range want.Servers {
		if fam.has(server.Address.Addr()) {
			open.elements = append(open.elements, fmt.Sprintf("%s . %s . %d",
				server.Address.Addr().WithZone(""), server.keyword(), server.Address.Port()))
		}
	}
	sets := []set{
		vips("all", func(VIP) bool { return true }), vips("closed", func(v VIP) bool { return v.Closed }),
		vips("to-vip", func(v VIP) bool { return v.SNAT == ToVIP }),
		vips("to-node", func(v VIP) bool { return v.SNAT == ToNode }), open,
		fam.hairpins(want),
	}
	for i := range sets {
		slices.Sort(sets[i].elements)
		sets[i].elements = slices.Compact(sets[i].elements)
	}
	return sets
}

func (fam family) hairpins(want Desired) set {
	keepsClient := map[netip.Addr]bool{}
	for _, vip := range want.VIPs {
		keepsClient[vip.Addr] = vip.SNAT == KeepClient && fam.has(vip.Addr)
	}
	pairs := set{name: "hairpin-" + fam.header, typeOf: strings.ReplaceAll(hairpinKey, "IP", fam.header)}
	for _, server := range want.Servers {
		if !keepsClient[server.Address.Addr()] {
			continue
		}
		for _, backend := range server.Backends {
			pairs.elements = append(pairs.elements, fmt.Sprintf("%s . %[1]s", backend.Addr().WithZone("")))
		}
	}
	return pairs
}

func (fam family) sourceRules(servers []Server) []string {
	var rules []string
	for _, server := range servers {
		if !server.Restricted || !fam.has(server.Address.Addr()) {
			continue
		}
		rule := fmt.Sprintf("IP daddr %s %s dport %d",
			server.Address.Addr().WithZone(""), server.keyword(), server.Address.Port())
		if admitted := nft.Ranges(server.Sources, fam.has); admitted != "" {
			rule += " IP saddr != " + admitted
		}
		rules = append(rules, rule+" drop")
	}
	slices.Sort(rules)
	return rules
}

func (k Key) keyword() string {
	if k.Protocol == UDP {
		return "udp"
	}
	return "tcp"
}
