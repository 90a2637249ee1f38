package model

import (
	"net/netip"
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
