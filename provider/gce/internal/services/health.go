package services

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

const (
	// firstHealthPass leaves the API's limits to a restart's syncs.
	firstHealthPass = time.Minute
	healthInterval  = 30 * time.Second
	// readsPerTurn keeps a large pool without a healthy member from using up the reads of all others.
	readsPerTurn = 10
	// healthTurnTimeout keeps a call that hangs from holding up the pass.
	healthTurnTimeout = 5 * time.Second
)

// healthWatch is the state of the health passes. Only one runs at a time.
type healthWatch struct {
	// turns holds the Services, the one that has waited longest first.
	turns    []key
	services map[key]*serviceHealth
}

type serviceHealth struct {
	search reconcile.HealthSearch
	// doubted says that the last search found nothing healthy. Probes take time
	// to pass on a new balancer, so only a second such search counts.
	doubted bool
}

// healthPass gives the Services turns until each has a verdict, or the reads are used up.
func (b *Balancers) healthPass(ctx context.Context) {
	core := b.core.Load()
	if core == nil {
		return
	}
	b.updateTurns(ctx)
	reads := max(1, b.opts.HealthReadsPerMinute/int(time.Minute/healthInterval))
	waiting, done := b.health.turns, []key(nil)
	for len(waiting) > 0 && reads > 0 && ctx.Err() == nil {
		k := waiting[0]
		used, finished := b.healthTurn(ctx, core, k, min(reads, readsPerTurn))
		reads, waiting = reads-used, waiting[1:]
		if finished {
			done = append(done, k)
		} else {
			waiting = append(waiting, k)
		}
	}
	b.health.turns = slices.Concat(waiting, done)
}

// hasBalancer leaves out the Services that are left to ingress-gce, which never get our condition.
func (b *Balancers) hasBalancer(service *v1.Service) bool {
	return service != nil && b.ownership(service) == planner.Served &&
		meta.FindStatusCondition(service.Status.Conditions, report.ConditionInSync) != nil
}

// updateTurns puts new Services first, and forgets those that are no longer served.
func (b *Balancers) updateTurns(ctx context.Context) {
	w := &b.health
	w.turns = slices.DeleteFunc(w.turns, func(k key) bool {
		service := b.cluster.current(k)
		if b.hasBalancer(service) {
			return false
		}
		delete(w.services, k)
		b.metrics.serving.DeleteLabelValues(labelsOf(k)...)
		if service != nil && service.Spec.Type != v1.ServiceTypeLoadBalancer && servingCondition(service) != nil {
			// A turn has written the condition just as the balancer was deleted.
			var patch report.Patch
			patch.DropCondition(loadbalancer.ConditionServing)
			b.sendHealth(ctx, service, &patch)
		}
		return true
	})
	var added []key
	for _, service := range b.served() {
		if k := keyOf(service); w.services[k] == nil && b.hasBalancer(service) {
			w.services[k], added = &serviceHealth{}, append(added, k)
			// After a restart, the metric need not wait for the Service's turn.
			b.exportHealth(k, servingCondition(service))
		}
	}
	w.turns = append(added, w.turns...)
}

func (b *Balancers) healthTurn(
	ctx context.Context, core *reconcile.Reconciler, k key, reads int,
) (used int, finished bool) {
	state := b.health.services[k]
	readCtx, cancel := context.WithTimeout(ctx, healthTurnTimeout)
	defer cancel()
	for used < reads {
		verdict, called, err := core.SearchHealth(readCtx, model.BaseOf(k.uid), &state.search)
		if called {
			used++
		}
		if err != nil {
			verdict = loadbalancer.Noticef(reasonOf(err), "The health of the back ends is not known: %v", err)
		}
		if verdict.Reason == "" {
			continue
		}
		doubts := verdict.Reason != loadbalancer.ReasonServing
		if !doubts || state.doubted {
			b.recordHealth(ctx, k, verdict, err == nil)
		}
		state.doubted = doubts
		return used, true
	}
	return used, false
}

// recordHealth emits an Event when the reason changes. A Service that serves from the start gets none.
func (b *Balancers) recordHealth(ctx context.Context, k key, verdict loadbalancer.Notice, known bool) {
	service := b.cluster.current(k)
	if !b.hasBalancer(service) || ctx.Err() != nil {
		return
	}
	last := servingCondition(service)
	serves := verdict.Reason == loadbalancer.ReasonServing
	condition := report.Condition(last, loadbalancer.ConditionServing, serves, verdict)
	if !known {
		if last != nil && last.Status == metav1.ConditionUnknown {
			return
		}
		condition.Status, condition.LastTransitionTime = metav1.ConditionUnknown, metav1.Now()
	}
	b.exportHealth(k, condition)
	if equality.Semantic.DeepEqual(last, condition) {
		return
	}
	var patch report.Patch
	patch.SetCondition(condition)
	wasDown := last != nil && last.Status == metav1.ConditionFalse
	if b.sendHealth(ctx, service, &patch) && known && serves == wasDown {
		report.Emit(klog.FromContext(ctx).WithValues("service", klog.KObj(service)), b.recorder, service, verdict)
	}
}

// sendHealth only logs a failure, since the Service's next turn sends the patch again.
func (b *Balancers) sendHealth(ctx context.Context, service *v1.Service, patch *report.Patch) bool {
	err := patch.Send(ctx, b.client, service)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not write the Serving condition", "service", klog.KObj(service))
	}
	return err == nil
}

func (b *Balancers) exportHealth(k key, condition *metav1.Condition) {
	switch {
	case condition == nil, condition.Status == metav1.ConditionUnknown:
		b.metrics.serving.DeleteLabelValues(labelsOf(k)...)
	case condition.Status == metav1.ConditionTrue:
		b.metrics.serving.WithLabelValues(labelsOf(k)...).Set(1)
	default:
		b.metrics.serving.WithLabelValues(labelsOf(k)...).Set(0)
	}
}

func labelsOf(k key) []string {
	name, _ := cache.ParseObjectName(k.name) // It was made from a name.
	return []string{name.Namespace, name.Name}
}

func servingCondition(service *v1.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionServing)
}
