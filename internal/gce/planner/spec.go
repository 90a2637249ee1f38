package planner

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// NodeCheckPort is where kube-proxy reports on the node.
	NodeCheckPort      = 10256
	maxFirewallEntries = 100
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
	// NamedBackend is the annotation's, if any. WithBackend sets Backend.
	NamedBackend, Backend model.Backend
	Settings              Settings
	// Families are those that the Service has, IPv4 first. Family is the one that For has chosen.
	Families []model.Family
	Family   model.Family
	IPv6     IPv6Spec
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
	err := cmp.Or(spec.readPorts(service), spec.readPolicy(service), spec.readIP(service), spec.readSources(service),
		spec.readAnnotations(cfg, service.Annotations), spec.readIPv6Subnet(cfg, service.Annotations),
		spec.readSettings(service), checkBackendName(service.Annotations))
	return spec, err
}

// SameWish reports whether two copies of a Service ask for the same balancer.
func SameWish(cfg model.Config, a, b *v1.Service) bool {
	if a == b {
		return true
	}
	specA, errA := Parse(cfg, a)
	specB, errB := Parse(cfg, b)
	specA.Published, specA.IPv6.Published, specA.Notices = specB.Published, specB.IPv6.Published, specB.Notices
	return cfg.Services.Wants(a) == cfg.Services.Wants(b) && (errA == nil) == (errB == nil) &&
		reflect.DeepEqual(specA, specB)
}

// IsInternal reports whether the balancer's IP is inside the network.
func (s *Spec) IsInternal() bool { return s.Scheme == Internal }

func (s *Spec) setScheme(scheme Scheme) {
	s.Scheme = scheme
	switch {
	case s.UsesEndpointGroups():
		s.Target, s.Members = model.KindBackendService, model.KindEndpointGroup
	case scheme == Internal:
		s.Target, s.Members = model.KindBackendService, model.KindInstanceGroup
	default:
		s.Target, s.Members = model.KindTargetPool, model.KindTargetPool
	}
}

// usualTarget is what the rules point at, unless a swap pool or another backend service is needed.
func (s *Spec) usualTarget() model.Key {
	if s.UsesEndpointGroups() && !s.IsInternal() {
		return s.Base.ExternalBackend()
	}
	return s.Base.Key(s.Target)
}

func identify(cfg model.Config, service *v1.Service) Spec {
	spec := Spec{
		Base: model.BaseOf(service.UID),
		Owner: model.Owner{
			Service: service.Namespace + "/" + service.Name, Cluster: cfg.ClusterID, UID: service.UID,
		},
		Requested: parseIP(service.Spec.LoadBalancerIP, model.IPv4), Families: familiesOf(service),
		IPv6: IPv6Spec{Requested: parseIP(service.Spec.LoadBalancerIP, model.IPv6)},
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		spec.Published = cmp.Or(spec.Published, parseIP(ingress.IP, model.IPv4))
		spec.IPv6.Published = cmp.Or(spec.IPv6.Published, parseIP(ingress.IP, model.IPv6))
	}
	if named := model.Backend(plain(service.Annotations[annotationBackend])); named.Valid() {
		spec.NamedBackend = named
	}
	spec.readType(service.Annotations)
	spec.KeepAddress = spec.readSwitch(service.Annotations, annotationKeepAddress)
	return spec
}

// IPsOf returns the IPs that a Service names or publishes.
func IPsOf(service *v1.Service) []netip.Addr {
	spec := identify(model.Config{}, service)
	return spec.IPs()
}

// UsesGroups reports whether a Service may have a balancer on the instance groups.
func UsesGroups(service *v1.Service) bool {
	return identify(model.Config{}, service).Members == model.KindInstanceGroup
}

func parseIP(text string, family model.Family) netip.Addr {
	ip, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || ip.Is4In6() || ip.Zone() != "" || model.FamilyOfIP(ip) != family {
		return netip.Addr{}
	}
	return ip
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
	s.Local, s.CheckPort = service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal, NodeCheckPort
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
	text := service.Spec.LoadBalancerIP
	isValid := func(family model.Family) bool { return parseIP(text, family).IsValid() }
	if strings.TrimSpace(text) == "" || slices.ContainsFunc(s.Families, isValid) {
		return nil
	}
	return invalid("spec.loadBalancerIP %q is not an %s address: write the address itself, not its name",
		text, s.familyNames())
}
