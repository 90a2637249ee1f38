package project

import (
	"context"
	"fmt"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// CountClusterIDs counts the cluster IDs in the descriptions of those Bases'
// resources, and in the names of the shared resources that they refer to.
func CountClusterIDs(
	ctx context.Context, cfg model.Config, api *cloudapi.Client, bases map[model.Base]bool,
) (map[string]int, error) {
	counts, n := map[string]int{}, newNormaliser(cfg)
	count := func(kind model.Kind, name, description string, links ...string) {
		if bases[model.Key{Kind: kind, Name: name}.Base()] {
			counts[model.ParseOwner(description).Cluster]++
			for _, link := range links {
				counts[model.ClusterIDIn(n.link(link).Name)]++
			}
		}
	}
	filter, calls := matching("name", model.BasePattern+"(-.*)?"), api.Compute
	_, err := collect(ctx, api, calls.ForwardingRules.List(cfg.Project, cfg.Region),
		"name,description,backendService", filter,
		func(l *compute.ForwardingRuleList) []*compute.ForwardingRule { return l.Items },
		func(r *compute.ForwardingRule) (model.Resource, error) {
			count(model.KindForwardingRule, r.Name, r.Description, r.BackendService)
			return nil, nil
		})
	if err == nil {
		_, err = collect(ctx, api, calls.TargetPools.List(cfg.Project, cfg.Region),
			"name,description,healthChecks", filter,
			func(l *compute.TargetPoolList) []*compute.TargetPool { return l.Items },
			func(p *compute.TargetPool) (model.Resource, error) {
				count(model.KindTargetPool, p.Name, p.Description, p.HealthChecks...)
				return nil, nil
			})
	}
	if err == nil {
		_, err = collect(ctx, api, calls.RegionBackendServices.List(cfg.Project, cfg.Region), backendFields, filter,
			func(l *compute.BackendServiceList) []*compute.BackendService { return l.Items },
			func(b *compute.BackendService) (model.Resource, error) {
				links := b.HealthChecks
				for _, backend := range b.Backends {
					links = append(links, backend.Group)
				}
				count(model.KindBackendService, b.Name, b.Description, links...)
				return nil, nil
			})
	}
	if err != nil {
		return nil, fmt.Errorf("look for the cluster ID in the balancers: %w", err)
	}
	delete(counts, "")
	return counts, nil
}
