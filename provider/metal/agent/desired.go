package agent

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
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
	// unconfirmed is true until the cluster has been read. The saved state may be stale,
	// or from another install, so no new VIP or VRRP instance is started from it.
	unconfirmed bool
	// missingAdverts says that other directors send this one no adverts.
	missingAdverts bool
}

type desired struct {
	traffic ipvs.Desired
	routers []router
}

type router struct {
	vrrp.Instance
	// balanced says that the instance's VIPs are of no use without IPVS.
	balanced bool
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
	d := desired{traffic: ipvs.Desired{Servers: slices.Clone(in.controlPlaneServers)}}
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
	// The shared instance runs even without a VIP, so that a master is already elected when the first VIP comes.
	shared := in.serviceRouter(kindShared, "vrrp.routerID", cfg.VRRP)
	routerOf, routerIDs := map[netip.Addr]uint8{}, map[uint8]bool{}
	for _, service := range in.services.Services {
		own, snat := &shared, cfg.Traffic.SNAT
		if service.RouterID != 0 {
			if routerIDs[service.RouterID] || cfg.ReservesRouterID(service.RouterID) {
				continue // The controller will assign it another router ID.
			}
			settings := cfg.VRRP
			settings.RouterID, routerIDs[service.RouterID] = service.RouterID, true
			local := in.serviceRouter(kindLocal, "vrrp.localRouterIDs", settings)
			local.Unfit = local.Unfit || !service.Served
			own, snat = &local, ipvs.KeepClient
		}
		for _, vip := range service.VIPs {
			id, seen := routerOf[vip]
			if seen && id != service.RouterID || !in.mayServe(vip) {
				continue
			}
			if !seen {
				routerOf[vip], own.VIPs = service.RouterID, append(own.VIPs, vip)
				d.traffic.VIPs = append(d.traffic.VIPs, ipvs.VIP{Addr: vip, SNAT: snat, Closed: true})
			}
			d.traffic.Servers = append(d.traffic.Servers, service.servers(cfg.Traffic, vip)...)
		}
		if own != &shared {
			d.routers = append(d.routers, *own)
		}
	}
	d.routers = append(d.routers, shared)

	// A VIP stays closed until keepalived has let go of it.
	for _, vip := range in.held {
		if _, wanted := routerOf[vip]; !wanted && !cfg.ControlPlane.HasVIP(vip) {
			d.traffic.VIPs = append(d.traffic.VIPs, ipvs.VIP{Addr: vip, SNAT: ipvs.KeepClient, Closed: true})
		}
	}
}

// servers returns the Service's ports on one of its VIPs.
func (s service) servers(traffic config.Traffic, vip netip.Addr) []ipvs.Server {
	var servers []ipvs.Server
	for _, port := range s.Ports {
		if port.Address.Addr() != vip {
			continue
		}
		server := ipvs.Server{
			Key:              port.Key,
			Backends:         port.Backends,
			Scheduler:        cmp.Or(s.Scheduler, traffic.Scheduler),
			Persistence:      s.Persistence,
			Restricted:       s.Restricted,
			Sources:          s.Sources,
			OnlyWithBackends: s.RouterID != 0,
			DrainTimeout:     traffic.TCPDrainTimeout,
		}
		if port.Protocol == ipvs.UDP {
			server.DrainTimeout = traffic.UDPDrainTimeout
		}
		servers = append(servers, server)
	}
	return servers
}
