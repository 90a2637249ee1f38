package planner

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const ownPrefix = "holdfast-lb.io/"

// The comments on these constants are the source of the reference in docs/.
const (
	// annotationInterruptions says which edits may stop traffic: `unavoidable`
	// (the default), `never`, or `allowed`, which also restores the upstream
	// provider's exact shape.
	annotationInterruptions = "holdfast-lb.io/interruptions"
	// annotationPaused stops every cloud write for the Service while it is
	// `true`, drift repair and deletion included.
	annotationPaused = "holdfast-lb.io/paused"
	// annotationKeepAddress keeps the Service's IP reserved after its deletion while it is `true`.
	annotationKeepAddress = "holdfast-lb.io/keep-address"
	// annotationExclusiveAddress reserves a new internal IP without the purpose
	// SHARED_LOADBALANCER_VIP while it is `true`. Such an IP carries one forwarding rule.
	annotationExclusiveAddress = "holdfast-lb.io/exclusive-address"
	// annotationBackend is `endpoint-groups` for a backend service on network endpoint groups, or `classic`
	// for the upstream provider's shape. Setting it moves a live balancer; removing it does not.
	annotationBackend = "holdfast-lb.io/backend"
	// annotationDraining is how long a node that leaves its endpoint group keeps its connections:
	// 0 to 3600 seconds, and 30 by default.
	annotationDraining = "holdfast-lb.io/connection-draining"
	// annotationCheckInterval is the time between probes of endpoint groups: 1 to 300 seconds, and 3 by default.
	annotationCheckInterval = "holdfast-lb.io/health-check-interval"
	// annotationCheckTimeout is how long such a probe may take: at most the interval, and 1 second by default.
	annotationCheckTimeout = "holdfast-lb.io/health-check-timeout"
	// annotationHealthyThreshold is how many good probes make an endpoint healthy: 1 to 10, and 1 by default.
	annotationHealthyThreshold = "holdfast-lb.io/health-check-healthy-threshold"
	// annotationUnhealthyThreshold is how many failed probes make it unhealthy: 1 to 10, and 2 by default.
	annotationUnhealthyThreshold = "holdfast-lb.io/health-check-unhealthy-threshold"
	// annotationLogging turns the logging of connections to endpoint groups on with `true`, or off with `false`.
	annotationLogging = "holdfast-lb.io/logging"
	// annotationSampleRate is the share of connections that is logged: 0 to 1, and 1 by default.
	annotationSampleRate = "holdfast-lb.io/logging-sample-rate"
	// annotationLabels puts labels on the forwarding rules of a balancer on endpoint groups, as in `team=web,env=prod`.
	annotationLabels = "holdfast-lb.io/forwarding-rule-labels"
	// annotationIPv6Subnet names the subnetwork of the IPv6 address, whose IPv6 access type
	// must be the balancer's. Changing it changes that address.
	annotationIPv6Subnet = "holdfast-lb.io/ipv6-subnet"
	// annotationWeighted gives each node traffic in proportion to its pods while it is `pods-per-node`.
	// It needs an external balancer on endpoint groups, and policy Local.
	annotationWeighted = "networking.gke.io/weighted-load-balancing"
	// annotationAddresses names a reserved address of the region for each IP family, and goes before
	// `spec.loadBalancerIP`. It moves a Service that has another IP only if that Service allows interruptions.
	annotationAddresses = "networking.gke.io/load-balancer-ip-addresses"
	// annotationType selects an internal balancer with `Internal` or `internal`.
	annotationType = "networking.gke.io/load-balancer-type"
	// annotationOldType is the older spelling of the type, read only when the
	// newer one is absent.
	annotationOldType = "cloud.google.com/load-balancer-type"
	// annotationGlobalAccess lets clients in other regions reach an internal
	// balancer while it is exactly `true`.
	annotationGlobalAccess = "networking.gke.io/internal-load-balancer-allow-global-access"
	// annotationSubnet names the subnetwork of an internal balancer's IP.
	// Changing it changes the IP.
	annotationSubnet = "networking.gke.io/internal-load-balancer-subnet"
	// annotationShare makes an internal balancer with policy Cluster share its
	// backend service while it is exactly `true`.
	annotationShare = "cloud.google.com/load-balancer-backend-share"
	// annotationOldShare is the older spelling of backend sharing.
	annotationOldShare = "alpha.cloud.google.com/load-balancer-backend-share"
	// annotationTier is an external balancer's network tier, exactly `Premium` or
	// `Standard`. Changing it changes the IP; removing it does not.
	annotationTier = "cloud.google.com/network-tier"
	// annotationIngressGCE leaves a new external Service to ingress-gce while it
	// is exactly `enabled`.
	annotationIngressGCE = "cloud.google.com/l4-rbs"
)

// The annotations that the controller writes.
const (
	// AnnotationTargetPool is written under `--enable-l4-lb-annotations`, and names the Service's target pool.
	AnnotationTargetPool = "networking.gke.io/target-pool"
	// AnnotationBackendService is the same for its backend service.
	AnnotationBackendService = "networking.gke.io/backend-service"
)

// Interruptions says which plans may stop wanted traffic.
type Interruptions = model.Interruptions

// The values of the interruptions annotation.
const (
	Unavoidable = model.Unavoidable
	Never       = model.Never
	Allowed     = model.Allowed
)

