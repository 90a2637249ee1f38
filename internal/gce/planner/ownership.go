package planner

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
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
	// New Services wait for the stock controller's finalizer. Without it, nothing would delete what we create.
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
	begun := servicehelpers.HasLBFinalizer(service) || hasOurCondition(service) ||
		service.Spec.LoadBalancerClass == nil && (terminating || len(service.Status.LoadBalancer.Ingress) > 0)
	switch wanted := loadbalancer.WantedBy(service); {
	case live != nil && belongsElsewhere(cfg, service, live):
		return Elsewhere
	case wanted && begun:
		return Served
	case wanted:
		return New
	case begun:
		return Leaving
	default:
		return Unrelated
	}
}

// KeepsIPs reports whether the IPs that a Service names or publishes must stay
// reserved. That also holds for another controller's Service, and for a paused deletion.
func KeepsIPs(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.DeletionTimestamp == nil ||
		Paused(service.Annotations) != nil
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
	case service.Spec.LoadBalancerClass != nil:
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
