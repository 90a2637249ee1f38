package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Protocol is an IP protocol's name in upper case.
type Protocol string

// The protocols that rules and firewalls name.
const (
	TCP          Protocol = "TCP"
	UDP          Protocol = "UDP"
	AllProtocols Protocol = "ALL"
	// Unspecified is for a backend service that takes rules of any protocol.
	Unspecified Protocol = "UNSPECIFIED"
)

// ParseProtocol accepts any letter case, and the numbers of TCP and UDP.
func ParseProtocol(text string) Protocol {
	switch text {
	case "", "6":
		return TCP
	case "17":
		return UDP
	default:
		return Protocol(strings.ToUpper(text))
	}
}

// Range is the ports from First to Last, both included.
type Range struct{ First, Last uint16 }

// EveryPort is what a rule or firewall that names no port matches.
func EveryPort() Range { return Range{1, math.MaxUint16} }

func (r Range) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// Ports is a set of ports, as sorted ranges that do not touch.
type Ports []Range

// PortsOf returns the set of the given ranges.
func PortsOf(ranges ...Range) Ports {
	var set Ports
	for _, next := range slices.SortedFunc(slices.Values(ranges), func(a, b Range) int {
		return cmp.Compare(a.First, b.First)
	}) {
		if last := len(set) - 1; last >= 0 && int(next.First) <= int(set[last].Last)+1 {
			set[last].Last = max(set[last].Last, next.Last)
		} else {
			set = append(set, next)
		}
	}
	return set
}

// Singles returns the set of the given ports.
func Singles(ports ...uint16) Ports {
	ranges := make([]Range, len(ports))
	for i, port := range ports {
		ranges[i] = Range{port, port}
	}
	return PortsOf(ranges...)
}

// ParsePorts reads entries such as "80" and "80-82". No entry at all means
// every port, as it does in the API.
func ParsePorts(entries ...string) (Ports, error) {
	if len(entries) == 0 {
		return Ports{EveryPort()}, nil
	}
	ranges := make([]Range, len(entries))
	for i, entry := range entries {
		from, to, isRange := strings.Cut(entry, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil || first > last {
			return nil, fmt.Errorf("%q is not a port or a range of ports", entry)
		}
		ranges[i] = Range{uint16(first), uint16(last)}
	}
	return PortsOf(ranges...), nil
}

// Overlaps reports whether the sets have a port in common.
func (p Ports) Overlaps(other Ports) bool {
	return slices.ContainsFunc(p, func(a Range) bool {
		return slices.ContainsFunc(other, func(b Range) bool { return a.First <= b.Last && b.First <= a.Last })
	})
}

// Has reports whether the set holds a port.
func (p Ports) Has(port uint16) bool { return p.Overlaps(Ports{{port, port}}) }

// All reports whether the set is every port.
func (p Ports) All() bool { return len(p) == 1 && p[0] == EveryPort() }

// Each lists the ports one by one.
func (p Ports) Each() []uint16 {
	var ports []uint16
	for _, run := range p {
		for offset := range int(run.Last-run.First) + 1 {
			ports = append(ports, run.First+uint16(offset))
		}
	}
	return ports
}

func (p Ports) String() string {
	entries := make([]string, len(p))
	for i, run := range p {
		entries[i] = run.String()
	}
	return strings.Join(entries, ",")
}

// Traffic is a set of ports for each protocol.
type Traffic map[Protocol]Ports

// Protocols returns the protocols in a fixed order, TCP before UDP.
func (t Traffic) Protocols() []Protocol {
	protocols := make([]Protocol, 0, len(t))
	for protocol := range t {
		protocols = append(protocols, protocol)
	}
	slices.Sort(protocols)
	return protocols
}

// Union returns the traffic that is in either set.
func (t Traffic) Union(other Traffic) Traffic {
	union := Traffic{}
	for _, part := range []Traffic{t, other} {
		for protocol, ports := range part {
			union[protocol] = PortsOf(slices.Concat(union[protocol], ports)...)
		}
	}
	return union
}

// Intersect returns the traffic that is in both sets.
func (t Traffic) Intersect(other Traffic) Traffic {
	common := Traffic{}
	for protocol, ports := range t {
		var runs []Range
		for _, a := range ports {
			for _, b := range other[protocol] {
				if run := (Range{max(a.First, b.First), min(a.Last, b.Last)}); run.First <= run.Last {
					runs = append(runs, run)
				}
			}
		}
		if len(runs) > 0 {
			common[protocol] = PortsOf(runs...)
		}
	}
	return common
}

// Without returns the traffic that the other set lacks.
func (t Traffic) Without(other Traffic) Traffic {
	gaps := Traffic{}
	for protocol := range t {
		next := 0
		for _, run := range other[protocol] {
			if next < int(run.First) {
				gaps[protocol] = append(gaps[protocol], Range{uint16(next), run.First - 1})
			}
			next = int(run.Last) + 1
		}
		if next <= math.MaxUint16 {
			gaps[protocol] = append(gaps[protocol], Range{uint16(next), math.MaxUint16})
		}
	}
	return t.Intersect(gaps)
}

// Overlaps reports whether the sets have a port of one protocol in common.
func (t Traffic) Overlaps(other Traffic) bool { return len(t.Intersect(other)) > 0 }

// Forwarded returns the traffic that the rules take.
func Forwarded(rules ...ForwardingRule) Traffic {
	traffic := Traffic{}
	for _, rule := range rules {
		traffic = traffic.Union(Traffic{rule.Protocol: rule.Ports})
	}
	return traffic
}

func (t Traffic) String() string {
	var parts []string
	for _, protocol := range t.Protocols() {
		parts = append(parts, fmt.Sprintf("%s:%s", protocol, t[protocol]))
	}
	return strings.Join(parts, " ")
}
