// Package planner decides what a Service needs on GCE and which steps lead
// there. Everything in it is pure.
package planner

import (
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

const (
	// nodeCheckPort is where kube-proxy reports on the node.
	nodeCheckPort      = 10256
	maxFirewallEntries = 100
	maxSourceRanges    = 5000
)

// Desired is the balancer that a Service asks for.
type Desired struct {
	Base  model.Base
	Owner model.Owner
	// Absent asks for nothing at all.
	Absent   bool
	Internal bool
	// Published is the IP in the Service's status, Requested that in its spec.
	Published, Requested netip.Addr

	Traffic  model.Traffic
	Sources  []netip.Prefix
	Affinity model.Affinity
	Local    bool
	// CheckPort is where nodes are probed.
	CheckPort uint16
	// Tier is empty when the Service names none, and any live tier will do.
	Tier model.Tier
	// Subnetwork is zero when nothing names one, and any live one will do.
	Subnetwork    cloudapi.Link
	GlobalAccess  bool
	ShareBackend  bool
	Interruptions Interruptions

	Notices []loadbalancer.Notice
}

// Nothing is the desire of a Service that is deleted or no longer a load
// balancer. It reads no field that could be refused.
func Nothing(cfg model.Config, service *v1.Service) Desired {
	want := identify(cfg, service)
	want.Absent, want.Notices = true, nil
	return want
}

// Desire reads a Service. With a refusal it still returns who the Service is.
func Desire(cfg model.Config, service *v1.Service) (Desired, error) {
	want := identify(cfg, service)
	want.Affinity = model.NoAffinity
	if service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		want.Affinity = model.ClientIP
	}
	for _, read := range []func(*v1.Service) error{want.readPorts, want.readPolicy, want.readIP, want.readSources} {
		if err := read(service); err != nil {
			return want, err
		}
	}
	err := want.readAnnotations(cfg, service.Annotations)
	return want, err
}

func identify(cfg model.Config, service *v1.Service) Desired {
	want := Desired{
		Base:      model.BaseOf(service.UID),
		Owner:     model.Owner{Service: service.Namespace + "/" + service.Name, Cluster: cfg.ClusterID, UID: service.UID},
		Requested: parseIPv4(service.Spec.LoadBalancerIP),
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if !want.Published.IsValid() {
			want.Published = parseIPv4(ingress.IP)
		}
	}
	want.readType(service.Annotations)
	return want
}

// IPsOf returns the IPs that a Service names or publishes.
func IPsOf(service *v1.Service) []netip.Addr {
	want := identify(model.Config{}, service)
	return slices.DeleteFunc([]netip.Addr{want.Requested, want.Published}, func(ip netip.Addr) bool { return !ip.IsValid() })
}

func parseIPv4(text string) netip.Addr {
	if ip, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil && ip.Is4() {
		return ip
	}
	return netip.Addr{}
}

func invalid(format string, args ...any) error {
	return loadbalancer.Refusef(loadbalancer.ReasonInvalidService, format, args...)
}

func (d *Desired) ignore(format string, args ...any) {
	d.Notices = append(d.Notices, loadbalancer.Noticef(loadbalancer.ReasonSettingIgnored, format, args...))
}

func portNumber(port int32) (uint16, bool) {
	if port < 1 || port > 65535 {
		return 0, false
	}
	return uint16(port), true
}

func (d *Desired) readPorts(service *v1.Service) error {
	if len(service.Spec.Ports) == 0 {
		return invalid("spec.ports is empty: add a port")
	}
	numbers := map[model.Protocol][]uint16{}
	for _, port := range service.Spec.Ports {
		protocol := model.ParseProtocol(string(port.Protocol))
		if protocol != model.TCP && protocol != model.UDP {
			return invalid("port %d has protocol %s, which GCE does not balance: use TCP or UDP", port.Port, protocol)
		}
		number, ok := portNumber(port.Port)
		if !ok {
			return invalid("port %d is out of range: use 1 to 65535", port.Port)
		}
		numbers[protocol] = append(numbers[protocol], number)
	}
	d.Traffic = model.Traffic{}
	entries := 0
	for protocol, ports := range numbers {
		d.Traffic[protocol] = model.Singles(ports...)
		entries += len(d.Traffic[protocol])
	}
	if entries > maxFirewallEntries {
		return invalid("spec.ports has %d separate runs of ports and a firewall holds %d: use neighbouring ports, or split the Service",
			entries, maxFirewallEntries)
	}
	return nil
}

func (d *Desired) readPolicy(service *v1.Service) error {
	d.Local, d.CheckPort = service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal, nodeCheckPort
	if d.Local {
		var ok bool
		if d.CheckPort, ok = portNumber(service.Spec.HealthCheckNodePort); !ok {
			return invalid("externalTrafficPolicy is Local without a healthCheckNodePort: set one, or use Cluster")
		}
	}
	return nil
}

func (d *Desired) readIP(service *v1.Service) error {
	if text := service.Spec.LoadBalancerIP; strings.TrimSpace(text) != "" && !d.Requested.IsValid() {
		return invalid("spec.loadBalancerIP %q is not an IPv4 address: write the address itself, not its name", text)
	}
	return nil
}

func (d *Desired) readSources(service *v1.Service) error {
	field, entries := "spec.loadBalancerSourceRanges", service.Spec.LoadBalancerSourceRanges
	if annotation := strings.TrimSpace(service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey]); len(entries) == 0 && annotation != "" {
		field, entries = "annotation "+v1.AnnotationLoadBalancerSourceRangesKey, strings.Split(annotation, ",")
	}
	if len(entries) == 0 {
		d.Sources = everyone()
		return nil
	}
	if len(entries) > maxSourceRanges {
		return invalid("%s has %d entries and a firewall holds %d: merge some", field, len(entries), maxSourceRanges)
	}
	var skipped []string
	for _, entry := range entries {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		// The API server accepts leading zeros, and reads them as decimal.
		_, network, err := netutils.ParseCIDRSloppy(entry)
		if err != nil {
			return invalid("%s has %q, which is not a CIDR: write it like 192.0.2.0/24", field, entry)
		}
		if prefix, err := netip.ParsePrefix(network.String()); err == nil && prefix.Addr().Is4() {
			d.Sources = append(d.Sources, prefix)
		} else {
			skipped = append(skipped, entry)
		}
	}
	if len(d.Sources) == 0 {
		return invalid("%s has no IPv4 range, and GCE would read that as everyone: add one, or remove the setting", field)
	}
	if len(skipped) > 0 {
		d.ignore("%s has %d IPv6 ranges such as %s, which are ignored because the balancer is IPv4", field, len(skipped), skipped[0])
	}
	d.Sources = model.PrefixSet(d.Sources)
	return nil
}

func everyone() []netip.Prefix { return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)} }
