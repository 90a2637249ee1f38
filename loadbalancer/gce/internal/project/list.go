package project

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

const (
	maxPageSize = 500
	// membersPerPage bounds a page of pools, which is decoded whole, to about 10 MB.
	membersPerPage = 100_000
)

// listedKinds are those that one list covers. Instance groups are zonal.
func listedKinds() []model.Kind {
	return []model.Kind{
		model.KindAddress, model.KindRule, model.KindPool, model.KindBackend,
		model.KindCheck, model.KindLegacyCheck, model.KindFirewall,
	}
}

// matching builds a filter for a field that matches any of the patterns whole.
func matching(field string, patterns ...string) string {
	return fmt.Sprintf(`%s eq "(%s)"`, field, strings.Join(patterns, "|"))
}

// literal escapes text for a filter, which gives backslashes a meaning of its own.
func literal(text string) string {
	var pattern strings.Builder
	for _, r := range text {
		switch {
		case r >= 'a' && r <= 'z', r >= '0' && r <= '9', r == '-':
			pattern.WriteRune(r)
		case r == '.':
			pattern.WriteString("[.]")
		default:
			// No resource has such a name. Results are matched again by the caller.
			pattern.WriteByte('.')
		}
	}
	return pattern.String()
}

func listMask(fields string) googleapi.Field {
	return googleapi.Field("nextPageToken,warning/code,items(" + fields + ")")
}

type listCall[C, P any] interface {
	cloudapi.Call[C, *P]
	PageToken(token string) C
	Filter(filter string) C
	Fields(fields ...googleapi.Field) C
}

// collect reads a whole list, normalising each page as it comes.
func collect[C listCall[C, P], P, I any](
	ctx context.Context, api *cloudapi.Client, call C, fields, filter string,
	items func(*P) []*I, normalise func(*I) (model.Resource, error),
) (model.Resources, error) {
	if filter != "" {
		call = call.Filter(filter)
	}
	found := model.Resources{}
	var unreadable error
	err := cloudapi.Pages(ctx, api, call.Fields(listMask(fields)), func(page *P) {
		for _, item := range items(page) {
			if resource, err := normalise(item); err != nil {
				unreadable = err
			} else if resource != nil {
				found[resource.Key()] = resource
			}
		}
	})
	return found, errors.Join(err, unreadable)
}

// list reads the resources of one kind that pass the filter.
func (p *Project) list(ctx context.Context, kind model.Kind, filter string) (model.Resources, error) {
	api, project, region, n := p.api.Compute, p.cfg.Project, p.cfg.Region, newNormaliser(p.cfg)
	switch kind {
	case model.KindAddress:
		return collect(ctx, p.api, api.Addresses.List(project, region), addressFields, filter,
			func(l *compute.AddressList) []*compute.Address { return l.Items }, n.address)
	case model.KindRule:
		return collect(ctx, p.api, api.ForwardingRules.List(project, region), ruleFields, filter,
			func(l *compute.ForwardingRuleList) []*compute.ForwardingRule { return l.Items }, n.rule)
	case model.KindPool:
		pageSize := min(max(membersPerPage/(len(p.cluster.Nodes())+1), 1), maxPageSize)
		return collect(ctx, p.api, api.TargetPools.List(project, region).MaxResults(int64(pageSize)), poolFields, filter,
			func(l *compute.TargetPoolList) []*compute.TargetPool { return l.Items }, n.pool)
	case model.KindBackend:
		return collect(ctx, p.api, api.RegionBackendServices.List(project, region), backendFields, filter,
			func(l *compute.BackendServiceList) []*compute.BackendService { return l.Items }, n.backend)
	case model.KindCheck:
		return collect(ctx, p.api, api.HealthChecks.List(project), checkFields, filter,
			func(l *compute.HealthCheckList) []*compute.HealthCheck { return l.Items }, n.check)
	case model.KindLegacyCheck:
		return collect(ctx, p.api, api.HttpHealthChecks.List(project), legacyCheckFields, filter,
			func(l *compute.HttpHealthCheckList) []*compute.HttpHealthCheck { return l.Items }, n.legacyCheck)
	case model.KindFirewall:
		return p.listFirewalls(ctx, filter)
	default:
		return nil, fmt.Errorf("no list covers every %s", kind)
	}
}

