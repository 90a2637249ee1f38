package services

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// watch queues the work for the changes that the stock controller ignores.
func (b *Balancers) watch(services, nodes, endpointSlices cache.SharedIndexInformer) error {
	_, servicesErr := services.AddEventHandler(handlerFor(b.serviceChanged))
	_, nodesErr := nodes.AddEventHandler(handlerFor(b.nodeChanged))
	_, slicesErr := endpointSlices.AddEventHandler(handlerFor(b.sliceChanged))
	if err := errors.Join(servicesErr, nodesErr, slicesErr); err != nil {
		return fmt.Errorf("watch Services, Nodes and EndpointSlices: %w", err)
	}
	return nil
}

// handlerFor passes nil for an object that did not exist before, or does not after.
// The first list counts as a change from each object to itself.
func handlerFor[T any](changed func(before, after *T)) cache.ResourceEventHandler {
	as := func(object any) *T {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		typed, _ := object.(*T)
		return typed
	}
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, inFirstList bool) {
			if inFirstList {
				changed(as(object), as(object))
			} else {
				changed(nil, as(object))
			}
		},
		UpdateFunc: func(before, after any) {
			// A resync passes the same object twice, and has no news.
			if before != after {
				changed(as(before), as(after))
			}
		},
		DeleteFunc: func(object any) { changed(as(object), nil) },
	}
}

func (b *Balancers) serviceChanged(before, after *v1.Service) {
	if after != nil {
		b.queueByClass(before, after)
	}
	if before == nil {
		return
	}
	if after == nil || after.UID != before.UID {
		gone := request{trigger: onDelete}
		if b.ownership(before) != planner.Unrelated {
			gone.last = before
		}
		b.enqueue(queue.Background, before, gone)
		return
	}
	switch {
	case report.LostFinalizer(b.cfg.Services, before, after):
		k := keyOf(after)
		k.job = jobFinalizer
		b.queue.Add(queue.Urgent, k)
	case b.cfg.Services.Wants(after), b.cfg.Services.Finalizes(after):
	case b.ownership(after) == planner.Leaving, b.ownership(before) != planner.Unrelated:
		// Without its finalizer, the stock controller would leave this Service's balancer behind.
		b.enqueue(queue.Background, after, request{trigger: onDelete, last: after})
	}
	if !slices.Equal(planner.IPsOf(before), planner.IPsOf(after)) {
		b.queue.Add(queue.Background, key{job: jobFindTasks})
	}
}

// queueByClass queues the Services with a class of ours, which the stock controller does not hear of.
func (b *Balancers) queueByClass(before, after *v1.Service) {
	why := request{trigger: onEnsure}
	if lbclass.Releases(after) {
		why = request{trigger: onDelete, last: after}
	} else if !b.wantsByClass(after) {
		return
	}
	switch {
	case before == after:
		// A restart's syncs must not go before a new Service.
		b.enqueue(queue.Background, after, why)
	case before != nil && !needsSync(before, after):
	case why.trigger == onDelete:
		b.enqueue(queue.Background, after, why)
	default:
		b.enqueue(queue.Urgent, after, why)
	}
}

// needsSync is false for our own patches, or each would cause another round.
func needsSync(before, after *v1.Service) bool {
	lostIP := len(before.Status.LoadBalancer.Ingress) > 0 && len(after.Status.LoadBalancer.Ingress) == 0
	return lostIP || before.UID != after.UID || !before.DeletionTimestamp.Equal(after.DeletionTimestamp) ||
		!maps.Equal(before.Annotations, after.Annotations) || !equality.Semantic.DeepEqual(before.Spec, after.Spec) ||
		lbclass.Releases(before) != lbclass.Releases(after)
}

func (b *Balancers) nodeChanged(before, after *v1.Node) {
	if before == nil || after == nil || roleOf(before) != roleOf(after) {
		b.queue.Add(queue.Urgent, key{job: jobNodes})
	}
}

// nodeRole is everything about a Node that a plan depends on.
type nodeRole struct {
	uid, providerID, subnet string
	eligible, scalingDown   bool
}

func roleOf(node *v1.Node) nodeRole {
	return nodeRole{
		uid: string(node.UID), providerID: node.Spec.ProviderID, subnet: node.Labels[planner.LabelNodeSubnet],
		eligible: isEligible(node), scalingDown: planner.ScalingDown(node),
	}
}
