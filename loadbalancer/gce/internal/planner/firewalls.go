package planner

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

const (
	usualPriority = 1000
	// beforeDeny wins over a deny rule, which would win a tie.
	beforeDeny = usualPriority - 1
	namedNodes = 5
)

// checkTags refuses a firewall without target tags, which would open every VM.
func (p *planner) checkTags() error {
	if names := p.Fleet.untagged; len(names) > 0 {
		p.notify(loadbalancer.ReasonNodesLeftOut, "%d nodes (%s) have no network tag with which their name begins: set node-tags in gce.conf",
			len(names), strings.Join(names[:min(len(names), namedNodes)], ", "))
	}
	if len(p.Fleet.Members)+len(p.Fleet.untagged) == 0 && len(p.Fleet.doubtful) > 0 {
		p.notify(loadbalancer.ReasonNodesLeftOut, "No node has a VM of its name in the managed zones: check local-zone and multizone in gce.conf")
	}
	if len(p.tagsFor(p.Want.Base.TrafficFirewall())) > 0 || p.Config.UnmanagedFirewalls {
		return nil
	}
	return loadbalancer.Refusef(loadbalancer.ReasonNoNodeTags,
		"no node has a VM with a network tag for the firewall to target: add a node, or set node-tags in gce.conf")
}

// tagsFor returns the target tags that a firewall should end with.
func (p *planner) tagsFor(key model.Key) []string {
	live, _ := model.Find[model.Firewall](p.Observed.Resources, key)
	switch {
	case slices.Equal(live.Tags, p.Fleet.Tags) && len(live.Tags) > 0:
		return live.Tags
	case p.adoptedExternal() && p.Fleet.selectedBy(live.Tags):
		// Upstream never corrects these tags. While they work, neither do we.
		return live.Tags
	case len(p.Config.NodeTags) > 0 || p.Fleet.complete():
		return p.Fleet.Tags
	case len(live.Tags)+len(p.Fleet.Tags) == 0:
		traffic, _ := model.Find[model.Firewall](p.Observed.Resources, p.Want.Base.TrafficFirewall())
		return traffic.Tags
	default:
		return model.Set(live.Tags, p.Fleet.Tags)
	}
}

func (p *planner) adoptedExternal() bool {
	rule, exists := model.Find[model.Rule](p.Observed.Resources, p.Want.Base.Key(model.KindRule))
	return exists && !rule.Internal && rule.Owner.Cluster == "" && p.Want.Interruptions != Allowed
}

// withOldTags keeps a firewall's live tags for as long as old nodes get traffic.
func (p *planner) withOldTags(firewall model.Firewall) model.Firewall {
	live, _ := model.Find[model.Firewall](p.live, firewall.Key())
	if len(model.Without(live.Tags, firewall.Tags)) > 0 && p.nodesAreLeaving() {
		firewall.Tags = model.Set(firewall.Tags, live.Tags)
	}
	return firewall
}

// allowPriority never weakens an allow rule while a deny rule could beat it.
func (p *planner) allowPriority(key model.Key) int64 {
	denies := model.All(p.live, func(f model.Firewall) bool { return len(f.Denied) > 0 && (p.owns(f) || p.guardsIP(f)) })
	denied := len(denies) > 0 || p.Config.DenyFirewalls
	if key.Base() == "" {
		// The shared firewall admits the probes for every Service's IP.
		denied = denied || slices.ContainsFunc(p.tagsFor(key), func(tag string) bool { return slices.Contains(p.Observed.DeniedTags, tag) })
	}
	limit := int64(usualPriority)
	if denied && !p.Want.Internal {
		limit = beforeDeny
	}
	live, exists := model.Find[model.Firewall](p.live, key)
	if !exists || live.Priority == beforeDeny && p.Config.RemoveDenyFirewalls {
		return limit
	}
	return min(live.Priority, limit)
}

func (p *planner) destination() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(p.ip.addr, p.ip.addr.BitLen())}
}

func (p *planner) guardsIP(firewall model.Firewall) bool {
	return slices.Contains(firewall.Destinations, p.destination()[0])
}

func (p *planner) ensureFirewall(wanted model.Firewall, after ...stepID) *step {
	if p.Config.UnmanagedFirewalls {
		return nil
	}
	live, exists := model.Find[model.Firewall](p.live, wanted.Key())
	if exists && (live.Egress || (len(live.Denied) > 0) != (len(wanted.Denied) > 0)) {
		p.remove(wanted.Key(), "its direction or action differs, which cannot be changed in place")
	}
	return ensure(p, wanted, after...)
}

