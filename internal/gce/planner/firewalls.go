package planner

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const (
	usualPriority = 1000
	// beforeDeny wins over a deny rule, which would win a tie.
	beforeDeny = usualPriority - 1
)

func (c choices) buildFirewalls() []model.Firewall {
	if c.Config.UnmanagedFirewalls {
		return nil
	}
	firewalls := []model.Firewall{c.buildTrafficFirewall()}
	if c.check != (model.Key{}) {
		firewalls = append(firewalls, c.buildProbeFirewall())
	}
	if key := c.stem().DenyFirewall(); c.wantsDenyFirewall() {
		firewalls = append(firewalls, model.Firewall{
			Name: key.Name, Description: model.FirewallDescription(c.Spec.Owner.Service, c.front.ip),
			Denied: model.Traffic{model.AllProtocols: {model.EveryPort()}}, Sources: everyone(c.Spec.Family),
			Destinations: c.destination(), Tags: c.tagsFor(key), Priority: usualPriority,
		})
	}
	// GCE reads an empty list as everyone. Only a refused Service can lack one.
	return slices.DeleteFunc(firewalls, func(f model.Firewall) bool {
		return len(f.Tags) == 0 || len(f.Sources) == 0 || len(f.Allowed)+len(f.Denied) == 0
	})
}

func (c choices) buildTrafficFirewall() model.Firewall {
	key := c.stem().TrafficFirewall()
	return model.Firewall{
		Name: key.Name, Description: model.FirewallDescription(c.Spec.Owner.Service, c.front.ip),
		Allowed: c.admitted, Sources: c.Spec.Sources, Destinations: c.destination(), Disabled: c.closed,
		Tags: c.tagsFor(key), Priority: c.allowPriority(key),
	}
}

// allowPriority never weakens an allow rule while a deny rule could beat it.
func (c choices) allowPriority(key model.Key) int64 {
	denies := model.All(c.live(), func(f model.Firewall) bool {
		return len(f.Denied) > 0 && (c.owns(f) || c.guardsIP(f))
	})
	denied := len(denies) > 0 || c.Config.DenyFirewalls
	if key.Base() == "" {
		// The shared firewall admits the probes for every Service's IP.
		denied = denied || len(model.Common(c.tagsFor(key), c.Observed.DeniedTags)) > 0
	}
	limit := int64(usualPriority)
	if denied && !c.Spec.IsInternal() {
		limit = beforeDeny
	}
	live, exists := c.firewall(key)
	if !exists || live.Priority == beforeDeny && c.Config.RemoveDenyFirewalls {
		return limit
	}
	return min(live.Priority, limit)
}

func (c choices) destination() []netip.Prefix {
	return []netip.Prefix{c.rangeOf(c.front.ip)}
}

func (c choices) guardsIP(firewall model.Firewall) bool {
	return slices.Contains(firewall.Destinations, c.destination()[0])
}

func (c choices) wantsDenyFirewall() bool {
	live, exists := c.firewall(c.stem().DenyFirewall())
	wanted := !c.Spec.IsInternal() && (c.Config.DenyFirewalls || exists && !c.Config.RemoveDenyFirewalls)
	// On a shared IP, the deny rule must not arrive before the other Services' allow rules beat it.
	losers := model.All(c.live(), func(f model.Firewall) bool {
		return !c.owns(f) && len(f.Allowed) > 0 && f.Priority > beforeDeny && c.guardsIP(f)
	})
	return wanted && (len(losers) == 0 || c.guardsIP(live))
}

func (c choices) portsStillForwarded() []loadbalancer.Notice {
	var notices []loadbalancer.Notice
	live, _ := c.firewall(c.stem().TrafficFirewall())
	for _, rule := range c.front.rules.keep {
		closed := live.Allowed.Intersect(model.Forwarded(rule)).Without(c.admitted)
		// A firewall that someone opened wide is drift, not a removed port.
		if len(closed) > 0 && !live.Allowed[rule.Protocol].All() {
			notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonPortStillForwarded,
				"Firewall %s closes %s %s, but forwarding rule %s still forwards it, "+
					"so another allow rule could admit it",
				live.Name, rule.Protocol, closed[rule.Protocol], rule.Name))
		}
	}
	return notices
}

func (t *transition) ensureFirewall(wanted model.Firewall, after ...stepID) *step {
	live, exists := model.Find[model.Firewall](t.state, wanted.Key())
	if exists && (live.Egress || (len(live.Denied) > 0) != (len(wanted.Denied) > 0)) {
		t.remove(wanted.Key(), "its direction or action differs, which cannot be changed in place")
	}
	return ensure(t, wanted, after...)
}

// switchTrafficFirewall switches ports, sources and IP in one write, once the rules for them exist.
func (t *transition) switchTrafficFirewall() {
	firewall, wanted := model.Find[model.Firewall](t.wanted, t.stem().TrafficFirewall())
	if !wanted {
		return
	}
	after := t.stepsOnKinds(model.KindAddress)
	// On a requested IP, the rule's creation proves that the ports are not
	// another Service's, which the firewall would open as well.
	if t.state.Has(firewall.Key()) || t.Spec.Requested.IsValid() {
		after = t.stepsOnKinds(model.KindAddress, model.KindForwardingRule)
	}
	t.needsIP(t.ensureFirewall(t.withOldTags(firewall), after...))
}

// narrowFirewalls takes away what only old nodes, ports and IPs needed.
func (t *transition) narrowFirewalls() {
	done, nodesFollowed := t.everythingSoFar(), slices.Collect(maps.Values(t.last))
	for _, key := range []model.Key{t.stem().TrafficFirewall(), t.probeFirewall()} {
		firewall, wanted := model.Find[model.Firewall](t.wanted, key)
		if !wanted {
			continue
		}
		current, exists := model.Find[model.Firewall](t.state, key)
		dropsTags, after := exists && !slices.Equal(current.Tags, firewall.Tags), done
		if dropsTags {
			after = nodesFollowed
		}
		t.optionally(dropsTags, func() { t.needsIP(t.ensureFirewall(firewall, after...)) })
	}
}

func (t *transition) ensureDenyFirewall() {
	firewall, wanted := model.Find[model.Firewall](t.wanted, t.stem().DenyFirewall())
	if !wanted {
		return
	}
	allowRules := []model.Key{t.stem().TrafficFirewall(), t.probeFirewall()}
	allowRulesChange := len(stepsWhere(t.last, func(key model.Key) bool {
		return slices.Contains(allowRules, key)
	})) > 0
	deny := t.ensureFirewall(firewall)
	// Under Shared VPC a denied write counts as done, so waiting for the allow
	// rules' steps is not enough: they must have been seen in place.
	if deny != nil && allowRulesChange {
		deny.Tentative, deny.Additive = true, false
	}
	t.needsIP(deny)
}
