// Package routing gives each segment that has a gateway a routing table,
// and a rule that sends the packets with the segment's mark there.
package routing

import (
	"net/netip"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// MarkMask covers the bits of the packet mark that choose a segment. kube-proxy, Calico and Cilium use higher ones.
const MarkMask = 0x3f

// Segment is an interface with a gateway.
type Segment struct {
	Interface string
	// Subnets are reached without a gateway.
	Subnets  []netip.Prefix
	Gateways []netip.Addr
}

// Step is one change to the kernel.
type Step = loadbalancer.Step[struct{}]

// Tables are this host's. They are not safe for concurrent use.
type Tables struct {
	// SysctlDir is /proc/sys/net, or a writable mount of it.
	SysctlDir string
	OnStep    func(Step)
	// marks outlasts an interface's going down, which deletes its routes.
	marks map[string]uint32
}
