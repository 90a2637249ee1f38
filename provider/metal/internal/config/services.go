package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

const (
	day = 24 * time.Hour
	// A CIDR with at least this many host bits is taken for a whole subnet.
	subnetBits = 8
)

func (f field) label() string {
	return scalar(f, "a name of lower-case letters, digits and dashes", func(text string) (string, bool) {
		return text, len(validation.IsDNS1123Label(text)) == 0
	})
}

func (c *Config) readServices(f field) {
	f.object(keys{
		"withoutClass": func(f field) { c.Services.SkipClassless = !f.boolean() },
		"classes": func(f field) {
			c.Services.Classes = nil
			f.each(func(f field) {
				class := scalar(f, "a class such as "+lbclass.Default, func(text string) (string, bool) {
					return text, lbclass.Valid(text)
				})
				c.Services.Classes = append(c.Services.Classes, class)
			})
		},
	})
	if c.Services.SkipClassless && len(c.Services.Classes) == 0 {
		f.failAt(f.path+".classes", "it is empty and withoutClass is false, so nothing is served")
	}
}

func parseRange(text string) (netipx.IPRange, bool) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		first, last := prefix.Addr(), netipx.PrefixLastIP(prefix)
		// No host may have a subnet's first address, nor, in IPv4, its last.
		if first.BitLen()-prefix.Bits() >= subnetBits {
			first = first.Next()
			if last.Is4() {
				last = last.Prev()
			}
		}
		valid := prefix == prefix.Masked() && !first.Is4In6() && first.IsGlobalUnicast() && last.IsGlobalUnicast()
		return netipx.IPRangeFrom(first, last), valid
	}
	from, to, isRange := strings.Cut(strings.ReplaceAll(text, "\u2013", "-"), "-")
	if !isRange {
		to = from
	}
	first, firstOK := parseAddr(from)
	last, lastOK := parseAddr(to)
	addresses := netipx.IPRangeFrom(first, last)
	return addresses, firstOK && lastOK && addresses.IsValid()
}

// keys returns the keys that every VRRP instance has.
func (r *Router) keys() keys {
	return keys{
		"routerID":      func(f field) { r.RouterID = scalar(f, "a number from 1 to 255", parseRouterID) },
		"ipFamily":      func(f field) { r.IPFamily = choice(f, v1.IPv4Protocol, v1.IPv6Protocol) },
		"unicastSource": func(f field) { r.UnicastSource = f.address() },
		"unicastPeers": func(f field) {
			f.each(func(f field) { r.UnicastPeers = append(r.UnicastPeers, f.address()) })
		},
		"interface": func(f field) { r.Interface = f.interfaceName() },
		"advertInterval": func(f field) {
			r.AdvertInterval = cmp.Or(f.duration(vrrp.MaxAdvertInterval), defaultAdvertInterval)
			if r.AdvertInterval%vrrp.MinAdvertInterval != 0 {
				f.fail("VRRP counts in steps of %s", vrrp.MinAdvertInterval)
			}
		},
	}
}

// settleUnicast checks the peers, which also decide the family of the adverts.
func (r *Router) settleUnicast(f field) {
	if r.UnicastSource.IsValid() && len(r.UnicastPeers) == 0 {
		f.failAt(f.path+".unicastSource", "needs unicastPeers")
	}
	addresses := append(slices.Clone(r.UnicastPeers), r.UnicastSource)
	var family v1.IPFamily
	has4, has6 := slices.ContainsFunc(addresses, netip.Addr.Is4), slices.ContainsFunc(addresses, netip.Addr.Is6)
	switch {
	case has4 && has6:
		f.failAt(f.path+".unicastPeers", "the source and all peers must be of one IP family")
	case has4:
		family = v1.IPv4Protocol
	case has6:
		family = v1.IPv6Protocol
	}
	r.IPFamily = cmp.Or(r.IPFamily, family)
	if family != "" && family != r.IPFamily {
		f.failAt(f.path+".ipFamily", "the unicast peers are %s", family)
	}
}

func (c *Config) readVRRP(f field) {
	known := c.VRRP.keys()
	known["localRouterIDs"] = func(f field) { c.LocalRouterIDs = f.idRange() }
	known["groupRouterIDs"] = func(f field) { c.GroupRouterIDs = f.idRange() }
	f.object(known)
	c.VRRP.settleUnicast(f)
}

func (f field) idRange() IDRange {
	return scalar(f, "a range within 1-255, such as 101-200", func(text string) (IDRange, bool) {
		from, to, _ := strings.Cut(text, "-")
		first, firstOK := parseRouterID(from)
		last, lastOK := parseRouterID(cmp.Or(to, from))
		return IDRange{first, last}, firstOK && lastOK && first <= last
	})
}

func (t *Traffic) read(f field) {
	f.object(keys{
		"dataPlane":       func(f field) { t.DataPlane = choice(f, dataplane.IPVS, dataplane.Nftables) },
		"snat":            func(f field) { t.SNAT = choice(f, ipvs.ToVIP, ipvs.ToNode) },
		"scheduler":       func(f field) { t.Scheduler = choice(f, ipvs.Schedulers()...) },
		"tcpDrainTimeout": func(f field) { t.TCPDrainTimeout = f.duration(day) },
		// A busy UDP flow never ends by itself, so its drain always has a deadline.
		"udpDrainTimeout": func(f field) { t.UDPDrainTimeout = cmp.Or(f.duration(day), defaultUDPDrain) },
		"connectionSync":  func(f field) { t.ConnectionSync = f.boolean() },
	})
}
