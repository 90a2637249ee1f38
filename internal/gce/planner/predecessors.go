package planner

import (
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// findPredecessors returns the namesakes that this cluster made. Two Services
// cannot have one name at once, so those are gone, as after a restore from a backup.
// A namesake of another cluster in the project may well be alive.
func (in Input) findPredecessors() []model.Base {
	return slices.DeleteFunc(slices.Clone(in.Observed.Namesakes), func(base model.Base) bool {
		resources := in.live().Of(base)
		traced := Trace(in.Config, resources, in.Nodes)
		// A takeover that was cut short leaves firewalls for an IP that is now ours, and no other evidence.
		leftOver := len(traced.Theirs)+len(traced.Doubts) == 0 && !hasRule(resources) &&
			slices.ContainsFunc(in.ownRules(), func(rule model.ForwardingRule) bool { return in.isOn(base, rule.IP) })
		return !traced.Proven() && !leftOver
	})
}

func hasRule(resources model.Resources) bool {
	return slices.ContainsFunc(resources.Keys(), func(key model.Key) bool {
		return key.Kind == model.KindForwardingRule
	})
}

func (c choices) inherits(resource model.Resource) bool {
	return slices.Contains(c.predecessors, resource.Key().Base())
}

// isOn reports whether any of a Base's resources is for an IP.
func (in Input) isOn(base model.Base, ip netip.Addr) bool {
	for key, resource := range in.everything() {
		if ip.IsValid() && model.IPOf(resource) == ip && key.Base() == base {
			return true
		}
	}
	return false
}

// takesOver reports whether the Service has claimed a predecessor's IP, and so disposes of its resources.
func (c choices) takesOver(base model.Base) bool {
	return slices.Contains(c.predecessors, base) &&
		slices.ContainsFunc(c.claimed, func(ip netip.Addr) bool { return c.isOn(base, ip) })
}

func (c choices) previousIPNotices() []loadbalancer.Notice {
	var ips []netip.Addr
	for _, key := range c.live().Keys() {
		holdsIP := key.Kind == model.KindForwardingRule || key.Kind == model.KindAddress
		if resource := c.live()[key]; holdsIP && c.inherits(resource) && !c.takesOver(key.Base()) {
			ips = append(ips, model.IPOf(resource))
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	var notices []loadbalancer.Notice
	for _, ip := range slices.Compact(ips) {
		if ip != c.Spec.Published {
			notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonPreviousIP,
				"An earlier Service of this name had IP %[1]s, which is kept for as long as this one exists. "+
					"To claim it, set spec.loadBalancerIP to %[1]s; to release it, run holdfast orphans --delete", ip))
		}
	}
	return notices
}
