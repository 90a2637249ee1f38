package services

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

const (
	// conditionMixedPorts is upstream's complaint about mixed protocols, which it never clears.
	conditionMixedPorts = "LoadBalancerPortsError"

	annotationTargetPool     = "networking.gke.io/target-pool"
	annotationBackendService = "networking.gke.io/backend-service"
)

func annotate(p *report.Patch, service *v1.Service, outcome gce.Outcome) {
	p.Metadata.Annotations = map[string]*string{}
	for key, name := range map[string]string{annotationTargetPool: outcome.TargetPool, annotationBackendService: outcome.BackendService} {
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
func (b *Balancers) recordSyncing(ctx context.Context, account *account, service *v1.Service) error {
	last := cmp.Or(account.condition, meta.FindStatusCondition(service.Status.Conditions, report.ConditionInSync))
	if last == nil || last.Status != metav1.ConditionTrue || !loadbalancer.WantedBy(service) {
		return nil
	}
	condition := report.InSync(last, loadbalancer.Notice{Reason: loadbalancer.ReasonSyncing, Message: "The load balancer is being changed"})
	var patch report.Patch
	patch.SetCondition(condition)
	// A patch that fails may yet have been applied, so the result must be written.
	b.ledger.setCondition(account, condition)
	return patch.Send(ctx, b.client, service)
}

// record writes a sync's result on the Service, if that changes anything.
func (b *Balancers) record(
	ctx context.Context, account *account, service *v1.Service, why trigger, outcome gce.Outcome, state loadbalancer.Notice,
) error {
	var patch report.Patch
	seen := meta.FindStatusCondition(service.Status.Conditions, report.ConditionInSync)
	// The informer may not show our last write yet, so both must agree.
	last := cmp.Or(account.condition, seen)
	condition := report.InSync(last, state)
	if !equality.Semantic.DeepEqual(condition, seen) || !equality.Semantic.DeepEqual(condition, last) {
		patch.SetCondition(condition)
	}

	served := state.Reason == loadbalancer.ReasonInSync || state.Reason == loadbalancer.ReasonManualChange
	if served && meta.FindStatusCondition(service.Status.Conditions, conditionMixedPorts) != nil {
		patch.DropCondition(conditionMixedPorts)
	}
	if served && b.opts.AnnotateServices {
		annotate(&patch, service, outcome)
	}
	// The stock controller publishes the IP only after an ensure that succeeds.
	// A first IP waits for success, but a stale one is corrected at once.
	ours := served && why != onEnsure || !served && why != onDelete && len(service.Status.LoadBalancer.Ingress) > 0
	if status := statusOf(outcome.IP); ours && outcome.IP.IsValid() && !slices.EqualFunc(status.Ingress, service.Status.LoadBalancer.Ingress, sameIP) {
		patch.SetIngress(status.Ingress...)
	}

	if err := patch.Send(ctx, b.client, service); err != nil {
		return err
	}
	b.ledger.setCondition(account, condition)
	return nil
}

func sameIP(a, b v1.LoadBalancerIngress) bool { return a.IP == b.IP }

// release takes our marks, and upstream's, off a Service whose balancer is gone.
func (b *Balancers) release(ctx context.Context, account *account, service *v1.Service) error {
	var patch report.Patch
	patch.Metadata.DropFinalizers = gce.UpstreamFinalizers(service)
	if service.DeletionTimestamp == nil {
		if account.condition != nil || meta.FindStatusCondition(service.Status.Conditions, report.ConditionInSync) != nil {
			patch.DropCondition(report.ConditionInSync)
		}
		if b.opts.AnnotateServices {
			annotate(&patch, service, gce.Outcome{})
		}
	}
	if err := patch.Send(ctx, b.client, service); err != nil {
		return err
	}
	b.ledger.setCondition(account, nil)
	account.synced, account.told = nil, nil
	return nil
}
