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

type inputs struct {
	placement
	services     serviceState
	planeServers []ipvs.Server
	// held is the VIPs that keepalived has been given so far.
	held []netip.Addr
}

type desired struct {
	traffic ipvs.Desired
	routers []router
}

type router struct {
	vrrp.Instance
	// balanced says that the instance's VIPs are of no use without IPVS.
	balanced bool
}

// instances returns the VRRP instances that the state of the kernel allows.
func (d desired) instances(kernel ipvs.Report, held []netip.Addr) []vrrp.Instance {
	instances := make([]vrrp.Instance, len(d.routers))
	for i, r := range d.routers {
		r.Unfit = r.Unfit || r.balanced && !kernel.Serving
		if r.balanced && !kernel.Filtered {
			// A VIP that the filter lacks would expose the node's own ports.
			r.VIPs = slices.DeleteFunc(slices.Clone(r.VIPs), func(vip netip.Addr) bool { return !slices.Contains(held, vip) })
		}
		instances[i] = r.Instance
	}
	return instances
}

func newRouter(kind string, settings config.Router, link vrrp.Link) router {
	return router{Instance: vrrp.Instance{
		Name: fmt.Sprintf("%s_%d", kind, settings.RouterID), RouterID: settings.RouterID, AdvertInterval: settings.AdvertInterval, Link: link,
	}}
}

func desire(in inputs) desired {
	d := desired{traffic: ipvs.Desired{Servers: slices.Clone(in.planeServers)}}
	for i, instance := range in.cfg.ControlPlane.Instances {
		r := newRouter("control_plane", instance.Router, in.planeLinks[i])
		r.VIPs = instance.VirtualIPs
		for _, vip := range r.VIPs {
			if slices.ContainsFunc(in.planeServers, func(s ipvs.Server) bool { return s.Address.Addr() == vip }) {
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
		d.traffic.Sync = ipvs.SyncGroup{Interface: in.serviceLink.Name, ID: cfg.VRRP.RouterID, IPv6: in.serviceLink.IPv6}
	}
	// The shared instance exists even without a VIP, so that the first finds a master.
	shared := newRouter("services", cfg.VRRP, in.serviceLink)
	shared.balanced = true
	routerOf, routerIDs := map[netip.Addr]uint8{}, map[uint8]bool{}
	for _, service := range in.services.Services {
		own, snat := &shared, cfg.Traffic.SNAT
		if service.RouterID != 0 {
			if routerIDs[service.RouterID] || cfg.ReservesRouterID(service.RouterID) {
				continue // The controller is about to give it another.
			}
			settings := cfg.VRRP
			settings.RouterID, routerIDs[service.RouterID] = service.RouterID, true
			local := newRouter("local", settings, in.serviceLink)
			local.balanced, local.Unfit, own, snat = true, !service.Served, &local, ipvs.KeepClient
		}
		for _, vip := range service.VIPs {
			id, seen := routerOf[vip]
			if seen && id != service.RouterID || cfg.ControlPlane.HasVIP(vip) || in.serviceLink.Owns(vip) {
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
			Key: port.Key, Backends: port.Backends, Scheduler: cmp.Or(s.Scheduler, traffic.Scheduler), Persistence: s.Persistence,
			Restricted: s.Restricted, Sources: s.Sources, OnlyWithBackends: s.RouterID != 0, DrainTimeout: traffic.TCPDrainTimeout,
		}
		if port.Protocol == ipvs.UDP {
			server.DrainTimeout = traffic.UDPDrainTimeout
		}
		servers = append(servers, server)
	}
	return servers
}
