package allocator

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// request is what a Service asks of the pools.
type request struct {
	uid             types.UID
	namespace, name string
	// families holds the primary first. Only the first `required` must be served.
	families   []v1.IPFamily
	required   int
	addresses  map[v1.IPFamily]netip.Addr
	pool       string
	sharingKey string
	ports      []record.Port
	local      bool
	scheduler  ipvs.Scheduler
	notices    []loadbalancer.Notice
	labels     labels.Set
	// poolKey is the annotation that pool comes from.
	poolKey string

	// foreignAddresses and foreignPool count only once honoursForeign is set. mayMove lets them move the Service.
	foreignAddresses, foreignPool setting
	honoursForeign, mayMove       bool
}

func (r request) policy(cfg *config.Config) record.Policy {
	switch {
	case !r.local:
		return record.PolicyCluster
	case cfg.Traffic.DataPlane == dataplane.Nftables:
		return record.PolicyLocal
	default:
		return record.PolicyLocalOnDirector
	}
}

func familyOf(addr netip.Addr) v1.IPFamily {
	if addr.Is4() {
		return v1.IPv4Protocol
	}
	return v1.IPv6Protocol
}

func invalid(format string, args ...any) error {
	return loadbalancer.Refusef(loadbalancer.ReasonInvalidService, format, args...)
}

// requestOf parses a Service. Even with a refusal, the request's UID, name and ports are set.
func requestOf(service *v1.Service) (request, error) {
	r := request{
		uid: service.UID, namespace: service.Namespace, name: service.Namespace + "/" + service.Name,
		families: service.Spec.IPFamilies, required: 1, addresses: map[v1.IPFamily]netip.Addr{},
		pool:    strings.ToLower(strings.TrimSpace(service.Annotations[record.AnnotationPool])),
		poolKey: record.AnnotationPool,
		labels:  service.Labels,
		mayMove: strings.EqualFold(strings.TrimSpace(service.Annotations[record.AnnotationInterruptions]), "allowed"),
		local:   service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal,
	}
	if len(r.families) == 0 {
		r.families = []v1.IPFamily{v1.IPv4Protocol}
	}
	if ptr.Deref(service.Spec.IPFamilyPolicy, "") == v1.IPFamilyPolicyRequireDualStack {
		r.required = len(r.families)
	}
	for _, port := range service.Spec.Ports {
		r.ports = append(r.ports, record.Port{Protocol: cmp.Or(port.Protocol, v1.ProtocolTCP), Number: port.Port})
	}
	slices.SortFunc(r.ports, func(a, b record.Port) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Protocol, b.Protocol))
	})
	r.scheduler, _ = record.Scheduler(service)
	r.noteIgnored(service)
	r.readForeign(service.Annotations)

	if at := slices.IndexFunc(r.ports, func(p record.Port) bool { return p.Protocol == v1.ProtocolSCTP }); at >= 0 {
		return r, invalid("port %d has protocol SCTP, which is not balanced: use TCP or UDP", r.ports[at].Number)
	}
	err := r.readAddresses("spec.loadBalancerIP", service.Spec.LoadBalancerIP)
	if err == nil {
		err = r.readAddresses("annotation "+record.AnnotationAddresses, service.Annotations[record.AnnotationAddresses])
	}
	return r, err
}

func (r *request) readAddresses(field, list string) error {
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		addr, err := netip.ParseAddr(text)
		addr = addr.Unmap()
		if err != nil || addr.Zone() != "" {
			return invalid("%s has %q, which is not an IP address", field, text)
		}
		family := familyOf(addr)
		if !slices.Contains(r.families, family) {
			return invalid("%s has %s, but spec.ipFamilies lacks %s: add it, or remove the address",
				field, addr, family)
		}
		if other, found := r.addresses[family]; found && other != addr {
			return invalid("%s has %s, but the Service also asks for %s: keep one address of each family",
				field, addr, other)
		}
		r.addresses[family] = addr
	}
	return nil
}

func (r *request) noteIgnored(service *v1.Service) {
	known := []string{
		record.AnnotationPool, record.AnnotationAddresses, record.AnnotationSharingKey, record.AnnotationScheduler,
		record.AnnotationFormerNode,
	}
	if r.mayMove {
		known = append(known, record.AnnotationInterruptions)
	}
	for _, key := range slices.Sorted(maps.Keys(service.Annotations)) {
		if strings.HasPrefix(key, "holdfast-lb.io/") && !slices.Contains(known, key) {
			r.ignore("annotation %s means nothing on bare metal: it is for GCE only, or misspelt", key)
		}
	}
	if _, ok := record.Scheduler(service); !ok {
		r.ignore("annotation %s is %q, so the default is used: write one of %s",
			record.AnnotationScheduler, service.Annotations[record.AnnotationScheduler], ipvs.Schedulers())
	}
}
