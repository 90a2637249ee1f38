// Package nftplane is the data plane that needs only nftables and conntrack.
//
// For policy Cluster it picks a pod for a connection's first packet, with DNAT to the pod and SNAT to the VIP.
// Conntrack then carries the connection, so taking an endpoint out of the rules is the whole drain. For policy Local it
// forwards packets unchanged to a node. Conntrack would see only one direction of those, so a timed map pins them.
package nftplane

import "github.com/holdfast-lb/holdfast/loadbalancer"

// Step is one change to the kernel.
type Step = loadbalancer.Step[struct{}]

// Options configures a Plane.
type Options struct {
	// Dir is the run folder, whose last element names the tables.
	Dir string
	// SysctlDir is /proc/sys/net, or a writable mount of it.
	SysctlDir string
	// OnStep is called after each applied step, possibly concurrently.
	OnStep func(Step)
}
