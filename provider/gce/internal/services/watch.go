package services

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// watch queues the work for the changes that the stock controller ignores.
func (b *Balancers) watch(services, nodes cache.SharedIndexInformer) error {
	_, servicesErr := services.AddEventHandler(handlerFor(b.serviceChanged))
	_, nodesErr := nodes.AddEventHandler(handlerFor(b.nodeChanged))
	if err := errors.Join(servicesErr, nodesErr); err != nil {
		return fmt.Errorf("watch Services and Nodes: %w", err)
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
		UpdateFunc: func(before, after any) { changed(as(before), as(after)) },
		DeleteFunc: func(object any) { changed(as(object), nil) },
	}
}

func (b *Balancers) serviceChanged(before, after *v1.Service) {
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
	case report.LostFinalizer(before, after):
		k := keyOf(after)
		k.job = jobFinalizer
		b.queue.Add(queue.Urgent, k)
	case loadbalancer.WantedBy(after), servicehelpers.HasLBFinalizer(after):
	case b.ownership(after) == planner.Leaving, b.ownership(before) != planner.Unrelated:
		// Without its finalizer, the stock controller would leave this Service's balancer behind.
		b.enqueue(queue.Background, after, request{trigger: onDelete, last: after})
	}
	if !slices.Equal(planner.IPsOf(before), planner.IPsOf(after)) {
		b.queue.Add(queue.Background, key{job: jobFindTasks})
	}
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
