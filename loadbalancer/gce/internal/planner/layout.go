package planner

import (
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

const (
	maxListedPorts   = 5
	maxInternalRules = 10
)

// layout says which forwarding rules stay, go and come, so that together they
// cover the wanted ports. Rules to add have no name or target yet.
type layout struct {
	keep, drop, add []model.Rule
	// backends gives each protocol of an internal balancer its backend service.
	backends map[model.Protocol]model.Key
}

func (p *planner) layOutRules() (layout, error) {
	others := p.othersRulesOn(p.ip.addr)
	if err := p.checkClashes(others); err != nil {
		return layout{}, err
	}
	usable := slices.DeleteFunc(p.ownRules(), func(rule model.Rule) bool { return p.objectionTo(rule) != "" })
	rules := layout{keep: usable, add: p.cover(usable, others)}
	room := p.roomOnIP() - len(others)
	if p.Want.Interruptions == Allowed || len(rules.add) > 0 && len(rules.keep)+len(rules.add) > room {
		rules = p.exactLayout(usable, others)
	}
	if len(rules.add) > 0 && len(rules.keep)+len(rules.add) > room {
		if p.ip.shareable {
			return layout{}, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
				"IP %s would need more than %d forwarding rules: use fewer ports, or another IP", p.ip.addr, maxInternalRules)
		}
		return layout{}, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
			"IP %s can carry one forwarding rule only, because it was not reserved with purpose SHARED_LOADBALANCER_VIP: "+
				"use one protocol and one Service on it, or set spec.loadBalancerIP to a free IP", p.ip.addr)
	}
	rules.drop = slices.DeleteFunc(p.ownRules(), func(rule model.Rule) bool {
		return slices.ContainsFunc(rules.keep, func(kept model.Rule) bool { return kept.Name == rule.Name })
	})
	return rules, nil
}

func (p *planner) roomOnIP() int {
	switch {
	case !p.Want.Internal:
		return 1 << 16
	case p.ip.shareable:
		return maxInternalRules
	default:
		return 1
	}
}

func (p *planner) checkClashes(others []model.Rule) error {
	for _, rule := range others {
		if !rule.Forwards(p.Want.Traffic) {
			continue
		}
		holder := "forwarding rule " + rule.Name
		if rule.Owner.Service != "" {
			holder = fmt.Sprintf("Service %s (%s)", rule.Owner.Service, holder)
		}
		return loadbalancer.Refusef(loadbalancer.ReasonPortClash,
			"%s already forwards %s %s on %s: choose other ports or another IP", holder, rule.Protocol, rule.Ports, rule.IP)
	}
	return nil
}

// objectionTo says why a rule cannot stay whatever its shape, or returns "".
func (p *planner) objectionTo(rule model.Rule) string {
	switch {
	case rule.Internal != p.Want.Internal:
		return "loadBalancingScheme differs"
	case !p.fits(rule.Internal, rule.Tier, rule.Subnetwork) && rule.Internal:
		return fmt.Sprintf("subnetwork %s -> %s", rule.Subnetwork, p.Want.Subnetwork)
	case !p.fits(rule.Internal, rule.Tier, rule.Subnetwork):
		return fmt.Sprintf("networkTier %s -> %s", rule.Tier, p.Want.Tier)
	case rule.IP != p.ip.addr:
		return fmt.Sprintf("IPAddress %s -> %s", rule.IP, p.ip.addr)
	case !rule.Forwards(p.Want.Traffic):
		return fmt.Sprintf("ports %s %s are no longer wanted", rule.Protocol, rule.Ports)
	case rule.Internal && !p.acceptsBackend(rule), !rule.Internal && rule.Target.Collection != "targetPools":
		return fmt.Sprintf("backendService %s cannot be changed in place", rule.Target)
	default:
		return ""
	}
}

// exactLayout is the upstream provider's shape: one rule with just the wanted
// ports for each protocol, the first under the usual name.
func (p *planner) exactLayout(usable, others []model.Rule) layout {
	var rules layout
	for _, ideal := range p.cover(nil, others) {
		at := slices.IndexFunc(usable, func(rule model.Rule) bool {
			return rule.Protocol == ideal.Protocol && rule.Listed == ideal.Listed && slices.Equal(rule.Ports, ideal.Ports)
		})
		if at < 0 {
			rules.add = append(rules.add, ideal)
		} else {
			rules.keep = append(rules.keep, usable[at])
		}
	}
	hasUsualName := func(rule model.Rule) bool { return rule.Name == string(p.Want.Base) }
	if len(rules.add) == 0 && !slices.ContainsFunc(rules.keep, hasUsualName) {
		first := rules.keep[0]
		rules.keep, rules.add = rules.keep[1:], []model.Rule{p.newRule(first.Protocol, first.Ports)}
	}
	return rules
}

// cover returns the fewest rules for the wanted ports that kept rules miss,
// none of which overlaps a kept rule or another's.
func (p *planner) cover(kept, others []model.Rule) []model.Rule {
	var rules []model.Rule
	for _, protocol := range p.Want.Traffic.Protocols() {
		var taken model.Ports
		for _, rule := range slices.Concat(kept, others) {
			if rule.Protocol == protocol {
				taken = model.PortsOf(slices.Concat(taken, rule.Ports)...)
			}
		}
		missing := slices.DeleteFunc(p.Want.Traffic[protocol].Each(), taken.Has)
		group := spans
		if p.Want.Internal {
			group = lists
		}
		for _, ports := range group(missing, taken) {
			rules = append(rules, p.newRule(protocol, ports))
		}
	}
	return rules
}

// spans groups ports for external rules, which have one range each.
func spans(ports []uint16, taken model.Ports) []model.Ports {
	var groups []model.Ports
	for _, port := range ports {
		if last := len(groups) - 1; last >= 0 && !taken.Overlaps(model.Ports{{First: groups[last][0].First, Last: port}}) {
			groups[last][0].Last = port
		} else {
			groups = append(groups, model.Singles(port))
		}
	}
	return groups
}

// lists groups ports for internal rules, which have five or all.
func lists(ports []uint16, taken model.Ports) []model.Ports {
	if len(ports) > maxListedPorts && len(taken) == 0 {
		return []model.Ports{{model.EveryPort()}}
	}
	var groups []model.Ports
	for chunk := range slices.Chunk(ports, maxListedPorts) {
		groups = append(groups, model.Singles(chunk...))
	}
	return groups
}

func (p *planner) newRule(protocol model.Protocol, ports model.Ports) model.Rule {
	return model.Rule{
		Owner: p.Want.Owner, IP: p.ip.addr, Protocol: protocol, Ports: ports, Listed: p.Want.Internal && !ports.All(),
		Internal: p.Want.Internal, Tier: p.ip.tier, Subnetwork: p.ip.subnetwork, GlobalAccess: p.Want.GlobalAccess,
	}
}
