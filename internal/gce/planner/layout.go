package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const (
	maxListedPorts   = 5
	maxInternalRules = 10
)

// layout says which forwarding rules stay, go and come, so that together they cover the wanted ports.
type layout struct {
	keep, add []model.ForwardingRule
	// dropFirst are in the way of the rules to add. dropLast serve until those do.
	dropFirst, dropLast []model.ForwardingRule
}

func (l layout) dropped() []model.ForwardingRule { return slices.Concat(l.dropFirst, l.dropLast) }

func (l layout) changes() bool { return len(l.add)+len(l.dropFirst)+len(l.dropLast) > 0 }

// layOutRules sorts the rules into keep, add and dropLast. Once the targets are
// chosen, orderAndName completes the layout.
func (c choices) layOutRules() (layout, error) {
	others := c.othersRulesOn(c.front.ip)
	if err := c.checkClashes(others); err != nil {
		return layout{}, err
	}
	usable := slices.DeleteFunc(c.ownRules(), func(rule model.ForwardingRule) bool { return c.objectionTo(rule) != "" })
	if at := slices.IndexFunc(usable, c.hasForeignTarget); at >= 0 {
		return layout{}, loadbalancer.Refusef(loadbalancer.ReasonForeignTarget,
			"forwarding rule %s points at %s/%s, which is not this Service's, and cannot be pointed back in place: "+
				"set annotation %s to %s to have it replaced, which stops traffic for a moment",
			usable[at].Name, usable[at].Target.Collection, usable[at].Target.Name, annotationInterruptions, Allowed)
	}
	taken := model.Forwarded(others...).Union(c.swappedAway())
	rules := layout{keep: usable, add: c.cover(c.Spec.Traffic, taken.Union(model.Forwarded(usable...)))}
	crowded := func() bool { return len(rules.add) > 0 && len(rules.keep)+len(rules.add)+len(others) > c.roomOnIP() }
	asUpstream := c.Spec.Interruptions == Allowed || c.Config.RollbackSafe && c.editsPorts(rules)
	if crowded() || asUpstream && !c.Spec.UsesEndpointGroups() {
		rules = c.exactLayout(usable, taken)
	}
	if crowded() {
		return layout{}, c.noRoom()
	}
	rules.dropLast = model.All(c.live(), func(rule model.ForwardingRule) bool {
		kept := slices.ContainsFunc(rules.keep, func(kept model.ForwardingRule) bool { return kept.Name == rule.Name })
		return c.owns(rule) && !kept || c.takesOver(rule.Key().Base())
	})
	return rules, nil
}

// orderAndName moves the rules that are in the way to dropFirst, and names the added ones, which have their targets.
func (c choices) orderAndName(rules *layout) {
	if len(rules.add) == 0 {
		return
	}
	taken, dropped := maps.Clone(c.live()), rules.dropped()
	var first, last []model.ForwardingRule
	for _, rule := range dropped {
		if c.inTheWay(rule, *rules) {
			first = append(first, rule)
			delete(taken, rule.Key())
		} else {
			last = append(last, rule)
		}
	}
	rules.dropFirst, rules.dropLast = first, last
	for i := range rules.add {
		rules.add[i].Name = c.freeName(taken, model.KindForwardingRule)
		taken.Add(rules.add[i])
	}
}

// inTheWay reports whether a dropped rule must go before the new ones come: they
// need its name, its ports or its backend service, or the IP has no room for all.
func (c choices) inTheWay(old model.ForwardingRule, rules layout) bool {
	needsBackend := func(added model.ForwardingRule) bool {
		return added.Internal && added.Target == old.Target && added.Protocol != old.Protocol
	}
	if !c.Spec.UsesEndpointGroups() && (old.Name == string(c.stem()) || slices.ContainsFunc(rules.add, needsBackend)) {
		return true
	}
	rulesOnIP := len(rules.keep) + len(rules.dropped()) + len(rules.add) + len(c.othersRulesOn(old.IP))
	return old.IP == c.front.ip && (rulesOnIP > c.roomOnIP() || old.Forwards(model.Forwarded(rules.add...)))
}

