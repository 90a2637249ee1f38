package planner

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// choice is the IP that the Service will have.
type choice struct {
	// addr is invalid when the server is to choose a new IP.
	addr       netip.Addr
	tier       model.Tier
	subnetwork cloudapi.Link
	reserved   bool
	// inUse says that one of the Service's rules has the IP now.
	inUse bool
	// shareable says that the IP can carry more than one rule.
	shareable bool
}

// chooseIP takes spec.loadBalancerIP, else the live rule's IP, else our
// reservation's, else the published one while it is still to be had.
func (p *planner) chooseIP() (choice, error) {
	if p.Want.Requested.IsValid() {
		return p.requestedIP()
	}
	var candidates []netip.Addr
	for _, rule := range p.ownRules() {
		if p.fits(rule.Internal, rule.Tier, rule.Subnetwork) {
			candidates = append(candidates, rule.IP)
		}
	}
	if len(candidates) == 0 {
		for _, address := range model.All(p.live, func(a model.Address) bool { return p.owns(a) && p.addressFits(a) }) {
			// An IP that the Service has left, and that others keep alive, is theirs.
			if address.IP == p.Want.Published || !p.othersNeed(address.IP) {
				candidates = append(candidates, address.IP)
			}
		}
	}
	switch published := p.Want.Published; {
	case slices.Contains(candidates, published):
		return p.describe(published), nil
	case len(candidates) > 0:
		return p.describe(candidates[0]), nil
	case p.canReturnTo(published):
		return p.describe(published), nil
	case published.IsValid() && !p.leavesOnPurpose(published):
		p.notify(loadbalancer.ReasonIPLost,
			"The published IP %s is no longer this Service's to use, so it gets a new one: update DNS records and allow lists", published)
	}
	return p.describe(netip.Addr{}), nil
}

func (p *planner) requestedIP() (choice, error) {
	ip := p.Want.Requested
	chosen := p.describe(ip)
	refuse := func(format string, args ...any) (choice, error) {
		return choice{}, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable, "spec.loadBalancerIP %s "+format, append([]any{ip}, args...)...)
	}
	address, reserved := p.addressOn(ip)
	wantedTier := cmp.Or(p.Want.Tier, model.Premium)
	switch {
	case chosen.inUse:
	case reserved && address.Internal && !p.Want.Internal:
		return refuse("is internal: name an external address, or set annotation %s to Internal", annotationType)
	case reserved && !address.Internal && p.Want.Internal:
		return refuse("is external, and the balancer is internal: name an IP of its subnetwork")
	case reserved && address.Internal && !p.addressFits(address):
		return refuse("is in subnetwork %s, not %s: set annotation %s", address.Subnetwork, p.Want.Subnetwork, annotationSubnet)
	case reserved && !address.Internal && address.Tier != wantedTier && (p.Want.Tier != "" || ip != p.Want.Published):
		return refuse("has tier %s, not %s: name another address, or set annotation %s", address.Tier, wantedTier, annotationTier)
	case address.Occupied():
		return refuse("is in use by %s/%s: detach it, or name another address", address.Occupant.Collection, address.Occupant.Name)
	case reserved:
	case !p.Want.Internal:
		return refuse("is not a reserved address of project %s in %s: reserve it, or remove the field", p.Config.Project, p.Config.Region)
	case p.Observed.SubnetRange.IsValid() && !p.Observed.SubnetRange.Contains(ip):
		return refuse("is outside subnetwork %s (%s): choose an IP inside it", p.Want.Subnetwork, p.Observed.SubnetRange)
	case ip == p.TakenIP:
		return refuse("cannot be reserved in subnetwork %s: choose a free IP", chosen.subnetwork)
	}
	return chosen, nil
}

// describe gathers what holds an IP now.
func (p *planner) describe(ip netip.Addr) choice {
	chosen := choice{addr: ip}
	for _, rule := range p.ownRules() {
		if rule.IP == ip && p.fits(rule.Internal, rule.Tier, rule.Subnetwork) {
			chosen.inUse, chosen.tier, chosen.subnetwork = true, rule.Tier, rule.Subnetwork
		}
	}
	address, reserved := p.addressOn(ip)
	chosen.reserved = reserved
	if !p.Want.Internal {
		chosen.tier, chosen.shareable = cmp.Or(chosen.tier, address.Tier, p.Want.Tier, model.Premium), true
		return chosen
	}
	if !p.Config.LegacyNetwork {
		chosen.subnetwork = cmp.Or(chosen.subnetwork, address.Subnetwork, p.Want.Subnetwork, p.Fleet.Subnetwork)
		// An IP can be reserved for sharing only while nothing uses it.
		chosen.shareable = address.Shareable || !reserved && !chosen.inUse && len(p.othersRulesOn(ip)) == 0
	}
	return chosen
}

