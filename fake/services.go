package fake

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

const (
	maxGroupsPerService   = 50
	maxDrainingSeconds    = 3600
	defaultServiceTimeout = 30

	byConnection = "CONNECTION"
	fieldGroup   = "resource.backends.group"
)

func (c *Cloud) serveServices() *kind[compute.BackendService] {
	k := &kind[compute.BackendService]{
		cloud: c, scopeKind: regional, collection: backendServices, api: "regionBackendServices",
		noun: "backendService", quota: QuotaBackendServices,
		table: func(w *world) *table[compute.BackendService] { return &w.services },
		header: func(s *compute.BackendService) header {
			return header{&s.Id, &s.Kind, &s.Name, &s.Description, &s.SelfLink, &s.CreationTimestamp, &s.Region}
		},
		echo: func(s *compute.BackendService) {
			if s.ConnectionDraining != nil && s.ConnectionDraining.DrainingTimeoutSec == 0 {
				s.ConnectionDraining = &compute.ConnectionDraining{ForceSendFields: []string{"DrainingTimeoutSec"}}
			}
		},
		admit:  c.admitService,
		usedBy: c.ruleFor,
		stored: c.serviceStored,
	}
	k.serveLifecycle()
	k.serveEdits()
	k.serve(http.MethodPost, "/*/getHealth", "getHealth", Read, c.getServiceHealth)
	return k
}

func groupsOf(service *compute.BackendService) []ref {
	groups := make([]ref, len(service.Backends))
	for i, backend := range service.Backends {
		groups[i] = refOf(backend.Group)
	}
	return groups
}

func (c *Cloud) serviceStored(at ref, old, next *compute.BackendService) {
	if next == nil {
		return
	}
	if old == nil || firstRef(old.HealthChecks) != firstRef(next.HealthChecks) {
		c.probes.restart(at, everyone)
		return
	}
	before := groupsOf(old)
	added := slices.DeleteFunc(groupsOf(next), func(group ref) bool { return slices.Contains(before, group) })
	c.probes.restart(at, added...)
}

func (c *Cloud) admitService(p proposal[compute.BackendService]) error {
	s := p.next
	if p.old != nil && (s.Fingerprint == "" || s.Fingerprint != p.old.Fingerprint) {
		return errFingerprint()
	}
	s.Fingerprint = c.newFingerprint()
	s.LoadBalancingScheme, s.Protocol = cmp.Or(s.LoadBalancingScheme, external), cmp.Or(s.Protocol, tcp)
	s.SessionAffinity, s.TimeoutSec = cmp.Or(s.SessionAffinity, noAffinity), cmp.Or(s.TimeoutSec, defaultServiceTimeout)
	s.ConnectionDraining = cmp.Or(s.ConnectionDraining, &compute.ConnectionDraining{})
	if s.Network != "" {
		if _, err := c.kinds.networks.follow(p.at, fieldNetwork, &s.Network); err != nil {
			return err
		}
	}
	if err := cmp.Or(
		checkEnum("resource.loadBalancingScheme", s.LoadBalancingScheme, external, internal),
		checkEnum("resource.protocol", s.Protocol, tcp, udp, unspecified),
		checkEnum("resource.sessionAffinity", s.SessionAffinity,
			noAffinity, "CLIENT_IP", "CLIENT_IP_PROTO", "CLIENT_IP_PORT_PROTO", "CLIENT_IP_NO_DESTINATION"),
		checkRange("resource.connectionDraining.drainingTimeoutSec", s.ConnectionDraining.DrainingTimeoutSec, 0,
			maxDrainingSeconds),
		checkRange(fieldChecks, int64(len(s.HealthChecks)), 1, 1),
		c.checkServiceEdit(p),
	); err != nil {
		return err
	}
	if _, err := c.kinds.checks.follow(p.at, fieldChecks, &s.HealthChecks[0]); err != nil {
		return err
	}
	return c.admitBackends(p.at, s)
}

