package fake

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
)

const (
	ingress         = "INGRESS"
	defaultPriority = 1000

	maxFirewallPorts  = 100
	maxFirewallRanges = 5000
	maxTargetTags     = 70
	maxSourceTags     = 30
)

func (c *Cloud) serveFirewalls() *kind[compute.Firewall] {
	k := &kind[compute.Firewall]{
		cloud: c, scopeKind: global, collection: firewalls, noun: "firewall", quota: QuotaFirewalls,
		table: func(w *world) *table[compute.Firewall] { return &w.firewalls },
		header: func(f *compute.Firewall) header {
			return header{&f.Id, &f.Kind, &f.Name, &f.Description, &f.SelfLink, &f.CreationTimestamp, nil}
		},
		echo: func(f *compute.Firewall) {
			f.ForceSendFields = []string{"Description", "Disabled", "Priority"}
			if f.LogConfig != nil && !f.LogConfig.Enable {
				f.LogConfig = &compute.FirewallLogConfig{ForceSendFields: []string{"Enable"}}
			}
		},
		admit: c.admitFirewall,
		stored: func(at ref, _, next *compute.Firewall) {
			parsed := newPacketFilter(next)
			c.edit(func(w *world) {
				if w.filters[at] = parsed; parsed == nil {
					delete(w.filters, at)
				}
			})
		},
	}
	k.serveLifecycle()
	k.serveEdits()
	return k
}

func (c *Cloud) admitFirewall(p proposal[compute.Firewall]) error {
	f := p.next
	f.Direction, f.LogConfig = cmp.Or(f.Direction, ingress), cmp.Or(f.LogConfig, &compute.FirewallLogConfig{})
	if !p.document.Has("priority") {
		f.Priority = defaultPriority
	}
	if f.Direction == ingress && len(f.SourceRanges)+len(f.SourceTags)+len(f.SourceServiceAccounts) == 0 {
		f.SourceRanges = []string{"0.0.0.0/0"}
	}
	if err := cmp.Or(
		c.admitOwnNetwork(p.at, &f.Network),
		checkEnum("resource.direction", f.Direction, ingress, "EGRESS"),
		checkRange("resource.priority", f.Priority, 0, math.MaxUint16),
		admitFirewallEntries(f),
		checkFirewallRanges(f),
		checkTags("resource.targetTags", f.TargetTags, maxTargetTags),
		checkTags("resource.sourceTags", f.SourceTags, maxSourceTags),
		checkFirewallEdit(p.old, f),
	); err != nil {
		return err
	}
	for _, list := range []*[]string{&f.SourceRanges, &f.DestinationRanges, &f.TargetTags, &f.SourceTags} {
		if shuffle(c, *list); len(*list) == 0 {
			*list = nil
		}
	}
	for _, entry := range f.Allowed {
		shuffle(c, entry.Ports)
	}
	shuffle(c, f.Allowed)
	shuffle(c, f.Denied)
	return nil
}

// admitOwnNetwork checks the network of a resource that must be in its network's project.
func (c *Cloud) admitOwnNetwork(at ref, network *string) error {
	*network = cmp.Or(*network, "global/networks/default")
	if _, err := c.kinds.networks.follow(at, fieldNetwork, network); err != nil {
		return err
	}
	if refOf(*network).project() != at.project() {
		return errCrossProject(fieldNetwork, *network)
	}
	return nil
}

func checkFirewallEdit(old, next *compute.Firewall) error {
	switch {
	case old == nil:
		return nil
	case old.Network != "" && refOf(old.Network) != refOf(next.Network):
		return errImmutable("network")
	case cmp.Or(old.Direction, ingress) != next.Direction:
		return errImmutable("direction")
	case (len(old.Denied) > 0) != (len(next.Denied) > 0):
		return errImmutable("denied")
	}
	return nil
}

// entriesOf returns a firewall's protocols and ports, whether it allows or denies them.
func entriesOf(f *compute.Firewall) []*compute.FirewallAllowed {
	if len(f.Denied) == 0 {
		return f.Allowed
	}
	entries := make([]*compute.FirewallAllowed, len(f.Denied))
	for i, denied := range f.Denied {
		entries[i] = (*compute.FirewallAllowed)(denied)
	}
	return entries
}

func admitFirewallEntries(f *compute.Firewall) error {
	if (len(f.Allowed) == 0) == (len(f.Denied) == 0) {
		return errInvalid("resource.allowed", "", "Exactly one of allowed and denied must be set.")
	}
	ports := 0
	for _, entry := range entriesOf(f) {
		entry.IPProtocol = strings.ToLower(entry.IPProtocol)
		if err := checkFirewallEntry(entry); err != nil {
			return err
		}
		ports += len(entry.Ports)
	}
	if ports > maxFirewallPorts {
		return errTooMany("resource.allowed.ports", ports, maxFirewallPorts)
	}
	return nil
}

func checkFirewallEntry(entry *compute.FirewallAllowed) error {
	const field = "resource.allowed.IPProtocol"
	if len(entry.Ports) == 0 {
		if _, err := strconv.ParseUint(entry.IPProtocol, 10, 8); err == nil {
			return nil
		}
		return checkEnum(field, entry.IPProtocol, anyProtocol, "tcp", "udp", "sctp", "icmp", "esp", "ah", "ipip")
	}
	for _, port := range entry.Ports {
		if _, ok := parseSpan(port); !ok {
			return errInvalid("resource.allowed.ports", port, "Must be a port or a range of ports.")
		}
	}
	return checkEnum(field, protocolName(entry.IPProtocol), "tcp", "udp", "sctp")
}

func checkFirewallRanges(f *compute.Firewall) error {
	families := map[bool]bool{}
	for _, list := range []struct {
		field  string
		ranges []string
	}{{"resource.sourceRanges", f.SourceRanges}, {"resource.destinationRanges", f.DestinationRanges}} {
		if err := checkCount(list.field, list.ranges, maxFirewallRanges); err != nil {
			return err
		}
		for _, text := range list.ranges {
			prefix, ok := parseRange(text)
			if !ok {
				return errInvalid(list.field, text, "Must be an IP address or a CIDR range.")
			}
			if families[prefix.Addr().Is4()] = true; len(families) > 1 {
				return errInvalid(list.field, text, "Mixture of IPv4 and IPv6 in the same rule is not allowed.")
			}
		}
	}
	return nil
}

func checkTags(field string, tags []string, limit int) error {
	for _, tag := range tags {
		if err := checkName(field, tag); err != nil {
			return err
		}
	}
	return checkCount(field, tags, limit)
}