// Paused returns a refusal while gce.conf or the Service's annotations stop all
// writes. A value that cannot be read pauses too: its author did not mean "carry on".
func Paused(cfg model.Config, annotations map[string]string) error {
	switch paused, valid := parseSwitch(annotations[annotationPaused]); {
	case !valid:
		return invalid("annotation %s is %q: write true or false. Nothing is written until then",
			annotationPaused, annotations[annotationPaused])
	case paused:
		return loadbalancer.Refusef(loadbalancer.ReasonPaused, "annotation %s stops every write for this Service",
			annotationPaused)
	case cfg.Paused:
		return loadbalancer.Refusef(loadbalancer.ReasonPaused,
			"paused in gce.conf stops every write for the cluster's load balancers")
	default:
		return nil
	}
}

// parseSwitch takes a value that it cannot read for on, which is the cautious reading of each of our switches.
func parseSwitch(value string) (on, valid bool) {
	on = !slices.Contains([]string{"", "false", "no", "off", "0"}, plain(value))
	return on, !on || slices.Contains([]string{"true", "yes", "on", "1"}, plain(value))
}

func (s *Spec) readSwitch(annotations map[string]string, key string) bool {
	on, valid := parseSwitch(annotations[key])
	if !valid {
		s.ignore("annotation %s is %q, which is taken for true: write true or false", key, annotations[key])
	}
	return on
}

// plain strips the letter case, blanks and quotes that people leave on a value.
func plain(value string) string { return strings.ToLower(strings.Trim(value, decoration)) }

const decoration = " \t\r\n\"'\ufeff"

func (s *Spec) readType(annotations map[string]string) {
	key := annotationType
	if _, present := annotations[key]; !present {
		key = annotationOldType
	}
	value := annotations[key]
	s.setScheme(schemeOf(value == "Internal" || value == "internal"))
	if !s.IsInternal() && value != "" && plain(value) != "external" {
		s.ignore("annotation %s is %q, so the balancer is external, as with the upstream provider: "+
			"write Internal for an internal one", key, value)
	}
}

// exactly reads a switch that upstream turns on by one spelling only. Accepting
// other spellings would change a running balancer when Holdfast adopts it.
func (s *Spec) exactly(annotations map[string]string, key, on string) bool {
	value := annotations[key]
	if value != on && !slices.Contains([]string{"", "false", "disabled"}, plain(value)) {
		s.ignore("annotation %s is %q, which is off, as with the upstream provider: write %s to turn it on",
			key, value, on)
	}
	return value == on
}

func (s *Spec) readAnnotations(cfg model.Config, annotations map[string]string) error {
	s.warnOfUnused(annotations)
	s.readAddressNames(annotations)
	own := Interruptions(plain(annotations[annotationInterruptions]))
	s.Interruptions, s.MayMove = cmp.Or(own, cfg.DefaultInterruptions, Unavoidable), own == Allowed
	if !s.Interruptions.Valid() {
		s.Interruptions = Never
		return invalid("annotation %s is %q: write %s, %s or %s",
			annotationInterruptions, annotations[annotationInterruptions], Unavoidable, Never, Allowed)
	}
	if s.IsInternal() {
		return s.readInternalAnnotations(cfg, annotations)
	}
	s.exactly(annotations, annotationIngressGCE, "enabled")
	switch value, present := annotations[annotationTier]; {
	case value == "Premium":
		s.Tier = model.Premium
	case value == "Standard":
		s.Tier = model.Standard
	case present:
		return invalid("annotation %s is %q: write exactly Premium or Standard", annotationTier, value)
	}
	return nil
}

func (s *Spec) readInternalAnnotations(cfg model.Config, annotations map[string]string) error {
	share := s.exactly(annotations, annotationShare, "true")
	oldShare := s.exactly(annotations, annotationOldShare, "true")
	s.ExclusiveAddress = s.readSwitch(annotations, annotationExclusiveAddress)
	s.ShareBackend = (share || oldShare) && !s.Local
	global, name := s.exactly(annotations, annotationGlobalAccess, "true"), plain(annotations[annotationSubnet])
	if cfg.LegacyNetwork {
		if global || name != "" {
			s.ignore("the annotations for global access and the subnet are ignored on a legacy network")
		}
		return nil
	}
	var err error
	s.GlobalAccess = global
	s.Subnetwork, err = readSubnet(cfg, annotations, annotationSubnet, cfg.Subnetwork)
	return err
}

// readIPv6Subnet comes after the internal annotations, whose subnetwork is the default.
func (s *Spec) readIPv6Subnet(cfg model.Config, annotations map[string]string) (err error) {
	if !s.Has(model.IPv6) {
		if plain(annotations[annotationIPv6Subnet]) != "" {
			s.ignore("annotation %s has no effect unless spec.ipFamilies has IPv6", annotationIPv6Subnet)
		}
		return nil
	}
	s.IPv6.Subnetwork, err = readSubnet(cfg, annotations, annotationIPv6Subnet, s.Subnetwork)
	return err
}

// readSubnet reads a subnetwork's name or link.
func readSubnet(
	cfg model.Config, annotations map[string]string, key string, byDefault cloudapi.Link,
) (cloudapi.Link, error) {
	name := plain(annotations[key])
	if name == "" {
		return byDefault, nil
	}
	subnet := cloudapi.Link{
		Project: cfg.Network.Project, Scope: "regions/" + cfg.Region, Collection: "subnetworks", Name: name,
	}
	if link, err := cloudapi.ParseLink(name); err == nil {
		subnet.Name = link.Name
		if link == subnet {
			return subnet, nil
		}
	}
	if len(validation.IsDNS1035Label(name)) > 0 {
		return subnet, invalid("annotation %s is %q: write the name of a subnetwork of project %s in %s",
			key, annotations[key], cfg.Network.Project, cfg.Region)
	}
	return subnet, nil
}