func (c *Cloud) checkServiceEdit(p proposal[compute.BackendService]) error {
	switch {
	case p.old == nil:
		return nil
	case cmp.Or(p.old.LoadBalancingScheme, external) != p.next.LoadBalancingScheme:
		return errImmutable("loadBalancingScheme")
	case refOf(p.old.Network) != refOf(p.next.Network):
		return errImmutable("network")
	}
	mismatches := func(r *compute.ForwardingRule) bool { return targetOf(r) == p.at && !carries(p.next, r) }
	if rule := c.live.rules.find(mismatches); rule != "" {
		return errInvalid("resource.protocol", p.next.Protocol,
			"Must match the protocol of forwarding rule '"+rule.name()+"'.")
	}
	return nil
}

func (c *Cloud) admitBackends(at ref, s *compute.BackendService) error {
	if err := checkCount("resource.backends", s.Backends, maxGroupsPerService); err != nil {
		return err
	}
	for i, backend := range s.Backends {
		if !strings.Contains(backend.Group, "://") {
			return errInvalid(fieldGroup, backend.Group, "Must be a fully qualified URL.")
		}
		if _, err := c.kinds.groups.follow(at, fieldGroup, &backend.Group); err != nil {
			return err
		}
		sameGroup := func(earlier *compute.Backend) bool { return earlier.Group == backend.Group }
		if slices.ContainsFunc(s.Backends[:i], sameGroup) {
			return errInvalid(fieldGroup, backend.Group, "Duplicate instance groups in backend service.")
		}
		backend.BalancingMode = cmp.Or(backend.BalancingMode, byConnection)
		if err := checkEnum("resource.backends.balancingMode", backend.BalancingMode, byConnection); err != nil {
			return err
		}
	}
	shuffle(c, s.Backends)
	balanced := c.live.balancedGroups(at)
	for _, group := range groupsOf(s) {
		if err := c.live.checkSoleBalancedGroup(group, c.live.members[group], balanced); err != nil {
			return err
		}
		balanced[group] = true
	}
	return nil
}

// balancedGroups returns the groups that are backends of any service but the given one.
func (w *world) balancedGroups(except ref) map[ref]bool {
	groups := map[ref]bool{}
	for at, service := range w.services.rows {
		for _, backend := range service.Backends {
			if at != except {
				groups[refOf(backend.Group)] = true
			}
		}
	}
	return groups
}

// checkSoleBalancedGroup refuses members of group that are in another of the balanced groups.
func (w *world) checkSoleBalancedGroup(group ref, members []string, balanced map[ref]bool) error {
	for other := range balanced {
		if other == group || other.scope() != group.scope() && other.isIn(zonal, instanceGroups) {
			continue
		}
		taken := refSet(w.members[other])
		if i := slices.IndexFunc(members, func(link string) bool { return taken[refOf(link)] }); i >= 0 {
			return refusal(http.StatusBadRequest, "instanceInMultipleLoadBalancedIgs",
				"Validation failed for instance '%s': instance may belong to at most one load-balanced instance group.",
				refOf(members[i])).delivered(inEither)
		}
	}
	return nil
}

func (c *Cloud) getServiceHealth(r *request) (any, error) {
	body, err := decode[compute.ResourceGroupReference](r.body)
	if err != nil {
		return nil, err
	}
	group := c.expand(r.at, body.Group)
	c.mu.Lock()
	service := c.live.services.get(r.at)
	c.mu.Unlock()
	if service != nil && !slices.Contains(groupsOf(service), group) {
		return nil, errInvalid("group", body.Group, "The group is not a backend of the backend service.")
	}
	statuses, err := c.healthReport(r.at, func(m membership) bool { return m.group == group })
	if err != nil {
		return nil, err
	}
	return &compute.BackendServiceGroupHealth{Kind: "compute#backendServiceGroupHealth", HealthStatus: statuses}, nil
}
