// Package serving turns the directors' Leases into each Service's Serving condition.
package serving

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	events "k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	// The Leases are polled in the cache, because one that expires causes no event.
	interval = time.Second
	// grace keeps a new Service and a failover from being reported as faults.
	grace = 10 * time.Second
	// listTimeout bounds the wait for Leases that the controller's role may forbid.
	listTimeout = 5 * time.Second
)

type reporter struct {
	client   kubernetes.Interface
	recorder events.EventRecorder
	services listers.ServiceLister
	nodes    listers.NodeLister
	selector lbclass.Selector
	// differsSince records when each Service was first seen unserved, or
	// unserved for a new reason. Its condition changes after grace.
	differsSince map[types.UID]time.Time
}

// Start must come before the factory is started. It waits briefly for the Leases in
// the namespace, and returns a way to read them. Until they can be read, no condition is written.
func Start(
	ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory, namespace string,
	selector lbclass.Selector,
) (directors func() []record.Report) {
	services, nodes := factory.Core().V1().Services(), factory.Core().V1().Nodes()
	r := &reporter{
		client: client, recorder: report.NewRecorder(ctx, client), services: services.Lister(), nodes: nodes.Lister(),
		selector: selector,
	}
	leaseFactory := record.NewLeaseFactory(client, namespace)
	leases := leaseFactory.Coordination().V1().Leases()
	synced := []cache.InformerSynced{
		services.Informer().HasSynced, nodes.Informer().HasSynced, leases.Informer().HasSynced,
	}
	leaseFactory.Start(ctx.Done())
	go func() {
		if !cache.WaitForCacheSync(ctx.Done(), synced...) {
			return
		}
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			all, _ := leases.Lister().List(labels.Everything()) // A lister does not fail.
			if err := errors.Join(r.report(ctx, all), r.forgetGoneNodes(ctx, all)); err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Could not report on the directors")
			}
		}, interval)
	}()
	listCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	cache.WaitForCacheSync(listCtx.Done(), leases.Informer().HasSynced)
	return func() []record.Report {
		all, _ := leases.Lister().List(labels.Everything()) // A lister does not fail.
		return record.ReadLeases(all)
	}
}

func (r *reporter) report(ctx context.Context, leases []*coordinationv1.Lease) error {
	now := time.Now()
	directors := NewDirectors(record.ReadLeases(leases), now)
	services, _ := r.services.List(labels.Everything()) // A lister does not fail.
	differsSince := map[types.UID]time.Time{}
	var errs []error
	for _, service := range services {
		last := meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionServing)
		if !r.selector.Wants(service) {
			if last != nil && service.Spec.Type != v1.ServiceTypeLoadBalancer {
				var patch report.Patch
				patch.DropCondition(loadbalancer.ConditionServing)
				errs = append(errs, patch.Send(ctx, r.client, service))
			}
			continue
		}
		state := directors.StateOf(service)
		served := state.Reason == loadbalancer.ReasonServing
		condition := report.Condition(last, loadbalancer.ConditionServing, served, state)
		if equality.Semantic.DeepEqual(last, condition) {
			continue
		}
		since, known := r.differsSince[service.UID]
		if !known {
			since = now
		}
		if !served && now.Sub(since) < grace {
			differsSince[service.UID] = since
			continue
		}
		errs = append(errs, r.write(ctx, service, last, condition))
	}
	r.differsSince = differsSince
	return errors.Join(errs...)
}

// write patches the condition, and emits an Event when the reason
// changes. A Service that is served from the start gets no Event.
func (r *reporter) write(ctx context.Context, service *v1.Service, last, condition *metav1.Condition) error {
	var patch report.Patch
	patch.SetCondition(condition)
	if err := patch.Send(ctx, r.client, service); err != nil {
		return fmt.Errorf("the Service %s: %w", klog.KObj(service), err)
	}
	lastReason := string(loadbalancer.ReasonServing)
	if last != nil {
		lastReason = last.Reason
	}
	if condition.Reason != lastReason {
		notice := loadbalancer.Notice{Reason: loadbalancer.Reason(condition.Reason), Message: condition.Message}
		report.Emit(klog.FromContext(ctx).WithValues("service", klog.KObj(service)), r.recorder, service, notice)
	}
	return nil
}

// forgetGoneNodes deletes the Leases of deleted Nodes. It keeps one that
// is still renewed, because a director need not be a Node.
func (r *reporter) forgetGoneNodes(ctx context.Context, leases []*coordinationv1.Lease) error {
	var errs []error
	for _, lease := range leases {
		director := record.ReadLeaseSpec(lease)
		if _, err := r.nodes.Get(director.Node); !apierrors.IsNotFound(err) || !director.Silent(time.Now()) {
			continue
		}
		unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &lease.ResourceVersion}}
		err := r.client.CoordinationV1().Leases(lease.Namespace).Delete(ctx, lease.Name, unchanged)
		if err != nil && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("delete the Lease of the former node %s: %w", director.Node, err))
		}
	}
	return errors.Join(errs...)
}
