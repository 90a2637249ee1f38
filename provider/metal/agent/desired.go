package agent

import (
	"cmp"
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
	// findSegment returns the link of an interface that pools name, if this node has it. marks are their packet marks.
	findSegment func(name string) (vrrp.Link, bool)
	marks       map[string]uint32
	// favoured names the groups whose favourite director this is.
	favoured []string
	// takesOver has the node hold the standby VIPs too.
	takesOver bool
}

type desired struct {
	traffic dataplane.Desired
	routers []router
	// standby and offSegment hold the VIPs that wait for a takeover, by whether the node has their segment.
	standby    []standbyVIP
	offSegment []netip.Addr
	announced  []announcedVIP
}

// A router is a group of VIPs that move together: one VRRP instance on one segment.
type router struct {
	vrrp.Instance
	// balanced says that the instance's VIPs are of no use without the data plane.
	balanced bool
	// replicated says that other directors can take their connections over.
	replicated bool
	// masqueraded says that a VIP has snat: node, so that its connections end if the group moves.
	masqueraded bool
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

// mayServe reports whether an address in a Service's status can be a VIP of a group, which may be nil.
func (in inputs) mayServe(vip netip.Addr, group *router, standby bool) bool {
	if in.cfg.ControlPlane.HasVIP(vip) || in.serviceLink.Owns(vip) || in.nodeAddresses[vip] {
		return false
	}
	if group != nil && group.Link.Owns(vip) {
		return false
	}
	// keepalived does not get these, so its file cannot confirm them.
	if group == nil || standby {
		return true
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
	shared, ownGroups := newSharedGroups(in), map[uint8]bool{}
	places := make(map[netip.Addr]vipPlace, len(in.services.Services))
	for _, service := range in.services.Services {
		switch {
		case service.RouterID == 0:
			d.addService(in, service, shared.get(service.Interface, service.Group), places)
		case !ownGroups[service.RouterID] && !cfg.ReservesRouterID(service.RouterID):
			// Otherwise the controller will assign it another router ID.
			group := in.ownRouter(service, service.policyOn(cfg.Traffic.DataPlane))
			d.addService(in, service, group, places)
			ownGroups[service.RouterID], d.routers = true, append(d.routers, *group)
		}
	}
	for _, group := range shared.order {
		d.routers = append(d.routers, *group)
	}
	d.addSegments(in)

	// A VIP stays closed until keepalived has let go of it.
	for _, vip := range in.held {
		if _, wanted := places[vip]; !wanted && !cfg.ControlPlane.HasVIP(vip) {
			d.traffic.VIPs = append(d.traffic.VIPs, ipvs.VIP{Addr: vip, SNAT: ipvs.KeepClient, Closed: true})
		}
	}
}

// vipPlace is a VIP's group, which is nil if the node lacks its segment, and its index in the data plane's list.
type vipPlace struct {
	group *router
	index int
}

// addService gives a node that lacks a VIP's segment the rules too, so that its own processes reach the Service.
func (d *desired) addService(in inputs, s service, group *router, places map[netip.Addr]vipPlace) {
	policy := s.policyOn(in.cfg.Traffic.DataPlane)
	for _, vip := range s.VIPs {
		at, seen := places[vip]
		// A VIP that keepalived has been given stays, because the record lags behind a takeover.
		standby := s.Standby && !in.takesOver && !slices.Contains(in.held, vip)
		if seen && at.group != group || !in.mayServe(vip, group, standby) {
			continue
		}
		if !seen {
			at = vipPlace{group, len(d.traffic.VIPs)}
			places[vip] = at
			d.traffic.VIPs = append(d.traffic.VIPs, ipvs.VIP{Addr: vip, SNAT: ipvs.KeepClient, Closed: true})
		}
		pool := in.cfg.PoolOfVIP(vip, s.Pool)
		snat := cmp.Or(pool.SNAT, in.cfg.Traffic.SNAT)
		if policy == record.PolicyCluster {
			d.traffic.VIPs[at.index].SNAT = snat
		}
		d.traffic.Servers = in.appendServers(d.traffic.Servers, s, policy, vip, snat)
		d.addRelay(in, s, vip)

		if standby {
			d.addStandby(vip, group, s.Served && pool.Announce != config.BGP)
			continue
		}
		announced := announcedVIP{addr: vip, service: s.Name}
		if group != nil {
			announced.group = group.Name
			group.masqueraded = group.masqueraded || policy == record.PolicyCluster && snat == ipvs.ToNode
			if !seen || !slices.Contains(group.VIPs, vip) {
				group.VIPs = append(group.VIPs, vip)
			}
		}
		if pool.Announce == config.BGP {
			announced.pool = new(pool)
			d.announced = append(d.announced, announced)
		}
	}
}

func (d *desired) addStandby(vip netip.Addr, group *router, expected bool) {
	if group == nil {
		d.offSegment = append(d.offSegment, vip)
	} else {
		d.standby = append(d.standby, standbyVIP{addr: vip, link: group.Link.Name, expected: expected})
	}
}

// addRelay lets the first of the Services on an address name its former node.
func (d *desired) addRelay(in inputs, s service, vip netip.Addr) {
	ofVIP := func(r dataplane.Relay) bool { return r.VIP == vip }
	if s.FormerNode == "" || slices.ContainsFunc(d.traffic.Relays, ofVIP) {
		return
	}
	if node, reachable := in.findNode(s.FormerNode, vip); reachable {
		d.traffic.Relays = append(d.traffic.Relays, dataplane.Relay{VIP: vip, Node: node})
	}
}

func (d *desired) addSegments(in inputs) {
	for _, configured := range in.cfg.Segments() {
		segment := dataplane.Segment{Interface: configured.Interface, Mark: in.marks[configured.Interface]}
		for _, r := range d.routers {
			if r.Link.Name == segment.Interface && r.replicated {
				segment.VIPs = append(segment.VIPs, r.VIPs...)
			}
		}
		d.traffic.Segments = append(d.traffic.Segments, segment)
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
	servers []dataplane.Server, s service, policy record.Policy, vip netip.Addr, snat ipvs.SNAT,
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
		server := dataplane.Server{SNAT: snat, Standby: port.Standby, Server: ipvs.Server{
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
