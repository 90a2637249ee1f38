package fake

import (
	"net/netip"
	"slices"

	"google.golang.org/api/compute/v1"
)

// An ipSpace is where an IP is unique. Each network has its own private IPs. The
// zero value, for external IPs and resources loaded without a network, overlaps all.
type ipSpace struct{ network, subnetwork ref }

func (s ipSpace) overlaps(other ipSpace) bool {
	return s == ipSpace{} || other == ipSpace{} ||
		(s.network != "" && s.network == other.network) || (s.subnetwork != "" && s.subnetwork == other.subnetwork)
}

func (w *world) spaceOf(network, subnetwork string) ipSpace {
	if known := w.subnetworks.get(refOf(subnetwork)); known != nil && network == "" {
		network = known.Network
	}
	return ipSpace{network: refOf(network), subnetwork: refOf(subnetwork)}
}

func (w *world) addressSpace(a *compute.Address) ipSpace { return w.spaceOf(a.Network, a.Subnetwork) }

func (w *world) ruleSpace(r *compute.ForwardingRule) ipSpace {
	return w.spaceOf(r.Network, r.Subnetwork)
}

func (w *world) instanceSpace(vm *compute.Instance) ipSpace {
	nic := primaryNIC(vm)
	return w.spaceOf(nic.Network, nic.Subnetwork)
}

// holders are the resources that have one IP in one space.
type holders struct {
	address *compute.Address
	rules   []ref
	vm      *compute.Instance
}

func (w *world) holdersOf(ip netip.Addr, space ipSpace) holders {
	var h holders
	for _, at := range slices.Backward(w.addresses.byIP[ip]) {
		if address := w.addresses.get(at); w.addressSpace(address).overlaps(space) {
			h.address = address
		}
	}
	for _, at := range w.rules.byIP[ip] {
		if w.ruleSpace(w.rules.get(at)).overlaps(space) {
			h.rules = append(h.rules, at)
		}
	}
	for _, at := range slices.Concat(w.instances.byIP[ip], w.ipv6Instances.byIP[ip]) {
		if vm := w.instances.get(at); w.instanceSpace(vm).overlaps(space) {
			h.vm = vm
		}
	}
	return h
}

// rulesReached returns the rules that a client finds at an IP: those of its own
// network, unless the IP is in use only elsewhere.
func (w *world) rulesReached(ip netip.Addr, network ref) []ref {
	if h := w.holdersOf(ip, ipSpace{network: network}); h.address != nil || h.vm != nil || len(h.rules) > 0 {
		return h.rules
	}
	return w.rules.byIP[ip]
}
