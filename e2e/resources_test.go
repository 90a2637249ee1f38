package e2e

import (
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
)

// rule returns the balancer's first forwarding rule by name.
func (r *rig) rule(t *testing.T, b balancer) *compute.ForwardingRule {
	t.Helper()
	for _, rule := range r.Cloud.Dump().ForwardingRules {
		if strings.HasPrefix(rule.Name, base(b.Service)) && rule.IPAddress == b.ip.String() {
			return rule
		}
	}
	t.Fatalf("%s has no forwarding rule on %s", b.Name, b.ip)
	return nil
}

func (r *rig) pool(t *testing.T, b balancer) *compute.TargetPool {
	t.Helper()
	pool, err := r.Cloud.API.TargetPools.Get(gce.Project, gce.Region, base(b.Service)).Context(t.Context()).Do()
	must(t, err)
	return pool
}

func (r *rig) backend(t *testing.T, b balancer) *compute.BackendService {
	t.Helper()
	backend, err := r.Cloud.API.RegionBackendServices.Get(gce.Project, gce.Region, base(b.Service)).
		Context(t.Context()).Do()
	must(t, err)
	return backend
}

func firewallName(b balancer) string { return "k8s-fw-" + base(b.Service) }

// byHand returns what takes the result of a write that the test makes itself, and sees it through.
func (r *rig) byHand(t *testing.T) func(*compute.Operation, error) {
	return func(_ *compute.Operation, err error) {
		t.Helper()
		must(t, err)
		r.Cloud.Settle()
	}
}
