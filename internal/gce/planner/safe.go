package planner

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// PlanSafeParts is for a Service whose edit is refused or has failed. It plans
// for the balancer as it serves now, with the wish's narrower source ranges and
// the current nodes, so that those changes and all repairs go ahead.
//
// Rules are touched only for a refusal. After a failure, a missing rule may be
// one that the edit has deleted, and putting it back would undo the edit at every retry.
func PlanSafeParts(in Input, refused bool) Result {
	in = in.withChosenBackend().withClaimedBalancer()
	var families []choices
	var waits []string
	for _, family := range model.Families() {
		c, wish := choices{Input: in.forFamily(family), partial: true}, in.Spec.For(family)
		rule, served := c.servingRule()
		if !served || len(c.rulesOn(rule.IP)) == 0 && !refused {
			continue
		}
		hasWork := c.keepServing(rule, wish, refused)
		for _, part := range c.waits(wish) {
			if !slices.Contains(waits, part) {
				waits = append(waits, part)
			}
		}
		// In the middle of a change of type or backend, the families may differ. One plan is for one kind.
		if hasWork && (len(families) == 0 || families[0].Spec.usualTarget() == c.Spec.usualTarget()) {
			families = append(families, c)
		}
	}
	if len(families) == 0 {
		return Result{Waits: waits}
	}
	result := planFor(in, withAllTargets(families))
	result.Waits = waits
	return result
}

// keepServing makes the choices for the front end that a rule shows, and reports whether there is any left to plan for.
func (c *choices) keepServing(rule model.ForwardingRule, wish Spec, refused bool) bool {
	c.Spec = c.servedSpec(rule)
	c.front = c.frontEndOn(rule.IP)
	c.front.rules.keep = slices.DeleteFunc(c.rulesOn(rule.IP), func(r model.ForwardingRule) bool { return !c.owns(r) })
	c.admitted = c.admittedPorts(wish)
	c.narrowSources(wish)
	if refused && wish.Traffic != nil && wish.Has(c.Spec.Family) {
		c.front.rules = c.repairRules(wish)
	}
	if len(c.front.rules.keep) == 0 && !c.front.rules.changes() && !c.closed {
		return false
	}
	c.check = c.chooseCheck()
	c.targets = c.targetKind().choose(*c, &c.front.rules)
	return true
}

// withClaimedBalancer lets a restored Service that cannot take over yet look after its predecessor's balancer.
func (in Input) withClaimedBalancer() Input {
	if len(in.ownRules()) > 0 {
		return in
	}
	predecessors := in.findPredecessors()
	for _, rule := range in.rulesOn(cmp.Or(in.Spec.Published, in.Spec.Requested, in.Spec.IPv6.Published)) {
		if base := rule.Key().Base(); slices.Contains(predecessors, base) {
			in.Spec.Base, in.Spec.Owner = base, rule.Owner
		}
	}
	return in
}

// servingRule returns a rule that shows what the balancer is, or what its lost rule was.
func (c choices) servingRule() (model.ForwardingRule, bool) {
	firewall, _ := c.firewall(c.stem().TrafficFirewall())
	rules := c.ownRules()
	for _, ip := range []netip.Addr{model.IPOf(firewall), c.Spec.Published} {
		if at := slices.IndexFunc(rules, func(rule model.ForwardingRule) bool { return rule.IP == ip }); at >= 0 {
			return rules[at], true
		}
	}
	if len(rules) > 0 {
		return rules[0], true
	}
	// A status alone proves nothing: a restored Service has one before it has any balancer.
	address, reserved := c.addressOn(cmp.Or(model.IPOf(firewall), c.Spec.Published))
	rule := model.ForwardingRule{
		IP: address.IP, Internal: address.Internal, Tier: address.Tier, Subnetwork: address.Subnetwork,
	}
	rule.GlobalAccess = c.Spec.GlobalAccess
	// An IPv6 address may be all that a failed addition of that family has made.
	wasServed := c.Spec.Family == model.IPv4 || c.Spec.Published == address.IP
	// Another network may have an address with the same IP.
	subnets := []cloudapi.Link{c.Spec.Subnetwork, c.Config.Subnetwork, c.Nodes.Subnetwork}
	inNetwork := !address.Internal || isReservation(address) || slices.Contains(subnets, address.Subnetwork)
	return rule, reserved && wasServed && inNetwork && !address.Occupied() && len(c.live().Of(c.Spec.Base)) > 0
}

