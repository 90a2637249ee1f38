package planner

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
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

// Interruptions says which plans may stop wanted traffic.
type Interruptions string

// The values of the interruptions annotation.
const (
	Unavoidable Interruptions = "unavoidable"
	Never       Interruptions = "never"
	Allowed     Interruptions = "allowed"
)

// Paused returns a refusal while the Service's annotations stop all writes. A
// value that cannot be read pauses too: its author did not mean "carry on".
func Paused(annotations map[string]string) error {
	switch value := annotations[annotationPaused]; plain(value) {
	case "", "false", "no", "off", "0":
		return nil
	case "true", "yes", "on", "1":
		return loadbalancer.Refusef(loadbalancer.ReasonPaused, "annotation %s stops every write for this Service", annotationPaused)
	default:
		return invalid("annotation %s is %q: write true or false. Nothing is written until then", annotationPaused, value)
	}
}

// plain strips the letter case, blanks and quotes that people leave on a value.
func plain(value string) string {
	return strings.ToLower(strings.Trim(value, " \t\r\n\"'\ufeff"))
}

func (d *Desired) readType(annotations map[string]string) {
	key := annotationType
	if _, present := annotations[key]; !present {
		key = annotationOldType
	}
	value := annotations[key]
	d.Internal = value == "Internal" || value == "internal"
	if !d.Internal && value != "" && plain(value) != "external" {
		d.ignore("annotation %s is %q, so the balancer is external, as with the upstream provider: write Internal for an internal one", key, value)
	}
}

// exactly reads a switch that upstream turns on by one spelling only. Reading
// more would change a running balancer on the day of the swap.
func (d *Desired) exactly(annotations map[string]string, key, on string) bool {
	value := annotations[key]
	if value != on && !slices.Contains([]string{"", "false", "disabled"}, plain(value)) {
		d.ignore("annotation %s is %q, which is off, as with the upstream provider: write %s to turn it on", key, value, on)
	}
	return value == on
}

func (d *Desired) readAnnotations(cfg model.Config, annotations map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if strings.HasPrefix(key, ownPrefix) && key != annotationInterruptions && key != annotationPaused {
			d.ignore("annotation %s means nothing on GCE: it is for bare metal only, or misspelt", key)
		}
	}
	switch d.Interruptions = Interruptions(plain(annotations[annotationInterruptions])); d.Interruptions {
	case "":
		d.Interruptions = Unavoidable
	case Unavoidable, Never, Allowed:
	default:
		return invalid("annotation %s is %q: write %s, %s or %s",
			annotationInterruptions, annotations[annotationInterruptions], Unavoidable, Never, Allowed)
	}
	if d.Internal {
		return d.readInternalAnnotations(cfg, annotations)
	}
	d.exactly(annotations, annotationIngressGCE, "enabled")
	switch value, present := annotations[annotationTier]; {
	case value == "Premium":
		d.Tier = model.Premium
	case value == "Standard":
		d.Tier = model.Standard
	case present:
		return invalid("annotation %s is %q: write exactly Premium or Standard", annotationTier, value)
	}
	return nil
}

func (d *Desired) readInternalAnnotations(cfg model.Config, annotations map[string]string) error {
	share, oldShare := d.exactly(annotations, annotationShare, "true"), d.exactly(annotations, annotationOldShare, "true")
	d.ShareBackend = (share || oldShare) && !d.Local
	global, name := d.exactly(annotations, annotationGlobalAccess, "true"), plain(annotations[annotationSubnet])
	if cfg.LegacyNetwork {
		if global || name != "" {
			d.ignore("the annotations for global access and the subnet are ignored on a legacy network")
		}
		return nil
	}
	d.GlobalAccess, d.Subnetwork = global, cfg.Subnetwork
	if name == "" {
		return nil
	}
	d.Subnetwork = cloudapi.Link{Project: cfg.Network.Project, Scope: "regions/" + cfg.Region, Collection: "subnetworks", Name: name}
	if link, err := cloudapi.ParseLink(name); err == nil {
		if d.Subnetwork.Name = link.Name; link == d.Subnetwork {
			return nil
		}
	}
	if len(validation.IsDNS1035Label(name)) > 0 {
		return invalid("annotation %s is %q: write the name of a subnetwork of project %s in %s",
			annotationSubnet, annotations[annotationSubnet], cfg.Network.Project, cfg.Region)
	}
	return nil
}
