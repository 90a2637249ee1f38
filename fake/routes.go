package fake

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	"google.golang.org/api/compute/v1"
)

const fieldDestination = "resource.destRange"

func (c *Cloud) serveRoutes() *kind[compute.Route] {
	k := &kind[compute.Route]{
		cloud: c, scopeKind: global, collection: routes, noun: "route", quota: QuotaRoutes,
		table: func(w *world) *table[compute.Route] { return &w.routes },
		header: func(r *compute.Route) header {
			return header{&r.Id, &r.Kind, &r.Name, &r.Description, &r.SelfLink, &r.CreationTimestamp, nil}
		},
		echo:  func(r *compute.Route) { r.ForceSendFields = []string{"Priority"} },
		admit: c.admitRoute,
	}
	k.serveLifecycle()
	return k
}

func (c *Cloud) admitRoute(p proposal[compute.Route]) error {
	route := p.next
	if !p.document.Has("priority") {
		route.Priority = defaultPriority
	}
	if err := cmp.Or(
		c.admitOwnNetwork(p.at, &route.Network),
		checkRange("resource.priority", route.Priority, 0, math.MaxUint16),
		c.admitDestination(route),
	); err != nil {
		return err
	}
	hops := []string{route.NextHopInstance, route.NextHopIp, route.NextHopGateway, route.NextHopIlb, route.NextHopVpnTunnel}
	if hops = slices.DeleteFunc(hops, func(hop string) bool { return hop == "" }); len(hops) != 1 {
		return errInvalid("resource.nextHopInstance", route.NextHopInstance, "A route needs exactly one next hop.")
	}
	route.Warnings = nil
	if route.NextHopInstance == "" {
		return nil
	}
	// Under Shared VPC the VM is in another project than the route, so any project will do.
	hop := c.expand(p.at, route.NextHopInstance)
	if !hop.isIn(zonal, instances) {
		return errInvalid("resource.nextHopInstance", route.NextHopInstance, "The URL is malformed.")
	}
	route.NextHopInstance = hop.link()
	if code := nextHopProblem(c.live.instances.get(hop)); code != "" {
		route.Warnings = []*compute.RouteWarnings{{Code: code, Message: "Next hop instance '" + hop.link() + "' cannot forward packets."}}
	}
	return nil
}

func (c *Cloud) admitDestination(route *compute.Route) error {
	destination, err := netip.ParsePrefix(route.DestRange)
	if err != nil || destination != destination.Masked() {
		return errInvalid(fieldDestination, route.DestRange, "Must be a CIDR range without host bits.")
	}
	route.DestRange = destination.String()
	for _, subnetwork := range c.live.subnetworks.rows {
		local := rangeOf(subnetwork)
		if refOf(subnetwork.Network) == refOf(route.Network) && local.Overlaps(destination) && destination.Bits() >= local.Bits() {
			return errInvalid(fieldDestination, route.DestRange, "It hides the address space of the network ("+local.String()+").")
		}
	}
	return nil
}

func nextHopProblem(vm *compute.Instance) string {
	switch {
	case vm == nil:
		return "NEXT_HOP_INSTANCE_NOT_FOUND"
	case !vm.CanIpForward:
		return "NEXT_HOP_CANNOT_IP_FORWARD"
	case !isRunning(vm):
		return "NEXT_HOP_NOT_RUNNING"
	}
	return ""
}
