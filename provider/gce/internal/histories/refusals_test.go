package histories

import (
	"cmp"
	"net/netip"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"
)

// The reasons of the condition.
const (
	inSync              = "InSync"
	invalidService      = "InvalidService"
	addressUnavailable  = "AddressUnavailable"
	portClash           = "PortClash"
	interruptionRefused = "InterruptionRefused"
)

const maxRulesOnInternalIP = 10

// obstacles predicts the reasons for which a wish may be refused, as the cloud is now.
func (h *history) obstacles(rec *record, w *wish) []string {
	if w.ip != "" {
		if _, err := netip.ParseAddr(w.ip); err != nil {
			return []string{invalidService}
		}
	}
	if w.ipv6 && w.tier == "STANDARD" {
		return []string{invalidService}
	}
	var reasons []string
	if w.ip != "" && !h.canHave(rec, w) {
		reasons = append(reasons, addressUnavailable)
	}
	ip := cmp.Or(w.ip, h.keptIP(rec, w))
	for _, r := range h.view.rulesOn(ip) {
		if !rec.owns(r.Name) {
			reasons = append(reasons, h.clashWith(rec, w, r)...)
		}
	}
	mustGo := func(r *rule) bool {
		leavesIP := !w.fits(siteOf(r)) || !isIPv6(r.IPAddress) && r.IPAddress != ip
		return h.cannotMove(h.view, w, r) || w.hasFamilyOf(r.IPAddress) &&
			(leavesIP || h.view.isFull(r) || forwardsAny(r, w.ports) && h.view.needsOtherBackend(w, r))
	}
	if w.never() && slices.ContainsFunc(h.view.rulesOf(rec), mustGo) {
		reasons = append(reasons, interruptionRefused)
	}
	return reasons
}

// canHave reports whether the IP that a wish names is there to be had.
func (h *history) canHave(rec *record, w *wish) bool {
	if len(h.fittingIPv4Rules(rec, w)) > 0 {
		return true
	}
	if s, held := h.view.held(w.ip); held {
		// A Service that names no tier is Premium, unless it has the IP already.
		return w.fits(s) && (s.tier != "STANDARD" || w.tier != "" || w.ip == publishedIP(rec.service))
	}
	inSubnet := slices.ContainsFunc(h.view.Subnetworks, func(s *compute.Subnetwork) bool {
		return path.Base(s.SelfLink) == w.subnet && anyRangeHolds([]string{s.IpCidrRange}, netip.MustParseAddr(w.ip))
	})
	return w.internal && inSubnet && !slices.ContainsFunc(h.view.Instances, func(vm *compute.Instance) bool {
		return vm.NetworkInterfaces[0].NetworkIP == w.ip
	})
}

func (h *history) fittingIPv4Rules(rec *record, w *wish) []*rule {
	return filter(h.view.rulesOf(rec), func(r *rule) bool { return !isIPv6(r.IPAddress) && w.fits(siteOf(r)) })
}

// keptIP returns the IP that a Service stays on if it names none, or "" if it gets a new one.
func (h *history) keptIP(rec *record, w *wish) string {
	published := publishedIP(rec.service)
	fitting := h.fittingIPv4Rules(rec, w)
	if len(fitting) > 0 && !slices.ContainsFunc(fitting, func(r *rule) bool { return r.IPAddress == published }) {
		return fitting[0].IPAddress
	}
	if s, held := h.view.held(published); held && w.fits(s) && !h.isTaken(rec, published, h.view) {
		return published
	}
	return ""
}

// clashWith returns the reasons for which another Service's rule on the same IP stands in the way.
func (h *history) clashWith(rec *record, w *wish, r *rule) []string {
	holder := h.ownerOf(r.Name)
	theirs := holder.wish()
	switch {
	case holder.name == rec.name && w.never():
		return []string{interruptionRefused}
	case holder.name == rec.name || !forwardsAny(r, w.ports):
		return nil
	case !theirs.wanted || !theirs.ipv4:
		return []string{portClash}
	case !forwardsAny(r, theirs.ports):
		return nil
	case !h.isSwap(rec, w, holder, r.IPAddress):
		return []string{portClash}
	case w.never() || theirs.never():
		return []string{portClash, interruptionRefused}
	}
	return nil
}

// isSwap reports whether each of two Services wants ports that the other's rules have and no longer need.
func (h *history) isSwap(rec *record, w *wish, other *record, ip string) bool {
	theirs := other.wish()
	wantedByBoth := slices.ContainsFunc(w.ports, func(p port) bool { return slices.Contains(theirs.ports, p) })
	stays := cmp.Or(theirs.ip, h.keptIP(other, theirs)) == ip && (theirs.ip == "" || h.canHave(other, theirs))
	return !wantedByBoth && stays && slices.ContainsFunc(h.view.rulesOn(ip), func(r *rule) bool {
		return rec.owns(r.Name) && forwardsAny(r, theirs.ports)
	})
}

// needsOtherBackend reports whether an internal rule's backend service cannot be made to suit a wish.
func (v view) needsOtherBackend(w *wish, r *rule) bool {
	backend := v.backend(r.BackendService)
	if backend == nil {
		return false
	}
	return w.sharesBackend != usesSharedBackend(r) || (w.sharesBackend && w.sticky != isSticky(backend.SessionAffinity))
}

// cannotMove reports whether the API refuses the call that would take a rule to the wish's backend.
func (h *history) cannotMove(v view, w *wish, r *rule) bool {
	backend := v.backend(r.BackendService)
	switch {
	case w.internal != siteOf(r).internal:
		return false
	case !w.internal:
		return backend != nil && !w.groups && !h.settings.cloud.AllowSetTargetFromService
	case w.groups:
		return hasGroups(backend, "instanceGroups") && !h.settings.cloud.AllowBackendTypeChange
	default:
		return hasGroups(backend, "networkEndpointGroups") && !h.settings.cloud.AllowBackendTypeChange
	}
}

func isSticky(affinity string) bool { return affinity == "CLIENT_IP" }

// isFull reports whether a rule's IP may lack room for the two rules that an edit can add.
func (v view) isFull(r *rule) bool {
	return r.LoadBalancingScheme == schemeInternal && len(v.rulesOn(r.IPAddress))+2 > maxRulesOnInternalIP
}
