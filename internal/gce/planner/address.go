package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// chooseIP takes spec.loadBalancerIP, else the live rule's IP, else our
// reservation's, else the published one while it is still to be had.
func (c choices) chooseIP() (frontEnd, error) {
	if c.Spec.Requested.IsValid() {
		front := c.frontEndOn(c.Spec.Requested)
		if problem := c.problemWithRequested(front); problem != "" {
			return front, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
				"%s %s %s", c.requestedBy, front.ip, problem)
		}
		return front, nil
	}
	var candidates []netip.Addr
	for _, rule := range c.ownRules() {
		if c.ruleFits(rule) {
			candidates = append(candidates, rule.IP)
		}
	}
	if len(candidates) == 0 {
		for _, address := range model.All(c.live(), func(a model.Address) bool {
			return c.owns(a) && c.addressFits(a)
		}) {
			// An IP that the Service has left belongs to the Services that still use it.
			if address.IP == c.Spec.Published || !c.othersNeed(address.IP) {
				candidates = append(candidates, address.IP)
			}
		}
	}
	switch published := c.Spec.Published; {
	case slices.Contains(candidates, published):
		return c.frontEndOn(published), nil
	case len(candidates) > 0:
		return c.frontEndOn(candidates[0]), nil
	case c.canReturnTo(published):
		return c.frontEndOn(published), nil
	default:
		return c.frontEndOn(netip.Addr{}), nil
	}
}

// problemWithRequested says why the Service cannot have the IP that it names, or returns "".
func (c choices) problemWithRequested(front frontEnd) string {
	address, reserved := c.addressOn(front.ip)
	wantedTier, internal := cmp.Or(c.Spec.Tier, model.Premium), c.Spec.IsInternal()
	anyTier := c.Spec.Tier == "" && front.ip == c.Spec.Published
	switch {
	case front.inUse:
	case reserved && address.Internal && !internal:
		return fmt.Sprintf("is internal: name an external address, or set annotation %s to Internal", annotationType)
	case reserved && !address.Internal && internal:
		return "is external, and the balancer is internal: name an IP of its subnetwork"
	case reserved && internal && !c.addressFits(address):
		return fmt.Sprintf("is in subnetwork %s, not %s: set annotation %s",
			address.Subnetwork, c.Spec.Subnetwork, annotationSubnet)
	case reserved && !internal && address.Tier != wantedTier && !anyTier:
		return fmt.Sprintf("has tier %s, not %s: name another address, or set annotation %s",
			address.Tier, wantedTier, annotationTier)
	case address.Occupied():
		return fmt.Sprintf("is in use by %s/%s: detach it, or name another address",
			address.Occupant.Collection, address.Occupant.Name)
	case reserved:
	case !internal:
		return fmt.Sprintf("is not a reserved address of project %s in %s: reserve it, or remove the field",
			c.Config.Project, c.Config.Region)
	case c.Observed.SubnetRange.IsValid() && !c.Observed.SubnetRange.Contains(front.ip):
		return fmt.Sprintf("is outside subnetwork %s (%s): choose an IP inside it",
			c.Spec.Subnetwork, c.Observed.SubnetRange)
	case front.ip == c.TakenIP:
		return fmt.Sprintf("cannot be reserved in subnetwork %s: choose a free IP", front.subnetwork)
	}
	return ""
}

