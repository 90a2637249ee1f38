package services

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
)

const (
	conditionInSync = "holdfast-lb.io/InSync"
	// conditionMixedPorts is upstream's complaint about mixed protocols, which it never clears.
	conditionMixedPorts = "LoadBalancerPortsError"
	maxConditionMessage = 2048

	annotationTargetPool     = "networking.gke.io/target-pool"
	annotationBackendService = "networking.gke.io/backend-service"
)

// servicePatch is a strategic merge patch that names only our own entries, so
// that it is right however stale our copy of the Service is.
type servicePatch struct {
	Metadata struct {
		// UID keeps the patch off a new Service of the same name.
		UID            types.UID          `json:"uid,omitempty"`
		Annotations    map[string]*string `json:"annotations,omitempty"`
		DropFinalizers []string           `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
	} `json:"metadata"`
	Status struct {
		Conditions   []conditionPatch       `json:"conditions,omitempty"`
		LoadBalancer *v1.LoadBalancerStatus `json:"loadBalancer,omitempty"`
	} `json:"status"`
}

type conditionPatch struct {
	*metav1.Condition
	Type      string `json:"type"`
	Directive string `json:"$patch,omitempty"`
}

func (p *servicePatch) dropCondition(conditionType string) {
	p.Status.Conditions = append(p.Status.Conditions, conditionPatch{Type: conditionType, Directive: "delete"})
}

func (p *servicePatch) annotate(service *v1.Service, outcome gce.Outcome) {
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

// record writes a sync's result on the Service, if that changes anything.
func (b *Balancers) record(
	ctx context.Context, account *account, service *v1.Service, why trigger, outcome gce.Outcome, state loadbalancer.Notice,
) error {
	var patch servicePatch
	seen := meta.FindStatusCondition(service.Status.Conditions, conditionInSync)
	// The informer may not show our last write yet, so both must agree.
	last := account.condition
	if last == nil {
		last = seen
	}
	condition := nextCondition(last, state)
	if !equality.Semantic.DeepEqual(condition, seen) || !equality.Semantic.DeepEqual(condition, last) {
		patch.Status.Conditions = []conditionPatch{{Condition: condition, Type: conditionInSync}}
	}

	served := state.Reason == loadbalancer.ReasonInSync || state.Reason == loadbalancer.ReasonManualChange
	if served && meta.FindStatusCondition(service.Status.Conditions, conditionMixedPorts) != nil {
		patch.dropCondition(conditionMixedPorts)
	}
	if served && b.opts.AnnotateServices {
		patch.annotate(service, outcome)
	}
	// The stock controller publishes the IP only after an ensure that succeeds.
	// A first IP waits for success, but a stale one is corrected at once.
	ours := served && why != onEnsure || !served && why != onDelete && len(service.Status.LoadBalancer.Ingress) > 0
	if status := statusOf(outcome.IP); ours && outcome.IP.IsValid() && !slices.EqualFunc(status.Ingress, service.Status.LoadBalancer.Ingress, sameIP) {
		patch.Status.LoadBalancer = status
	}

	if err := b.send(ctx, service, patch); err != nil {
		return err
	}
	b.ledger.setCondition(account, condition)
	return nil
}

func sameIP(a, b v1.LoadBalancerIngress) bool { return a.IP == b.IP }

func nextCondition(last *metav1.Condition, state loadbalancer.Notice) *metav1.Condition {
	condition := &metav1.Condition{
		Type: conditionInSync, Status: metav1.ConditionFalse, Reason: string(state.Reason), LastTransitionTime: metav1.Now().Rfc3339Copy(),
		Message: strings.ToValidUTF8(state.Message[:min(len(state.Message), maxConditionMessage)], ""),
	}
	if state.Reason == loadbalancer.ReasonInSync {
		condition.Status = metav1.ConditionTrue
	}
	if last != nil && last.Status == condition.Status {
		condition.LastTransitionTime = last.LastTransitionTime
	}
	return condition
}

// release takes our marks, and upstream's, off a Service whose balancer is gone.
func (b *Balancers) release(ctx context.Context, account *account, service *v1.Service) error {
	var patch servicePatch
	patch.Metadata.DropFinalizers = gce.UpstreamFinalizers(service)
	if service.DeletionTimestamp == nil {
		if account.condition != nil || meta.FindStatusCondition(service.Status.Conditions, conditionInSync) != nil {
			patch.dropCondition(conditionInSync)
		}
		if b.opts.AnnotateServices {
			patch.annotate(service, gce.Outcome{})
		}
	}
	if err := b.send(ctx, service, patch); err != nil {
		return err
	}
	b.ledger.setCondition(account, nil)
	account.synced, account.told = nil, nil
	return nil
}

// send goes to the status subresource, which is all that upstream's role allows.
func (b *Balancers) send(ctx context.Context, service *v1.Service, patch servicePatch) error {
	if len(patch.Metadata.Annotations)+len(patch.Metadata.DropFinalizers)+len(patch.Status.Conditions) == 0 && patch.Status.LoadBalancer == nil {
		return nil
	}
	patch.Metadata.UID = service.UID
	body, err := json.Marshal(patch)
	if err != nil {
		return fmt.Errorf("encode the Service's patch: %w", err)
	}
	_, err = b.client.CoreV1().Services(service.Namespace).Patch(ctx, service.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("patch the Service's status: %w", err)
	}
	return nil
}
