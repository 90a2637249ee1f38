// Package routes sends each Node's pod CIDR to its VM, for the stock route
// controller. The routes have upstream's names and fields.
package routes

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	description = "k8s-node-route"
	priority    = 1000
	routeFields = "name,description,network,destRange,nextHopInstance,nextHopIp"
	// interfaceIPv6Bits is the size of the range that GCE gives each interface.
	interfaceIPv6Bits = 96
)

// Routes implements cloudprovider.Routes. Routes live in the network's project.
type Routes struct {
	api     *cloudapi.Client
	network cloudapi.Link
	vms     *inventory.Inventory
	nodes   corelisters.NodeLister
}

// New returns the Routes of a network.
func New(api *cloudapi.Client, network cloudapi.Link, vms *inventory.Inventory, nodes corelisters.NodeLister) *Routes {
	return &Routes{api: api, network: network, vms: vms, nodes: nodes}
}

// ListRoutes returns the cluster's routes. The controller deletes each one whose target is no Node's name.
func (r *Routes) ListRoutes(ctx context.Context, clusterName string) ([]*cloudprovider.Route, error) {
	var ours []*compute.Route
	call := r.api.Compute.Routes.List(r.network.Project).
		Filter("name eq "+regexp.QuoteMeta(namePrefix(clusterName))+".*").
		Fields("nextPageToken", "warning", "items("+routeFields+")")
	err := cloudapi.Pages(ctx, r.api, call, func(page *compute.RouteList) {
		for _, route := range page.Items {
			if r.isNodeRoute(route) && isNameOf(clusterName, route.Name) {
				ours = append(ours, route)
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list the routes of project %s: %w", r.network.Project, err)
	}

	all, err := r.nodes.List(labels.Everything())
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	finder := newTargetFinder(r.vms, clusterName, all)
	var stale, listed []*cloudprovider.Route
	for _, route := range ours {
		target, known := finder.target(ctx, route)
		entry := &cloudprovider.Route{Name: route.Name, TargetNode: target, DestinationCIDR: route.DestRange}
		switch {
		case !known:
			// Leave it out, so that the controller neither deletes it nor relies on it.
		case target == "":
			entry.Blackhole, entry.EnableNodeAddresses = true, true
			stale = append(stale, entry)
		default:
			listed = append(listed, entry)
		}
	}
	// A stale route's replacement can have the same name. The controller finishes
	// its deletions before it creates only if the first route has EnableNodeAddresses.
	return append(stale, listed...), nil
}

// CreateRoute creates a Node's route. nodeUID is part of its name.
func (r *Routes) CreateRoute(ctx context.Context, clusterName, nodeUID string, route *cloudprovider.Route) error {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil {
		return fmt.Errorf("read the pod CIDR: %w", err)
	}
	node, err := r.nodes.Get(string(route.TargetNode))
	if err != nil {
		return fmt.Errorf("find the route's Node: %w", err)
	}
	vm, err := r.vms.Recent(ctx, node)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(vm.Interfaces, func(nic inventory.Interface) bool { return receives(nic, destination) }) {
		return nil
	}

	wanted := &compute.Route{
		Name:        routeName(clusterName, nodeUID, destination),
		Description: description,
		Network:     r.network.URL(),
		DestRange:   route.DestinationCIDR,
		Priority:    priority,
	}
	if err := r.setNextHop(wanted, vm, destination); err != nil {
		return err
	}
	err = cloudapi.Write(ctx, r.api, r.api.Compute.Routes.Insert(r.network.Project, wanted))
	if cloudapi.ClassOf(err) == cloudapi.Conflict {
		err = r.checkExisting(ctx, wanted, vm)
	}
	if err != nil {
		return fmt.Errorf("create route %s: %w", wanted.Name, err)
	}
	return nil
}

// DeleteRoute deletes a route that ListRoutes returned.
func (r *Routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	err := cloudapi.Write(ctx, r.api, r.api.Compute.Routes.Delete(r.network.Project, route.Name))
	if err != nil && cloudapi.ClassOf(err) != cloudapi.NotFound {
		return fmt.Errorf("delete route %s: %w", route.Name, err)
	}
	return nil
}

// checkExisting accepts an existing route of the wanted name only if it
// is equivalent, because success marks the Node's network as available.
func (r *Routes) checkExisting(ctx context.Context, wanted *compute.Route, vm inventory.VM) error {
	found, err := cloudapi.Read(ctx, r.api,
		r.api.Compute.Routes.Get(r.network.Project, wanted.Name).Fields(routeFields))
	if err != nil {
		return err
	}
	if !sameLink(found.Network, wanted.Network) || found.DestRange != wanted.DestRange || !leadsTo(found, vm) {
		return fmt.Errorf("the name is taken by a route for %s to %s in %s",
			found.DestRange, cmp.Or(found.NextHopInstance, found.NextHopIp), found.Network)
	}
	return nil
}

func (r *Routes) isNodeRoute(route *compute.Route) bool {
	toVM := route.NextHopInstance != "" || route.NextHopIp != ""
	return route.Description == description && toVM && sameLink(route.Network, r.network.URL())
}

func sameLink(a, b string) bool {
	linkA, errA := cloudapi.ParseLink(a)
	linkB, errB := cloudapi.ParseLink(b)
	return errA == nil && errB == nil && linkA == linkB
}

// receives reports whether a range is the interface's own. Such a range needs
// no route, and GCE refuses one inside a subnetwork.
func receives(nic inventory.Interface, cidr netip.Prefix) bool {
	covers := func(own netip.Prefix) bool { return own.Bits() <= cidr.Bits() && own.Contains(cidr.Addr()) }
	return covers(netip.PrefixFrom(nic.IPv6, interfaceIPv6Bits)) ||
		slices.ContainsFunc(nic.Aliases, func(alias inventory.Alias) bool { return covers(alias.Range) })
}
