package planner

import (
	"net/netip"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// These timings are floors: an operator's larger values are kept.
const (
	checkInterval      = 8
	checkTimeout       = 1
	healthyThreshold   = 1
	unhealthyThreshold = 3
)

// probeSources are the ranges from which Google probes.
func probeSources() []netip.Prefix {
	return model.PrefixSet([]netip.Prefix{
		netip.MustParsePrefix("35.191.0.0/16"), netip.MustParsePrefix("130.211.0.0/22"),
		netip.MustParsePrefix("209.85.152.0/22"), netip.MustParsePrefix("209.85.204.0/22"),
	})
}

func (p *planner) chooseCheck() model.Key {
	kind := model.KindLegacyCheck
	if p.Want.Internal {
		kind = model.KindCheck
	}
	own := p.Want.Base.Key(kind)
	if p.Want.Local {
		return own
	}
	// A very old pool has no check and works. One that we made, or whose own
	// check is still there from a change of policy, has lost it.
	pool, exists := model.Find[model.Pool](p.live, p.Want.Base.Key(model.KindPool))
	if exists && pool.Check == (cloudapi.Link{}) && pool.Owner.Cluster == "" && pool.Affinity == p.Want.Affinity &&
		!p.Want.Internal && !p.live.Has(own) && !p.live.Has(p.Want.Base.SwapPool()) && p.Want.Interruptions != Allowed {
		return model.Key{}
	}
	return p.Config.NodeCheck(kind)
}

// prepareProbes readies the check and its firewall. What the old port, IP or
// nodes need stays open until narrowFirewalls.
func (p *planner) prepareProbes() {
	if p.check == (model.Key{}) {
		return
	}
	live, exists := model.Find[model.Check](p.live, p.check)
	check := p.wantedCheck(live)
	if !exists {
		// The check comes first and goes last, so its firewall is never left alone.
		ensure(p, check)
	}
	firewall := p.probeFirewall()
	if old, found := model.Find[model.Firewall](p.live, firewall.Key()); found {
		if exists && live.Port != check.Port {
			firewall.Allowed = firewall.Allowed.Union(old.Allowed)
		}
		if p.Want.Local && !p.ip.inUse {
			firewall.Destinations, firewall.Description = old.Destinations, old.Description
		}
		p.ensureFirewall(p.withOldTags(firewall), p.stepsOn(p.check)...)
	} else if p.ip.addr.IsValid() || len(firewall.Destinations) == 0 {
		p.ensureFirewall(firewall, p.stepsOn(p.check)...)
	}
	ensure(p, check, p.stepsOn(firewall.Key())...)
}

func (p *planner) wantedCheck(live model.Check) model.Check {
	check := model.Check{
		Name: p.check.Name, Legacy: !p.Want.Internal, Type: "HTTP", Port: int64(p.Want.CheckPort), Path: "/healthz",
		Interval: max(live.Interval, checkInterval), Timeout: max(live.Timeout, checkTimeout),
		Healthy: max(live.Healthy, healthyThreshold), Unhealthy: max(live.Unhealthy, unhealthyThreshold),
	}
	switch {
	case check.Legacy:
		check.Description = model.Owner{Service: check.Name}.Description()
	case p.Want.Local:
		check.Description = model.Owner{Service: p.Want.Owner.Service}.Description()
	}
	return check
}

func (p *planner) probeFirewall() model.Firewall {
	key := model.ProbeFirewall(p.check)
	firewall := model.Firewall{
		Name: key.Name, Allowed: model.Traffic{model.TCP: model.Singles(p.Want.CheckPort)},
		Sources: probeSources(), Tags: p.tagsFor(key), Priority: p.allowPriority(key),
	}
	switch live, exists := model.Find[model.Firewall](p.live, key); {
	case p.Want.Internal:
	case p.Want.Local:
		firewall.Description = model.FirewallDescription(p.Want.Owner.Service, p.ip.addr)
		// Early ones have no destination, and work.
		if !exists || len(live.Destinations) > 0 {
			firewall.Destinations = p.destination()
		}
	default:
		// No destination: upstream names one Service's IP, which shuts out the
		// probes of all the others.
		firewall.Description = p.Config.ClusterDescription()
	}
	return firewall
}
