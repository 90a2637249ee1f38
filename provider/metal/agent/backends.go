package agent

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// maxListed keeps a message readable.
const maxListed = 5

// withoutBackends reports whether the kernel has no destination on any port of one of the Service's VIPs.
func (s service) withoutBackends(kernel ipvs.Report) bool {
	return slices.ContainsFunc(s.VIPs, func(vip netip.Addr) bool {
		return !slices.ContainsFunc(s.Ports, func(port servicePort) bool {
			return port.Address.Addr() == vip && kernel.Backends[port.Key] > 0
		})
	})
}

// unanswered reports whether the Service has destinations and none of them answers.
func (s service) unanswered(kernel ipvs.Report) bool {
	var backends, silent int
	for _, port := range s.Ports {
		backends, silent = backends+kernel.Backends[port.Key], silent+len(kernel.Unanswered[port.Key])
	}
	return silent > 0 && silent == backends
}

func namesOf(services []service, match func(service) bool) []string {
	var names []string
	for _, s := range services {
		if match(s) {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	return names
}

// unansweredError names the destinations that take connections and send nothing back.
func unansweredError(want dataplane.Desired, kernel ipvs.Report) error {
	servers := slices.SortedFunc(maps.Keys(kernel.Unanswered), ipvs.Key.Compare)
	var errs []error
	for _, server := range servers[:min(len(servers), maxListed)] {
		advice := "check the pods, their network policies and the pod network"
		if slices.Contains(want.VIPs, ipvs.VIP{Addr: server.Address.Addr(), SNAT: ipvs.ToVIP, Closed: true}) {
			advice = "behind an overlay, a node with rp_filter=1 drops packets from the VIP: " +
				"set net.ipv4.conf.all.rp_filter=2 on the pods' nodes, or traffic.snat: node. Otherwise " + advice
		}
		if kernel.Unanswered[server][0].Port() == 0 {
			advice = "these nodes do not answer ARP or neighbour discovery"
		}
		errs = append(errs, fmt.Errorf("connections to %s get no answer from %s: %s",
			server, listOf(kernel.Unanswered[server]), advice))
	}
	return errors.Join(errs...)
}

func listOf[T fmt.Stringer](items []T) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%v and %d more", items[:maxListed], len(items)-maxListed)
	}
	return fmt.Sprint(items)
}
