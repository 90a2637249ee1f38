package agent

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/holdfast-lb/holdfast/internal/metal/routing"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

// segmentsTTL is how long the interfaces' subnets and routes are taken to stay as they are.
const segmentsTTL = 5 * time.Second

// segments finds the interfaces that pools name, and keeps their routing tables. It is for the traffic loop alone.
type segments struct {
	status *agentStatus
	links  linkCache
	tables routing.Tables

	placed placement
	node   labels.Set
	held   []netip.Addr
	// missing holds the interfaces that this pass has asked for in vain.
	missing map[string]error
	marks   map[string]uint32
	// syncedFor is the configuration of the last sync. hasTables is false once that left none.
	syncedFor *config.Config
	syncedAt  time.Time
	hasTables bool
}

func newSegments(opts Options, status *agentStatus, links linkCache) *segments {
	return &segments{status: status, links: links, hasTables: true, tables: routing.Tables{
		SysctlDir: opts.SysctlDir, OnStep: func(step routing.Step) { status.applied(summarise(step)) },
	}}
}

// follow starts a pass. node is the labels of this director's Node.
func (s *segments) follow(placed placement, node labels.Set, held []netip.Addr, now time.Time) {
	fresh := placed.cfg == s.syncedFor && maps.Equal(node, s.node) && now.Sub(s.syncedAt) < segmentsTTL
	s.placed, s.node, s.held, s.missing = placed, node, held, map[string]error{}
	if placed.serviceLink.Name == "" || fresh {
		return
	}
	s.syncedFor, s.syncedAt = placed.cfg, now
	s.status.setWarning(componentPools, s.unreachablePools())
	var wanted []routing.Segment
	for _, segment := range placed.cfg.Segments() {
		if _, found := s.find(segment.Interface); found && len(segment.Gateways) > 0 {
			wanted = append(wanted, routing.Segment{
				Interface: segment.Interface, Subnets: subnetsOf(segment.Interface), Gateways: segment.Gateways,
			})
		}
	}
	if len(wanted) > 0 || s.hasTables {
		var err error
		s.marks, err = s.tables.Sync(wanted)
		s.hasTables = len(wanted) > 0 || err != nil
		s.status.setWarning(componentRouting, err)
	}
}

// find returns a segment's link, if this director has it. The empty name stands for vrrp.interface.
func (s *segments) find(name string) (vrrp.Link, bool) {
	if name == "" || name == s.placed.serviceLink.Name {
		if !s.selected(name) {
			s.missing[name] = fmt.Errorf("the directors of the pools on %s are ignored, because it is vrrp.interface",
				name)
		}
		return s.placed.serviceLink, true
	}
	if !s.selected(name) {
		return vrrp.Link{}, false
	}
	link, err := s.links.find(config.Router{Interface: name, IPFamily: s.placed.cfg.VRRP.IPFamily}, nil, s.held)
	if err != nil {
		s.missing[name] = fmt.Errorf("this node holds no VIP on %s: %w", name, err)
	}
	return link, err == nil
}

func (s *segments) selected(name string) bool {
	for _, segment := range s.placed.cfg.Segments() {
		if segment.Interface == name {
			return segment.Directors.Matches(s.node)
		}
	}
	return true
}

// missingError names the segments that this pass has found missing.
func (s *segments) missingError() error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(s.missing)) {
		errs = append(errs, s.missing[name])
	}
	return errors.Join(errs...)
}

// unreachablePools names the pools whose addresses no neighbour would ask for.
func (s *segments) unreachablePools() error {
	var errs []error
	subnets := map[string]*netipx.IPSet{}
	for _, pool := range s.placed.cfg.Pools {
		link, found := s.find(pool.Segment.Interface)
		if !found || pool.Announce == config.BGP {
			continue
		}
		if subnets[link.Name] == nil {
			var builder netipx.IPSetBuilder
			for _, subnet := range subnetsOf(link.Name) {
				builder.AddPrefix(subnet)
			}
			subnets[link.Name], _ = builder.IPSet() // The kernel's prefixes are valid.
		}
		outside := slices.DeleteFunc(slices.Clone(pool.Ranges), subnets[link.Name].ContainsRange)
		if len(outside) > 0 {
			errs = append(errs, fmt.Errorf("pool %s has %s, outside the subnets of %s: unless a router sends that "+
				"there, give the pool its interface, or announce: bgp", pool.Name, listOf(outside), link.Name))
		}
	}
	return errors.Join(errs...)
}

// subnetsOf leaves out single addresses, as VIPs are.
func subnetsOf(link string) (subnets []netip.Prefix) {
	device, err := net.InterfaceByName(link)
	if err != nil {
		return nil
	}
	addresses, _ := device.Addrs() // An interface that has gone has none.
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address.String())
		if err == nil && !prefix.IsSingleIP() && prefix.Addr().IsGlobalUnicast() &&
			!slices.Contains(subnets, prefix.Masked()) {
			subnets = append(subnets, prefix.Masked())
		}
	}
	return subnets
}
