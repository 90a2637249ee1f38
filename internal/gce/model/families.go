package model

import (
	"net/netip"
	"strconv"
	"strings"
)

// Family is an IP family.
type Family int

// The families.
const (
	IPv4 Family = iota
	IPv6
)

// IPv6Bits is the length of the range that an IPv6 address or rule has.
const IPv6Bits = 96

// ipv6Suffix differs from ingress-gce's "-ipv6", so that it never takes one of our rules for its own.
const ipv6Suffix = "-v6"

// Families returns both families, in the order in which a Service publishes its IPs.
func Families() []Family { return []Family{IPv4, IPv6} }

func (f Family) String() string {
	if f == IPv6 {
		return "IPv6"
	}
	return "IPv4"
}

// FamilyOfIP returns an IP's family.
func FamilyOfIP(ip netip.Addr) Family {
	if ip.Is6() {
		return IPv6
	}
	return IPv4
}

// Everyone is the range of all the family's addresses.
func (f Family) Everyone() netip.Prefix {
	if f == IPv6 {
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}

// Nobody is a range that no client is in. GCE reads a firewall without source ranges as open to everyone.
func (f Family) Nobody() netip.Prefix {
	unspecified := f.Everyone().Addr()
	return netip.PrefixFrom(unspecified, unspecified.BitLen())
}

// FamilyOf returns the family of an address, a rule or a firewall. All other resources serve both.
func FamilyOf(resource Resource) (family Family, single bool) {
	switch r := resource.(type) {
	case Address:
		return r.Family, true
	case ForwardingRule:
		return r.Family, true
	case Firewall:
		if r.Key().Base() != "" && strings.Contains(r.Name, ipv6Suffix) {
			return IPv6, true
		}
		return IPv4, true
	default:
		return IPv4, false
	}
}

// A Stem is what the names of one family's address, rules and firewalls are derived from.
type Stem string

// Stem returns the Base itself for IPv4.
func (b Base) Stem(family Family) Stem {
	if family == IPv6 {
		return Stem(b + ipv6Suffix)
	}
	return Stem(b)
}

// Numbered returns the name of a first (0) or further rule or address.
func (s Stem) Numbered(n int) string {
	if n == 0 {
		return string(s)
	}
	return string(s) + "-" + strconv.Itoa(n)
}

// TrafficFirewall admits clients.
func (s Stem) TrafficFirewall() Key { return Key{Kind: KindFirewall, Name: "k8s-fw-" + string(s)} }

// DenyFirewall closes the IP to everything else.
func (s Stem) DenyFirewall() Key {
	return Key{Kind: KindFirewall, Name: "k8s-fw-" + string(s) + "-deny"}
}

// ProbeFirewall admits the probes of the Service's regional check.
func (s Stem) ProbeFirewall() Key { return Key{Kind: KindFirewall, Name: string(s) + "-probes"} }