// frontEndOn gathers what holds an IP now.
func (c choices) frontEndOn(ip netip.Addr) frontEnd {
	front := frontEnd{ip: ip}
	for _, rule := range c.rulesOn(ip) {
		if (c.owns(rule) || c.inherits(rule)) && c.ruleFits(rule) {
			front.inUse, front.tier, front.subnetwork = true, rule.Tier, rule.Subnetwork
		}
	}
	address, reserved := c.addressOn(ip)
	front.reserved = reserved
	switch {
	case !c.Spec.IsInternal():
		front.tier, front.shareable = cmp.Or(front.tier, address.Tier, c.Spec.Tier, model.Premium), true
		if c.Spec.Family == model.IPv6 {
			front.subnetwork = cmp.Or(front.subnetwork, address.Subnetwork, c.IPv6Subnetwork())
		}
	case !c.Config.LegacyNetwork:
		front.subnetwork = cmp.Or(front.subnetwork, address.Subnetwork, c.Spec.Subnetwork, c.Nodes.Subnetwork)
		// An IP can be reserved for sharing only while nothing uses it.
		front.shareable = address.Shareable || !reserved && len(c.rulesOn(ip)) == 0 && !c.Spec.ExclusiveAddress
	}
	return front
}

func (c choices) canReturnTo(ip netip.Addr) bool {
	if c.frontEndOn(ip).inUse {
		return true
	}
	// A restored Service may have shared the IP, and its predecessor's resources show that it did.
	wasOurs := slices.ContainsFunc(c.predecessors, func(base model.Base) bool { return c.isOn(base, ip) })
	if !ip.IsValid() || len(c.othersRulesOn(ip)) > 0 && !wasOurs {
		return false
	}
	if address, reserved := c.addressOn(ip); reserved {
		return c.addressFits(address) && !address.Occupied()
	}
	// An internal IP stays the project's; reserving it shows whether it is free.
	return c.Spec.IsInternal() && ip != c.TakenIP && c.Observed.SubnetRange.Contains(ip)
}

// leavesOnPurpose reports whether the IP is still held, and only unfit for
// the type, tier or subnetwork that the Service now asks for.
func (c choices) leavesOnPurpose(ip netip.Addr) bool {
	address, reserved := c.addressOn(ip)
	return reserved && !c.addressFits(address) ||
		slices.ContainsFunc(c.ownRules(), func(rule model.ForwardingRule) bool { return rule.IP == ip })
}

func (in Input) fits(internal bool, tier model.Tier, subnetwork cloudapi.Link) bool {
	inSubnet := in.Spec.Subnetwork == cloudapi.Link{} || subnetwork == in.Spec.Subnetwork
	if in.Spec.IsInternal() {
		return internal && inSubnet
	}
	// Of external IPs only IPv6 ones have a subnetwork, and a promoted address may not show it.
	return !internal && (in.Spec.Tier == "" || tier == in.Spec.Tier) && (inSubnet || subnetwork == cloudapi.Link{})
}

func (in Input) addressFits(a model.Address) bool { return in.fits(a.Internal, a.Tier, a.Subnetwork) }

func (in Input) ruleFits(r model.ForwardingRule) bool {
	return in.fits(r.Internal, r.Tier, r.Subnetwork)
}

// addressOn finds an IP's reservation, preferring one that fits.
func (in Input) addressOn(ip netip.Addr) (model.Address, bool) {
	found := model.All(in.live(), func(a model.Address) bool {
		return ip.IsValid() && a.IP == ip && !in.inAnotherNetwork(a)
	})
	if len(found) == 0 {
		return model.Address{}, false
	}
	return found[max(0, slices.IndexFunc(found, in.addressFits))], true
}

// inAnotherNetwork recognises an internal address that only has the same IP as
// ours. An address does not name its network, but one network's subnetworks never overlap.
func (in Input) inAnotherNetwork(address model.Address) bool {
	if !address.Internal || in.owns(address) {
		return false
	}
	if rules := in.rulesOn(address.IP); len(rules) > 0 {
		return rules[0].Subnetwork != address.Subnetwork
	}
	ours := cmp.Or(in.Spec.Subnetwork, in.Nodes.Subnetwork)
	return in.Observed.SubnetRange.Contains(address.IP) && address.Subnetwork != ours
}

func (in Input) rulesOn(ip netip.Addr) []model.ForwardingRule {
	return model.All(in.live(), func(rule model.ForwardingRule) bool { return ip.IsValid() && rule.IP == ip })
}