// servedSpec returns the Spec that the live balancer fulfils, apart from its ports and sources.
func (c choices) servedSpec(rule model.ForwardingRule) Spec {
	spec := c.Spec
	spec.Backend = cmp.Or(backendOf(c.Config, rule, c.live()), liveBackend(c.Config, spec.Base, c.everything()),
		spec.Backend)
	spec.setScheme(schemeOf(rule.Internal))
	if !spec.UsesEndpointGroups() || spec.Scheme != c.Spec.Scheme {
		spec.Settings = Settings{}
	}
	spec.Families = slices.DeleteFunc(model.Families(), func(family model.Family) bool {
		ofFamily := func(rule model.ForwardingRule) bool { return c.owns(rule) && rule.Family == family }
		return family != spec.Family && len(model.All(c.everything(), ofFamily)) == 0
	})
	spec.Requested, spec.Published, spec.Notices, spec.Interruptions = rule.IP, rule.IP, nil, Unavoidable
	spec.Tier, spec.Subnetwork, spec.GlobalAccess = rule.Tier, rule.Subnetwork, rule.GlobalAccess

	key := c.Config.KeyOf(rule.Target)
	spec.ShareBackend = slices.Contains(c.Config.SharedKeys(), key)
	if key.Base() != spec.Base && !spec.ShareBackend {
		key = spec.usualTarget()
	}
	switch target := c.live()[key].(type) {
	case model.TargetPool:
		spec.Affinity = target.Affinity
	case model.BackendService:
		spec.Affinity = target.Affinity
	}
	switch check := c.Config.KeyOf(model.CheckOf(c.live()[key])); {
	case check.Kind == model.KindRegionHealthCheck && !c.live().Has(check):
		spec.CheckPort = cmp.Or(spec.CheckPort, NodeCheckPort)
	case check.Kind == model.KindRegionHealthCheck && c.portOf(check) == NodeCheckPort:
		spec.Local, spec.CheckPort = false, NodeCheckPort
	case check.Base() == spec.Base && (!spec.Local || spec.CheckPort == 0):
		spec.Local, spec.CheckPort = true, c.portOf(check)
	case check == c.Config.NodeCheck(check.Kind), spec.CheckPort == 0:
		spec.Local, spec.CheckPort = false, NodeCheckPort
	}
	return spec
}

func (in Input) portOf(check model.Key) uint16 {
	live, _ := model.Find[model.HealthCheck](in.live(), check)
	return uint16(live.Port) //nolint:gosec // The API holds it to a port number.
}

// mayOpen is false where the wish is for an internal balancer, and the live one is external.
func (c choices) mayOpen(wish Spec) bool { return c.Spec.IsInternal() || !wish.IsInternal() }

// admittedPorts returns the wanted ports that the balancer has. While it lacks
// some, the change of ports waits, and the old ones stay open.
func (c choices) admittedPorts(wish Spec) model.Traffic {
	live, _ := c.firewall(c.stem().TrafficFirewall())
	forwarded := model.Forwarded(c.front.rules.keep...)
	admitted := wish.Traffic.Intersect(live.Allowed)
	if c.mayOpen(wish) {
		admitted = admitted.Union(wish.Traffic.Intersect(forwarded))
	}
	// A port that was swapped away has no rule, but is how the other Service recognises the swap.
	had := forwarded
	if len(forwarded) > 0 {
		had = had.Union(c.swappedAway())
	}
	if len(live.Allowed.Without(had.Union(wish.Traffic))) > 0 && len(wish.Traffic.Intersect(forwarded)) > 0 {
		// Someone has opened the firewall further, so it does not show which ports were served.
		admitted = admitted.Intersect(forwarded)
	} else if wish.Traffic == nil || len(wish.Traffic.Without(forwarded)) > 0 {
		admitted = admitted.Union(live.Allowed.Intersect(had))
	}
	return admitted.Without(model.Forwarded(c.othersRulesOn(c.front.ip)...))
}

