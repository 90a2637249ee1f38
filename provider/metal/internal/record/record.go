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
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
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
	// AnnotationInterruptions lets, with the value `allowed`, an annotation of MetalLB,
	// kube-vip or Cilium move a Service that already has other addresses.
	AnnotationInterruptions = "holdfast-lb.io/interruptions"
	// AnnotationFormerNode names the node that served the Service's addresses before a takeover.
	// It gets the packets of the TCP connections that were open then. `holdfast takeover` sets it.
	AnnotationFormerNode = "holdfast-lb.io/former-node"
)

// ConditionAssigned holds the part of an Assignment that the ingress list has
// no field for. Its message is "pool=NAME", then " routerID=N" for a VRRP instance of its own,
// " policy=Local" for PolicyLocal, and " class=CLASS" for a Service with a class. The words of later fields follow.
const ConditionAssigned = "holdfast-lb.io/Assigned"

// ConditionAssignedV2 takes the place of ConditionAssigned for an assignment that an earlier agent would
// misread, by holding its addresses in the wrong group or too soon. Such an agent then skips the Service.
const ConditionAssignedV2 = "holdfast-lb.io/AssignedV2"

// Stage is how far the takeover of addresses from another load balancer has got.
// Until it is done, the ingress list stays as the other controller wrote it.
type Stage string

// The stages.
const (
	// StageStandby has the directors prepare their rules, but not hold the addresses.
	StageStandby Stage = "standby"
	// StageAnnouncing has a director hold the addresses.
	StageAnnouncing Stage = "announcing"
	StageDone       Stage = ""
)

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
	// Group is the router ID of the VRRP instance that the addresses share with others, or 0 for vrrp.routerID.
	Group uint8
	// Interface is that of the addresses' segment, or empty for vrrp.interface.
	Interface string
	Stage     Stage
	// ForeignAnnotations says that other load balancers' annotations are honoured, so an edit of them counts.
	ForeignAnnotations bool
}

// Condition returns the condition that holds a Service's assignment, or nil.
// If there are both, an earlier release has written to the Service last.
func Condition(service *v1.Service) *metav1.Condition {
	conditions := service.Status.Conditions
	return cmp.Or(meta.FindStatusCondition(conditions, ConditionAssigned),
		meta.FindStatusCondition(conditions, ConditionAssignedV2))
}

// ConditionType returns the type of the condition to write the assignment to.
func (a Assignment) ConditionType() string {
	if a.Group != 0 || a.Interface != "" || a.Stage == StageStandby {
		return ConditionAssignedV2
	}
	return ConditionAssigned
}

// ShownBy reports whether a Service's ingress list needs no change.
func (a Assignment) ShownBy(service *v1.Service) bool {
	if a.Stage != StageDone {
		return slices.Equal(a.Addresses, Read(service).Addresses)
	}
	return equality.Semantic.DeepEqual(a.Status(), &service.Status.LoadBalancer)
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
	if condition := Condition(service); condition != nil && len(a.Addresses) > 0 {
		for word := range strings.FieldsSeq(condition.Message) {
			a.readWord(word)
		}
	}
	a.Policy = cmp.Or(a.Policy, ImpliedPolicy(a.RouterID))
	return a
}

// readWord skips a word that it does not know, or whose value is invalid.
func (a *Assignment) readWord(word string) {
	key, value, _ := strings.Cut(word, "=")
	id, idErr := strconv.ParseUint(value, 10, 8)
	switch {
	case key == "pool":
		a.Pool = value
	case key == "class":
		a.Class = value
	case key == "policy" && Policy(value) == PolicyLocal:
		a.Policy = PolicyLocal
	case key == "routerID" && idErr == nil:
		a.RouterID = uint8(id)
	case key == "group" && idErr == nil:
		a.Group = uint8(id)
	case key == "interface" && vrrp.CheckInterfaceName(value) == nil:
		a.Interface = value
	case key == "takeover" && (Stage(value) == StageStandby || Stage(value) == StageAnnouncing):
		a.Stage = Stage(value)
	case key == "foreignAnnotations":
		a.ForeignAnnotations = value == "true"
	}
}

// IsAssigned reports whether this controller wrote the Service's addresses.
func IsAssigned(service *v1.Service) bool {
	condition := Condition(service)
	return lbclass.AsksAnyone(service) && condition != nil && condition.Status == metav1.ConditionTrue &&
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
	if a.Group != 0 {
		message += fmt.Sprintf(" group=%d", a.Group)
	}
	if a.Interface != "" {
		message += " interface=" + a.Interface
	}
	if a.Stage != StageDone {
		message += " takeover=" + string(a.Stage)
	}
	if a.ForeignAnnotations {
		message += " foreignAnnotations=true"
	}
	return message
}

// Status returns the ingress list. Mode Proxy keeps kube-proxy off the addresses,
// and mode VIP has it translate the packets that a director forwards.
func (a Assignment) Status() *v1.LoadBalancerStatus {
	status, mode := &v1.LoadBalancerStatus{}, v1.LoadBalancerIPModeProxy
	if a.Policy == PolicyLocal || a.Stage != StageDone {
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
