package allocator

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// DryRun makes the controller's decisions without publishing them.
type DryRun struct {
	allocations *allocations
	poolConfig  poolConfig
}

// NewDryRun starts from what the Services' status shows.
func NewDryRun(
	cfg *config.Config, services []*v1.Service, nodeIPs map[netip.Addr]bool, namespaces NamespaceLabels,
) *DryRun {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, otherUseIndex(cfg.Services))
	for _, service := range services {
		_ = indexer.Add(service) // It fails only for an object without a name.
	}
	pc := newPoolConfig(cfg, nodeIPs, indexer)
	pc.namespaceLabels = namespaces
	return &DryRun{allocations: loadAllocations(pc, services), poolConfig: pc}
}

// Assign returns what the Service would have. Later calls see that as taken.
func (r *DryRun) Assign(service *v1.Service) (record.Assignment, []loadbalancer.Notice, error) {
	if !r.poolConfig.cfg.Services.Wants(service) {
		if record.IsAssigned(service) {
			return record.Read(service), nil, nil
		}
		r.allocations.put(service.UID, allocation{})
		return record.Assignment{}, nil, nil
	}
	notices, err := r.allocations.decide(r.poolConfig, service)
	assignment := r.allocations.byService[service.UID].Assignment
	assignment.Class = ptr.Deref(service.Spec.LoadBalancerClass, "")
	return assignment, notices, err
}
