package histories

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

const (
	keyType          = "networking.gke.io/load-balancer-type"
	keyTier          = "cloud.google.com/network-tier"
	keySubnet        = "networking.gke.io/internal-load-balancer-subnet"
	keyGlobal        = "networking.gke.io/internal-load-balancer-allow-global-access"
	keyShare         = "cloud.google.com/load-balancer-backend-share"
	keyInterruptions = "holdfast-lb.io/interruptions"

	nodeCheckPort = 10256
)

// A wish is what a Service asks for, from one edit to the next.
type wish struct {
	since time.Time
	// viable says that at some moment nothing stood in the way of the wish.
	viable bool

	wanted, internal, sticky, global, sharesBackend bool
	groups, ipv4, ipv6                              bool
	ip, tier, subnet, interruptions                 string
	checkPort                                       int64
	ports                                           []port
	sources                                         []string
}

type port struct {
	protocol string
	number   uint16
}

func (p port) String() string { return fmt.Sprintf("%d/%s", p.number, p.protocol) }

func portOf(flow fake.Flow) port { return port{protocol: flow.Protocol, number: flow.Port} }

func wishOf(service *v1.Service) *wish {
	if service.DeletionTimestamp != nil || service.Spec.Type != v1.ServiceTypeLoadBalancer {
		return &wish{since: time.Now()}
	}
	annotations := service.Annotations
	w := &wish{
		since: time.Now(), wanted: true, internal: annotations[keyType] == "Internal",
		sticky: service.Spec.SessionAffinity == v1.ServiceAffinityClientIP,
		ip:     service.Spec.LoadBalancerIP, interruptions: annotations[keyInterruptions],
		checkPort: int64(cmp.Or(service.Spec.HealthCheckNodePort, nodeCheckPort)),
		sources:   service.Spec.LoadBalancerSourceRanges,
		groups:    annotations[keyBackend] == endpointGroups,
		ipv4:      slices.Contains(service.Spec.IPFamilies, v1.IPv4Protocol),
		ipv6:      slices.Contains(service.Spec.IPFamilies, v1.IPv6Protocol),
	}
	for _, p := range service.Spec.Ports {
		w.ports = append(w.ports, port{protocol: string(p.Protocol), number: uint16(p.Port)})
	}
	if w.internal {
		w.subnet, w.global = cmp.Or(annotations[keySubnet], "default"), annotations[keyGlobal] == "true"
		w.sharesBackend = annotations[keyShare] == "true" && w.checkPort == nodeCheckPort && !w.groups
	} else {
		w.tier = strings.ToUpper(annotations[keyTier])
	}
	return w
}

// String names every field that is set, so wishes are the same if their texts are.
func (w *wish) String() string {
	if !w.wanted {
		return "no balancer"
	}
	parts := []string{fmt.Sprint(w.ports)}
	add := func(isSet bool, text string) {
		if isSet {
			parts = append(parts, text)
		}
	}
	add(w.internal, "internal in "+w.subnet)
	add(w.groups, endpointGroups)
	add(w.ipv6, "IPv6")
	add(!w.ipv4, "no IPv4")
	add(w.ip != "", "on "+w.ip)
	add(w.tier != "", w.tier)
	add(len(w.sources) > 0, fmt.Sprint("from ", w.sources))
	add(w.sticky, "sticky")
	add(w.checkPort != nodeCheckPort, fmt.Sprint("local ", w.checkPort))
	add(w.global, "global")
	add(w.sharesBackend, "shared backend")
	add(w.interruptions != "", "interruptions "+w.interruptions)
	return strings.Join(parts, ", ")
}

func (w *wish) never() bool { return w.interruptions == "never" }

func (w *wish) admits(client netip.Addr) bool {
	return len(w.sources) == 0 || anyRangeHolds(w.sources, client)
}

// hasFamilyOf reports whether the wish is for an IP's family.
func (w *wish) hasFamilyOf(ip string) bool { return isIPv6(ip) && w.ipv6 || !isIPv6(ip) && w.ipv4 }

func isIPv6(ip string) bool { return strings.Contains(ip, ":") }

// wants looks only at the family of the flow's IP.
func (w *wish) wants(flow fake.Flow) bool {
	return slices.Contains(w.ports, portOf(flow)) && w.admits(flow.Source) && w.hasFamilyOf(flow.IP.String())
}

func (w *wish) fits(s site) bool {
	if isIPv6(s.ip) {
		return w.ipv6 && w.internal == s.internal
	}
	return w.ipv4 && w.internal == s.internal && w.subnet == s.subnet &&
		(w.ip == "" || w.ip == s.ip) && (w.tier == "" || w.tier == s.tier)
}

// leaves reports whether the wish gives up an IP. One that can never be granted does not.
func (w *wish) leaves(s site) bool { return !w.wanted || (w.viable && !w.fits(s)) }

func anyRangeHolds(ranges []string, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(text string) bool {
		prefix, _ := netip.ParsePrefix(text)
		return text == ip.String() || prefix.Contains(ip)
	})
}

// clients are inside and outside the source ranges that the moves use.
func clients(to netip.Addr) []netip.Addr {
	if to.Is6() {
		return []netip.Addr{netip.MustParseAddr("2001:db8:1::1"), netip.MustParseAddr("2001:db8:2::1")}
	}
	return []netip.Addr{
		netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("203.0.113.1"),
	}
}

// flowsTo returns traffic from every client to some ports.
func flowsTo(ip string, ports []port) []fake.Flow {
	var flows []fake.Flow
	to := netip.MustParseAddr(ip)
	for _, client := range clients(to) {
		for _, p := range ports {
			flows = append(flows, fake.Flow{Source: client, IP: to, Protocol: p.protocol, Port: p.number})
		}
	}
	return flows
}

func publishedIPs(service *v1.Service) []string {
	if service == nil {
		return nil
	}
	var ips []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		ips = append(ips, ingress.IP)
	}
	return ips
}

// publishedIP returns the IPv4 one, which is the family that Services here name and share.
func publishedIP(service *v1.Service) string { return publishedLike(service, "") }

// publishedLike returns the IP that a Service publishes in another's family, or "".
func publishedLike(service *v1.Service, other string) string {
	for _, ip := range publishedIPs(service) {
		if isIPv6(ip) == isIPv6(other) {
			return ip
		}
	}
	return ""
}

func conditionOf(service *v1.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, "holdfast-lb.io/InSync")
}
