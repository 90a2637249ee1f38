package fake

import (
	"cmp"
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"
)

const (
	maxDrainingSeconds    = 3600
	defaultServiceTimeout = 30
)

type scopedServices struct {
	BackendServices []*compute.BackendService `json:"backendServices"`
	Warning         *scopeWarning             `json:"warning"`
}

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
			if s.LogConfig != nil {
				s.LogConfig = echoLogConfig(*s.LogConfig)
			}
		},
		admit:  c.admitService,
		usedBy: c.ruleFor,
		stored: c.serviceStored,
	}
	k.serveLifecycle()
	k.serveEdits()
	k.serve(http.MethodPost, "/*/getHealth", "getHealth", Read, c.getServiceHealth)
	serveAggregatedList(k, func(services []*compute.BackendService, warning *scopeWarning) scopedServices {
		return scopedServices{services, warning}
	})
	return k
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
	if err := cmp.Or(
		checkEnum("resource.loadBalancingScheme", s.LoadBalancingScheme, external, internal),
		checkEnum("resource.protocol", s.Protocol, tcp, udp, unspecified),
		checkRange("resource.connectionDraining.drainingTimeoutSec", s.ConnectionDraining.DrainingTimeoutSec, 0,
			maxDrainingSeconds),
		checkRange(fieldChecks, int64(len(s.HealthChecks)), 1, 1),
		c.admitServiceNetwork(p.at, s),
		c.checkServiceEdit(p),
		checkNoPort(s),
		checkSessionAffinity(s),
		c.admitConnectionTracking(s),
		admitLogConfig(p),
		checkZonalAffinity(s),
	); err != nil {
		return err
	}
	check, err := c.admitServiceCheck(p.at, s)
	if err != nil {
		return err
	}
	return cmp.Or(checkLocalityPolicy(s, check), c.admitBackends(p), c.checkSchemeQuota(p))
}

func (c *Cloud) admitServiceNetwork(at ref, s *compute.BackendService) error {
	switch {
	case s.Network == "":
		return nil
	case s.LoadBalancingScheme != internal:
		return errInvalid(fieldNetwork, s.Network, "Only an INTERNAL backend service takes a network.")
	}
	_, err := c.kinds.networks.follow(at, fieldNetwork, &s.Network)
	return err
}

func checkNoPort(s *compute.BackendService) error {
	const why = "It must be omitted for a passthrough load balancer."
	switch {
	case s.Port != 0:
		return errInvalid("resource.port", s.Port, why)
	case s.PortName != "":
		return errInvalid("resource.portName", s.PortName, why)
	}
	return nil
}

func (c *Cloud) admitServiceCheck(at ref, s *compute.BackendService) (*compute.HealthCheck, error) {
	link := &s.HealthChecks[0]
	switch {
	case c.expand(at, *link).isIn(regional, healthChecks):
		return c.kinds.regionChecks.follow(at, fieldChecks, link)
	case s.LoadBalancingScheme != internal:
		return nil, errInvalid(fieldChecks, *link, "An EXTERNAL backend service needs a regional health check.")
	}
	return c.kinds.checks.follow(at, fieldChecks, link)
}

func (c *Cloud) checkSchemeQuota(p proposal[compute.BackendService]) error {
	switch {
	case p.old != nil:
		return nil
	case p.next.LoadBalancingScheme == internal:
		return c.checkQuota(QuotaInternalBackendServices, p.at)
	}
	return c.checkQuota(QuotaExternalBackendServices, p.at)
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

func (c *Cloud) getServiceHealth(r *request) (any, error) {
	body, err := decode[compute.ResourceGroupReference](r.body)
	if err != nil {
		return nil, err
	}
	group := c.expand(r.at, body.Group)
	c.mu.Lock()
	service := c.live.services.get(r.at)
	c.mu.Unlock()
	if service != nil && !hasBackend(service, group) {
		return nil, errInvalid("group", body.Group, "The group is not a backend of the backend service.")
	}
	statuses, err := c.healthReport(r.at, func(m membership) bool { return m.group == group })
	if err != nil {
		return nil, err
	}
	return &compute.BackendServiceGroupHealth{Kind: "compute#backendServiceGroupHealth", HealthStatus: statuses}, nil
}
