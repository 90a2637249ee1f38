package record

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
)

// The comments on these constants are the source of the reference in docs/.
const (
	// AnnotationHandover makes a director give up its VIPs until the annotation is
	// removed. With `true` it keeps those that no other director can serve; with `force` it keeps none.
	AnnotationHandover = "holdfast-lb.io/handover"
)

// NodeAddresses returns the addresses that the Nodes report as their own.
func NodeAddresses(nodes []*v1.Node) map[netip.Addr]bool {
	addresses := map[netip.Addr]bool{}
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			if addr, err := netip.ParseAddr(address.Address); err == nil {
				addresses[addr.Unmap()] = true
			}
		}
	}
	return addresses
}
