package planner

import (
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// editsPorts tells a layout that carries out an edit from one that leaves the balancer as it was found.
func (c choices) editsPorts(rules layout) bool {
	firewall, _ := c.firewall(c.stem().TrafficFirewall())
	closed := firewall.Allowed.Intersect(model.Forwarded(rules.keep...)).Without(c.Spec.Traffic)
	// A firewall that someone opened wide is drift, not a removed port.
	openedWide := slices.ContainsFunc(closed.Protocols(), func(p model.Protocol) bool {
		return firewall.Allowed[p].All()
	})
	return len(rules.add) > 0 || len(rules.keep) < len(c.ownRules()) || len(closed) > 0 && !openedWide
}

// checkShape is for an edit that leaves a shape which the upstream provider
// would rebuild or trip over. It refuses that in rollback-safe mode, and otherwise tells of it.
func (c *choices) checkShape() error {
	if c.Spec.UsesEndpointGroups() || !c.editsPorts(c.front.rules) {
		return nil
	}
	switch shape := c.unsafeShape(); {
	case shape == "":
	case c.Config.RollbackSafe:
		return loadbalancer.Refusef(loadbalancer.ReasonRollbackRefused,
			"the Service would have %s, which the upstream provider cannot take over, "+
				"and gce.conf sets rollback-safe: undo the change, or lift that setting", shape)
	default:
		c.notices = append(c.notices, loadbalancer.Noticef(loadbalancer.ReasonRollbackUnsafe,
			"With this change the Service has %s, which the upstream provider would rebuild or trip over. "+
				"Before going back to it, run holdfast plan --rollback", shape))
	}
	return nil
}

// unsafeShape names what upstream would object to once the plan is done, or returns "".
func (c choices) unsafeShape() string {
	rules := slices.Concat(c.front.rules.keep, c.front.rules.add)
	address, reserved := c.addressOn(c.front.ip)
	switch {
	case len(rules) == 0:
		return ""
	case len(c.Spec.Traffic) > 1:
		return "both TCP and UDP ports"
	case len(rules) > 1:
		return fmt.Sprintf("%d forwarding rules", len(rules))
	case rules[0].Name != string(c.Spec.Base):
		return "a forwarding rule named " + rules[0].Name
	case !slices.Equal(rules[0].Ports, c.cover(c.Spec.Traffic, nil)[0].Ports):
		return "a forwarding rule that does not have exactly its ports"
	case reserved && isReservation(address) && !c.front.inUse && c.othersNeed(address.IP) && !c.owns(address):
		return "a share of Holdfast's reservation " + address.Name
	default:
		return ""
	}
}
