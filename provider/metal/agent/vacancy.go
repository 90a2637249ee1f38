package agent

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

const (
	vacancyPoll = 500 * time.Millisecond
	// vacantAfter is shorter than a neighbour's cache lasts, which carries traffic to the former node meanwhile.
	vacantAfter = 3 * time.Second
)

// standbyVIP is an address that another load balancer assigned, and may be serving.
type standbyVIP struct {
	addr netip.Addr
	link string
	// expected says that the other load balancer would answer for the address if it ran. MetalLB
	// does not while the Service has no pod, nor if it announces by BGP.
	expected bool
}

// vacancyWatch finds the standby VIPs for which no host answers. It is for the traffic loop alone.
type vacancyWatch struct {
	probe    func(link string, addresses []netip.Addr) (answered []netip.Addr, err error)
	lastPoll time.Time
	// silent counts the probes in a row that each address has left unanswered.
	silent map[netip.Addr]int
}

// vacant returns the addresses that this director has no objection to holding.
func (w *vacancyWatch) vacant(vips []standbyVIP, now time.Time) (vacant []netip.Addr) {
	if now.Sub(w.lastPoll) >= vacancyPoll {
		w.lastPoll = now
		w.poll(vips)
	}
	for _, vip := range vips {
		if w.silent[vip.addr] > int(vacantAfter/vacancyPoll) {
			vacant = append(vacant, vip.addr)
		}
	}
	return vacant
}

func (w *vacancyWatch) poll(vips []standbyVIP) {
	byLink, silent := map[string][]netip.Addr{}, map[netip.Addr]int{}
	for _, vip := range vips {
		if vip.expected {
			byLink[vip.link] = append(byLink[vip.link], vip.addr)
		}
	}
	for link, addresses := range byLink {
		answered, err := w.probe(link, addresses)
		for _, addr := range addresses {
			// A failed probe says nothing about the address.
			if err == nil && !slices.Contains(answered, addr) {
				silent[addr] = w.silent[addr] + 1
			}
		}
	}
	w.silent = silent
}

// probeSegment counts two more kinds of address as answered: one on this host, which kube-vip may
// have put there, and one outside the link's subnets, which a speaker may be serving on another.
func probeSegment(link string, addresses []netip.Addr) ([]netip.Addr, error) {
	device, err := net.InterfaceByName(link)
	if err != nil {
		return nil, fmt.Errorf("find interface %s: %w", link, err)
	}
	answered, err := vrrp.Probe(link, addresses)
	subnets := subnetsOf(link)
	for _, addr := range addresses {
		if !slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(addr) }) {
			answered = append(answered, addr)
		}
	}
	return append(answered, addressesOn(device)...), err
}
