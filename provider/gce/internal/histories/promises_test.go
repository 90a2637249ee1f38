package histories

import (
	"maps"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/fake"
)

// The checks in this file and the next two run after every write.

// reactionTime is allowed between the controller's last look at a Service and the write that it then sends.
const reactionTime = 100 * time.Millisecond

// A promise is a flow that has reached a Service's published IP, and that the Service has wanted ever since.
type promise struct {
	// rule took the flow when it last got through.
	rule *rule
	// stoppedAt is zero while it gets through.
	stoppedAt time.Time
	// interrupted says that the controller stopped it, with notice.
	interrupted bool
}

// A write is one of the controller's that has just taken effect.
type write struct {
	fake.Call

	before view
	// The controller may have acted on any wish since knownAt, and on any Node or other Service since cachedAt.
	knownAt, cachedAt time.Time
}

func (w *write) String() string { return w.Method + " " + path.Base(w.Resource) }

func (h *history) beforeWrite(p *process, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// Only trying shows whether a VM is still in another balancer's group. If it works, it counts after all.
	isTaken := func(n *node) bool { return n.inUsersGroup && n.leftAt.IsZero() && strings.Contains(r.URL.Path, n.zone) }
	if path.Base(r.URL.Path) != "addInstances" || !slices.ContainsFunc(h.nodes, isTaken) {
		h.lastWrite = time.Now()
	}
	switch {
	case !p.leads.Load():
		h.failf("a write without the lease", "%s %s", r.Method, r.URL.Path)
	case strings.Contains(r.URL.Path, "/"+usersPrefix):
		h.failf("a write to the user's resource", "%s %s", r.Method, r.URL.Path)
	case !r.URL.Query().Has("requestId"):
		h.failf("a write without a request ID", "%s %s", r.Method, r.URL.Path)
	}
}

func (h *history) afterWrite(call fake.Call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if call.RequestID == "" {
		h.onTampering(call)
		h.review(nil)
		return
	}
	h.lastWrite = time.Now()
	w := &write{Call: call, before: h.view, knownAt: call.Time.Add(-reactionTime)}
	w.cachedAt = h.cachedAt(call.Time).Add(-reactionTime)
	// Only the first attempt to remove something must ask the API server.
	if strings.HasSuffix(call.Method, ".insert") || call.Time.Before(h.faultsEnd.Add(time.Minute)) {
		w.knownAt = w.cachedAt
	}
	h.review(w)
}

// review looks at the cloud after a write of the controller's, or with nil after a user's change.
func (h *history) review(w *write) {
	h.view = h.look()
	if w != nil {
		h.logf("  %s %s (sent %.3f) %s", w.Method, shorten(w.Resource), h.clock(w.Time), h.view.describe(w.Resource))
	}
	for _, rec := range h.records {
		for _, r := range h.view.rulesOf(rec) {
			rec.recentRules[r.Id] = r
		}
		if w != nil {
			h.checkIPs(rec, w)
		}
		h.checkConnections(rec, w)
		for _, flow := range slices.SortedFunc(maps.Keys(rec.promises), compareFlows) {
			h.checkPromise(rec, flow, w)
		}
		h.makePromises(rec)
	}
}

func compareFlows(a, b fake.Flow) int { return strings.Compare(describeFlow(a), describeFlow(b)) }

func describeFlow(f fake.Flow) string {
	return f.Protocol + " " + f.Source.String() + " to " + netip.AddrPortFrom(f.IP, f.Port).String()
}

func shorten(resource string) string {
	if strings.Contains(resource, "/zones/") {
		return path.Base(resource) + " in " + path.Base(path.Dir(path.Dir(resource)))
	}
	return path.Base(resource)
}

// serves returns the rule by which a flow reaches the Service, or nil.
func (h *history) serves(rec *record, flow fake.Flow) *rule {
	r := h.view.ruleFor(rec, flow)
	if r == nil || !h.view.admits(rec, flow) {
		return nil
	}
	if _, err := h.cloud.Route(flow); err != nil {
		return nil
	}
	return r
}

// makePromises forgets the flows that a Service no longer wants, and adds those that have begun.
func (h *history) makePromises(rec *record) {
	// A lagging cache may still show these.
	for _, w := range rec.wishesSince(h.cachedAt(time.Now())) {
		w.viable = w.viable || (w.wanted && len(h.obstacles(rec, w)) == 0)
	}
	w := rec.wish()
	maps.DeleteFunc(rec.promises, func(flow fake.Flow, _ *promise) bool { return !w.wants(flow) })
	var flows []fake.Flow
	for _, ip := range publishedIPs(rec.service) {
		flows = append(flows, flowsTo(ip, w.ports)...)
	}
	for _, flow := range flows {
		if rec.promises[flow] != nil || !w.wants(flow) {
			continue
		}
		if r := h.serves(rec, flow); r != nil {
			rec.promises[flow] = &promise{rule: r}
		}
	}
	h.openConnections(rec)
}

