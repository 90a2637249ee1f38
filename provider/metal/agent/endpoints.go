package agent

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// endpoints holds one Service's EndpointSlices. The Service and its slices are
// updated separately, so after an edit their port names can differ for a while.
type endpoints struct {
	service *v1.Service
	slices  []*discoveryv1.EndpointSlice
	// onlyOn is a node's name, or empty for all.
	onlyOn string
}

func (e endpoints) portNames() []string {
	var names []string
	for _, slice := range e.slices {
		for _, port := range slice.Ports {
			if name := ptr.Deref(port.Name, ""); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// serve reports whether any endpoint serves in a VIP's family, on whatever port.
func (e endpoints) serve(vip netip.Addr) bool {
	return slices.ContainsFunc(e.portNames(), func(name string) bool {
		return len(record.Backends(e.slices, vip, name, e.onlyOn)) > 0
	})
}

// backends returns a port's back ends. It keeps a former back end that is still listed under
// a port name that the Service no longer has, so that renaming a port refuses no connection.
func (e endpoints) backends(vip netip.Addr, portName string, former []netip.AddrPort) []netip.AddrPort {
	backends := record.Backends(e.slices, vip, portName, e.onlyOn)
	for _, name := range e.portNames() {
		if slices.ContainsFunc(e.service.Spec.Ports, func(port v1.ServicePort) bool { return port.Name == name }) {
			continue
		}
		for _, backend := range record.Backends(e.slices, vip, name, e.onlyOn) {
			if slices.Contains(former, backend) {
				backends = append(backends, backend)
			}
		}
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return slices.Compact(backends)
}

func (e endpoints) port(key ipvs.Key, name string, former servicePort) servicePort {
	_, others := record.Endpoints(e.slices, key.Address.Addr(), name, e.onlyOn)
	return servicePort{
		Key: key, Backends: e.backends(key.Address.Addr(), name, former.Backends), Standby: record.Addresses(others),
	}
}

// addNodes adds to a port what forwarding needs. While the slices lack its name, it keeps its former nodes.
func (e endpoints) addNodes(port *servicePort, name, ownNode string, former servicePort) {
	vip := port.Address.Addr()
	e.onlyOn = ""
	serving, others := record.Endpoints(e.slices, vip, name, "")
	port.Nodes, port.StandbyNodes = record.Nodes(serving), record.Nodes(others)
	if !slices.Contains(e.portNames(), name) && e.serve(vip) {
		port.Nodes = former.Nodes
	}
	e.onlyOn = ownNode
	port.OwnBackends = e.backends(vip, name, former.OwnBackends)
}
