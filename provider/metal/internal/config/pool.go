package config

import (
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// Announcement is how the network learns which director holds a pool's addresses.
type Announcement string

// The announcements. A pool without one has Layer2.
const (
	Layer2 Announcement = "layer2"
	BGP    Announcement = "bgp"
)

// Pool is addresses to hand out.
type Pool struct {
	Name string
	// Ranges are in the order of the file, without the excluded addresses.
	Ranges []netipx.IPRange
	// AvoidBuggyIPs leaves out the IPv4 addresses that end in .0 or .255.
	AvoidBuggyIPs bool

	// Namespaces and NamespaceSelectors, if there is either, together name the namespaces that may use the pool.
	Namespaces                           []string
	NamespaceSelectors, ServiceSelectors Selectors
	// AutoAssign lets a Service use the pool without naming it.
	AutoAssign bool
	// Priority orders the pools that a Service may use. The lowest comes first, but 0 comes last.
	Priority uint32
	// FallBack lets the Services that the pool is reserved for use the open pools too, once it is full.
	FallBack bool

	Segment Segment
	// SNAT is empty for that of Traffic.
	SNAT     ipvs.SNAT
	Announce Announcement
	Route    Route
}

// Selectors matches what any of its label selectors matches. Without any, it matches everything.
type Selectors []labels.Selector

// Matches reports whether an object with these labels is selected.
func (s Selectors) Matches(set labels.Set) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(one labels.Selector) bool { return one.Matches(set) })
}

// Applicant is what a pool can ask of a Service.
type Applicant struct {
	Namespace               string
	Labels, NamespaceLabels labels.Set
}

// Contains reports whether the pool has an address.
func (p Pool) Contains(addr netip.Addr) bool {
	if p.AvoidBuggyIPs && addr.Is4() && (addr.As4()[3] == 0 || addr.As4()[3] == 255) {
		return false
	}
	return slices.ContainsFunc(p.Ranges, func(r netipx.IPRange) bool { return r.Contains(addr) })
}

// Admits reports whether a Service may use the pool.
func (p Pool) Admits(a Applicant) bool {
	inNamespace := len(p.Namespaces)+len(p.NamespaceSelectors) == 0 || slices.Contains(p.Namespaces, a.Namespace) ||
		len(p.NamespaceSelectors) > 0 && p.NamespaceSelectors.Matches(a.NamespaceLabels)
	return inNamespace && p.ServiceSelectors.Matches(a.Labels)
}

// Reserved reports whether the pool is for some Services only.
func (p Pool) Reserved() bool {
	return len(p.Namespaces)+len(p.NamespaceSelectors)+len(p.ServiceSelectors) > 0
}

// PoolOf returns the pool that has an address, or one without a name.
func (c *Config) PoolOf(addr netip.Addr) Pool {
	if at := slices.IndexFunc(c.Pools, func(p Pool) bool { return p.Contains(addr) }); at >= 0 {
		return c.Pools[at]
	}
	return Pool{}
}

// PoolOfVIP is PoolOf, but for an address that an edit has left outside every pool, it goes by the recorded name.
func (c *Config) PoolOfVIP(addr netip.Addr, recorded string) Pool {
	pool := c.PoolOf(addr)
	if at := slices.IndexFunc(c.Pools, func(p Pool) bool { return p.Name == recorded }); at >= 0 && pool.Name == "" {
		return c.Pools[at]
	}
	return pool
}

// SelectsNamespaces reports whether a pool goes by the labels of namespaces.
func (c *Config) SelectsNamespaces() bool {
	return slices.ContainsFunc(c.Pools, func(p Pool) bool { return len(p.NamespaceSelectors) > 0 })
}

func (c *Config) readPool(f field) {
	pool := Pool{AutoAssign: true}
	var excluded netipx.IPSetBuilder
	known := keys{
		"name":               func(f field) { pool.Name = f.objectName() },
		"addresses":          func(f field) { pool.Ranges = list(f, field.poolRange) },
		"exclude":            func(f field) { f.each(func(f field) { excluded.AddRange(f.wholeRange()) }) },
		"avoidBuggyIPs":      func(f field) { pool.AvoidBuggyIPs = f.boolean() },
		"namespaces":         func(f field) { pool.Namespaces = list(f, field.label) },
		"namespaceSelectors": func(f field) { pool.NamespaceSelectors = list(f, field.selector) },
		"serviceSelectors":   func(f field) { pool.ServiceSelectors = list(f, field.selector) },
		"autoAssign":         func(f field) { pool.AutoAssign = f.boolean() },
		"priority":           func(f field) { pool.Priority = number[uint32](f, 0) },
		"fallBack":           func(f field) { pool.FallBack = f.boolean() },
		"snat":               func(f field) { pool.SNAT = choice(f, ipvs.ToVIP, ipvs.ToNode) },
		"announce":           func(f field) { pool.Announce = choice(f, Layer2, BGP) },
	}
	maps.Copy(known, pool.Segment.keys())
	maps.Copy(known, pool.Route.keys())
	f.object(known, "name", "addresses")

	set, _ := excluded.IPSet() // It leaves out the ranges whose faults have been reported.
	f.origins = append(f.origins, pool.exclude(set))
	if len(pool.Ranges) == 0 && len(set.Ranges()) > 0 {
		f.failAt(f.path+".exclude", "it leaves the pool no address")
	}
	c.Pools = append(c.Pools, pool)
}

// exclude takes addresses out of the ranges, and returns for each new range the index of its old one.
func (p *Pool) exclude(excluded *netipx.IPSet) (origins []int) {
	whole := p.Ranges
	p.Ranges = nil
	for i, addresses := range whole {
		var rest netipx.IPSetBuilder
		rest.AddRange(addresses)
		rest.RemoveSet(excluded)
		set, _ := rest.IPSet() // The fault of an invalid range has been reported.
		for _, part := range set.Ranges() {
			p.Ranges, origins = append(p.Ranges, part), append(origins, i)
		}
	}
	return origins
}

const rangeSyntax = "a unicast address, a CIDR without host bits, or a range such as 192.0.2.10-192.0.2.20"

func (f field) poolRange() netipx.IPRange { return scalar(f, rangeSyntax, parseRange) }

// wholeRange is poolRange, but a CIDR keeps both its ends.
func (f field) wholeRange() netipx.IPRange {
	return scalar(f, rangeSyntax, func(text string) (netipx.IPRange, bool) {
		addresses, ok := parseRange(text)
		if prefix, err := netip.ParsePrefix(text); err == nil {
			addresses = netipx.RangeOfPrefix(prefix)
		}
		return addresses, ok
	})
}

// objectName accepts what can name a Kubernetes object, as MetalLB's pools and peers are.
func (f field) objectName() string {
	return scalar(f, "a name of lower-case letters, digits, dots and dashes", func(text string) (string, bool) {
		return text, len(validation.IsDNS1123Subdomain(text)) == 0
	})
}

func (f field) selector() labels.Selector {
	return scalar(f, `a label selector such as "team=shop,tier!=test"`, func(text string) (labels.Selector, bool) {
		selector, err := labels.Parse(text)
		return selector, err == nil
	})
}
