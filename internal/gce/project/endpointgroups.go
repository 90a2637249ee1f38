package project

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	endpointGroupFields = "name,description,subnetwork,size"
	// rereadPerPass is how many groups' members one drift pass reads. A list shows
	// each group's size, so only a member that was swapped for another needs that.
	rereadPerPass = 60
)

// listedGroup is an endpoint group as a list shows it.
type listedGroup struct {
	model.EndpointGroup
	size int
}

func listEndpointGroups(
	ctx context.Context, cfg model.Config, api *cloudapi.Client, zone, basePattern string,
) ([]listedGroup, error) {
	call, n := api.Compute.NetworkEndpointGroups.List(cfg.Project, zone), newNormaliser(cfg)
	found, err := collect(ctx, api, call, endpointGroupFields, matching("name", basePattern+"-.*"),
		func(l *compute.NetworkEndpointGroupList) []*compute.NetworkEndpointGroup { return l.Items },
		func(g *compute.NetworkEndpointGroup) (model.Resource, error) {
			return listedGroup{size: int(g.Size), EndpointGroup: model.EndpointGroup{
				Zone: zone, Name: g.Name, Owner: model.ParseOwner(g.Description), Subnetwork: n.link(g.Subnetwork),
			}}, nil
		})
	if err != nil {
		return nil, fmt.Errorf("list the endpoint groups of %s: %w", zone, err)
	}
	return model.All(found, func(group listedGroup) bool { return group.Key().Base() != "" }), nil
}

// withEndpoints returns a group with its members, or nil if it is gone.
func withEndpoints(
	ctx context.Context, cfg model.Config, api *cloudapi.Client, group model.EndpointGroup,
) (model.Resource, error) {
	group.Members, group.Unread, group.IPs = nil, false, map[model.VM]netip.Addr{}
	call := api.Compute.NetworkEndpointGroups.
		ListNetworkEndpoints(cfg.Project, group.Zone, group.Name, &compute.NetworkEndpointGroupsListEndpointsRequest{}).
		Fields(listMask("networkEndpoint(instance,ipAddress)"))
	err := cloudapi.Pages(ctx, api, call, func(page *compute.NetworkEndpointGroupsListNetworkEndpoints) {
		for _, item := range page.Items {
			if endpoint := item.NetworkEndpoint; endpoint != nil {
				vm := model.VMIn(group.Zone, path.Base(endpoint.Instance))
				group.Members = append(group.Members, vm)
				group.IPs[vm], _ = netip.ParseAddr(endpoint.IpAddress)
			}
		}
	})
	if cloudapi.ClassOf(err) == cloudapi.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the members of endpoint group %s: %w", group.Key(), err)
	}
	group.Members = model.Set(group.Members)
	return group, nil
}

// loadEndpointGroups lists a zone for all Services. Members are read only when a Service needs them.
func (p *Project) loadEndpointGroups(ctx context.Context, zone string) error {
	if err := p.findInheritedOperations(ctx); err != nil {
		return err
	}
	err := p.readEndpointGroups(ctx, zone, "")
	if err != nil {
		klog.FromContext(ctx).Error(err, "The zone's groups are left as they are")
	}
	return err
}

// readEndpointGroups lists one Service's groups and has their members read anew. Without a
// Base it lists all, and trusts the members of those whose size is as expected.
func (p *Project) readEndpointGroups(ctx context.Context, zone string, base model.Base) error {
	began, pattern, known := p.store.now(), literal(string(base)), p.store.find(term{base: base})
	if base == "" {
		pattern, known = model.BasePattern, p.store.find(term{kind: model.KindEndpointGroup})
	}
	listed, err := listEndpointGroups(apicall.WithRetryLimit(ctx, refresh.RetryLimit), p.cfg, p.api, zone, pattern)
	if err != nil {
		return err
	}
	found := model.Resources{}
	for _, group := range listed {
		old, isKnown := model.Find[model.EndpointGroup](known, group.Key())
		delete(known, group.Key())
		switch {
		case isKnown && base == "" && len(old.Members) == group.size && (group.size > 0 || !old.Unread):
		case group.size == 0:
			found.Add(group.EndpointGroup)
		default:
			group.Members, group.IPs, group.Unread = old.Members, old.IPs, true
			found.Add(group.EndpointGroup)
		}
	}
	gone := slices.DeleteFunc(ofKind(known.Keys(), model.KindEndpointGroup), func(key model.Key) bool {
		return key.Zone != zone
	})
	p.store.read(began, gone, found)
	return nil
}

