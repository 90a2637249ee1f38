package agent

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// routesTTL is how long the routes to the nodes are taken to stay as they are.
const routesTTL = 10 * time.Second

// knownNeighbours is what the data plane nftables needs of the other machines. Its JSON is a state
// file, so that forwarding and replication go on after a restart without the API server.
type knownNeighbours struct {
	// Nodes has the Nodes' addresses by name.
	Nodes map[string][]netip.Addr `json:"nodes,omitempty"`
	// Peers are the other directors' addresses for replication.
	Peers []netip.AddrPort `json:"peers,omitempty"`
	// Labels are those of this director's Node, and Favoured names the groups whose favourite it is.
	Labels   labels.Set `json:"labels,omitempty"`
	Favoured []string   `json:"favoured,omitempty"`
}

func neighboursFile(runDir string) stateFile[knownNeighbours] {
	return stateFile[knownNeighbours]{path: filepath.Join(runDir, "neighbours.json")}
}

type nodeInFamily struct {
	name string
	ipv4 bool
}

// nodeRoute is a node's address on the segment, or why it has none.
type nodeRoute struct {
	node dataplane.Node
	err  error
}

// neighbours finds the nodes and the other directors. Its methods are for the traffic loop alone.
type neighbours struct {
	self   string
	status *agentStatus
	file   stateFile[knownNeighbours]
	known  knownNeighbours
	saved  bool
	// isOnLink reports whether an address is reached through an interface without a gateway.
	isOnLink func(link string, addr netip.Addr) bool

	link       string
	routes     map[nodeInFamily]nodeRoute
	routesRead time.Time
}

func newNeighbours(opts Options, status *agentStatus) *neighbours {
	n := &neighbours{
		self: opts.NodeName, status: status, file: neighboursFile(opts.RunDir), isOnLink: isOnLink,
		routes: map[nodeInFamily]nodeRoute{},
	}
	var err error
	n.known, n.saved, err = n.file.load()
	status.lostState(err)
	return n
}

// follow takes from the cluster what it has said so far.
func (n *neighbours) follow(view clusterView, placed placement, now time.Time) {
	next := n.known
	if view.addressesOf != nil {
		next.Nodes = view.addressesOf
	}
	if view.leasesSynced {
		next.Peers = nil
		for _, peer := range view.peers {
			if peer.Replication.IsValid() {
				next.Peers = append(next.Peers, peer.Replication)
			}
		}
	}
	if view.node != nil {
		next.Labels = view.node.Labels
	}
	if groups, known := view.favoured(placed.cfg, now); known {
		next.Favoured = groups
	}
	changed := !reflect.DeepEqual(next, n.known)
	if changed || n.link != placed.serviceLink.Name || now.Sub(n.routesRead) >= routesTTL {
		clear(n.routes)
		n.link, n.routesRead = placed.serviceLink.Name, now
	}
	n.known, n.saved = next, n.saved && !changed
	if !n.saved && n.link != "" && placed.cfg.Traffic.DataPlane == dataplane.Nftables {
		err := n.file.save(next)
		n.saved = err == nil
		n.status.setWarning(componentNeighbours, err)
	}
}

func (n *neighbours) peers() []netip.AddrPort { return n.known.Peers }

// find returns a node's address on the segment, in a VIP's family.
func (n *neighbours) find(name string, vip netip.Addr) (dataplane.Node, bool) {
	key := nodeInFamily{name, vip.Is4()}
	route, known := n.routes[key]
	if !known {
		route = n.route(key)
		n.routes[key] = route
	}
	return route.node, route.err == nil
}

func (n *neighbours) route(to nodeInFamily) nodeRoute {
	for _, addr := range n.known.Nodes[to.name] {
		if addr.Is4() == to.ipv4 && n.isOnLink(n.link, addr) {
			return nodeRoute{node: dataplane.Node{Addr: addr, Self: to.name == n.self}}
		}
	}
	family := "IPv6"
	if to.ipv4 {
		family = "IPv4"
	}
	return nodeRoute{err: fmt.Errorf("the Node %s reports no %s address on the segment of %s, "+
		"so its pods get no traffic of Services with policy Local", to.name, family, n.link)}
}

// isOnLink also holds for the interface's own addresses.
func isOnLink(link string, addr netip.Addr) bool {
	device, err := net.InterfaceByName(link)
	if err != nil {
		return false
	}
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil || len(routes) == 0 || routes[0].Gw != nil {
		return false
	}
	return routes[0].LinkIndex == device.Index || slices.Contains(addressesOn(device), addr)
}

func addressesOn(device *net.Interface) []netip.Addr {
	found, _ := device.Addrs() // An interface that has gone has none.
	var addresses []netip.Addr
	for _, address := range found {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

// unreachableError names the nodes that were asked for, and have no address on the segment.
func (n *neighbours) unreachableError() error {
	lines := map[string]error{}
	for _, route := range n.routes {
		if route.err != nil {
			lines[route.err.Error()] = route.err
		}
	}
	var errs []error
	for _, line := range slices.Sorted(maps.Keys(lines))[:min(len(lines), maxListed)] {
		errs = append(errs, lines[line])
	}
	return errors.Join(errs...)
}

// unreachableNodes returns, by Service, the nodes that are not on the segment or do not answer there.
func (n *neighbours) unreachableNodes(
	services []service, plane dataplane.Kind, kernel ipvs.Report,
) map[string][]string {
	var found map[string][]string
	for _, s := range services {
		if s.policyOn(plane) != record.PolicyLocal || len(found) == maxPublished {
			continue
		}
		var names []string
		for _, port := range s.Ports {
			for _, name := range port.Nodes {
				node, reachable := n.find(name, port.Address.Addr())
				if !reachable || slices.Contains(kernel.Unanswered[port.Key], netip.AddrPortFrom(node.Addr, 0)) {
					names = append(names, name)
				}
			}
		}
		if names = slices.Compact(slices.Sorted(slices.Values(names))); len(names) > 0 {
			if found == nil {
				found = map[string][]string{}
			}
			found[s.Name] = names[:min(len(names), maxListed)]
		}
	}
	return found
}
