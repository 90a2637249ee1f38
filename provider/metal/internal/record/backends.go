package record

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// Backends returns the sorted endpoints of a named port that should get new
// connections to a VIP: the ready ones, or if there are none, those that are
// terminating but still serve. If node is not empty, only its endpoints count.
func Backends(endpointSlices []*discoveryv1.EndpointSlice, vip netip.Addr, portName, node string) []netip.AddrPort {
	var ready, lastResort []netip.AddrPort
	for _, slice := range endpointSlices {
		at := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == portName && p.Port != nil
		})
		for _, endpoint := range slice.Endpoints {
			if at < 0 || len(endpoint.Addresses) == 0 || node != "" && ptr.Deref(endpoint.NodeName, "") != node {
				continue
			}
			addr, err := netip.ParseAddr(endpoint.Addresses[0])
			if err != nil || addr.Is4() != vip.Is4() || addr.Zone() != "" || addr == vip {
				continue
			}
			backend, conditions := netip.AddrPortFrom(addr, uint16(*slice.Ports[at].Port&0xffff)), endpoint.Conditions
			// publishNotReadyAddresses keeps an endpoint ready while it terminates.
			isReady, terminating := ptr.Deref(conditions.Ready, true), ptr.Deref(conditions.Terminating, false)
			switch {
			case isReady && !terminating:
				ready = append(ready, backend)
			case terminating && (isReady || ptr.Deref(conditions.Serving, true)):
				lastResort = append(lastResort, backend)
			}
		}
	}
	if len(ready) == 0 {
		ready = lastResort
	}
	slices.SortFunc(ready, netip.AddrPort.Compare)
	return slices.Compact(ready)
}

// ServiceOf returns the "namespace/name" of a slice's Service.
func ServiceOf(slice *discoveryv1.EndpointSlice) string {
	return slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
}
