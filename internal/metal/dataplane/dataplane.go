// Package dataplane is what a director's two data planes have in common: the
// state that is wanted of them, their reports, and the switch from one to the other.
package dataplane

import (
	"context"
	"net/netip"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// Kind names a data plane.
type Kind string

// The data planes.
const (
	IPVS     Kind = "ipvs"
	Nftables Kind = "nftables"
)

// Schedulers lists the schedulers that a plane has.
func (k Kind) Schedulers() []ipvs.Scheduler {
	if k == Nftables {
		// The others count each destination's connections, which nftables cannot.
		return []ipvs.Scheduler{ipvs.Maglev, "rr", "wrr", "sh"}
	}
	return ipvs.Schedulers()
}

// Plane keeps the kernel as it is wanted. It is not safe for concurrent use.
type Plane interface {
	// Sync takes the kernel one step towards what is wanted. Call it often: that also ends drains and repairs damage.
	// The plane may keep the slices in want, so the caller must not change them afterwards.
	Sync(ctx context.Context, want Desired) (Report, error)
	// Close leaves the kernel serving.
	Close() error
}

// Phase is a plane's part in a switch of planes.
type Phase int

// The phases.
const (
	// Alone is the only plane on the host.
	Alone Phase = iota
	// Arriving takes new connections, and leaves open ones to the other plane.
	Arriving
	// Leaving takes no new connection, and carries those that it has.
	Leaving
)

// Desired is everything that a director should have.
type Desired struct {
	Servers []Server
	VIPs    []ipvs.VIP
	// Interface is the one on the VIPs' segment.
	Interface string
	// Segments and Relays are for nftables alone. Segments are those that pools name.
	Segments []Segment
	Relays   []Relay
	// Sync is for IPVS, and zero for no connection sync.
	Sync  ipvs.SyncGroup
	Phase Phase
}

// Segment is an interface with VIPs.
type Segment struct {
	Interface string
	// Mark chooses the routing table for the VIPs' replies. It is 0 for the main one.
	Mark uint32
	VIPs []netip.Addr
}

// Relay names the node that has the connections which were open when a VIP was taken over from another load balancer.
type Relay struct {
	VIP  netip.Addr
	Node Node
}

// Server is one port of a VIP. IPVS reads only the embedded part.
type Server struct {
	ipvs.Server
	// SNAT can differ from the VIP's, where Services with different policies share it.
	SNAT ipvs.SNAT
	// Forwarded sends packets unchanged to one of Nodes. Backends are then the pods on this node.
	Forwarded bool
	// Nodes is sorted, and has the address of this node too if that has a pod.
	Nodes []Node
	// Standby holds the pods, or the nodes with port 0, that get no new connection but may have open ones.
	Standby []netip.AddrPort
}

// Node is a node that has a pod.
type Node struct {
	Addr netip.Addr
	// Self says that it is this director.
	Self bool
}

// Report is what a sync observed. The fields about sync daemons and kube-proxy are for IPVS alone.
type Report struct {
	ipvs.Report
	// Idle says that a leaving plane has no connection left.
	Idle bool
	// Limitation says what the plane cannot do on this host, although it serves.
	Limitation error
	// Usage is zero for IPVS.
	Usage Usage
}

// Usage is how full the kernel's tables are.
type Usage struct {
	ConntrackEntries, ConntrackLimit int
	// SNATPorts is the largest share of a VIP's ports that is in use towards one back end.
	SNATPorts float64
}
