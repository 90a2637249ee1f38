package project

import (
	"context"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

const (
	maxPageSize = 500
	// membersPerPage bounds a page of pools, which is decoded whole, to about 10 MB.
	membersPerPage = 100_000
)

// listedKinds are those that one list covers. Groups are zonal.
func listedKinds() []model.Kind {
	return []model.Kind{
		model.KindAddress, model.KindForwardingRule, model.KindTargetPool, model.KindBackendService,
		model.KindHealthCheck, model.KindRegionHealthCheck, model.KindHTTPHealthCheck, model.KindFirewall,
	}
}

// kindAPI is how one kind of resource is read and written.
type kindAPI struct {
	list func(ctx context.Context, filter string) (model.Resources, error)
	// listByName says that only resources with our names matter. Anyone's address,
	// rule, pool or backend service may share something with ours, but no check or firewall does.
	listByName bool
	// get is nil for the kinds that the role lets us list only.
	get   func(ctx context.Context, name string) (model.Resource, error)
	write func(ctx context.Context, action model.Action) error
}

// apiOf is the table of kinds.
func (p *Project) apiOf(kind model.Kind) kindAPI {
	api, project, region, n := p.api.Compute, p.cfg.Project, p.cfg.Region, newNormaliser(p.cfg)
	return map[model.Kind]kindAPI{
		model.KindAddress: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				return collect(ctx, p.api, api.Addresses.List(project, region), addressFields, filter,
					func(l *compute.AddressList) []*compute.Address { return l.Items }, n.address)
			},
			get: func(ctx context.Context, name string) (model.Resource, error) {
				return one(ctx, p.api, api.Addresses.Get(project, region, name).Fields(addressFields), n.address)
			},
			write: writing(p.writeAddress),
		},
		model.KindForwardingRule: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				return collect(ctx, p.api, api.ForwardingRules.List(project, region), ruleFields, filter,
					func(l *compute.ForwardingRuleList) []*compute.ForwardingRule { return l.Items }, n.rule)
			},
			get: func(ctx context.Context, name string) (model.Resource, error) {
				return one(ctx, p.api, api.ForwardingRules.Get(project, region, name).Fields(ruleFields), n.rule)
			},
			write: writing(p.writeRule),
		},
		model.KindTargetPool: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				pageSize := min(max(membersPerPage/(len(p.cluster.Nodes())+1), 1), maxPageSize)
				call := api.TargetPools.List(project, region).MaxResults(int64(pageSize))
				return collect(ctx, p.api, call, poolFields, filter,
					func(l *compute.TargetPoolList) []*compute.TargetPool { return l.Items }, n.pool)
			},
			get: func(ctx context.Context, name string) (model.Resource, error) {
				return one(ctx, p.api, api.TargetPools.Get(project, region, name).Fields(poolFields), n.pool)
			},
			write: writing(p.writePool),
		},
		model.KindBackendService: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				return collect(ctx, p.api, api.RegionBackendServices.List(project, region), backendFields, filter,
					func(l *compute.BackendServiceList) []*compute.BackendService { return l.Items }, n.backend)
			},
			write: writing(p.writeBackend),
		},
		model.KindInstanceGroup: {write: writing(p.writeGroup)},
		model.KindEndpointGroup: {write: writing(p.writeEndpointGroup)},
		model.KindRegionHealthCheck: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				return collect(ctx, p.api, api.RegionHealthChecks.List(project, region), checkFields, filter,
					func(l *compute.HealthCheckList) []*compute.HealthCheck { return l.Items }, n.regionalCheck)
			},
			listByName: true, write: writing(p.writeRegionalCheck),
		},
		model.KindHealthCheck: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				return collect(ctx, p.api, api.HealthChecks.List(project), checkFields, filter,
					func(l *compute.HealthCheckList) []*compute.HealthCheck { return l.Items }, n.check)
			},
			listByName: true, write: writing(p.writeCheck),
		},
		model.KindHTTPHealthCheck: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				return collect(ctx, p.api, api.HttpHealthChecks.List(project), legacyCheckFields, filter,
					func(l *compute.HttpHealthCheckList) []*compute.HttpHealthCheck { return l.Items }, n.legacyCheck)
			},
			listByName: true, write: writing(p.writeLegacyCheck),
		},
		model.KindFirewall: {
			list: func(ctx context.Context, filter string) (model.Resources, error) {
				return collect(ctx, p.api, api.Firewalls.List(p.cfg.Network.Project), firewallFields, filter,
					func(l *compute.FirewallList) []*compute.Firewall { return l.Items }, n.firewall)
			},
			listByName: true, write: writing(p.writeFirewall),
		},
	}[kind]
}

// writing adapts the function that writes one type of resource.
func writing[T model.Resource](
	write func(context.Context, model.Action, T) error,
) func(context.Context, model.Action) error {
	return func(ctx context.Context, action model.Action) error {
		resource, _ := action.Resource.(T)
		return write(ctx, action, resource)
	}
}
