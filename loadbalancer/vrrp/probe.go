package vrrp

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// Probe returns those of the addresses for which another host has answered, by ARP
// or neighbour discovery, since the last call. It has the kernel ask again for the next.
func Probe(link string, addresses []netip.Addr) ([]netip.Addr, error) {
	answered, err := answering(link, addresses)
	if err == nil {
		err = forgetNeighbours(link, addresses)
	}
	if err == nil {
		_, err = answering(link, addresses)
	}
	return answered, err
}

func anyAnswers(link string, addresses []netip.Addr) (bool, error) {
	answered, err := answering(link, addresses)
	return len(answered) > 0, err
}

// routed reports whether another director is behind a router, where no probe for its VIPs reaches it.
func (i configured) routed() bool {
	return slices.ContainsFunc(i.peers, func(peer netip.Addr) bool {
		routes, err := netlink.RouteGet(peer.AsSlice())
		return err == nil && len(routes) > 0 && routes[0].Gw != nil
	})
}
