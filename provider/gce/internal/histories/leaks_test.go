package histories

import (
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

// checkLeaks fails on a resource that nothing accounts for.
func (h *history) checkLeaks() {
	v, used := h.view, map[string]bool{}
	for _, rec := range h.servedRecords() {
		for _, ip := range publishedIPs(rec.service) {
			stem := rec.stem(ip)
			used["k8s-fw-"+stem], used["k8s-fw-"+stem+"-deny"] = true, !rec.wish().internal
			used[stem+"-probes"] = rec.wish().groups
		}
		for _, r := range v.rulesOf(rec) {
			used[r.SelfLink] = true
		}
	}
	var leaks []string
	// What is rightly there accounts for what it refers to, so users are visited first.
	visit := func(link string, isUsed bool, uses ...string) {
		if !isUsed && !h.mayRemain(path.Base(link)) {
			leaks = append(leaks, path.Base(path.Dir(link))+"/"+path.Base(link))
		}
		for _, other := range uses {
			used[other] = true
		}
	}
	for _, r := range v.ForwardingRules {
		visit(r.SelfLink, used[r.SelfLink], r.Target, r.BackendService, r.IPAddress)
	}
	for _, a := range v.Addresses {
		visit(a.SelfLink, used[a.Address] || h.isClaimed(a))
	}
	for _, p := range v.TargetPools {
		visit(p.SelfLink, used[p.SelfLink], p.HealthChecks...)
	}
	for _, s := range v.BackendServices {
		visit(s.SelfLink, used[s.SelfLink], s.HealthChecks...)
		for _, backend := range s.Backends {
			used[backend.Group] = true
		}
	}
	for _, g := range v.NetworkEndpointGroups {
		visit(g.SelfLink, used[g.SelfLink])
	}
	// The groups go with the last internal balancer, even those of zones without nodes.
	hasInternal := find(v.BackendServices, func(s *compute.BackendService) bool {
		return used[s.SelfLink] && hasGroups(s, "instanceGroups")
	}) != nil
	for _, g := range v.InstanceGroups {
		visit(g.SelfLink, hasInternal)
	}
	for _, c := range v.HTTPHealthChecks {
		visit(c.SelfLink, used[c.SelfLink], c.Name+"-http-hc", "k8s-"+c.Name+"-http-hc")
	}
	for _, c := range v.HealthChecks {
		visit(c.SelfLink, used[c.SelfLink], c.Name+"-hc")
	}
	for _, f := range v.Firewalls {
		visit(f.SelfLink, used[f.Name])
	}
	if len(leaks) > 0 {
		h.failf("resources leaked", "%v", leaks)
	}
}

// mayRemain reports whether a resource may be there without a use. A refused
// Service keeps what it has, and nobody cleans up after an orphan.
func (h *history) mayRemain(name string) bool {
	served := h.servedRecords()
	isUnfinished := func(rec *record) bool {
		return (rec.wish().wanted || rec.mayBeOrphan) && !slices.Contains(served, rec)
	}
	if owner := h.ownerOf(name); owner != nil {
		// A successor that claims the IP takes the old balancer down only once it has its own.
		isWaitingSuccessor := func(rec *record) bool {
			claims := slices.ContainsFunc(owner.ips, rec.claims)
			return rec.name == owner.name && rec.wish().wanted && isUnfinished(rec) && claims
		}
		return isUnfinished(owner) || slices.ContainsFunc(h.records, isWaitingSuccessor)
	}
	return strings.HasPrefix(name, usersPrefix) || slices.ContainsFunc(h.records, isUnfinished)
}

// isClaimed reports whether a Service names or publishes a reserved IP, or may claim it from its predecessor.
func (h *history) isClaimed(a *compute.Address) bool {
	owner := h.ownerOf(a.Name)
	return slices.ContainsFunc(h.records, func(rec *record) bool {
		isSuccessor := owner != nil && owner != rec && owner.name == rec.name
		return rec.wish().wanted && (rec.claims(a.Address) || isSuccessor)
	})
}

// claims reports whether the Service names or publishes an IP.
func (r *record) claims(ip string) bool {
	return r.wish().ip == ip || slices.Contains(publishedIPs(r.service), ip)
}
