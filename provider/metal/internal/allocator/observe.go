package allocator

import (
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/observe"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// Survey returns what the controller would write in each Service's status.
func Survey(
	cfg *config.Config, services []*v1.Service, nodeIPs map[netip.Addr]bool, namespaces NamespaceLabels,
) []observe.Finding {
	run := NewDryRun(cfg, services, nodeIPs, namespaces)
	var findings []observe.Finding
	for _, service := range slices.SortedFunc(slices.Values(services), byAge) {
		if !cfg.Services.Wants(service) {
			continue
		}
		before := record.Read(service)
		after, notices, err := run.Assign(service)
		finding := observe.Finding{Service: service, Notices: notices, Err: err}
		moves := !slices.Equal(before.Addresses, after.Addresses)
		edited := before.Message() != after.Message() || !slices.Equal(before.Ports, after.Ports)
		if len(after.Addresses) > 0 && (moves || edited || !record.IsAssigned(service)) {
			finding.Steps = []loadbalancer.Step[struct{}]{{
				Verb: loadbalancer.Update, Kind: "assignment", Name: service.Name,
				Why:        fmt.Sprintf("addresses %s -> %s, %s", before.Addresses, after.Addresses, after.Message()),
				Interrupts: moves && len(before.Addresses) > 0,
			}}
		}
		findings = append(findings, finding)
	}
	return findings
}
