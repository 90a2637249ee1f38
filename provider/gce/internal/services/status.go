package services

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// conditionMixedPorts is what upstream sets for mixed protocols, and never clears.
const conditionMixedPorts = "LoadBalancerPortsError"

func annotate(p *report.Patch, service *v1.Service, outcome reconcile.Outcome) {
	p.Metadata.Annotations = map[string]*string{}
	for key, name := range map[string]string{
		planner.AnnotationTargetPool: outcome.TargetPool, planner.AnnotationBackendService: outcome.BackendService,
	} {
		switch {
		case service.Annotations[key] == name:
		case name == "":
			p.Metadata.Annotations[key] = nil
		default:
			p.Metadata.Annotations[key] = &name
		}
	}
}

// recordSyncing withdraws "in sync", so that those who wait for the condition
// wait for the change. Following the nodes does not count as one, or each new
// node would cost two writes to every Service.
func (r *run) recordSyncing(ctx context.Context) {
	last := cmp.Or(r.state.condition, meta.FindStatusCondition(r.service.Status.Conditions, report.ConditionInSync))
	if last == nil || last.Status != metav1.ConditionTrue || r.why == onDelete {
		return
	}
	syncing := loadbalancer.Notice{Reason: loadbalancer.ReasonSyncing, Message: "The load balancer is being changed"}
	condition := report.InSync(last, syncing)
	var patch report.Patch
	patch.SetCondition(condition)
	// A patch that fails may yet have been applied, so the result must be written.
	r.states.setCondition(r.state, condition)
	// A failed status update must not block the cloud write, so it is only logged.
	if err := patch.Send(ctx, r.client, r.service); err != nil {
		r.logger.Error(err, "Could not mark the Service as syncing")
	}
}

// publishMove publishes a new IP as soon as it serves. Nodes drop its traffic
// until then, and clearing away the old balancer may be slow.
func (r *run) publishMove(ctx context.Context, serving reconcile.Outcome) {
	if r.why == onDelete || !serving.Serves || len(r.ingress) == 0 {
		return
	}
	var patch report.Patch
	r.setIngress(&patch, serving)
	if err := patch.Send(ctx, r.client, r.service); err != nil {
		r.logger.Error(err, "Could not publish the new IP yet")
		return
	}
	r.ingress = statusOf(serving.IPs).Ingress
}

func (r *run) setIngress(patch *report.Patch, outcome reconcile.Outcome) {
	if ingress := statusOf(outcome.IPs).Ingress; len(ingress) > 0 && !slices.EqualFunc(ingress, r.ingress, sameIP) {
		patch.SetIngress(ingress...)
	}
}

// record writes a sync's result on the Service, if that changes anything.
func (r *run) record(ctx context.Context, outcome reconcile.Outcome, result loadbalancer.Notice, succeeded bool) error {
	var patch report.Patch
	seen := meta.FindStatusCondition(r.service.Status.Conditions, report.ConditionInSync)
	// The informer may not show our last write yet, so both must agree.
	last := cmp.Or(r.state.condition, seen)
	condition := report.InSync(last, result)
	if !equality.Semantic.DeepEqual(condition, seen) || !equality.Semantic.DeepEqual(condition, last) {
		patch.SetCondition(condition)
	}
	if succeeded && meta.FindStatusCondition(r.service.Status.Conditions, conditionMixedPorts) != nil {
		patch.DropCondition(conditionMixedPorts)
	}
	if succeeded && r.opts.AnnotateServices {
		annotate(&patch, r.service, outcome)
	}
	// The stock controller publishes the IP only after an ensure that succeeds.
	// Otherwise a first IP is published once it serves, and a stale one corrected at once.
	stockPublishes := succeeded && r.why == onEnsure && !lbclass.Has(r.service)
	if !stockPublishes && r.why != onDelete && (succeeded || outcome.Serves || len(r.ingress) > 0) {
		r.setIngress(&patch, outcome)
	}

	if err := patch.Send(ctx, r.client, r.service); err != nil {
		return err
	}
	r.states.setCondition(r.state, condition)
	return nil
}

func sameIP(a, b v1.LoadBalancerIngress) bool { return a.IP == b.IP }

// release takes our marks, and upstream's, off a Service whose balancer is gone.
func (b *Balancers) release(ctx context.Context, state *serviceState, service *v1.Service) error {
	var patch report.Patch
	patch.Metadata.DropFinalizers = planner.UpstreamFinalizersOn(service)
	if lbclass.HasFinalizer(service) {
		patch.Metadata.DropFinalizers = append(patch.Metadata.DropFinalizers, lbclass.Finalizer)
	}
	if service.DeletionTimestamp == nil {
		if servingCondition(service) != nil {
			patch.DropCondition(loadbalancer.ConditionServing)
		}
		if state.condition != nil ||
			meta.FindStatusCondition(service.Status.Conditions, report.ConditionInSync) != nil {
			patch.DropCondition(report.ConditionInSync)
		}
		if b.opts.AnnotateServices {
			annotate(&patch, service, reconcile.Outcome{})
		}
	}
	if err := patch.Send(ctx, b.client, service); err != nil {
		return err
	}
	b.states.setCondition(state, nil)
	state.synced, state.told = nil, nil
	return nil
}
