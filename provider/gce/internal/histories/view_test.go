package histories

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

const schemeInternal = "INTERNAL"

// A view is the resources of the cluster's network at one moment.
type view struct{ fake.State }

func (h *history) look() view {
	v := view{h.cloud.Dump()}
	v.Addresses = filter(v.Addresses, func(a *compute.Address) bool { return !isElsewhere(a.Subnetwork) })
	v.ForwardingRules = filter(v.ForwardingRules, func(r *rule) bool { return !isElsewhere(r.Subnetwork) })
	for i, r := range v.ForwardingRules {
		// An IPv6 rule has a range, and spells it in a way of its own.
		if prefix, err := netip.ParsePrefix(r.IPAddress); err == nil {
			v.ForwardingRules[i] = new(*r)
			v.ForwardingRules[i].IPAddress = prefix.Addr().String()
		}
	}
	return v
}

func isElsewhere(subnetwork string) bool { return path.Base(subnetwork) == otherNetwork }

type rule = compute.ForwardingRule

// A site is an IP, with what decides which Services it fits.
type site struct {
	ip, tier, subnet string
	internal         bool
}

func newSite(ip, scheme, tier, subnetwork string) site {
	if scheme == schemeInternal {
		return site{ip: ip, subnet: path.Base(subnetwork), internal: true}
	}
	return site{ip: ip, tier: tier}
}

func siteOf(r *rule) site {
	return newSite(r.IPAddress, r.LoadBalancingScheme, r.NetworkTier, r.Subnetwork)
}

func (v view) addressOn(ip string) *compute.Address {
	return find(v.Addresses, func(a *compute.Address) bool { return a.Address == ip })
}

func (v view) rulesOn(ip string) []*rule {
	return filter(v.ForwardingRules, func(r *rule) bool { return r.IPAddress == ip })
}

func (v view) rulesOf(rec *record) []*rule {
	return filter(v.ForwardingRules, func(r *rule) bool { return rec.owns(r.Name) })
}

// held reports whether an address or a rule holds an IP.
func (v view) held(ip string) (site, bool) {
	if a := v.addressOn(ip); a != nil {
		return newSite(ip, a.AddressType, a.NetworkTier, a.Subnetwork), true
	}
	if rules := v.rulesOn(ip); len(rules) > 0 {
		return siteOf(rules[0]), true
	}
	return site{}, false
}

// ruleFor returns the Service's rule that takes a flow, or nil.
func (v view) ruleFor(rec *record, flow fake.Flow) *rule {
	ip := flow.IP.String()
	return find(v.ForwardingRules, func(r *rule) bool {
		return r.IPAddress == ip && rec.owns(r.Name) && forwards(r, portOf(flow))
	})
}

func (v view) firewall(name string) *compute.Firewall {
	return find(v.Firewalls, func(f *compute.Firewall) bool { return f.Name == name })
}

// admits reports whether the Service's own firewall lets a flow in. On a shared IP, another's may too.
func (v view) admits(rec *record, flow fake.Flow) bool {
	f := v.firewall("k8s-fw-" + rec.stem(flow.IP.String()))
	if f == nil || !anyRangeHolds(f.SourceRanges, flow.Source) || !anyRangeHolds(f.DestinationRanges, flow.IP) {
		return false
	}
	return slices.ContainsFunc(f.Allowed, func(entry *compute.FirewallAllowed) bool {
		return strings.EqualFold(entry.IPProtocol, flow.Protocol) &&
			(len(entry.Ports) == 0 || anySpanHolds(entry.Ports, flow.Port))
	})
}

func (v view) pool(link string) *compute.TargetPool {
	return find(v.TargetPools, func(p *compute.TargetPool) bool { return p.SelfLink == link })
}

func (v view) backend(link string) *compute.BackendService {
	return find(v.BackendServices, func(s *compute.BackendService) bool { return s.SelfLink == link })
}

func forwards(r *rule, p port) bool {
	return r.IPProtocol == p.protocol &&
		(r.AllPorts || anySpanHolds(r.Ports, p.number) || anySpanHolds([]string{r.PortRange}, p.number))
}

func forwardsAny(r *rule, ports []port) bool {
	return slices.ContainsFunc(ports, func(p port) bool { return forwards(r, p) })
}

func anySpanHolds(spans []string, number uint16) bool {
	return slices.ContainsFunc(spans, func(span string) bool {
		first, last, _ := strings.Cut(span, "-")
		low, _ := strconv.Atoi(first)
		high, _ := strconv.Atoi(cmp.Or(last, first))
		return low <= int(number) && int(number) <= high
	})
}

// usesEndpointGroups reports whether a rule leads to any.
func (v view) usesEndpointGroups(r *rule) bool {
	return r.LoadBalancingScheme != schemeInternal && r.BackendService != "" ||
		hasGroups(v.backend(r.BackendService), "networkEndpointGroups")
}

func hasGroups(backend *compute.BackendService, collection string) bool {
	return backend != nil && len(backend.Backends) > 0 && path.Base(path.Dir(backend.Backends[0].Group)) == collection
}

// groupMembers returns the VMs of an instance group or an endpoint group.
func (v view) groupMembers(resource string) []string {
	var vms []string
	for _, link := range v.GroupMembers[resource] {
		vms = append(vms, path.Base(link))
	}
	for _, endpoint := range v.NetworkEndpoints[resource] {
		vms = append(vms, path.Base(endpoint.Instance))
	}
	return vms
}

func usesSharedBackend(r *rule) bool { return strings.HasPrefix(path.Base(r.BackendService), "k8s-") }

// describe says what a resource is like now, for the journal.
func (v view) describe(resource string) string {
	is := func(link string) bool { return strings.HasSuffix(link, resource) }
	var parts []string
	if a := find(v.Addresses, func(a *compute.Address) bool { return is(a.SelfLink) }); a != nil {
		parts = []string{a.Address}
	}
	if r := find(v.ForwardingRules, func(r *rule) bool { return is(r.SelfLink) }); r != nil {
		parts = append([]string{r.IPAddress, path.Base(r.Target + r.BackendService), r.IPProtocol + r.PortRange},
			r.Ports...)
	}
	if f := find(v.Firewalls, func(f *compute.Firewall) bool { return is(f.SelfLink) }); f != nil {
		parts = slices.Concat(f.SourceRanges, []string{"to"}, f.DestinationRanges)
		for _, entry := range f.Allowed {
			parts = append(append(parts, entry.IPProtocol), entry.Ports...)
		}
	}
	members := v.groupMembers(resource)
	if p := find(v.TargetPools, func(p *compute.TargetPool) bool { return is(p.SelfLink) }); p != nil {
		members = p.Instances
	}
	for _, link := range members {
		parts = append(parts, path.Base(link))
	}
	if s := find(v.BackendServices, func(s *compute.BackendService) bool { return is(s.SelfLink) }); s != nil {
		for _, backend := range s.Backends {
			parts = append(parts, path.Base(path.Dir(path.Dir(backend.Group))))
		}
	}
	return strings.Join(parts, " ")
}
