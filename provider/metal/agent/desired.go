package agent

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// The kinds of VRRP instance. An instance's name is its kind and its router ID.
const (
	kindControlPlane = "control_plane"
	kindShared       = "services"
	kindLocal        = "local"
)

type inputs struct {
	placement
	services            serviceState
	controlPlaneServers []ipvs.Server
	// held is the VIPs that keepalived has been given so far.
	held          []netip.Addr
	nodeAddresses map[netip.Addr]bool
	// findNode returns where packets of a VIP's family are forwarded to, for a node that can be reached.
	findNode func(name string, vip netip.Addr) (dataplane.Node, bool)
	// unconfirmed is true until the cluster has been read. The saved state may be stale,
	// or from another install, so no new VIP or VRRP instance is started from it.
	unconfirmed bool
	// missingAdverts says that other directors send this one no adverts.
	missingAdverts bool
}

type desired struct {
	traffic dataplane.Desired
	routers []router
}

// A router is a group of VIPs that move together: one VRRP instance on one segment.
type router struct {
	vrrp.Instance
	// balanced says that the instance's VIPs are of no use without the data plane.
	balanced bool
	// replicated says that other directors can take their connections over.
	replicated bool
	// setting is the key in the file that gives it its router ID.
	setting string
}

// allowedBy returns the routers, restricted to what the kernel is ready to serve.
func (d desired) allowedBy(kernel ipvs.Report, held []netip.Addr) []router {
	routers := slices.Clone(d.routers)
	for i := range routers {
		r := &routers[i]
		r.Unfit = r.Unfit || r.balanced && !kernel.Serving
		if r.balanced && !kernel.Filtered {
			// A VIP that the filter lacks would expose the node's own ports.
			r.VIPs = slices.DeleteFunc(slices.Clone(r.VIPs), func(vip netip.Addr) bool {
				return !slices.Contains(held, vip)
			})
		}
	}
	return routers
}

func newRouter(kind, setting string, settings config.Router, link vrrp.Link) router {
	return router{setting: setting, Instance: vrrp.Instance{
		Name:           fmt.Sprintf("%s_%d", kind, settings.RouterID),
		RouterID:       settings.RouterID,
		AdvertInterval: settings.AdvertInterval,
		Link:           link,
	}}
}

func (in inputs) serviceRouter(kind, setting string, settings config.Router) router {
	r := newRouter(kind, setting, settings, in.serviceLink)
	r.balanced, r.Unfit, r.Unconfirmed = true, in.missingAdverts, in.unconfirmed
	return r
}

// mayServe reports whether an address in a Service's status can be a VIP.
func (in inputs) mayServe(vip netip.Addr) bool {
	if in.cfg.ControlPlane.HasVIP(vip) || in.serviceLink.Owns(vip) || in.nodeAddresses[vip] {
		return false
	}
	// If keepalived's file is lost, what was saved is all that is known.
	return !in.unconfirmed || len(in.held) == 0 || slices.Contains(in.held, vip)
}

func buildDesired(in inputs) desired {
	d := desired{traffic: dataplane.Desired{Interface: in.serviceLink.Name}}
	for _, server := range in.controlPlaneServers {
		d.traffic.Servers = append(d.traffic.Servers, dataplane.Server{Server: server, SNAT: ipvs.ToNode})
	}
	for i, instance := range in.cfg.ControlPlane.Instances {
		r := newRouter(kindControlPlane, fmt.Sprintf("controlPlane.vrrpInstances[%d].routerID", i), instance.Router,
			in.controlPlaneLinks[i])
		r.VIPs = instance.VirtualIPs
		for _, vip := range r.VIPs {
			onVIP := func(s ipvs.Server) bool { return s.Address.Addr() == vip }
			if slices.ContainsFunc(in.controlPlaneServers, onVIP) {
				// API servers run on the directors, where only the node's address works as a source.
				d.traffic.VIPs, r.balanced = append(d.traffic.VIPs, ipvs.VIP{Addr: vip, SNAT: ipvs.ToNode}), true
			}
		}
		d.routers = append(d.routers, r)
	}
	// A node that does not know the Services must not win their VIPs.
	if in.services.Known && in.serviceLink.Name != "" {
		d.addServices(in)
	}
	return d
}

