package histories

import (
	"path"
	"slices"
)

// checkIPs judges what a write has done to the IPs that a Service publishes, names or may claim.
func (h *history) checkIPs(rec *record, w *write) {
	if !rec.wish().wanted {
		return
	}
	isReleased := func(ip string) bool {
		_, was := w.before.held(ip)
		_, is := h.view.held(ip)
		return was && !is
	}
	for _, published := range publishedIPs(rec.service) {
		if isReleased(published) && !h.mayLeave(rec, published, w) {
			h.failf("a published IP was released", "%s: %s released %s", rec, w, published)
		}
	}
	named := rec.wish().ip
	namedOther := func(wish *wish) bool { return wish.ip != named }
	if isReleased(named) && !slices.ContainsFunc(rec.wishesSince(w.cachedAt), namedOther) {
		h.failf("a named IP was released", "%s: %s released %s", rec, w, named)
	}
	if isReleased(rec.previousIP) {
		h.failf("a predecessor's IP was released", "%s: %s released %s", rec, w, rec.previousIP)
	}
	if w.Method != "forwardingRules.insert" || !rec.owns(w.Resource) {
		return
	}
	added := find(h.view.ForwardingRules, func(r *rule) bool { return r.Name == path.Base(w.Resource) })
	published := publishedLike(rec.service, added.IPAddress)
	if added.IPAddress != published && !h.mayLeave(rec, published, w) && !h.isTaken(rec, published, w.before) {
		h.failf("a Service was moved to another IP", "%s: %s is on %s, not %s", rec, w, added.IPAddress, published)
	}
}

func (h *history) mayLeave(rec *record, ip string, w *write) bool {
	s, held := w.before.held(ip)
	if !held {
		return true
	}
	// After an undo, a rule that is already on the new IP may fit as well.
	hasMoved := func(wish *wish) bool {
		return slices.ContainsFunc(w.before.rulesOf(rec), func(r *rule) bool {
			return r.IPAddress != ip && isIPv6(r.IPAddress) == isIPv6(ip) && wish.fits(siteOf(r))
		})
	}
	return slices.ContainsFunc(rec.wishesSince(w.knownAt), func(wish *wish) bool {
		return wish.leaves(s) || hasMoved(wish)
	})
}

// isTaken reports whether a Service has no claim to an IP but its status, while another uses it.
func (h *history) isTaken(rec *record, ip string, v view) bool {
	// What a predecessor of the same name has counts as the Service's.
	isOwn := func(resource string) bool {
		owner := h.ownerOf(resource)
		return owner != nil && owner.name == rec.name
	}
	rules, address := v.rulesOn(ip), v.addressOn(ip)
	return rec.wish().ip != ip && (address == nil || !isOwn(address.Name)) &&
		len(rules) > 0 && !slices.ContainsFunc(rules, func(r *rule) bool { return isOwn(r.Name) })
}