func (p *planner) canReturnTo(ip netip.Addr) bool {
	if !ip.IsValid() || len(p.othersRulesOn(ip)) > 0 {
		return false
	}
	if address, reserved := p.addressOn(ip); reserved {
		return p.addressFits(address) && !address.Occupied()
	}
	// An internal IP stays the project's; reserving it shows whether it is free.
	return p.Want.Internal && ip != p.TakenIP && p.Observed.SubnetRange.Contains(ip)
}

// leavesOnPurpose reports whether the IP is still held, and only unfit for
// the type, tier or subnetwork that the Service now asks for.
func (p *planner) leavesOnPurpose(ip netip.Addr) bool {
	address, reserved := p.addressOn(ip)
	return reserved && !p.addressFits(address) || slices.ContainsFunc(p.ownRules(), func(rule model.Rule) bool { return rule.IP == ip })
}

func (p *planner) fits(internal bool, tier model.Tier, subnetwork cloudapi.Link) bool {
	if p.Want.Internal {
		return internal && (p.Want.Subnetwork == cloudapi.Link{} || subnetwork == p.Want.Subnetwork)
	}
	return !internal && (p.Want.Tier == "" || tier == p.Want.Tier)
}

func (p *planner) addressFits(a model.Address) bool { return p.fits(a.Internal, a.Tier, a.Subnetwork) }

// addressOn finds an IP's reservation. Networks can overlap, so one that fits
// goes before one that does not.
func (p *planner) addressOn(ip netip.Addr) (model.Address, bool) {
	found := model.All(p.live, func(a model.Address) bool { return ip.IsValid() && a.IP == ip })
	if len(found) == 0 {
		return model.Address{}, false
	}
	return found[max(0, slices.IndexFunc(found, p.addressFits))], true
}

func (p *planner) othersRulesOn(ip netip.Addr) []model.Rule {
	return model.All(p.live, func(rule model.Rule) bool { return ip.IsValid() && rule.IP == ip && !p.owns(rule) })
}

func (p *planner) othersNeed(ip netip.Addr) bool {
	return p.Observed.Wanted[ip] || len(p.othersRulesOn(ip)) > 0
}

// reserveIPs holds each IP whose rules are about to change. An IP that a rule
// holds and nothing threatens is left as it is.
func (p *planner) reserveIPs() {
	if len(p.rules.add)+len(p.rules.drop) == 0 || p.Want.Internal && p.Config.LegacyNetwork {
		return
	}
	switch {
	case p.ip.reserved:
	case p.NoAddressQuota && !p.ip.inUse:
		p.notify(loadbalancer.ReasonEphemeralIP,
			"The address quota is used up, so the IP is ephemeral and is lost if its forwarding rule is deleted: raise the quota")
	default:
		address := model.Address{
			Name: p.freeName(model.KindAddress), Owner: p.Want.Owner, IP: p.ip.addr, Internal: p.Want.Internal,
			Tier: p.ip.tier, Subnetwork: p.ip.subnetwork, Shareable: p.Want.Internal && p.ip.shareable,
		}
		create(p, address).Why = "to keep the IP if its rule goes"
		p.kept[address.Key()], p.ip.reserved = true, true
	}

	// The old IP is held until the new one serves, so a failed move can be undone.
	for _, rule := range p.rules.drop {
		if _, reserved := p.addressOn(rule.IP); reserved || rule.IP == p.ip.addr || p.NoAddressQuota || rule.Internal && p.Config.LegacyNetwork {
			continue
		}
		create(p, model.Address{
			Name: p.freeName(model.KindAddress), Owner: p.Want.Owner, IP: rule.IP, Internal: rule.Internal,
			Tier: rule.Tier, Subnetwork: rule.Subnetwork,
		}, p.stepsOnKinds(model.KindAddress)...).Why = "to hold the old IP until the new one serves"
	}
}
