package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// checkGroups finds the nodes that cannot join the cluster's instance groups, because
// GCE allows a VM in only one group that a backend service uses.
func (p Project) checkGroups(ctx context.Context, all nodes) *checkup.Check {
	check := all.newCheck(CheckGroups)
	check.Subject = "the instance groups of other load balancers"
	names, zones := map[model.VM]string{}, map[string]bool{}
	for _, lookup := range all.found {
		names[vmOf(lookup)], zones[lookup.VM.ID.Zone] = lookup.Node.Name, true
	}
	users := p.balancedGroups(ctx, check)
	byURL := func(a, b cloudapi.Link) int { return strings.Compare(a.URL(), b.URL()) }
	for _, group := range slices.SortedFunc(maps.Keys(users), byURL) {
		if !p.mayHoldNodes(group, zones) {
			continue
		}
		members, err := p.membersOf(ctx, group)
		if err != nil {
			check.Unreadable(fmt.Errorf("list the members of instance group %s: %w", group, err))
		}
		var taken []string
		for _, member := range members {
			if name, isNode := names[member]; isNode {
				taken = append(taken, name)
			}
		}
		if len(taken) > 0 {
			check.Add(p.forInstanceGroups(),
				fmt.Sprintf("classic internal load balancers cannot use %s, because backend service %s has "+
					"instance group %s of %s, and a VM may be in only one load-balanced group",
					checkup.Some("node", taken), users[group], group, group.Location()),
				"set external-instance-groups-prefix in gce.conf to the start of that group's name, or label the "+
					"nodes node.kubernetes.io/exclude-from-external-load-balancers"+orEndpointGroups)
		}
	}
	return check
}

// mayHoldNodes reports whether a group is where the nodes are, and is not one that the controller would use.
func (p Project) mayHoldNodes(group cloudapi.Link, zones map[string]bool) bool {
	return group.Location() == p.Config.Region || zones[group.Location()] && !p.Config.IsClusterGroup(group.Name)
}

// balancedGroups returns, for each instance group that has one, a backend service that uses it.
func (p Project) balancedGroups(ctx context.Context, check *checkup.Check) map[cloudapi.Link]string {
	users := map[cloudapi.Link]string{}
	visit := func(page *compute.BackendServiceList) {
		for _, service := range page.Items {
			for _, backend := range service.Backends {
				if group, err := cloudapi.ParseLink(backend.Group); err == nil && group.Collection == "instanceGroups" {
					users[group] = service.Name
				}
			}
		}
	}
	const fields = "nextPageToken,warning,items(name,backends/group)"
	regional := p.API.Compute.RegionBackendServices.List(p.Config.Project, p.Config.Region).Fields(fields)
	global := p.API.Compute.BackendServices.List(p.Config.Project).Fields(fields)
	errs := []error{cloudapi.Pages(ctx, p.API, regional, visit), cloudapi.Pages(ctx, p.API, global, visit)}
	for _, err := range errs {
		if err != nil {
			check.Unreadable(err)
		}
	}
	return users
}

func (p Project) membersOf(ctx context.Context, group cloudapi.Link) (members []model.VM, err error) {
	add := func(items []*compute.InstanceWithNamedPorts) {
		for _, item := range items {
			if link, err := cloudapi.ParseLink(item.Instance); err == nil {
				members = append(members, model.VMIn(link.Location(), link.Name))
			}
		}
	}
	const all = "ALL"
	if group.Location() == p.Config.Region {
		call := p.API.Compute.RegionInstanceGroups.ListInstances(group.Project, group.Location(), group.Name,
			&compute.RegionInstanceGroupsListInstancesRequest{InstanceState: all})
		err = cloudapi.Pages(ctx, p.API, call,
			func(page *compute.RegionInstanceGroupsListInstances) { add(page.Items) })
	} else {
		call := p.API.Compute.InstanceGroups.ListInstances(group.Project, group.Location(), group.Name,
			&compute.InstanceGroupsListInstancesRequest{InstanceState: all})
		err = cloudapi.Pages(ctx, p.API, call, func(page *compute.InstanceGroupsListInstances) { add(page.Items) })
	}
	return members, err
}