func (p *Project) listFirewalls(ctx context.Context, filter string) (model.Resources, error) {
	if p.cfg.UnmanagedFirewalls {
		return model.Resources{}, nil
	}
	found, err := collect(ctx, p.api, p.api.Compute.Firewalls.List(p.cfg.Network.Project), firewallFields, filter,
		func(l *compute.FirewallList) []*compute.Firewall { return l.Items }, newNormaliser(p.cfg).firewall)
	hidden := p.cfg.SharedVPC() && cloudapi.ClassOf(err) == cloudapi.Forbidden
	p.manual.hidden.Store(hidden)
	if hidden {
		return model.Resources{}, nil
	}
	return found, err
}

// listGroups reads the cluster's instance groups in one zone, with their members.
func (p *Project) listGroups(ctx context.Context, zone string) (model.Resources, error) {
	api := p.api.Compute.InstanceGroups
	groups, err := collect(ctx, p.api, api.List(p.cfg.Project, zone), groupFields, matching("name", literal(p.cfg.GroupName())+".*"),
		func(l *compute.InstanceGroupList) []*compute.InstanceGroup { return l.Items },
		func(g *compute.InstanceGroup) (model.Resource, error) {
			if !p.cfg.IsClusterGroup(g.Name) {
				return nil, nil
			}
			return model.Group{Zone: zone, Name: g.Name, NamedPorts: len(g.NamedPorts) > 0}, nil
		})
	if err != nil || p.cfg.UnmanagedGroups {
		return groups, err
	}
	for key, group := range groups {
		var links []string
		call := api.ListInstances(p.cfg.Project, zone, key.Name, &compute.InstanceGroupsListInstancesRequest{InstanceState: "ALL"})
		err := cloudapi.Pages(ctx, p.api, call.Fields(listMask("instance")), func(page *compute.InstanceGroupsListInstances) {
			for _, member := range page.Items {
				links = append(links, member.Instance)
			}
		})
		if cloudapi.ClassOf(err) == cloudapi.NotFound {
			delete(groups, key)
			continue
		}
		if err != nil {
			return nil, err
		}
		members, err := newNormaliser(p.cfg).memberSet(links)
		if err != nil {
			return nil, fmt.Errorf("instance group %s: %w", key, err)
		}
		groups[key] = model.WithMembers(group, members)
	}
	return groups, nil
}

// get reads one address, rule or pool into the store.
func (p *Project) get(ctx context.Context, key model.Key) error {
	api, project, region, n := p.api.Compute, p.cfg.Project, p.cfg.Region, newNormaliser(p.cfg)
	began := p.store.now()
	var resource model.Resource
	var err error
	switch key.Kind {
	case model.KindAddress:
		resource, err = one(ctx, p.api, api.Addresses.Get(project, region, key.Name).Fields(addressFields), n.address)
	case model.KindRule:
		resource, err = one(ctx, p.api, api.ForwardingRules.Get(project, region, key.Name).Fields(ruleFields), n.rule)
	case model.KindPool:
		resource, err = one(ctx, p.api, api.TargetPools.Get(project, region, key.Name).Fields(poolFields), n.pool)
	default:
		err = fmt.Errorf("a %s is read by listing", key.Kind)
	}
	if err != nil {
		return err
	}
	p.store.read(began, []model.Key{key}, model.Resources{key: resource})
	return nil
}

func one[C cloudapi.Call[C, *I], I any](
	ctx context.Context, api *cloudapi.Client, call C, normalise func(*I) (model.Resource, error),
) (model.Resource, error) {
	item, err := cloudapi.Read(ctx, api, call)
	if cloudapi.ClassOf(err) == cloudapi.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return normalise(item)
}