// narrowSources keeps the sources that the firewall admits now and that are still wanted.
func (c *choices) narrowSources(wish Spec) {
	live, exists := c.firewall(c.stem().TrafficFirewall())
	c.Spec.Sources = live.Sources
	if wish.Sources != nil {
		c.Spec.Sources = model.CommonPrefixes(wish.Sources, live.Sources)
	}
	if len(c.Spec.Sources) == 0 && c.mayOpen(wish) {
		c.Spec.Sources = wish.Sources
	}
	c.closed = exists && (len(c.admitted) == 0 || len(c.Spec.Sources) == 0)
	if c.closed {
		c.admitted, c.Spec.Sources = live.Allowed, live.Sources
	}
}

// repairRules puts back lost rules, and gives up those whose ports other Services are waiting for.
func (c choices) repairRules(wish Spec) layout {
	asked := model.Traffic{}
	for _, peer := range c.Observed.Peers[c.front.ip] {
		asked = asked.Union(peer.Traffic.Without(wish.Traffic))
	}
	swapped := c.swappedAway()

	var rules layout
	for _, rule := range c.front.rules.keep {
		yields := rule.Forwards(swapped) && wish.Interruptions != Never ||
			rule.Forwards(asked) && !rule.Forwards(wish.Traffic)
		if yields && c.front.reserved {
			rules.dropLast = append(rules.dropLast, rule)
		} else {
			rules.keep = append(rules.keep, rule)
		}
	}
	others := c.othersRulesOn(c.front.ip)
	served := c.admitted.Union(model.Forwarded(rules.dropLast...))
	if !c.live().Has(c.stem().TrafficFirewall()) && len(c.front.rules.keep) == 0 && c.Spec.Scheme == wish.Scheme {
		served = wish.Traffic
	}
	taken := model.Forwarded(slices.Concat(rules.keep, others)...).Union(swapped)
	rules.add = c.cover(wish.Traffic.Intersect(served), taken)
	if !c.front.reserved || len(rules.keep)+len(rules.add)+len(others) > c.roomOnIP() {
		return layout{keep: c.front.rules.keep}
	}
	return rules
}

// waits names the parts of the wish that the served Spec lacks.
func (c choices) waits(wish Spec) []string {
	served := c.Spec
	sameScheme := served.Scheme == wish.Scheme
	var parts []string
	for _, part := range []struct {
		name    string
		differs bool
	}{
		{"the type", !sameScheme},
		{"the backend", wish.Backend != served.Backend},
		{"the IP families", wish.UsesEndpointGroups() && !slices.Equal(wish.Families, served.Families)},
		{"the IP", cmp.Or(wish.Requested, c.front.ip) != c.front.ip},
		{"the tier", sameScheme && cmp.Or(wish.Tier, served.Tier) != served.Tier},
		{"the subnet", sameScheme && cmp.Or(wish.Subnetwork, served.Subnetwork) != served.Subnetwork},
		{"the ports", wish.Traffic.String() != c.admitted.String() && !c.Config.UnmanagedFirewalls},
		{"the source ranges", !slices.Equal(wish.Sources, served.Sources) && !c.Config.UnmanagedFirewalls},
		{"the session affinity", wish.Affinity != served.Affinity},
		{"the traffic policy", wish.Local != served.Local},
		{"global access", sameScheme && wish.GlobalAccess != served.GlobalAccess},
		{"backend sharing", sameScheme && wish.ShareBackend != served.ShareBackend},
	} {
		if part.differs {
			parts = append(parts, part.name)
		}
	}
	return parts
}
