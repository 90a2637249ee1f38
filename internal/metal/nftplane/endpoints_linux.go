package nftplane

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// formerFor is how long a back end without flows counts as a former one. Another director may be that far behind.
const formerFor = time.Minute

// destination is a back end of a virtual server: a pod, or a node with port 0.
type destination struct {
	server  ipvs.Key
	backend netip.AddrPort
}

// drain is a back end that gets no new flow.
type drain struct {
	// since is when it was removed, and seen when it last had a flow.
	since, seen time.Time
	// counted says that its flows have been counted since it was removed.
	counted bool
	flows   int
}

// endpoints is which back ends the virtual servers have, and have had. The
// sync, the census and replication share it, and hold mu while they use it.
type endpoints struct {
	mu      sync.Mutex
	servers map[ipvs.Key]*dataplane.Server
	vips    []ipvs.VIP
	// forwarding says that some server is forwarded. Only those make pins.
	forwarding bool
	drains     map[destination]drain
	// removed holds the servers that are gone, until their flows are.
	removed map[ipvs.Key]bool
}

func newEndpoints() *endpoints {
	return &endpoints{
		servers: map[ipvs.Key]*dataplane.Server{}, drains: map[destination]drain{}, removed: map[ipvs.Key]bool{},
	}
}

// targets returns what gets a server's new flows.
func targets(server *dataplane.Server) []netip.AddrPort {
	if !server.Forwarded {
		return server.Backends
	}
	nodes := make([]netip.AddrPort, len(server.Nodes))
	for i, node := range server.Nodes {
		nodes[i] = netip.AddrPortFrom(node.Addr, 0)
	}
	return nodes
}

func isTarget(server *dataplane.Server, backend netip.AddrPort) bool {
	if !server.Forwarded {
		return slices.Contains(server.Backends, backend)
	}
	return backend.Port() == 0 &&
		slices.ContainsFunc(server.Nodes, func(node dataplane.Node) bool { return node.Addr == backend.Addr() })
}

// update takes note of the wanted servers, and starts a drain for each back end that they have lost.
func (e *endpoints) update(want dataplane.Desired, now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	servers := make(map[ipvs.Key]*dataplane.Server, len(want.Servers))
	e.forwarding = false
	for i := range want.Servers {
		server := &want.Servers[i]
		servers[server.Key] = server
		e.forwarding = e.forwarding || server.Forwarded
		delete(e.removed, server.Key)
		if old := e.servers[server.Key]; old != nil && !sameRules(old, server) {
			for _, backend := range targets(old) {
				e.drains[destination{server.Key, backend}] = drain{since: now, seen: now}
			}
		}
	}
	for key := range e.servers {
		if servers[key] == nil {
			e.removed[key] = true
		}
	}
	e.servers, e.vips = servers, want.VIPs
	for at := range e.drains {
		if server := servers[at.server]; server == nil || isTarget(server, at.backend) {
			delete(e.drains, at)
		}
	}
}

func (e *endpoints) makesPins() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.forwarding
}

// decided returns the servers with the former back ends in place of those that are undecided.
// It reports whether there is one whose former back ends are not known.
func (e *endpoints) decided(servers []dataplane.Server) (result []dataplane.Server, unknown bool) {
	if !slices.ContainsFunc(servers, func(s dataplane.Server) bool { return s.Undecided }) {
		return servers, false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	result = slices.Clone(servers)
	for i := range result {
		switch old := e.servers[result[i].Key]; {
		case !result[i].Undecided:
		case old == nil || old.Undecided:
			unknown = true
		default:
			result[i].Backends, result[i].Undecided = old.Backends, false
		}
	}
	return result, unknown
}

// replicated returns a flow's server if that keeps such flows, and they can outlast a failover. The caller holds mu.
func (e *endpoints) replicated(f flow.Flow) *dataplane.Server {
	server := e.servers[keyOf(f.ID)]
	if server == nil || server.Forwarded != f.Pin || !f.Pin && server.SNAT != ipvs.ToVIP {
		return nil
	}
	return server
}

// admits reports whether a flow leads from one of our ports to what is, or lately was, one of its back ends.
func (e *endpoints) admits(f flow.Flow) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	server := e.replicated(f)
	if server == nil {
		return false
	}
	_, former := e.drains[destination{server.Key, f.Backend}]
	known := former || isTarget(server, f.Backend) || slices.Contains(server.Standby, f.Backend)
	return f.State == flow.Closed || known && f.Pin == (f.Backend.Port() == 0)
}
