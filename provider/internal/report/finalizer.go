package report

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
)

// LostFinalizer reports whether a change has taken the finalizer off a Service that
// wants a balancer. kubectl replace does that, and so does the end of a deletion that
// a second change of type has overtaken. The stock controller notices neither.
func LostFinalizer(selector lbclass.Selector, before, after *v1.Service) bool {
	return slices.Contains(before.Finalizers, lbclass.FinalizerFor(after)) && lacksFinalizer(selector, after)
}

// AddFinalizer adds the finalizer to a Service that needs it.
func AddFinalizer(
	ctx context.Context, client kubernetes.Interface, selector lbclass.Selector, service *v1.Service,
) error {
	var patch Patch
	if lacksFinalizer(selector, service) {
		patch.Metadata.AddFinalizers = []string{lbclass.FinalizerFor(service)}
	}
	return patch.Send(ctx, client, service)
}

func lacksFinalizer(selector lbclass.Selector, service *v1.Service) bool {
	return selector.Wants(service) && !slices.Contains(service.Finalizers, lbclass.FinalizerFor(service))
}
