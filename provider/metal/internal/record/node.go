package record

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// The comments on these constants are the source of the reference in docs/.
const (
	// AnnotationHandover makes a director give up its VIPs until the annotation is
	// removed. With `true` it keeps those that no other director can serve; with `force` it keeps none.
	AnnotationHandover = "holdfast-lb.io/handover"
	// AnnotationRebalance makes a director, while it is `true`, hand each group of VIPs
	// to that group's favourite director. `holdfast rebalance` sets and removes it.
	AnnotationRebalance = "holdfast-lb.io/rebalance"
	// AnnotationTakeOver makes a director, while it is `true`, hold the addresses that another load
	// balancer assigned, even if another host answers there. `holdfast takeover` sets and removes it.
	AnnotationTakeOver = "holdfast-lb.io/take-over"
)

// NodeAddresses returns the addresses that the Nodes report as their own. A kubelet
// can report a VIP that its node holds, so those of a director's own report are left out.
func NodeAddresses(nodes []*v1.Node, directors []Report) map[netip.Addr]bool {
	vips := map[string][]netip.Addr{}
	for _, director := range directors {
		for _, instance := range director.Instances {
			vips[director.Node] = append(vips[director.Node], instance.VIPs...)
		}
	}
	addresses := map[netip.Addr]bool{}
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			if addr, err := netip.ParseAddr(address.Address); err == nil && !slices.Contains(vips[node.Name], addr) {
				addresses[addr.Unmap()] = true
			}
		}
	}
	return addresses
}
