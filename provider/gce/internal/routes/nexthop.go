package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
)

// A zone that is down must not delay the routes of other zones. So each lookup
// of a VM has a deadline, and a listing skips a zone after a few failures.
const (
	lookupTimeout   = 5 * time.Second
	maxZoneFailures = 3
)

// setNextHop points a route at a VM. GCE accepts a nextHopInstance only from
// the route's own project, so under Shared VPC the next hop is the VM's IP.
func (r *Routes) setNextHop(route *compute.Route, vm inventory.VM, destination netip.Prefix) error {
	if vm.ID.Project == r.network.Project {
		route.NextHopInstance = vm.ID.Link().URL()
		return nil
	}
	var ip netip.Addr
	if len(vm.Interfaces) > 0 {
		ip = vm.Interfaces[0].Internal
		if destination.Addr().Is6() {
			ip = vm.Interfaces[0].IPv6
		}
	}
	if !ip.IsValid() {
		return fmt.Errorf("VM %s has no address of the IP family of %s, which a route in project %s needs",
			vm.ID, destination, r.network.Project)
	}
	route.NextHopIp = ip.String()
	return nil
}

// leadsTo reports whether a route's next hop is a VM, by link or by IP.
func leadsTo(route *compute.Route, vm inventory.VM) bool {
	if route.NextHopInstance != "" {
		return sameLink(route.NextHopInstance, vm.ID.Link().URL())
	}
	return slices.ContainsFunc(vm.Interfaces, func(nic inventory.Interface) bool {
		return hasNextHopIP(route, nic.Internal) || hasNextHopIP(route, nic.IPv6)
	})
}

// hasNextHopIP compares parsed addresses, because an IPv6 address has several spellings.
func hasNextHopIP(route *compute.Route, ip netip.Addr) bool {
	hop, err := netip.ParseAddr(route.NextHopIp)
	return err == nil && hop == ip
}

// targetFinder maps the routes of one listing to Nodes.
type targetFinder struct {
	vms          *inventory.Inventory
	clusterName  string
	byPodCIDR    map[string][]*v1.Node
	zoneFailures map[string]int
}

func newTargetFinder(vms *inventory.Inventory, clusterName string, all []*v1.Node) *targetFinder {
	f := &targetFinder{
		vms: vms, clusterName: clusterName, byPodCIDR: map[string][]*v1.Node{}, zoneFailures: map[string]int{},
	}
	for _, node := range all {
		for _, cidr := range node.Spec.PodCIDRs {
			f.byPodCIDR[cidr] = append(f.byPodCIDR[cidr], node)
		}
	}
	return f
}

// target returns the name of the Node that a route leads to, or "" if it leads
// to none. known is false if a failed lookup leaves that open.
func (f *targetFinder) target(ctx context.Context, route *compute.Route) (name types.NodeName, known bool) {
	candidates := f.byPodCIDR[route.DestRange]
	if route.NextHopInstance != "" {
		// A Node need not be named after its VM.
		vmName := path.Base(route.NextHopInstance)
		for _, node := range candidates {
			if inventory.VMName(node) == vmName {
				return types.NodeName(node.Name), true
			}
		}
		return types.NodeName(vmName), true
	}

	known = true
	for _, node := range candidates {
		vm, found := f.lookUp(ctx, node)
		if found && leadsTo(route, vm) || !found && f.wasMadeFor(route, node) {
			return types.NodeName(node.Name), true
		}
		known = known && found
	}
	return "", known
}

// lookUp treats a missing VM like any other failure, because a 404 does not prove that it is gone.
func (f *targetFinder) lookUp(ctx context.Context, node *v1.Node) (vm inventory.VM, found bool) {
	zone := node.Labels[v1.LabelTopologyZone]
	if f.zoneFailures[zone] >= maxZoneFailures {
		return inventory.VM{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	vm, err := f.vms.Recent(ctx, node)
	if err != nil && !errors.Is(err, cloudprovider.InstanceNotFound) {
		f.zoneFailures[zone]++
		klog.FromContext(ctx).Error(err, "Keeping a route without checking its next hop", "node", klog.KObj(node))
	}
	return vm, err == nil
}

// wasMadeFor decides without the VM: the route is named after the Node's UID,
// or leads to an address that the Node reports.
func (f *targetFinder) wasMadeFor(route *compute.Route, node *v1.Node) bool {
	destination, err := netip.ParsePrefix(route.DestRange)
	if err == nil && route.Name == routeName(f.clusterName, string(node.UID), destination) {
		return true
	}
	return slices.ContainsFunc(node.Status.Addresses, func(address v1.NodeAddress) bool {
		ip, err := netip.ParseAddr(address.Address)
		return err == nil && hasNextHopIP(route, ip)
	})
}
