package fake

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

const anyProtocol = "all"

// A packetFilter is an enabled ingress firewall, parsed once for fast matching.
type packetFilter struct {
	*compute.Firewall

	deny                  bool
	sources, destinations []netip.Prefix
	ports                 map[string]portSet // by TCP or UDP
}

// newPacketFilter returns nil for a firewall that has no effect on incoming traffic.
func newPacketFilter(f *compute.Firewall) *packetFilter {
	if f == nil || f.Disabled || cmp.Or(f.Direction, ingress) != ingress {
		return nil
	}
	filter := &packetFilter{
		Firewall:     f,
		deny:         len(f.Denied) > 0,
		sources:      parseRanges(f.SourceRanges),
		destinations: parseRanges(f.DestinationRanges),
		ports:        map[string]portSet{},
	}
	for _, entry := range entriesOf(f) {
		name := protocolName(entry.IPProtocol)
		for _, protocol := range []string{tcp, udp} {
			if strings.EqualFold(name, protocol) || strings.EqualFold(name, anyProtocol) {
				filter.ports[protocol] = append(filter.ports[protocol], parsePorts(entry.Ports)...)
			}
		}
	}
	return filter
}

func protocolName(nameOrNumber string) string {
	return cmp.Or(map[string]string{"6": "tcp", "17": "udp", "132": "sctp"}[nameOrNumber], nameOrNumber)
}

// parseRange reads a CIDR range or a bare IP.
func parseRange(text string) (netip.Prefix, bool) {
	if ip := parseIP(text); ip.IsValid() {
		return netip.PrefixFrom(ip, ip.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil
}

func parseRanges(texts []string) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		prefixes[i], _ = parseRange(text) // A malformed range that was loaded matches nothing.
	}
	return prefixes
}

func anyContains(prefixes []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// coversDestination takes the zero IP to mean any destination.
func (f *packetFilter) coversDestination(ip netip.Addr) bool {
	return len(f.destinations) == 0 || !ip.IsValid() || anyContains(f.destinations, ip)
}

// coversSource takes the VM that has the source IP, if there is one.
func (f *packetFilter) coversSource(ip netip.Addr, sender *compute.Instance) bool {
	if len(f.sources)+len(f.SourceTags)+len(f.SourceServiceAccounts) == 0 {
		return !ip.Is6() // The default source is 0.0.0.0/0.
	}
	return anyContains(f.sources, ip) || (sender != nil && isSelected(sender, f.SourceTags, f.SourceServiceAccounts))
}

func (f *packetFilter) appliesTo(vm *compute.Instance) bool {
	if network := primaryNIC(vm).Network; f.Network != "" && network != "" && refOf(f.Network) != refOf(network) {
		return false
	}
	return len(f.TargetTags)+len(f.TargetServiceAccounts) == 0 || isSelected(vm, f.TargetTags, f.TargetServiceAccounts)
}

func isSelected(vm *compute.Instance, tags, accounts []string) bool {
	if vm.Tags != nil &&
		slices.ContainsFunc(vm.Tags.Items, func(tag string) bool { return slices.Contains(tags, tag) }) {
		return true
	}
	return slices.ContainsFunc(vm.ServiceAccounts,
		func(a *compute.ServiceAccount) bool { return slices.Contains(accounts, a.Email) })
}

// A chain holds the firewalls that match one flow, in order of precedence.
type chain []*packetFilter

func (w *world) chainFor(flow Flow) chain {
	var matching chain
	sender := w.instanceWithIP(flow.Source)
	for _, f := range w.filters {
		if f.coversDestination(flow.IP) && f.ports[flow.Protocol].contains(flow.Port) &&
			f.coversSource(flow.Source, sender) {
			matching = append(matching, f)
		}
	}
	slices.SortFunc(matching, func(a, b *packetFilter) int {
		// At equal priority, a firewall with entries to deny comes first.
		return cmp.Or(
			cmp.Compare(a.Priority, b.Priority),
			cmp.Compare(len(b.Denied), len(a.Denied)),
			cmp.Compare(a.Name, b.Name),
		)
	})
	return matching
}

// decisive returns the firewall that decides for a VM, or nil for the implied deny.
func (c chain) decisive(vm *compute.Instance) *packetFilter {
	for _, f := range c {
		if f.appliesTo(vm) {
			return f
		}
	}
	return nil
}

func (c chain) admits(vm *compute.Instance) bool {
	f := c.decisive(vm)
	return f != nil && !f.deny
}