func (c choices) othersRulesOn(ip netip.Addr) []model.ForwardingRule {
	return slices.DeleteFunc(c.rulesOn(ip), func(rule model.ForwardingRule) bool {
		return c.owns(rule) || c.inherits(rule)
	})
}

func (c choices) othersNeed(ip netip.Addr) bool {
	return len(c.Observed.Peers[ip]) > 0 || len(c.othersRulesOn(ip)) > 0
}

// needsReservation is true for an IP that is to be kept, or whose rules are about to change.
// An IP that a rule holds is otherwise left as it is, so that adoption writes nothing.
func (c choices) needsReservation() bool {
	wanted := c.front.rules.changes() || c.Spec.KeepAddress
	return wanted && !c.front.reserved && (!c.Spec.IsInternal() || !c.Config.LegacyNetwork)
}

func (c choices) chooseReservation() *model.Address {
	if !c.needsReservation() || c.NoAddressQuota && !c.front.inUse {
		return nil
	}
	return &model.Address{
		Name: c.freeName(c.live(), model.KindAddress), Owner: c.Spec.Owner, IP: c.front.ip, Tier: c.front.tier,
		Family:     c.Spec.Family,
		Internal:   c.Spec.IsInternal(),
		Subnetwork: c.front.subnetwork,
		Shareable:  c.Spec.IsInternal() && c.front.shareable,
	}
}

// freeName returns the first numbered name of that kind which is not taken.
func (in Input) freeName(taken model.Resources, kind model.Kind) string {
	first := 0
	if kind == model.KindForwardingRule && in.Spec.usualTarget() == in.Spec.Base.ExternalBackend() &&
		in.Spec.Family == model.IPv4 {
		// ingress-gce takes a Service whose rule has the usual name and an external backend service.
		first = 1
	}
	for n := first; ; n++ {
		if name := in.stem().Numbered(n); !taken.Has(model.Key{Kind: kind, Name: name}) {
			return name
		}
	}
}

func (c choices) addressNotices() []loadbalancer.Notice {
	notices := c.previousIPNotices()
	if published := c.Spec.Published; !c.front.ip.IsValid() && published.IsValid() && !c.leavesOnPurpose(published) {
		notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonIPLost,
			"The published IP %s is no longer this Service's to use, so it gets a new one: "+
				"update DNS records and allow lists", published))
	}
	if c.needsReservation() && c.front.reserve == nil {
		notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonEphemeralIP,
			"The address quota is used up, so the IP is ephemeral and is lost if its forwarding rule is deleted: "+
				"raise the quota"))
	}
	return notices
}

// reserveIPs creates the wanted address, and holds each old IP until the new
// one serves, so that a failed move can be undone.
func (t *transition) reserveIPs() {
	if t.front.reserve != nil {
		create(t, *t.front.reserve).Why = "to keep the IP if its rule goes"
	}
	t.labelAddresses()
	var held []netip.Addr
	for _, rule := range t.front.rules.dropped() {
		_, reserved := t.addressOn(rule.IP)
		cannotReserve := t.NoAddressQuota || rule.Internal && t.Config.LegacyNetwork
		if reserved || cannotReserve || rule.IP == t.front.ip || slices.Contains(held, rule.IP) {
			continue
		}
		held = append(held, rule.IP)
		t.holdIP(rule).Why = "to hold the old IP until the new one serves"
	}
}

// holdIP reserves a rule's ephemeral IP.
func (t *transition) holdIP(rule model.ForwardingRule) *step {
	return create(t, model.Address{
		Name: t.freeName(t.state, model.KindAddress), Owner: t.Spec.Owner, IP: rule.IP, Internal: rule.Internal,
		Tier: rule.Tier, Subnetwork: rule.Subnetwork, Family: rule.Family,
	}, t.stepsOnKinds(model.KindAddress)...)
}
