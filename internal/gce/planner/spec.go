package planner

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// nodeCheckPort is where kube-proxy reports on the node.
	nodeCheckPort      = 10256
	maxFirewallEntries = 100
	maxSourceRanges    = 5000
)

// Scheme says whether a balancer's IP is public or inside the network.
type Scheme int

// The schemes.
const (
	External Scheme = iota
	Internal
)

func schemeOf(internal bool) Scheme {
	if internal {
		return Internal
	}
	return External
}

// Spec is the balancer that a Service asks for.
type Spec struct {
	Base  model.Base
	Owner model.Owner
	// Absent asks for nothing at all.
	Absent bool

	Scheme Scheme
	// Target is the kind of resource that the rules point at, and Members the kind that lists the VMs.
	Target, Members model.Kind
	// Published is the IP in the Service's status, Requested that in its spec.
	Published, Requested netip.Addr
	// AddressNames are reserved addresses that go before Requested. MayMove lets them change a live Service's IP.
	AddressNames []string
	MayMove      bool
	// KeepAddress leaves the reservation when the Service goes. ExclusiveAddress reserves without the shared purpose.
	KeepAddress, ExclusiveAddress bool

	// Traffic and Sources are nil if they are invalid.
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

// Nothing is the Spec of a Service that is deleted or no longer a load
// balancer. It reads no field that could be refused.
func Nothing(cfg model.Config, service *v1.Service) Spec {
	spec := identify(cfg, service)
	spec.Absent, spec.Notices = true, nil
	return spec
}

// Parse reads a Service. With a refusal it still returns every valid part,
// because the safe parts of an edit go ahead.
func Parse(cfg model.Config, service *v1.Service) (Spec, error) {
	spec := identify(cfg, service)
	spec.Affinity = model.NoAffinity
	if service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		spec.Affinity = model.ClientIP
	}
	err := cmp.Or(spec.readFamilies(service), spec.readPorts(service), spec.readPolicy(service),
		spec.readIP(service), spec.readSources(service), spec.readAnnotations(cfg, service.Annotations))
	return spec, err
}

// SameWish reports whether two copies of a Service ask for the same balancer.
func SameWish(cfg model.Config, a, b *v1.Service) bool {
	if a == b {
		return true
	}
	specA, errA := Parse(cfg, a)
	specB, errB := Parse(cfg, b)
	specA.Published, specA.Notices = specB.Published, specB.Notices
	return cfg.Services.Wants(a) == cfg.Services.Wants(b) && (errA == nil) == (errB == nil) &&
		reflect.DeepEqual(specA, specB)
}

// IsInternal reports whether the balancer's IP is inside the network.
func (s *Spec) IsInternal() bool { return s.Scheme == Internal }

func (s *Spec) setScheme(scheme Scheme) {
	s.Scheme, s.Target, s.Members = scheme, model.KindTargetPool, model.KindTargetPool
	if scheme == Internal {
		s.Target, s.Members = model.KindBackendService, model.KindInstanceGroup
	}
}

func identify(cfg model.Config, service *v1.Service) Spec {
	spec := Spec{
		Base: model.BaseOf(service.UID),
		Owner: model.Owner{
			Service: service.Namespace + "/" + service.Name, Cluster: cfg.ClusterID, UID: service.UID,
		},
		Requested: parseIPv4(service.Spec.LoadBalancerIP),
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if !spec.Published.IsValid() {
			spec.Published = parseIPv4(ingress.IP)
		}
	}
	spec.readType(service.Annotations)
	spec.KeepAddress = spec.readSwitch(service.Annotations, annotationKeepAddress)
	return spec
}

// IPsOf returns the IPs that a Service names or publishes.
func IPsOf(service *v1.Service) []netip.Addr {
	spec := identify(model.Config{}, service)
	return slices.DeleteFunc([]netip.Addr{spec.Requested, spec.Published}, func(ip netip.Addr) bool {
		return !ip.IsValid()
	})
}