func (d *desired) addServices(in inputs) {
	cfg := in.cfg
	if cfg.Traffic.ConnectionSync {
		d.traffic.Sync = ipvs.SyncGroup{
			Interface: in.serviceLink.Name, ID: cfg.VRRP.RouterID, IPv6: in.serviceLink.IPv6,
		}
	}
	d.traffic.Servers = slices.Grow(d.traffic.Servers, len(in.services.Services))
	// The shared instance runs even without a VIP, so that a master is already elected when the first VIP comes.
	shared := in.serviceRouter(kindShared, "vrrp.routerID", cfg.VRRP)
	shared.replicated = true
	type place struct {
		group uint8
		index int
	}
	places, groups := make(map[netip.Addr]place, len(in.services.Services)), map[uint8]bool{}
	for _, service := range in.services.Services {
		group, policy := &shared, service.policyOn(cfg.Traffic.DataPlane)
		if service.RouterID != 0 {
			if groups[service.RouterID] || cfg.ReservesRouterID(service.RouterID) {
				continue // The controller will assign it another router ID.
			}
			groups[service.RouterID], group = true, in.ownRouter(service, policy)
		}
		for _, vip := range service.VIPs {
			at, seen := places[vip]
			if seen && at.group != service.RouterID || !in.mayServe(vip) {
				continue
			}
			if !seen {
				at = place{service.RouterID, len(d.traffic.VIPs)}
				places[vip], group.VIPs = at, append(group.VIPs, vip)
				d.traffic.VIPs = append(d.traffic.VIPs, ipvs.VIP{Addr: vip, SNAT: ipvs.KeepClient, Closed: true})
			}
			if policy == record.PolicyCluster {
				d.traffic.VIPs[at.index].SNAT = cfg.Traffic.SNAT
			}
			d.traffic.Servers = in.appendServers(d.traffic.Servers, service, policy, vip)
		}
		if group != &shared {
			d.routers = append(d.routers, *group)
		}
	}
	d.routers = append(d.routers, shared)

	// A VIP stays closed until keepalived has let go of it.
	for _, vip := range in.held {
		if _, wanted := places[vip]; !wanted && !cfg.ControlPlane.HasVIP(vip) {
			d.traffic.VIPs = append(d.traffic.VIPs, ipvs.VIP{Addr: vip, SNAT: ipvs.KeepClient, Closed: true})
		}
	}
}

// ownRouter returns the group of a Service that has one to itself.
func (in inputs) ownRouter(s service, policy record.Policy) *router {
	settings := in.cfg.VRRP
	settings.RouterID = s.RouterID
	r := in.serviceRouter(kindLocal, "vrrp.localRouterIDs", settings)
	r.replicated = policy != record.PolicyLocalOnDirector
	r.Unfit = r.Unfit || policy == record.PolicyLocalOnDirector && !s.Served
	return &r
}

// appendServers adds the Service's ports on one of its VIPs.
func (in inputs) appendServers(
	servers []dataplane.Server, s service, policy record.Policy, vip netip.Addr,
) []dataplane.Server {
	traffic := in.cfg.Traffic
	scheduler := traffic.Scheduler
	// The controller refuses a scheduler that the plane lacks, but the Service keeps the address that it had.
	if s.Scheduler != "" && slices.Contains(traffic.DataPlane.Schedulers(), s.Scheduler) {
		scheduler = s.Scheduler
	}
	for _, port := range s.Ports {
		if port.Address.Addr() != vip {
			continue
		}
		server := dataplane.Server{SNAT: traffic.SNAT, Standby: port.Standby, Server: ipvs.Server{
			Key:          port.Key,
			Backends:     port.Backends,
			Scheduler:    scheduler,
			Persistence:  s.Persistence,
			Restricted:   s.Restricted,
			Sources:      s.Sources,
			DrainTimeout: traffic.TCPDrainTimeout,
		}}
		if port.Protocol == ipvs.UDP {
			server.DrainTimeout = traffic.UDPDrainTimeout
		}
		if policy != record.PolicyCluster {
			server.SNAT, server.OnlyWithBackends = ipvs.KeepClient, true
		}
		if policy == record.PolicyLocal {
			in.forward(&server, port)
		}
		servers = append(servers, server)
	}
	return servers
}

// forward makes a server send its packets to the nodes that have a port's pods.
func (in inputs) forward(server *dataplane.Server, port servicePort) {
	server.Forwarded, server.Backends, server.Standby = true, port.OwnBackends, nil
	for _, name := range port.Nodes {
		if node, reachable := in.findNode(name, port.Address.Addr()); reachable {
			server.Nodes = append(server.Nodes, node)
		}
	}
	for _, name := range port.StandbyNodes {
		if node, reachable := in.findNode(name, port.Address.Addr()); reachable {
			server.Standby = append(server.Standby, netip.AddrPortFrom(node.Addr, 0))
		}
	}
	slices.SortFunc(server.Nodes, func(a, b dataplane.Node) int { return a.Addr.Compare(b.Addr) })
	server.Nodes = slices.Compact(server.Nodes)
}
