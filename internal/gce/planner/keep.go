package planner

import (
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// isReservation tells an address that Holdfast has reserved, for whichever Service, from a user's own.
func isReservation(address model.Address) bool { return address.Key().Base() != "" }

// reservationNotices warns of what a Service may wrongly expect of its reservation.
func (c choices) reservationNotices() []loadbalancer.Notice {
	address, reserved := c.addressOn(c.front.ip)
	if c.front.reserve != nil {
		address, reserved = *c.front.reserve, true
	}
	var notices []loadbalancer.Notice
	pinned := c.Spec.Requested.IsValid() && reserved && isReservation(address)
	if pinned && address.KeptBy == "" && !c.Spec.KeepAddress {
		notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonAddressNotKept,
			"%s %s is Holdfast's reservation %s, which is released with the last Service that uses it. "+
				"To keep the IP after that, set annotation %s to true",
			c.requestedBy, c.front.ip, address.Name, annotationKeepAddress))
	}
	if c.Spec.ExclusiveAddress && address.Shareable {
		notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonSettingIgnored,
			"annotation %s is ignored: address %s is already reserved for sharing, which cannot be changed",
			annotationExclusiveAddress, address.Name))
	}
	return notices
}

// labelAddresses records the wish to keep a reservation on the reservation itself,
// which outlives the Service. Only the Service that set the label takes it off, and never as it is deleted.
func (t *transition) labelAddresses() {
	ips := []netip.Addr{t.front.ip}
	if t.Spec.Absent {
		ips = []netip.Addr{t.Spec.Published}
		for _, rule := range t.ownRules() {
			ips = append(ips, rule.IP)
		}
	}
	for _, address := range model.All(t.state, isReservation) {
		// A change of type empties the status, and a crash may have left no rule.
		isUsed := slices.Contains(ips, address.IP) || t.Spec.Absent && t.owns(address)
		switch {
		case !t.ofFamily(address):
			continue
		case t.Spec.KeepAddress && address.KeptBy == "" && address.IP.IsValid() && isUsed:
			address.KeptBy = t.Spec.Base
		case !t.Spec.KeepAddress && address.KeptBy == t.Spec.Base && !t.Spec.Absent:
			address.KeptBy = ""
		default:
			continue
		}
		// Only a deletion waits for the label, so a role that may not set it stops nothing else.
		t.optionally(!t.Spec.Absent, func() { patch(t, address) })
	}
}

// reserveBeforeDeletion holds an ephemeral IP that is to be kept, or that a restored Service of this name may yet
// claim.
func (t *transition) reserveBeforeDeletion() {
	rules := t.ownRules()
	if len(rules) == 0 || rules[0].Internal && t.Config.LegacyNetwork {
		return
	}
	isSuccessor := func(peer model.Peer) bool { return peer.Successor }
	switch _, reserved := t.addressOn(rules[0].IP); {
	case reserved:
	case t.Spec.KeepAddress:
		t.holdIP(rules[0]).Why = "to keep the IP after the Service"
	case !t.NoAddressQuota && slices.ContainsFunc(t.Observed.Peers[rules[0].IP], isSuccessor):
		t.holdIP(rules[0]).Why = "to keep the IP for a new Service of this name"
	}
}