// admitNewNodes adds the tags of nodes that are about to get traffic.
func (p *planner) admitNewNodes() {
	for _, key := range []model.Key{p.Want.Base.TrafficFirewall(), model.ProbeFirewall(p.check)} {
		firewall, exists := model.Find[model.Firewall](p.live, key)
		if exists && len(firewall.Tags) > 0 && len(model.Without(p.Fleet.Tags, firewall.Tags)) > 0 && !p.Fleet.selectedBy(firewall.Tags) {
			firewall.Tags = p.tagsFor(key)
			patch(p, p.withOldTags(firewall))
		}
	}
}

func (p *planner) trafficFirewall() model.Firewall {
	key := p.Want.Base.TrafficFirewall()
	return model.Firewall{
		Name: key.Name, Description: model.FirewallDescription(p.Want.Owner.Service, p.ip.addr),
		Allowed: p.Want.Traffic, Sources: p.Want.Sources, Destinations: p.destination(),
		Tags: p.tagsFor(key), Priority: p.allowPriority(key),
	}
}

// settleTrafficFirewall switches ports, sources and IP in one write, once the
// rules for them exist.
func (p *planner) settleTrafficFirewall() {
	wanted := p.withOldTags(p.trafficFirewall())
	old, exists := model.Find[model.Firewall](p.live, wanted.Key())
	after := p.stepsOnKinds(model.KindAddress)
	// On a requested IP, the rule's creation proves that the ports are not
	// another Service's, which the firewall would open as well.
	if exists || p.Want.Requested.IsValid() {
		after = p.stepsOnKinds(model.KindAddress, model.KindRule)
	}
	p.needsIP(p.ensureFirewall(wanted, after...))

	for _, rule := range p.rules.keep {
		// A firewall that someone opened wide is drift, not a removed port.
		open := old.Allowed[rule.Protocol]
		if open.All() {
			continue
		}
		closed := slices.DeleteFunc(open.Each(), func(port uint16) bool { return p.Want.Traffic[rule.Protocol].Has(port) || !rule.Ports.Has(port) })
		if len(closed) > 0 {
			p.notify(loadbalancer.ReasonPortStillForwarded,
				"Firewall %s closes %s %s, but forwarding rule %s still forwards it, so another allow rule could admit it",
				wanted.Name, rule.Protocol, model.Singles(closed...), rule.Name)
		}
	}
}

// narrowFirewalls takes away what only old nodes, ports and IPs needed.
func (p *planner) narrowFirewalls() {
	done := p.everythingSoFar()
	p.needsIP(p.ensureFirewall(p.trafficFirewall(), done...))
	if p.check != (model.Key{}) {
		p.needsIP(p.ensureFirewall(p.probeFirewall(), done...))
	}
}

// wantsDeny decides on the deny rule, and keeps it from the sweep.
func (p *planner) wantsDeny() bool {
	key := p.Want.Base.DenyFirewall()
	live, exists := model.Find[model.Firewall](p.live, key)
	wanted := !p.Want.Internal && (p.Config.DenyFirewalls || exists && !p.Config.RemoveDenyFirewalls)
	// It must not arrive on a shared IP before the other Services' allow rules win.
	losers := model.All(p.live, func(f model.Firewall) bool {
		return !p.owns(f) && len(f.Allowed) > 0 && f.Priority > beforeDeny && p.guardsIP(f)
	})
	p.kept[key] = wanted && (len(losers) == 0 || p.guardsIP(live))
	return p.kept[key]
}

func (p *planner) settleDeny() {
	key := p.Want.Base.DenyFirewall()
	allowRulesChange := len(p.stepsOn(p.Want.Base.TrafficFirewall(), model.ProbeFirewall(p.check))) > 0
	deny := p.ensureFirewall(model.Firewall{
		Name: key.Name, Description: model.FirewallDescription(p.Want.Owner.Service, p.ip.addr),
		Denied: model.Traffic{model.AllProtocols: {model.EveryPort()}}, Sources: everyone(), Destinations: p.destination(),
		Tags: p.tagsFor(key), Priority: usualPriority,
	})
	// Under Shared VPC a denied write counts as done, so waiting for the allow
	// rules' steps is not enough: they must have been seen in place.
	if deny != nil && allowRulesChange {
		deny.Tentative, deny.Additive = true, false
	}
	p.needsIP(deny)
}
