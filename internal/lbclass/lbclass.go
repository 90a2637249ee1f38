// Package lbclass decides, by spec.loadBalancerClass, which Services a controller serves.
package lbclass

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

const (
	// Default is the class that is served unless the configuration names others.
	Default = "holdfast-lb.io/lb"
	// Finalizer is for Services with a class. If they had the stock finalizer, every
	// stock service controller in the cluster would try to delete their balancers.
	Finalizer = "holdfast-lb.io/load-balancer-cleanup"
)

// Selector is a choice of Services. The zero value chooses those without a class.
type Selector struct {
	Classes []string
	// SkipClassless leaves the Services without a class to another controller.
	SkipClassless bool
}

// Selects reports whether the Service's class is among ours. Only type LoadBalancer can have one.
func (s Selector) Selects(service *v1.Service) bool {
	if !Has(service) {
		return !s.SkipClassless
	}
	return slices.Contains(s.Classes, *service.Spec.LoadBalancerClass)
}

// Wants reports whether a Service asks this controller for a load balancer.
func (s Selector) Wants(service *v1.Service) bool { return AsksAnyone(service) && s.Selects(service) }

// Finalizes reports whether a Service has a finalizer that this controller must remove one day.
func (s Selector) Finalizes(service *v1.Service) bool {
	return HasFinalizer(service) || !s.SkipClassless && servicehelpers.HasLBFinalizer(service)
}

// Releases reports whether a Service is waiting for this controller to delete its balancer and remove
// Finalizer. One whose class is no longer served keeps its balancer, so that a typo takes nothing down.
func Releases(service *v1.Service) bool { return HasFinalizer(service) && !AsksAnyone(service) }

// AsksAnyone reports whether a Service asks for a load balancer, of whichever class.
func AsksAnyone(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.DeletionTimestamp == nil
}

// Has reports whether a Service has a class. The stock service controller ignores such a Service.
func Has(service *v1.Service) bool { return service.Spec.LoadBalancerClass != nil }

// HasFinalizer reports whether a Service has Finalizer.
func HasFinalizer(service *v1.Service) bool { return slices.Contains(service.Finalizers, Finalizer) }

// FinalizerFor returns the finalizer that guards a Service's balancer.
func FinalizerFor(service *v1.Service) string {
	if Has(service) {
		return Finalizer
	}
	return servicehelpers.LoadBalancerCleanupFinalizer
}

// Valid reports whether the API server would accept a class.
func Valid(class string) bool { return len(validation.IsQualifiedName(class)) == 0 }
