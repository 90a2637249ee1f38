package report

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// LostFinalizer reports whether a change has taken the finalizer off a Service that
// wants a balancer. kubectl replace does that, and so does the end of a deletion that
// a second change of type has overtaken. The stock controller notices neither.
func LostFinalizer(before, after *v1.Service) bool {
	return servicehelpers.HasLBFinalizer(before) && lacksFinalizer(after)
}

// RestoreFinalizer adds the stock controller's finalizer to a Service that needs it.
func RestoreFinalizer(ctx context.Context, client kubernetes.Interface, service *v1.Service) error {
	var patch Patch
	if lacksFinalizer(service) {
		patch.Metadata.AddFinalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
	}
	return patch.Send(ctx, client, service)
}

func lacksFinalizer(service *v1.Service) bool {
	return loadbalancer.WantedBy(service) && !servicehelpers.HasLBFinalizer(service)
}
