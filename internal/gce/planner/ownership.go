package planner

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// UpstreamFinalizers are the upstream provider's. A Service that has one
// cannot be deleted until its successor removes it.
func UpstreamFinalizers() []string {
	return []string{"gke.networking.io/l4-netlb-v1", "gke.networking.io/l4-ilb-v1"}
}

// UpstreamFinalizersOn returns those of them that a Service has.
func UpstreamFinalizersOn(service *v1.Service) []string {
	return slices.DeleteFunc(UpstreamFinalizers(), func(f string) bool {
		return !slices.Contains(service.Finalizers, f)
	})
}

// Ownership is what this controller owes a Service.
type Ownership int

// The kinds of ownership.
const (
	// Unrelated Services have no balancer of ours and ask for none.
	Unrelated Ownership = iota
	// Elsewhere is another controller's Service.
	Elsewhere
	// New Services wait for their finalizer. Without it, nothing would delete what we create.
	New
	// Served Services have a balancer that we keep as they ask.
	Served
	// Leaving Services may have a balancer that must be deleted.
	Leaving
)

// OwnershipOf is the one test of whether a Service is ours. Only the live
// resources can show that one is Elsewhere, so with nil the answer is never that.
func OwnershipOf(cfg model.Config, service *v1.Service, live model.Resources) Ownership {
	// A Service can lose its finalizer and be deleted before it has any status.
	terminating := service.Spec.Type == v1.ServiceTypeLoadBalancer && service.DeletionTimestamp != nil
	selector := cfg.Services
	begun := selector.Finalizes(service) || !selector.SkipClassless && hasOurCondition(service) ||
		selector.Selects(service) &&
			(terminating || hasOurCondition(service) || len(service.Status.LoadBalancer.Ingress) > 0)
	switch wanted := selector.Wants(service); {
	case live != nil && belongsElsewhere(cfg, service, live):
		return Elsewhere
	case wanted && begun:
		return Served
	case wanted:
		return New
	case begun && !IsHandedOver(cfg, service):
		return Leaving
	default:
		return Unrelated
	}
}

// IsHandedOver reports whether a Service that may have been ours keeps its balancer although we no longer serve it.
// Either its class is no longer listed, or the controller for Services without a class uses the same resources.
func IsHandedOver(cfg model.Config, service *v1.Service) bool {
	return lbclass.AsksAnyone(service) && !cfg.Services.Selects(service) &&
		(lbclass.HasFinalizer(service) || !lbclass.Has(service))
}

// LeftToIngressGCE returns the Warning for a Service that is Elsewhere, unless another controller has taken it.
func LeftToIngressGCE(service *v1.Service) (notice loadbalancer.Notice, due bool) {
	taken := slices.ContainsFunc(service.Finalizers, func(finalizer string) bool {
		return strings.HasPrefix(finalizer, "gke.networking.io/")
	})
	return loadbalancer.Noticef(loadbalancer.ReasonLeftToIngressGCE,
		"Holdfast leaves this Service to ingress-gce, which has not taken it yet and may not run in this cluster. "+
			"For Holdfast to serve it, remove annotation %s, the flag --enable-rbs-default-l4-netlb "+
			"or the alpha feature ILBSubsets, whichever is set", annotationIngressGCE), !taken && !lbclass.Has(service)
}

// KeepsIPs reports whether the IPs that a Service names or publishes must stay
// reserved. That also holds for another controller's Service, and for a paused deletion.
func KeepsIPs(service *v1.Service) bool {
	paused, _ := parseSwitch(service.Annotations[annotationPaused])
	return lbclass.AsksAnyone(service) || paused
}

func hasOurCondition(service *v1.Service) bool {
	return meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionInSync) != nil
}

// belongsElsewhere keeps a balancer that exists in our shape whatever the
// Service says, because ingress-gce keeps away from it.
func belongsElsewhere(cfg model.Config, service *v1.Service, live model.Resources) bool {
	spec := identify(cfg, service)
	has := func(finalizers ...string) bool {
		return slices.ContainsFunc(service.Finalizers, func(f string) bool { return slices.Contains(finalizers, f) })
	}
	var marked, inOurShape, inTheirShape bool
	for _, resource := range live.Of(spec.Base) {
		// ingress-gce can give only a rule or an address one of these names.
		switch r := resource.(type) {
		case model.Address:
			marked = marked || r.Owner == spec.Owner
		case model.ForwardingRule:
			marked, inOurShape = marked || r.Owner == spec.Owner, inOurShape || r.Internal
			inTheirShape = inTheirShape || !r.Internal && cfg.KeyOf(r.Target).Kind == model.KindBackendService
		case model.TargetPool:
			marked, inOurShape = marked || r.Owner == spec.Owner, true
		default:
			inOurShape = true
		}
	}
	theirsIfExternal := has("gke.networking.io/l4-netlb-v2", "gke.networking.io/l4-netlb-v3")
	switch {
	case IsHandedOver(cfg, service):
		return true
	case lbclass.HasFinalizer(service), lbclass.Has(service) && cfg.Services.Selects(service):
		return false
	case lbclass.Has(service):
		return !marked
	case has(UpstreamFinalizers()...):
		return false
	case inTheirShape:
		// Without ingress-gce's finalizer, a person has pointed our rule at a backend service.
		return theirsIfExternal || !marked && !inOurShape
	case marked || inOurShape:
		return false
	case spec.IsInternal():
		return cfg.HandOverInternal || has("gke.networking.io/l4-ilb-v2")
	default:
		return cfg.HandOverExternal || service.Annotations[annotationIngressGCE] == "enabled" || theirsIfExternal
	}
}