// UsesGroups reports whether a Service asks for a balancer on the instance groups.
func UsesGroups(service *v1.Service) bool {
	return identify(model.Config{}, service).Members == model.KindInstanceGroup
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

func (s *Spec) ignore(format string, args ...any) {
	s.Notices = append(s.Notices, loadbalancer.Noticef(loadbalancer.ReasonSettingIgnored, format, args...))
}

func portNumber(port int32) (uint16, bool) {
	if port < 1 || port > 65535 {
		return 0, false
	}
	return uint16(port), true
}

func (s *Spec) readFamilies(service *v1.Service) error {
	families := service.Spec.IPFamilies
	switch {
	case !slices.Contains(families, v1.IPv6Protocol):
	case !slices.Contains(families, v1.IPv4Protocol):
		return invalid("spec.ipFamilies has only IPv6, and the balancer would be IPv4: add IPv4, or use another type")
	default:
		s.ignore("spec.ipFamilies has IPv6, which is ignored because the balancer is IPv4")
	}
	return nil
}

func (s *Spec) readPorts(service *v1.Service) error {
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
	traffic, entries := model.Traffic{}, 0
	for protocol, ports := range numbers {
		traffic[protocol] = model.Singles(ports...)
		entries += len(traffic[protocol])
	}
	if entries > maxFirewallEntries {
		return invalid("spec.ports has %d separate runs of ports and a firewall holds %d: use neighbouring ports, "+
			"or split the Service",
			entries, maxFirewallEntries)
	}
	s.Traffic = traffic
	return nil
}

func (s *Spec) readPolicy(service *v1.Service) error {
	s.Local, s.CheckPort = service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal, nodeCheckPort
	if s.Local {
		var ok bool
		s.CheckPort, ok = portNumber(service.Spec.HealthCheckNodePort)
		if !ok {
			return invalid("externalTrafficPolicy is Local without a healthCheckNodePort: set one, or use Cluster")
		}
	}
	return nil
}

func (s *Spec) readIP(service *v1.Service) error {
	if text := service.Spec.LoadBalancerIP; strings.TrimSpace(text) != "" && !s.Requested.IsValid() {
		return invalid("spec.loadBalancerIP %q is not an IPv4 address: write the address itself, not its name", text)
	}
	return nil
}

func (s *Spec) readSources(service *v1.Service) error {
	field, entries := "spec.loadBalancerSourceRanges", service.Spec.LoadBalancerSourceRanges
	annotation := strings.TrimSpace(service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey])
	if len(entries) == 0 && annotation != "" {
		field, entries = "annotation "+v1.AnnotationLoadBalancerSourceRangesKey, strings.Split(annotation, ",")
	}
	if len(entries) == 0 {
		s.Sources = everyone()
		return nil
	}
	if len(entries) > maxSourceRanges {
		return invalid("%s has %d entries and a firewall holds %d: merge some", field, len(entries), maxSourceRanges)
	}
	var sources []netip.Prefix
	var skipped []string
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		// The API server accepts leading zeros, and reads them as decimal.
		_, network, err := netutils.ParseCIDRSloppy(entry)
		if err != nil {
			return invalid("%s has %q, which is not a CIDR: write it like 192.0.2.0/24", field, entry)
		}
		if prefix, err := netip.ParsePrefix(network.String()); err == nil && prefix.Addr().Is4() {
			sources = append(sources, prefix)
		} else {
			skipped = append(skipped, entry)
		}
	}
	if len(sources) == 0 {
		return invalid("%s has no IPv4 range, and GCE would read that as everyone: add one, or remove the setting",
			field)
	}
	if len(skipped) > 0 {
		s.ignore("%s has %d IPv6 ranges such as %s, which are ignored because the balancer is IPv4",
			field, len(skipped), skipped[0])
	}
	s.Sources = model.PrefixSet(sources)
	return nil
}

func everyone() []netip.Prefix { return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)} }
