package planner

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// For classic balancers these timings are floors: an operator's larger values are kept.
const (
	checkInterval      = 8
	checkTimeout       = 1
	healthyThreshold   = 1
	unhealthyThreshold = 3
	// Endpoint groups notice sooner that a node's last pod is terminating.
	endpointsInterval, endpointsUnhealthyThreshold = 3, 2
)

// probeSources are the ranges from which Google probes.
func probeSources(family model.Family) []netip.Prefix {
	if family == model.IPv6 {
		return []netip.Prefix{
			netip.MustParsePrefix("2600:1901:8001::/48"), netip.MustParsePrefix("2600:2d00:1:b029::/64"),
		}
	}
	return model.PrefixSet([]netip.Prefix{
		netip.MustParsePrefix("35.191.0.0/16"), netip.MustParsePrefix("130.211.0.0/22"),
		netip.MustParsePrefix("209.85.152.0/22"), netip.MustParsePrefix("209.85.204.0/22"),
	})
}

func (in Input) checkKind() model.Kind {
	switch {
	case in.Spec.UsesEndpointGroups():
		return model.KindRegionHealthCheck
	case in.Spec.IsInternal():
		return model.KindHealthCheck
	default:
		return model.KindHTTPHealthCheck
	}
}

func (in Input) chooseCheck() model.Key {
	own := in.Spec.Base.Key(in.checkKind())
	if in.Spec.Local || in.Spec.UsesEndpointGroups() {
		return own
	}
	// A very old pool has no check, and works. But a pool has lost its check if we
	// made it, or if its own check or a second pool shows that a change was cut short.
	pool, exists := model.Find[model.TargetPool](in.live(), in.Spec.Base.Key(model.KindTargetPool))
	legacy := exists && pool.Check == (cloudapi.Link{}) && pool.Owner.Cluster == "" &&
		!in.live().Has(own) && !in.live().Has(in.Spec.Base.SwapPool())
	stays := in.Spec.Target == model.KindTargetPool && pool.Affinity == in.Spec.Affinity &&
		in.Spec.Interruptions != Allowed
	if legacy && stays {
		return model.Key{}
	}
	return in.Config.NodeCheck(in.checkKind())
}

func (c choices) checkLink() cloudapi.Link {
	if c.check == (model.Key{}) {
		return cloudapi.Link{}
	}
	return c.Config.Link(c.check)
}

func (c choices) buildCheck() model.HealthCheck {
	live, _ := model.Find[model.HealthCheck](c.live(), c.check)
	if c.Spec.UsesEndpointGroups() {
		return c.buildRegionalCheck(live)
	}
	check := model.HealthCheck{
		Name: c.check.Name, Legacy: c.check.Kind == model.KindHTTPHealthCheck,
		Type: "HTTP", Port: int64(c.Spec.CheckPort), Path: "/healthz",
		Interval: max(live.Interval, checkInterval), Timeout: max(live.Timeout, checkTimeout),
		Healthy: max(live.Healthy, healthyThreshold), Unhealthy: max(live.Unhealthy, unhealthyThreshold),
	}
	switch {
	case check.Legacy:
		check.Description = model.Owner{Service: check.Name}.Description()
	case c.Spec.Local:
		check.Description = model.Owner{Service: c.Spec.Owner.Service}.Description()
	}
	return check
}

