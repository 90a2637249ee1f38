package histories

import (
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

// checkBystanders waits for one sync, and checks each Service that no fault excuses.
func (h *history) checkBystanders() {
	var wait time.Duration
	h.move(func() { wait = h.syncTime() })
	h.sleep(wait)
	h.move(h.checkDueServices)
}

func (h *history) checkDueServices() {
	for _, rec := range h.records {
		if rec.service != nil && !time.Now().Before(h.dueAt(rec)) {
			h.checkService(rec)
		}
	}
}

// checkService checks a Service that has had time to converge.
func (h *history) checkService(rec *record) {
	w := rec.wish()
	if !w.wanted {
		// A failing zone may hold one of its endpoint groups.
		waitsForZone := rec.everGroups && slices.ContainsFunc(slices.Collect(maps.Keys(h.zonesBack)), h.isUnreadable)
		if len(rec.service.Finalizers) > 0 && !waitsForZone {
			h.failf("a deletion is stuck", "%s: %s", rec, describeStatus(rec.service))
		}
		return
	}
	if !slices.ContainsFunc(h.nodes, func(n *node) bool { return h.mustServe(n, w.membership(rec)) }) {
		return
	}
	condition := conditionOf(rec.service)
	switch obstacles := h.obstacles(rec, w); {
	case len(rec.service.Finalizers) == 0:
		h.failf("the finalizer is missing", "%s", rec)
	case condition == nil || (condition.Status == metav1.ConditionTrue) != (condition.Reason == inSync):
		h.failf("the condition is missing or wrong", "%s: %+v", rec, condition)
	case condition.Reason == inSync:
		h.checkServed(rec)
		rec.edited, rec.announced, rec.tampered = false, false, false
		rec.changedAffinity, rec.changedBackend = false, false
		clear(rec.recentRules)
	case slices.Contains(obstacles, condition.Reason):
		h.checkRefused(rec)
	default:
		h.failf("not in sync, for a reason that was not predicted", "%s: %s: %s; predicted: %v",
			rec, condition.Reason, condition.Message, obstacles)
	}
}

// checkServed checks that exactly the wanted traffic reaches exactly the nodes.
func (h *history) checkServed(rec *record) {
	w, ips := rec.wish(), publishedIPs(rec.service)
	if slices.ContainsFunc(ips, isIPv6) != w.ipv6 || (publishedIP(rec.service) != "") != w.ipv4 {
		h.failf("in sync with the wrong families", "%s publishes %q", rec, ips)
	}
	for _, ip := range ips {
		h.checkIP(rec, ip)
	}
	for _, r := range h.view.rulesOf(rec) {
		h.checkRule(rec, r)
	}
	if rec.previousIP != "" && !rec.wasWarned("PreviousIP", rec.previousIP) {
		h.failf("no Warning names the predecessor's IP", "%s: %s", rec, rec.previousIP)
	}
}

func (h *history) checkIP(rec *record, ip string) {
	w := rec.wish()
	if s, _ := h.view.held(ip); h.view.addressOn(ip) == nil || !w.fits(s) {
		h.failf("in sync on the wrong IP", "%s publishes %q, which is %+v", rec, ip, s)
		return
	}
	for _, flow := range flowsTo(ip, allPorts()) {
		switch {
		case !w.wants(flow):
			h.checkClosed(rec, flow)
		case h.serves(rec, flow) == nil:
			_, why := h.cloud.Route(flow)
			h.failf("in sync, but not served", "%s: %s: %v", rec, describeFlow(flow), why)
		default:
			h.checkMembers(rec, flow)
		}
	}
}

func (h *history) checkClosed(rec *record, flow fake.Flow) {
	if h.view.admits(rec, flow) {
		h.failf("unwanted traffic gets in", "%s: %s", rec, describeFlow(flow))
	}
	if _, err := h.cloud.Route(flow); err != nil || h.view.ruleFor(rec, flow) == nil {
		return
	}
	// An orphan's firewall stays, and a Service on the same IP may have yet to narrow its own.
	if !slices.ContainsFunc(h.records, func(other *record) bool {
		return h.view.admits(other, flow) && (other.mayBeOrphan || time.Now().Before(h.dueAt(other)))
	}) {
		h.failf("another firewall lets unwanted traffic in", "%s: %s", rec, describeFlow(flow))
	}
}

// checkRefused checks the parts that a refusal must not hold back.
func (h *history) checkRefused(rec *record) {
	for _, flow := range slices.SortedFunc(maps.Keys(rec.promises), compareFlows) {
		// If the firewall is lost, ranges that are meant for an internal balancer must not open an external IP.
		turnsInternal := rec.wish().internal && !siteOf(rec.promises[flow].rule).internal
		if turnsInternal && rec.tampered && !h.view.admits(rec, flow) {
			continue
		}
		if h.serves(rec, flow) == nil {
			_, why := h.cloud.Route(flow)
			h.failf("a refused Service was not repaired", "%s: %s: %v", rec, describeFlow(flow), why)
			return
		}
		h.checkMembers(rec, flow)
	}
	for _, r := range h.view.rulesOf(rec) {
		// The ranges of an internal balancer say nothing of an external one, nor the reverse.
		if siteOf(r).internal != rec.wish().internal {
			continue
		}
		for _, flow := range flowsTo(r.IPAddress, allPorts()) {
			if !rec.wish().admits(flow.Source) && h.view.admits(rec, flow) {
				h.failf("a refusal held back narrower source ranges", "%s: %s", rec, describeFlow(flow))
			}
		}
	}
}

func (h *history) checkMembers(rec *record, flow fake.Flow) {
	vms, _ := h.cloud.Route(flow)
	m := h.view.membership(rec, h.view.ruleFor(rec, flow))
	for _, n := range h.nodes {
		switch serves := slices.Contains(vms, n.vm); {
		case !serves && h.mustServe(n, m):
			h.failf("a node gets no traffic", "%s: %s goes to %v, not %s", rec, describeFlow(flow), vms, n)
		case serves && !h.mayServe(n, m):
			h.failf("traffic goes to a node that should get none", "%s: %s goes to %s", rec, describeFlow(flow), n)
		case m.instanceGroups && n.inUsersGroup && h.mustServe(n, membership{}) && !rec.wasWarned("", n.name):
			h.failf("no Warning names a node that is left out", "%s: %s", rec, n)
		}
	}
}

// membership goes by the live balancer, which is not the wish's while that is refused.
func (v view) membership(rec *record, r *rule) membership {
	if !v.usesEndpointGroups(r) {
		return membership{instanceGroups: siteOf(r).internal}
	}
	if v.checkPort(v.backend(r.BackendService).HealthChecks) != nodeCheckPort {
		return membership{podsOf: rec.name}
	}
	return membership{}
}

// checkRule checks what traffic does not show.
func (h *history) checkRule(rec *record, r *rule) {
	type shape struct {
		ip                                    string
		needed, sticky, global, share, groups bool
		checkPort                             int64
	}
	w := rec.wish()
	want := shape{
		publishedLike(rec.service, r.IPAddress), true, w.sticky, w.global, w.sharesBackend, w.groups, w.checkPort,
	}
	got := shape{
		ip: r.IPAddress, needed: forwardsAny(r, w.ports), global: r.AllowGlobalAccess, share: usesSharedBackend(r),
		groups: h.view.usesEndpointGroups(r),
	}
	var checks []string
	if pool := h.view.pool(r.Target); pool != nil {
		got.sticky, checks = isSticky(pool.SessionAffinity), pool.HealthChecks
		got.needed = got.needed && pool.Name == rec.base
	}
	if backend := h.view.backend(r.BackendService); backend != nil {
		got.sticky, checks = isSticky(backend.SessionAffinity), backend.HealthChecks
	}
	got.checkPort = h.view.checkPort(checks)
	if got != want {
		h.failf("in sync, but a rule differs", "%s: %s has %+v, want %+v", rec, r.Name, got, want)
	}
}

// checkPort returns the port that a pool or backend service with those checks probes, or 0.
func (v view) checkPort(checks []string) int64 {
	for _, c := range v.HTTPHealthChecks {
		if slices.Contains(checks, c.SelfLink) {
			return c.Port
		}
	}
	for _, c := range v.HealthChecks {
		if slices.Contains(checks, c.SelfLink) {
			return c.HttpHealthCheck.Port
		}
	}
	return 0
}
