package project

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// AllUsers returns every resource in the view that refers to a shared one.
func (p *Project) AllUsers(shared model.Key) []model.Key {
	return p.store.find(term{uses: shared}).Keys()
}

// ListRegion reads the balancers of every cluster in a region, and which VMs exist there.
// It goes by no network, because a deleted cluster's may have gone with it.
func ListRegion(ctx context.Context, cfg model.Config, api *cloudapi.Client) (planner.Region, error) {
	zones, err := api.Zones(ctx, cfg.Project, cfg.Region)
	if err != nil {
		return planner.Region{}, fmt.Errorf("find the zones of %s: %w", cfg.Region, err)
	}
	l := &regionLister{
		cfg: cfg, api: api, region: planner.Region{Resources: model.Resources{}, VMs: map[model.VM]bool{}},
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, list := range []func(context.Context) (model.Resources, error){
		l.addresses, l.rules, l.pools, l.backends, l.checks, l.legacyChecks, l.firewalls,
	} {
		group.Go(func() error { return l.add(list(ctx)) })
	}
	for _, zone := range zones {
		group.Go(func() error { return l.add(l.groups(ctx, zone)) })
		group.Go(func() error { return l.add(l.vms(ctx, zone)) })
	}
	group.Go(func() error { return l.endpointGroups(ctx, zones) })
	if err := group.Wait(); err != nil {
		return planner.Region{}, fmt.Errorf("list the region %s: %w", cfg.Region, err)
	}
	return l.region, nil
}

type regionLister struct {
	cfg model.Config
	api *cloudapi.Client

	mu     sync.Mutex
	region planner.Region
}

func (l *regionLister) add(found model.Resources, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, resource := range found {
		l.region.Resources.Add(resource)
	}
	return err
}

func (l *regionLister) addresses(ctx context.Context) (model.Resources, error) {
	return collect(ctx, l.api, l.api.Compute.Addresses.List(l.cfg.Project, l.cfg.Region), addressFields, "",
		func(list *compute.AddressList) []*compute.Address { return list.Items }, newNormaliser(l.cfg).address)
}

func (l *regionLister) rules(ctx context.Context) (model.Resources, error) {
	n := newNormaliser(l.cfg)
	return collect(ctx, l.api, l.api.Compute.ForwardingRules.List(l.cfg.Project, l.cfg.Region), ruleFields, "",
		func(list *compute.ForwardingRuleList) []*compute.ForwardingRule { return list.Items },
		func(rule *compute.ForwardingRule) (model.Resource, error) {
			rule.Network = ""
			return n.rule(rule)
		})
}

func (l *regionLister) pools(ctx context.Context) (model.Resources, error) {
	n := newNormaliser(l.cfg)
	return collect(ctx, l.api, l.api.Compute.TargetPools.List(l.cfg.Project, l.cfg.Region), poolFields, "",
		func(list *compute.TargetPoolList) []*compute.TargetPool { return list.Items },
		func(pool *compute.TargetPool) (model.Resource, error) {
			members, err := n.memberSet(pool.Instances)
			return model.TargetPool{
				Name: pool.Name, Owner: model.ParseOwner(pool.Description), Check: n.link(pool.HealthChecks...),
				Members: members,
			}, err
		})
}

func (l *regionLister) backends(ctx context.Context) (model.Resources, error) {
	n := newNormaliser(l.cfg)
	return collect(ctx, l.api, l.api.Compute.RegionBackendServices.List(l.cfg.Project, l.cfg.Region), backendFields, "",
		func(list *compute.BackendServiceList) []*compute.BackendService { return list.Items },
		func(found *compute.BackendService) (model.Resource, error) {
			resource, err := n.backend(found)
			backend, _ := resource.(model.BackendService)
			backend.Groups = nil
			for _, attached := range found.Backends {
				backend.Groups = append(backend.Groups, l.cfg.KeyOf(n.link(attached.Group)))
			}
			return backend, err
		})
}

func (l *regionLister) checks(ctx context.Context) (model.Resources, error) {
	return collect(ctx, l.api, l.api.Compute.HealthChecks.List(l.cfg.Project), checkFields, "",
		func(list *compute.HealthCheckList) []*compute.HealthCheck { return list.Items }, newNormaliser(l.cfg).check)
}

func (l *regionLister) legacyChecks(ctx context.Context) (model.Resources, error) {
	return collect(ctx, l.api, l.api.Compute.HttpHealthChecks.List(l.cfg.Project), legacyCheckFields, "",
		func(list *compute.HttpHealthCheckList) []*compute.HttpHealthCheck { return list.Items },
		newNormaliser(l.cfg).legacyCheck)
}

func (l *regionLister) firewalls(ctx context.Context) (model.Resources, error) {
	if l.cfg.UnmanagedFirewalls {
		return nil, nil
	}
	return collect(ctx, l.api, l.api.Compute.Firewalls.List(l.cfg.Network.Project), "name,description", "",
		func(list *compute.FirewallList) []*compute.Firewall { return list.Items },
		func(firewall *compute.Firewall) (model.Resource, error) {
			return model.Firewall{Name: firewall.Name, Description: firewall.Description}, nil
		})
}

func (l *regionLister) groups(ctx context.Context, zone string) (model.Resources, error) {
	n, calls := newNormaliser(l.cfg), l.api.Compute.InstanceGroups
	return collect(ctx, l.api, calls.List(l.cfg.Project, zone), groupFields, matching("name", "k8s-ig--.+"),
		func(list *compute.InstanceGroupList) []*compute.InstanceGroup { return list.Items },
		func(group *compute.InstanceGroup) (model.Resource, error) {
			var links []string
			call := calls.ListInstances(l.cfg.Project, zone, group.Name, &compute.InstanceGroupsListInstancesRequest{})
			err := cloudapi.Pages(ctx, l.api, call, func(page *compute.InstanceGroupsListInstances) {
				for _, member := range page.Items {
					links = append(links, member.Instance)
				}
			})
			if err != nil {
				return nil, err
			}
			members, err := n.memberSet(links)
			return model.InstanceGroup{Zone: zone, Name: group.Name, Members: members}, err
		})
}

// endpointGroups goes by the regional checks, without which there are none. A classic role may not list those.
func (l *regionLister) endpointGroups(ctx context.Context, zones []string) error {
	checks, err := collect(ctx, l.api, l.api.Compute.RegionHealthChecks.List(l.cfg.Project, l.cfg.Region), checkFields,
		matching("name", model.BasePattern),
		func(list *compute.HealthCheckList) []*compute.HealthCheck { return list.Items },
		newNormaliser(l.cfg).regionalCheck)
	if cloudapi.ClassOf(err) == cloudapi.Forbidden {
		return nil
	}
	if err := l.add(checks, err); err != nil || len(checks) == 0 {
		return err
	}
	for _, zone := range zones {
		listed, err := listEndpointGroups(ctx, l.cfg, l.api, zone, model.BasePattern)
		if err != nil {
			return err
		}
		for _, group := range listed {
			read, err := withEndpoints(ctx, l.cfg, l.api, group.EndpointGroup)
			if err == nil && read != nil {
				err = l.add(model.Resources{group.Key(): read}, nil)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// vms records a zone's VMs, which are not resources of a balancer.
func (l *regionLister) vms(ctx context.Context, zone string) (model.Resources, error) {
	return collect(ctx, l.api, l.api.Compute.Instances.List(l.cfg.Project, zone), "name", "",
		func(list *compute.InstanceList) []*compute.Instance { return list.Items },
		func(vm *compute.Instance) (model.Resource, error) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.region.VMs[model.VMIn(zone, vm.Name)] = true
			return nil, nil
		})
}

// Delete deletes one resource, without a view of the project. One that is gone already is no error.
func Delete(ctx context.Context, cfg model.Config, api *cloudapi.Client, key model.Key) (err error) {
	calls := api.Compute
	switch key.Kind {
	case model.KindAddress:
		err = cloudapi.Write(ctx, api, calls.Addresses.Delete(cfg.Project, cfg.Region, key.Name))
	case model.KindForwardingRule:
		err = cloudapi.Write(ctx, api, calls.ForwardingRules.Delete(cfg.Project, cfg.Region, key.Name))
	case model.KindTargetPool:
		err = cloudapi.Write(ctx, api, calls.TargetPools.Delete(cfg.Project, cfg.Region, key.Name))
	case model.KindBackendService:
		err = cloudapi.Write(ctx, api, calls.RegionBackendServices.Delete(cfg.Project, cfg.Region, key.Name))
	case model.KindInstanceGroup:
		err = cloudapi.Write(ctx, api, calls.InstanceGroups.Delete(cfg.Project, key.Zone, key.Name))
	case model.KindEndpointGroup:
		err = cloudapi.Write(ctx, api, calls.NetworkEndpointGroups.Delete(cfg.Project, key.Zone, key.Name))
	case model.KindRegionHealthCheck:
		err = cloudapi.Write(ctx, api, calls.RegionHealthChecks.Delete(cfg.Project, cfg.Region, key.Name))
	case model.KindHealthCheck:
		err = cloudapi.Write(ctx, api, calls.HealthChecks.Delete(cfg.Project, key.Name))
	case model.KindHTTPHealthCheck:
		err = cloudapi.Write(ctx, api, calls.HttpHealthChecks.Delete(cfg.Project, key.Name))
	case model.KindFirewall:
		err = cloudapi.Write(ctx, api, calls.Firewalls.Delete(cfg.Network.Project, key.Name))
	}
	if err != nil && cloudapi.ClassOf(err) != cloudapi.NotFound {
		return fmt.Errorf("delete %s %s: %w", key.Kind, key, err)
	}
	return nil
}
