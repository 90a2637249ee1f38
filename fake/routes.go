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
	hops := []string{
		route.NextHopInstance,
		route.NextHopIp,
		route.NextHopGateway,
		route.NextHopIlb,
		route.NextHopVpnTunnel,
	}
	if hops = slices.DeleteFunc(hops, func(hop string) bool { return hop == "" }); len(hops) != 1 {
		return errInvalid("resource.nextHopInstance", route.NextHopInstance, "A route needs exactly one next hop.")
	}
	route.Warnings = nil
	switch {
	case route.NextHopInstance != "":
		vm, err := c.kinds.instances.follow(p.at, "resource.nextHopInstance", &route.NextHopInstance)
		if err != nil {
			return err
		}
		route.Warnings = nextHopWarnings(vm, route.NextHopInstance)
	case route.NextHopIp != "":
		return c.admitNextHopIP(route)
	case route.NextHopIlb != "":
		return c.admitNextHopBalancer(p.at, route)
	}
	return nil
}

// admitNextHopIP takes an IP of the route's network, whichever project its VM is in.
func (c *Cloud) admitNextHopIP(route *compute.Route) error {
	ip, network := parseIP(route.NextHopIp), refOf(route.Network)
	holdsIP := func(s *compute.Subnetwork) bool { return refOf(s.Network) == network && rangeOf(s).Contains(ip) }
	vm := c.live.holdersOf(ip, ipSpace{network: network}).vm
	if vm == nil && c.live.subnetworks.find(holdsIP) == "" {
		return errInvalid("resource.nextHopIp", route.NextHopIp, "Must be an IP address in the route's network.")
	}
	route.Warnings = nextHopWarnings(vm, route.NextHopIp)
	return nil
}

// admitNextHopBalancer takes a forwarding rule or its IP.
func (c *Cloud) admitNextHopBalancer(at ref, route *compute.Route) error {
	const field = "resource.nextHopIlb"
	ip := parseIP(route.NextHopIlb)
	if !ip.IsValid() {
		rule, err := c.kinds.rules.require(c.expand(at, route.NextHopIlb))
		if err != nil {
			return err
		}
		ip = ipOfRule(rule)
	}
	address := c.live.holdersOf(ip, ipSpace{network: refOf(route.Network)}).address
	if address != nil && address.Purpose == sharedVIP {
		return errInvalid(field, route.NextHopIlb, "A next hop cannot use an address of purpose "+sharedVIP+".")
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
		if refOf(subnetwork.Network) == refOf(route.Network) && local.Overlaps(destination) &&
			destination.Bits() >= local.Bits() {
			return errInvalid(fieldDestination, route.DestRange,
				"It hides the address space of the network ("+local.String()+").")
		}
	}
	return nil
}

func nextHopWarnings(vm *compute.Instance, hop string) []*compute.RouteWarnings {
	var code string
	switch {
	case vm == nil:
		code = "NEXT_HOP_ADDRESS_NOT_ASSIGNED"
	case !vm.CanIpForward:
		code = "NEXT_HOP_CANNOT_IP_FORWARD"
	case !isRunning(vm):
		code = "NEXT_HOP_NOT_RUNNING"
	default:
		return nil
	}
	return []*compute.RouteWarnings{{Code: code, Message: "Next hop '" + hop + "' cannot forward packets."}}
}
