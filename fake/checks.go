package fake

import (
	"cmp"
	"math"
	"strings"

	"google.golang.org/api/compute/v1"
)

const (
	defaultCheckSeconds   = 5
	defaultCheckThreshold = 2
	defaultCheckPort      = 80
	defaultTLSCheckPort   = 443
	maxCheckSeconds       = 300
	maxCheckThreshold     = 10
)

func (c *Cloud) serveHTTPChecks() *kind[compute.HttpHealthCheck] {
	k := &kind[compute.HttpHealthCheck]{
		cloud: c, scopeKind: global, collection: httpHealthChecks, noun: "httpHealthCheck", quota: QuotaHealthChecks,
		table: func(w *world) *table[compute.HttpHealthCheck] { return &w.httpChecks },
		header: func(h *compute.HttpHealthCheck) header {
			return header{&h.Id, &h.Kind, &h.Name, &h.Description, &h.SelfLink, &h.CreationTimestamp, nil}
		},
		echo:  func(h *compute.HttpHealthCheck) { h.ForceSendFields = []string{"Host"} },
		admit: admitHTTPCheck,
		usedBy: func(at ref) ref {
			return c.live.pools.find(func(p *compute.TargetPool) bool { return refersTo(p.HealthChecks, at) })
		},
	}
	k.serveLifecycle()
	k.serveEdits()
	return k
}

// serveChecks serves the global or the regional health checks, which share a table.
func (c *Cloud) serveChecks(scopeKind, api string) *kind[compute.HealthCheck] {
	k := &kind[compute.HealthCheck]{
		cloud: c, scopeKind: scopeKind, collection: healthChecks, api: api, noun: "healthCheck",
		quota: QuotaHealthChecks,
		table: func(w *world) *table[compute.HealthCheck] { return &w.checks },
		header: func(h *compute.HealthCheck) header {
			fields := header{&h.Id, &h.Kind, &h.Name, &h.Description, &h.SelfLink, &h.CreationTimestamp, nil}
			if scopeKind == regional {
				fields.location = &h.Region
			}
			return fields
		},
		admit: admitCheck,
		usedBy: func(at ref) ref {
			return c.live.services.find(func(s *compute.BackendService) bool { return refersTo(s.HealthChecks, at) })
		},
	}
	k.serveLifecycle()
	k.serveEdits()
	return k
}

type scopedChecks struct {
	HealthChecks []*compute.HealthCheck `json:"healthChecks"`
	Warning      *scopeWarning          `json:"warning"`
}

// serveAllChecks serves the aggregated list, which has the global checks too.
func (c *Cloud) serveAllChecks() {
	serveAggregatedList(c.kinds.regionChecks, func(checks []*compute.HealthCheck, warning *scopeWarning) scopedChecks {
		return scopedChecks{checks, warning}
	})
}

func admitHTTPCheck(p proposal[compute.HttpHealthCheck]) error {
	h := p.next
	if strings.Contains(h.RequestPath, "?") {
		return errInvalid("resource.requestPath", h.RequestPath, "A legacy health check takes no query string.")
	}
	return cmp.Or(
		probeSettings{port: &h.Port, path: &h.RequestPath}.admit(defaultCheckPort),
		admitTiming(&h.CheckIntervalSec, &h.TimeoutSec, &h.HealthyThreshold, &h.UnhealthyThreshold),
	)
}

func admitCheck(p proposal[compute.HealthCheck]) error {
	h := p.next
	blocks := protocolBlocks(h)
	settings, ok := blocks[h.Type]
	if !ok || len(blocks) != 1 {
		return errInvalid("resource.type", h.Type,
			"A health check needs exactly one protocol block, which matches its type.")
	}
	port := int64(defaultTLSCheckPort)
	if h.HttpHealthCheck != nil || h.TcpHealthCheck != nil {
		port = defaultCheckPort
	}
	return cmp.Or(
		settings.admit(port),
		admitTiming(&h.CheckIntervalSec, &h.TimeoutSec, &h.HealthyThreshold, &h.UnhealthyThreshold),
	)
}

// probeSettings points into a health check. A protocol may lack all but the port.
type probeSettings struct {
	port              *int64
	path, proxyHeader *string
}

// protocolBlocks returns the blocks that a health check has, by type.
func protocolBlocks(h *compute.HealthCheck) map[string]probeSettings {
	blocks := map[string]probeSettings{}
	if b := h.HttpHealthCheck; b != nil {
		blocks["HTTP"] = probeSettings{&b.Port, &b.RequestPath, &b.ProxyHeader}
	}
	if b := h.HttpsHealthCheck; b != nil {
		blocks["HTTPS"] = probeSettings{&b.Port, &b.RequestPath, &b.ProxyHeader}
	}
	if b := h.Http2HealthCheck; b != nil {
		blocks["HTTP2"] = probeSettings{&b.Port, &b.RequestPath, &b.ProxyHeader}
	}
	if b := h.TcpHealthCheck; b != nil {
		blocks[tcp] = probeSettings{&b.Port, nil, &b.ProxyHeader}
	}
	if b := h.SslHealthCheck; b != nil {
		blocks["SSL"] = probeSettings{&b.Port, nil, &b.ProxyHeader}
	}
	if b := h.GrpcHealthCheck; b != nil {
		blocks["GRPC"] = probeSettings{port: &b.Port}
	}
	if b := h.GrpcTlsHealthCheck; b != nil {
		blocks["GRPC_WITH_TLS"] = probeSettings{port: &b.Port}
	}
	return blocks
}

func (s probeSettings) admit(defaultPort int64) error {
	*s.port = cmp.Or(*s.port, defaultPort)
	if s.proxyHeader != nil {
		*s.proxyHeader = cmp.Or(*s.proxyHeader, "NONE")
	}
	if s.path != nil {
		if *s.path = cmp.Or(*s.path, "/"); !strings.HasPrefix(*s.path, "/") {
			return errInvalid("resource.requestPath", *s.path, "Must begin with a slash.")
		}
	}
	return checkRange("resource.port", *s.port, 1, math.MaxUint16)
}

func admitTiming(interval, timeout, healthy, unhealthy *int64) error {
	*interval, *timeout = cmp.Or(*interval, defaultCheckSeconds), cmp.Or(*timeout, defaultCheckSeconds)
	*healthy, *unhealthy = cmp.Or(*healthy, defaultCheckThreshold), cmp.Or(*unhealthy, defaultCheckThreshold)
	return cmp.Or(
		checkRange("resource.checkIntervalSec", *interval, 1, maxCheckSeconds),
		checkRange("resource.timeoutSec", *timeout, 1, *interval),
		checkRange("resource.healthyThreshold", *healthy, 1, maxCheckThreshold),
		checkRange("resource.unhealthyThreshold", *unhealthy, 1, maxCheckThreshold),
	)
}

// probePort returns the port that a health check of either kind probes, or 0.
func (w *world) probePort(check ref) uint16 {
	var port int64
	if legacy := w.httpChecks.get(check); legacy != nil {
		port = cmp.Or(legacy.Port, defaultCheckPort)
	} else if h := w.checks.get(check); h != nil {
		for _, settings := range protocolBlocks(h) {
			port = cmp.Or(*settings.port, defaultCheckPort)
		}
	}
	if port < 0 || port > math.MaxUint16 {
		return 0
	}
	return uint16(port)
}