func (c choices) roomOnIP() int {
	switch {
	case !c.Spec.IsInternal():
		return 1 << 16
	case c.front.shareable:
		return maxInternalRules
	default:
		return 1
	}
}

func (c choices) noRoom() error {
	if c.front.shareable {
		return loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
			"IP %s would need more than %d forwarding rules: use fewer ports, or another IP",
			c.front.ip, maxInternalRules)
	}
	return loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
		"IP %s can carry one forwarding rule only, because it was not reserved with purpose SHARED_LOADBALANCER_VIP: "+
			"use one protocol and one Service on it, or set spec.loadBalancerIP to a free IP", c.front.ip)
}

func (c choices) checkClashes(others []model.ForwardingRule) error {
	for _, rule := range others {
		if !rule.Forwards(c.Spec.Traffic) {
			continue
		}
		holder := "forwarding rule " + rule.Name
		if rule.Owner.Service != "" {
			holder = fmt.Sprintf("Service %s (%s)", rule.Owner.Service, holder)
		}
		if rule.Owner.Service == c.Spec.Owner.Service {
			holder += ", which may be of another cluster,"
		}
		return loadbalancer.Refusef(loadbalancer.ReasonPortClash,
			"%s already forwards %s %s on %s: choose other ports or another IP",
			holder, rule.Protocol, rule.Ports, rule.IP)
	}
	return nil
}

// swappedAway returns the ports that the Service owes to peers whose ports it is
// taking in return. Neither could go first if each kept its rules as they are.
func (c choices) swappedAway() model.Traffic {
	owed, has := model.Traffic{}, model.Forwarded(c.ownRules()...)
	// A firewall still shows what its Service had once the rule has gone.
	own, _ := c.firewall(c.stem().TrafficFirewall())
	lacks, surplus := c.Spec.Traffic.Without(has), has.Union(own.Allowed).Without(c.Spec.Traffic)
	for _, peer := range c.Observed.Peers[c.front.ip] {
		firewall, _ := c.firewall(peer.Base.Stem(c.Spec.Family).TrafficFirewall())
		rules := model.All(c.live().Of(peer.Base), func(model.ForwardingRule) bool { return true })
		cannotGo := func(rule model.ForwardingRule) bool { return rule.Forwards(lacks) && rule.Forwards(peer.Traffic) }
		if peer.NeverInterrupts && slices.ContainsFunc(rules, cannotGo) {
			continue
		}
		had := model.Forwarded(rules...)
		givesUp := had.Union(firewall.Allowed).Without(peer.Traffic)
		if givesUp.Overlaps(lacks) && (surplus.Overlaps(peer.Traffic) || !had.Overlaps(peer.Traffic)) {
			owed = owed.Union(peer.Traffic.Without(c.Spec.Traffic))
		}
	}
	return owed
}

// hasForeignTarget reports whether someone has pointed a rule at a backend service
// of their own. A rule on someone's pool is not one: setTarget repairs that in place.
func (in Input) hasForeignTarget(rule model.ForwardingRule) bool {
	key := in.Config.KeyOf(rule.Target)
	if !rule.Internal {
		return rule.Target.Collection != "targetPools" && key != in.Spec.Base.ExternalBackend()
	}
	return key.Base() != in.Spec.Base && !slices.Contains(in.Config.SharedKeys(), key)
}

func (in Input) movesBackToPool(rule model.ForwardingRule) bool {
	return in.Spec.Target == model.KindTargetPool && in.Config.KeyOf(rule.Target) == in.Spec.Base.ExternalBackend()
}

