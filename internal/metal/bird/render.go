package bird

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"time"
)

// symbol returns the name of a peer's protocol or filter. BIRD allows 64 characters.
func symbol(kind, name string) string {
	const longest = 48
	if len(name) > longest {
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(name)) // A hash does not fail.
		name = fmt.Sprintf("%s_%x", name[:longest-9], hash.Sum32())
	}
	return kind + "-" + name
}

func (p Peer) protocol() string { return symbol("peer", p.Name) }

// text builds a file line by line.
type text struct{ strings.Builder }

func (t *text) add(lines string)                { fmt.Fprint(t, lines) }
func (t *text) line(format string, args ...any) { fmt.Fprintf(t, format+"\n", args...) }

// render returns bird.conf. sessions has the protocol of each peer that is to have one, by the peer's name.
func (c Config) render(sessions map[string]string) string {
	var out text
	out.line("# Written by holdfast-agent, which overwrites any edit.")
	out.line("router id %s;\nlog stderr all;\ndebug protocols { states };", c.RouterID)
	// After a start, BIRD announces nothing until every peer is back or this time is up.
	out.line("graceful restart wait 5;")
	out.line("protocol device {\n}")
	// Each interface has a protocol, because a change of a protocol's interfaces withdraws all its routes.
	for _, link := range slices.Sorted(slices.Values(c.Interfaces)) {
		out.line("protocol direct '%s' {\n  ipv4;\n  ipv6;\n  interface \"%s\";\n}", symbol("direct", link), link)
	}
	// BFD's ports can have only one listener, so they are left free unless a session needs them.
	if slices.ContainsFunc(slices.Collect(maps.Values(sessions)), func(s string) bool {
		return strings.Contains(s, "\n  bfd {")
	}) {
		out.line("protocol bfd {\n}")
	}
	for _, peer := range c.Peers {
		if session, found := sessions[peer.Name]; found {
			out.add(peer.filter() + session)
		}
	}
	return out.String()
}

func (p Peer) filter() string {
	var out text
	out.line("filter '%s' {", symbol("export", p.Name))
	for _, export := range p.Exports {
		// A set holds one IP family. Both are there, because a postponed session may be of the other.
		sets := map[int][]string{}
		for _, prefix := range export.Prefixes {
			// Only single addresses match, and so not the interface's own subnet.
			bits := prefix.Addr().BitLen()
			sets[bits] = append(sets[bits], fmt.Sprintf("%s{%d,%d}", prefix, bits, bits))
		}
		for _, bits := range slices.Sorted(maps.Keys(sets)) {
			out.line("  if net ~ [ %s ] then {\n    %saccept;\n  }",
				strings.Join(sets[bits], ", "), export.statements())
		}
	}
	out.line("  reject;\n}")
	return out.String()
}

func (a Attributes) statements() string {
	var out strings.Builder
	for _, c := range a.Communities {
		if len(c) == 2 {
			fmt.Fprintf(&out, "bgp_community.add((%d, %d)); ", c[0], c[1])
		} else {
			fmt.Fprintf(&out, "bgp_large_community.add((%d, %d, %d)); ", c[0], c[1], c[2])
		}
	}
	if a.LocalPreference != nil {
		fmt.Fprintf(&out, "bgp_local_pref = %d; ", *a.LocalPreference)
	}
	return out.String()
}

func (p Peer) header() string { return "protocol bgp '" + p.protocol() + "' {\n" }

// session returns a peer's protocol. It carries the routes of the peer's own IP family.
func (p Peer) session(listenPort uint16) string {
	var out text
	out.add(p.header())
	source := ""
	if p.Source.IsValid() {
		source = p.Source.String() + " "
	}
	out.line("  local %sport %d as %d;", source, cmp.Or(listenPort, defaultListenPort), p.LocalASN)
	out.line("  neighbor %s port %d as %d;", p.Address, cmp.Or(p.Port, defaultPeerPort), p.ASN)
	if p.Multihop {
		out.line("  multihop;")
	} else {
		out.line("  direct;")
	}
	hold := cmp.Or(p.HoldTime, DefaultHoldTime)
	out.line("  hold time %.0f;\n  keepalive time %d;", hold.Seconds(), cmp.Or(p.KeepaliveTime, hold/3)/time.Second)
	// BIRD's own pauses are of one to five minutes.
	out.line("  connect delay time 1;\n  connect retry time 5;\n  error wait time 1, 30;")
	if p.GracefulRestart {
		out.line("  graceful restart on;\n  graceful restart time %.0f;", RestartTime.Seconds())
	} else {
		out.line("  graceful restart off;")
	}
	if p.Password != "" {
		out.line("  password \"%s\";", p.Password)
	}
	if p.BFD != (BFD{}) {
		out.line("  bfd { interval %d ms; multiplier %d; };", p.BFD.Interval.Milliseconds(), p.BFD.Multiplier)
	}
	channel := "ipv6"
	if p.Address.Is4() {
		channel = "ipv4"
	}
	out.line("  %s { import none; export filter '%s'; next hop self; };\n}", channel, symbol("export", p.Name))
	return out.String()
}

// sessionIn returns the peer's protocol as a file has it, or "".
func (p Peer) sessionIn(file string) string {
	_, rest, found := strings.Cut(file, "\n"+p.header())
	body, _, closed := strings.Cut(rest, "\n}\n")
	if !found || !closed {
		return ""
	}
	return p.header() + body + "\n}\n"
}

// plan returns the next file, and the peers whose change it puts off.
func (c Config) plan(current string, live map[string]Session) (file string, postponed []string) {
	sessions := map[string]string{}
	for _, peer := range c.Peers {
		session, old := peer.session(c.ListenPort), peer.sessionIn(current)
		switch {
		case peer.Incomplete:
			session = old
		case c.KeepSessions && old != "" && old != session && live[peer.protocol()].State == Established:
			session, postponed = old, append(postponed, peer.Name)
		}
		if session != "" {
			sessions[peer.Name] = session
		}
	}
	return c.render(sessions), postponed
}