// readEndpoints reads one group with its members.
func (p *Project) readEndpoints(ctx context.Context, key model.Key) error {
	if p.store.get(key) == nil {
		if err := p.readEndpointGroups(ctx, key.Zone, key.Base()); err != nil {
			return err
		}
	}
	began := p.store.now()
	group, exists := p.store.get(key).(model.EndpointGroup)
	if !exists {
		return nil
	}
	current, err := withEndpoints(apicall.WithRetryLimit(ctx, refresh.RetryLimit), p.cfg, p.api, group)
	if err != nil {
		group.Unread = true
		current = group
	}
	p.store.read(began, []model.Key{key}, model.Resources{key: current})
	return err
}

// reloadEndpointGroups does nothing in a cluster that has none, whose role may not even list them.
func (p *Project) reloadEndpointGroups(ctx context.Context) {
	if len(p.store.keysOfKind(model.KindRegionHealthCheck))+len(p.store.keysOfKind(model.KindEndpointGroup)) > 0 {
		_ = p.eachZone(ctx, model.KindEndpointGroup, reload) // Reload has read the zones.
		p.store.expireEndpoints(rereadPerPass)
	}
}

// hasOnlyClassicBalancers is false until a first listing has looked for others.
func (p *Project) hasOnlyClassicBalancers() bool {
	return !p.resources.Loaded().IsZero() && !p.groupsInUse.Load() && p.regionalChecksDenied() == nil
}

// HasEndpointGroups reports whether a Service has any, or is about to.
func (p *Project) HasEndpointGroups(base model.Base) bool {
	return p.store.get(base.Key(model.KindRegionHealthCheck)) != nil
}

// readRegionalChecks lets the role deny the read, because classic balancers do without it.
func (p *Project) readRegionalChecks(ctx context.Context, filter string, covered []model.Key) error {
	err := p.readInto(ctx, model.KindRegionHealthCheck, filter, covered)
	if err != nil && cloudapi.ClassOf(err) != cloudapi.Forbidden {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checksDenied = err
	return nil
}

func (p *Project) regionalChecksDenied() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.checksDenied
}

func (p *Project) writeEndpointGroup(ctx context.Context, action model.Action, group model.EndpointGroup) error {
	api, project := p.api.Compute.NetworkEndpointGroups, p.cfg.Project
	var endpoints []*compute.NetworkEndpoint
	for _, vm := range action.Members {
		endpoints = append(endpoints, &compute.NetworkEndpoint{Instance: vm.Name()})
	}
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, group.Zone, group.Name))
	case model.AddMembers:
		body := &compute.NetworkEndpointGroupsAttachEndpointsRequest{NetworkEndpoints: endpoints}
		return cloudapi.Write(ctx, p.api, api.AttachNetworkEndpoints(project, group.Zone, group.Name, body))
	case model.RemoveMembers:
		body := &compute.NetworkEndpointGroupsDetachEndpointsRequest{NetworkEndpoints: endpoints}
		return p.drains.detach(ctx, group.Key(), action.Members, func(ctx context.Context) error {
			return cloudapi.Write(ctx, p.api, api.DetachNetworkEndpoints(project, group.Zone, group.Name, body))
		})
	default:
		return cloudapi.Write(ctx, p.api, api.Insert(project, group.Zone, &compute.NetworkEndpointGroup{
			Name: group.Name, Description: group.Owner.Description(), NetworkEndpointType: "GCE_VM_IP",
			Network: p.cfg.Network.URL(), Subnetwork: group.Subnetwork.URL(),
		}))
	}
}