// objectionTo says why a rule cannot stay whatever its shape, or returns "".
func (c choices) objectionTo(rule model.ForwardingRule) string {
	switch foreign := c.hasForeignTarget(rule); {
	case !c.owns(rule):
		return "it belongs to an earlier Service of this name"
	case rule.Internal != c.Spec.IsInternal():
		return "loadBalancingScheme differs"
	case !c.ruleFits(rule) && (rule.Internal || rule.Family == model.IPv6):
		return fmt.Sprintf("subnetwork %s -> %s", rule.Subnetwork, c.Spec.Subnetwork)
	case !c.ruleFits(rule):
		return fmt.Sprintf("networkTier %s -> %s", rule.Tier, c.Spec.Tier)
	case rule.IP != c.front.ip:
		return fmt.Sprintf("IPAddress %s -> %s", rule.IP, c.front.ip)
	case !rule.Forwards(c.Spec.Traffic):
		return fmt.Sprintf("ports %s %s are no longer wanted", rule.Protocol, rule.Ports)
	case rule.Forwards(c.swappedAway()):
		return fmt.Sprintf("ports %s %s are swapped with another Service's", rule.Protocol, rule.Ports)
	case foreign && c.Spec.Interruptions == Allowed, !foreign && rule.Internal && !c.acceptsBackend(rule),
		c.Observed.MoveRefused && c.movesBackToPool(rule):
		return fmt.Sprintf("backendService %s cannot be changed in place", rule.Target)
	default:
		return ""
	}
}

// exactLayout is the upstream provider's shape: one rule with just the wanted
// ports for each protocol, the first under the usual name.
func (c choices) exactLayout(usable []model.ForwardingRule, taken model.Traffic) layout {
	var rules layout
	for _, ideal := range c.cover(c.Spec.Traffic, taken) {
		at := slices.IndexFunc(usable, func(rule model.ForwardingRule) bool {
			return rule.Protocol == ideal.Protocol && rule.Listed == ideal.Listed &&
				slices.Equal(rule.Ports, ideal.Ports)
		})
		if at < 0 {
			rules.add = append(rules.add, ideal)
		} else {
			rules.keep = append(rules.keep, usable[at])
		}
	}
	hasUsualName := func(rule model.ForwardingRule) bool { return rule.Name == string(c.stem()) }
	if len(rules.add) == 0 && !slices.ContainsFunc(rules.keep, hasUsualName) && !c.Spec.UsesEndpointGroups() {
		first := rules.keep[0]
		rules.keep, rules.add = rules.keep[1:], []model.ForwardingRule{c.newRule(first.Protocol, first.Ports)}
	}
	return rules
}

// cover returns the fewest rules for the wanted ports that are not taken, none of which overlaps what is.
func (c choices) cover(wanted, taken model.Traffic) []model.ForwardingRule {
	group := spans
	if c.Spec.IsInternal() {
		group = lists
	}
	var rules []model.ForwardingRule
	missing := wanted.Without(taken)
	for _, protocol := range missing.Protocols() {
		for _, ports := range group(missing[protocol].Each(), taken[protocol]) {
			rules = append(rules, c.newRule(protocol, ports))
		}
	}
	return rules
}

// spans groups ports for external rules, which have one range each.
func spans(ports []uint16, taken model.Ports) []model.Ports {
	var groups []model.Ports
	for _, port := range ports {
		last := len(groups) - 1
		if last >= 0 && !taken.Overlaps(model.Ports{{First: groups[last][0].First, Last: port}}) {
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

func (c choices) newRule(protocol model.Protocol, ports model.Ports) model.ForwardingRule {
	return model.ForwardingRule{
		Owner:        c.Spec.Owner,
		Family:       c.Spec.Family,
		IP:           c.front.ip,
		Protocol:     protocol,
		Ports:        ports,
		Listed:       c.Spec.IsInternal() && !ports.All(),
		Internal:     c.Spec.IsInternal(),
		Tier:         c.front.tier,
		Subnetwork:   c.front.subnetwork,
		GlobalAccess: c.Spec.GlobalAccess,
	}
}
