// Package record is what the bare-metal controller, agents and command line
// tell each other through the API server.
package record

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// The comments on these constants are the source of the reference in docs/.
const (
	// AnnotationPool names the pool to take addresses from. Changing it changes them.
	AnnotationPool = "holdfast-lb.io/pool"
	// AnnotationAddresses asks for certain addresses, one of each IP family,
	// separated by a comma. For one address, `spec.loadBalancerIP` does the same.
	AnnotationAddresses = "holdfast-lb.io/addresses"
	// AnnotationSharingKey lets Services that have the same value and different ports
	// share an address. With the data plane IPVS, they must have policy Cluster.
	AnnotationSharingKey = "holdfast-lb.io/sharing-key"
	// AnnotationScheduler chooses the scheduler: `mh`, `rr`, `wrr` or `sh`, and
	// with the data plane IPVS also `lc`, `wlc`, `sed` or `nq`.
	AnnotationScheduler = "holdfast-lb.io/scheduler"
)

// ConditionAssigned holds the part of an Assignment that the ingress list has
// no field for. Its message is "pool=NAME", then " routerID=N" for a VRRP instance of its own,
// " policy=Local" for PolicyLocal, and " class=CLASS" for a Service with a class.
const ConditionAssigned = "holdfast-lb.io/Assigned"

// Policy is which pods a Service's traffic reaches, and how.
type Policy string

// The policies.
const (
	// PolicyCluster reaches all pods, by DNAT and SNAT.
	PolicyCluster Policy = ""
	// PolicyLocal forwards packets unchanged to the nodes that have pods, whose kube-proxy translates them.
	PolicyLocal Policy = "Local"
	// PolicyLocalOnDirector reaches only the pods on the VIP's holder. That takes a VRRP instance for the Service.
	PolicyLocalOnDirector Policy = "LocalOnDirector"
)

// ImpliedPolicy returns the policy of a record that names none, as those of the first release do not.
func ImpliedPolicy(routerID uint8) Policy {
	if routerID != 0 {
		return PolicyLocalOnDirector
	}
	return PolicyCluster
}

// Port is one port of a Service.
type Port struct {
	Protocol v1.Protocol
	Number   int32
}

func (p Port) String() string { return fmt.Sprintf("%s %d", p.Protocol, p.Number) }

// Assignment is what a Service has been given. Its status is the only record of it.
type Assignment struct {
	Addresses []netip.Addr
	// Ports are those that were granted. They decide which Service keeps a port that two want on one address.
	Ports []Port
	Pool  string
	// RouterID is the group of the addresses: a VRRP instance of the Service's own, or 0 for the shared one.
	RouterID uint8
	Policy   Policy
	// Class is the Service's when it got the addresses. It lets agents tell our Services from others'.
	Class string
}

// Read returns what a Service's status holds, also if another controller wrote it.
func Read(service *v1.Service) Assignment {
	var a Assignment
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addr, err := netip.ParseAddr(ingress.IP)
		addr = addr.Unmap()
		if err != nil || addr.Zone() != "" || !addr.IsGlobalUnicast() || slices.Contains(a.Addresses, addr) {
			continue
		}
		a.Addresses, a.Ports = append(a.Addresses, addr), nil
		for _, port := range ingress.Ports {
			a.Ports = append(a.Ports, Port{port.Protocol, port.Port})
		}
	}
	condition := meta.FindStatusCondition(service.Status.Conditions, ConditionAssigned)
	if condition != nil && len(a.Addresses) > 0 {
		for word := range strings.FieldsSeq(condition.Message) {
			switch key, value, _ := strings.Cut(word, "="); key {
			case "pool":
				a.Pool = value
			case "class":
				a.Class = value
			case "policy":
				if Policy(value) == PolicyLocal {
					a.Policy = PolicyLocal
				}
			case "routerID":
				if id, err := strconv.ParseUint(value, 10, 8); err == nil {
					a.RouterID = uint8(id)
				}
			}
		}
	}
	a.Policy = cmp.Or(a.Policy, ImpliedPolicy(a.RouterID))
	return a
}

// IsAssigned reports whether this controller wrote the Service's addresses.
func IsAssigned(service *v1.Service) bool {
	return lbclass.AsksAnyone(service) && meta.IsStatusConditionTrue(service.Status.Conditions, ConditionAssigned) &&
		Read(service).Class == ptr.Deref(service.Spec.LoadBalancerClass, "")
}

// Message returns the message of ConditionAssigned.
func (a Assignment) Message() string {
	message := "pool=" + a.Pool
	if a.RouterID != 0 {
		message += fmt.Sprintf(" routerID=%d", a.RouterID)
	}
	if a.Policy == PolicyLocal {
		message += " policy=" + string(a.Policy)
	}
	if a.Class != "" {
		message += " class=" + a.Class
	}
	return message
}

// Status returns the ingress list. Mode Proxy keeps kube-proxy off the addresses,
// and mode VIP has it translate the packets that a director forwards.
func (a Assignment) Status() *v1.LoadBalancerStatus {
	status, mode := &v1.LoadBalancerStatus{}, v1.LoadBalancerIPModeProxy
	if a.Policy == PolicyLocal {
		mode = v1.LoadBalancerIPModeVIP
	}
	for _, addr := range a.Addresses {
		ingress := v1.LoadBalancerIngress{IP: addr.String(), IPMode: new(mode)}
		for _, port := range a.Ports {
			ingress.Ports = append(ingress.Ports, v1.PortStatus{Port: port.Number, Protocol: port.Protocol})
		}
		status.Ingress = append(status.Ingress, ingress)
	}
	return status
}

// Scheduler returns the Service's choice, which is "" if it makes none, and
// whether that is a known one.
func Scheduler(service *v1.Service) (ipvs.Scheduler, bool) {
	chosen := ipvs.Scheduler(strings.ToLower(strings.TrimSpace(service.Annotations[AnnotationScheduler])))
	if slices.Contains(ipvs.Schedulers(), chosen) {
		return chosen, true
	}
	return "", chosen == ""
}
