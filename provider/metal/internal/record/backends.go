package record

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// Endpoint is a pod's port.
type Endpoint struct {
	Address netip.AddrPort
	Node    string
}

// Endpoints returns the endpoints of a named port in a VIP's family. The serving ones should get new connections:
// those that are ready, or if there are none, those that are terminating but still serve. The others may
// have open connections. If node is not empty, only its endpoints count.
func Endpoints(
	endpointSlices []*discoveryv1.EndpointSlice, vip netip.Addr, portName, node string,
) (serving, others []Endpoint) {
	var lastResort []Endpoint
	for _, slice := range endpointSlices {
		at := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == portName && p.Port != nil
		})
		for _, endpoint := range slice.Endpoints {
			on := ptr.Deref(endpoint.NodeName, "")
			if at < 0 || len(endpoint.Addresses) == 0 || node != "" && on != node {
				continue
			}
			addr, err := netip.ParseAddr(endpoint.Addresses[0])
			if err != nil || addr.Is4() != vip.Is4() || addr.Zone() != "" || addr == vip {
				continue
			}
			found := Endpoint{netip.AddrPortFrom(addr, uint16(*slice.Ports[at].Port&0xffff)), on}
			conditions := endpoint.Conditions
			// publishNotReadyAddresses keeps an endpoint ready while it terminates.
			isReady, terminating := ptr.Deref(conditions.Ready, true), ptr.Deref(conditions.Terminating, false)
			switch {
			case isReady && !terminating:
				serving = append(serving, found)
			case terminating && (isReady || ptr.Deref(conditions.Serving, true)):
				lastResort = append(lastResort, found)
			default:
				others = append(others, found)
			}
		}
	}
	if len(serving) == 0 {
		return lastResort, others
	}
	return serving, append(others, lastResort...)
}

// Backends returns the addresses of the serving Endpoints.
func Backends(endpointSlices []*discoveryv1.EndpointSlice, vip netip.Addr, portName, node string) []netip.AddrPort {
	serving, _ := Endpoints(endpointSlices, vip, portName, node)
	return Addresses(serving)
}

// Addresses returns the endpoints' addresses, sorted and each once.
func Addresses(endpoints []Endpoint) []netip.AddrPort {
	var addresses []netip.AddrPort
	for _, endpoint := range endpoints {
		addresses = append(addresses, endpoint.Address)
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return slices.Compact(addresses)
}

// Nodes returns the names of the endpoints' nodes, sorted and each once.
func Nodes(endpoints []Endpoint) []string {
	var names []string
	for _, endpoint := range endpoints {
		if endpoint.Node != "" {
			names = append(names, endpoint.Node)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ServiceOf returns the "namespace/name" of a slice's Service.
func ServiceOf(slice *discoveryv1.EndpointSlice) string {
	return slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
}
