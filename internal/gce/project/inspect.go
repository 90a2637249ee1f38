package project

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// ByBase returns every resource in the view that has a Service's name, and the cluster's VMs.
func (p *Project) ByBase(ctx context.Context) (map[model.Base]model.Resources, planner.NodeSet, error) {
	nodes, err := p.NodeSet(ctx)
	grouped := map[model.Base]model.Resources{}
	for _, kind := range append(listedKinds(), model.KindEndpointGroup) {
		for _, key := range p.store.keysOfKind(kind) {
			if base := key.Base(); base != "" && grouped[base] == nil {
				grouped[base] = p.store.find(term{base: base})
			}
		}
	}
	return grouped, nodes, err
}

// Healthy returns the sorted members of a pool or backend service that pass its check.
func (p *Project) Healthy(ctx context.Context, target model.Resource) ([]model.VM, error) {
	backend, isBackend := target.(model.BackendService)
	if !isBackend {
		return p.healthyMembers(ctx, target.Key().Name, model.MembersOf(target))
	}
	var links []string
	for _, group := range backend.Groups {
		reference := &compute.ResourceGroupReference{Group: p.cfg.Link(group).URL()}
		if slices.Contains(p.unreadableZones(), group.Zone) {
			continue
		}
		health, err := cloudapi.Read(ctx, p.api,
			p.api.Compute.RegionBackendServices.GetHealth(p.cfg.Project, p.cfg.Region, backend.Name, reference))
		if err != nil {
			return nil, err
		}
		for _, status := range health.HealthStatus {
			healthy := cmp.Or(status.HealthState, status.Ipv6HealthState) == "HEALTHY"
			if healthy && !slices.Contains(links, status.Instance) {
				links = append(links, status.Instance)
			}
		}
	}
	return newNormaliser(p.cfg).memberSet(links)
}