func (c choices) buildRegionalCheck(live model.HealthCheck) model.HealthCheck {
	asked := c.Spec.Settings
	timing := func(name string, asked *int64, live, byDefault int64) int64 {
		return setting(c, name, asked, cmp.Or(live, byDefault), byDefault)
	}
	check := model.HealthCheck{
		Name: c.check.Name, Regional: true, Description: c.Spec.Owner.Description(),
		Type: "HTTP", Port: int64(c.Spec.CheckPort), Path: "/healthz",
		Interval:  timing(settingInterval, asked.Interval, live.Interval, endpointsInterval),
		Timeout:   timing(settingTimeout, asked.Timeout, live.Timeout, checkTimeout),
		Healthy:   timing(settingHealthy, asked.Healthy, live.Healthy, healthyThreshold),
		Unhealthy: timing(settingUnhealthy, asked.Unhealthy, live.Unhealthy, endpointsUnhealthyThreshold),
	}
	// The API refuses a timeout that is longer than the interval. The one that is not asked for gives way.
	if asked.Interval == nil && asked.Timeout != nil {
		check.Interval = max(check.Interval, check.Timeout)
	}
	wasRaised := slices.Contains(c.dropped(), settingTimeout) && live.Interval == live.Timeout
	if asked.Interval == nil && wasRaised {
		check.Interval = endpointsInterval
	}
	check.Timeout = min(check.Timeout, check.Interval)
	return check
}

func (c choices) probeFirewall() model.Key {
	// A way back that is cut short can leave an IPv6 rule on a classic backend, whose probe firewall is for IPv4.
	if c.Spec.UsesEndpointGroups() || c.Spec.Family == model.IPv6 {
		return c.stem().ProbeFirewall()
	}
	return model.ProbeFirewall(c.check)
}

// probeFirewalls returns that of each family.
func (t *transition) probeFirewalls() []model.Key {
	var keys []model.Key
	for _, front := range t.families {
		keys = append(keys, front.probeFirewall())
	}
	return keys
}

func (c choices) buildProbeFirewall() model.Firewall {
	key := c.probeFirewall()
	firewall := model.Firewall{
		Name: key.Name, Allowed: model.Traffic{model.TCP: model.Singles(c.Spec.CheckPort)},
		Sources: probeSources(c.Spec.Family), Tags: c.tagsFor(key), Priority: c.allowPriority(key),
	}
	switch live, exists := c.firewall(key); {
	case key == c.stem().ProbeFirewall():
		firewall.Description = model.Owner{Service: c.Spec.Owner.Service}.Description()
	case c.Spec.IsInternal():
	case c.Spec.Local:
		firewall.Description = model.FirewallDescription(c.Spec.Owner.Service, c.front.ip)
		// Old versions of upstream set no destination. That works, so it is left.
		if !exists || len(live.Destinations) > 0 {
			firewall.Destinations = c.destination()
		}
	default:
		// No destination: upstream names one Service's IP, which shuts out the
		// probes of all the others.
		firewall.Description = c.Config.ClusterDescription()
	}
	return firewall
}

// prepareProbes readies the check and its firewall. What the old port, IP or
// nodes need stays open until narrowFirewalls.
func (t *transition) prepareProbes() {
	check, wanted := model.Find[model.HealthCheck](t.wanted, t.check)
	if !wanted {
		return
	}
	live, exists := model.Find[model.HealthCheck](t.state, t.check)
	if !exists {
		// The check is created first and deleted last, so that a crash leaves no firewall without it.
		create(t, check)
	}
	t.eachFront(func() { t.prepareProbeFirewall(exists && live.Port != check.Port) })
	patch(t, check, t.stepsOn(t.probeFirewalls()...)...)
}

func (t *transition) prepareProbeFirewall(portChanges bool) {
	key := t.probeFirewall()
	firewall, wanted := model.Find[model.Firewall](t.wanted, key)
	switch old, found := t.firewall(key); {
	case wanted && found:
		if portChanges {
			firewall.Allowed = firewall.Allowed.Union(old.Allowed)
		}
		if t.Spec.Local && !t.front.inUse {
			firewall.Destinations, firewall.Description = old.Destinations, old.Description
		}
		t.ensureFirewall(t.withOldTags(firewall), t.stepsOn(t.check)...)
	case wanted && (t.front.ip.IsValid() || len(firewall.Destinations) == 0):
		t.ensureFirewall(firewall, t.stepsOn(t.check)...)
	}
}