func (h *history) checkPromise(rec *record, flow fake.Flow, w *write) {
	p := rec.promises[flow]
	if p.interrupted {
		deadline := latest(p.stoppedAt, h.calmSince(rec)).Add(h.interruptionTime())
		if time.Now().After(deadline) {
			h.failf("an interruption lasted too long", "%s: %s stopped at %.3f, and was due back at %.3f",
				rec, describeFlow(flow), h.clock(p.stoppedAt), h.clock(deadline))
		}
	}
	if r := h.serves(rec, flow); r != nil {
		*p = promise{rule: r}
		return
	}
	if p.stoppedAt.IsZero() {
		p.stoppedAt = time.Now()
		switch {
		case w == nil || time.Now().Before(rec.repairedBy):
		case rec.gaveUp(flow, w.knownAt):
			delete(rec.promises, flow)
		default:
			p.interrupted = true
			h.checkInterruption(rec, flow, p.rule, w)
		}
	}
	if h.hasMoved(rec, flow) {
		delete(rec.promises, flow)
	}
}

// gaveUp reports whether the Service has not wanted a flow at some moment since then.
func (r *record) gaveUp(flow fake.Flow, since time.Time) bool {
	return slices.ContainsFunc(r.wishesSince(since), func(w *wish) bool { return !w.wants(flow) })
}

// hasMoved reports whether the same client and port are served on another IP.
func (h *history) hasMoved(rec *record, flow fake.Flow) bool {
	return slices.ContainsFunc(h.view.rulesOf(rec), func(r *rule) bool {
		flow.IP = netip.MustParseAddr(r.IPAddress)
		return flow.IP.Is6() == flow.Source.Is6() && h.serves(rec, flow) != nil
	})
}

// checkInterruption judges a write that has stopped a wanted flow, which went by a rule.
func (h *history) checkInterruption(rec *record, flow fake.Flow, r *rule, w *write) {
	mustReplace := func(wish *wish) bool { return h.mayReplace(rec, wish, r, w) }
	_, why := h.cloud.Route(flow)
	switch {
	case !slices.ContainsFunc(rec.wishesSince(w.knownAt), mustReplace):
		h.failf("wanted traffic stopped", "%s: %s stopped %s: %v", rec, w, describeFlow(flow), why)
	case !rec.announced:
		h.failf("an interruption was not announced", "%s: %s stopped %s", rec, w, describeFlow(flow))
	}
}

// mayReplace reports whether a wish is one for which the documentation lets a rule stop.
func (h *history) mayReplace(rec *record, wish *wish, r *rule, w *write) bool {
	switch {
	case !wish.wanted || wish.never():
		return false
	case h.isSwapping(rec, wish, r, w):
		return true
	}
	return wish.viable && (!wish.fits(siteOf(r)) || wish.interruptions == "allowed" ||
		w.before.needsOtherBackend(wish, r) || h.cannotMove(w.before, wish, r) || w.before.isFull(r))
}

// isSwapping reports whether a rule has a spare port that another Service wants, which gives one up in return.
func (h *history) isSwapping(rec *record, own *wish, r *rule, w *write) bool {
	isSpare := func(p port) bool { return forwards(r, p) && !slices.Contains(own.ports, p) }
	lacking := filter(own.ports, func(p port) bool {
		return !slices.ContainsFunc(w.before.rulesOf(rec), func(r *rule) bool { return forwards(r, p) })
	})
	for _, other := range h.records {
		for _, theirs := range other.wishesSince(w.cachedAt) {
			// The other may have gone first, so its rule need not be there any more.
			givesUp := func(p port) bool {
				return !slices.Contains(theirs.ports, p) && other.hasForwarded(r.IPAddress, p)
			}
			keeps := func(r *rule) bool { return forwardsAny(r, lacking) && forwardsAny(r, theirs.ports) }
			refuses := theirs.never() && slices.ContainsFunc(w.before.rulesOf(other), keeps)
			trades := slices.ContainsFunc(theirs.ports, isSpare) && slices.ContainsFunc(lacking, givesUp)
			if other != rec && trades && !refuses {
				return true
			}
		}
	}
	return false
}
