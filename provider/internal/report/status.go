package report

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// ConditionInSync says whether a balancer is as its Service asks, and if not, why.
const ConditionInSync = loadbalancer.ConditionInSync

const maxConditionMessage = 2048

// Served is the state of a Service that is in sync.
func Served() loadbalancer.Notice {
	return loadbalancer.Notice{Reason: loadbalancer.ReasonInSync, Message: "The load balancer is as the Service asks"}
}

// InSync returns the condition for a state. last may be nil.
func InSync(last *metav1.Condition, state loadbalancer.Notice) *metav1.Condition {
	return Condition(last, ConditionInSync, state.Reason == loadbalancer.ReasonInSync, state)
}

// Condition returns a condition that equals the last one if nothing has changed.
func Condition(last *metav1.Condition, conditionType string, holds bool, state loadbalancer.Notice) *metav1.Condition {
	condition := &metav1.Condition{
		Type:               conditionType,
		Status:             metav1.ConditionFalse,
		Reason:             string(state.Reason),
		LastTransitionTime: metav1.Now().Rfc3339Copy(),
		Message:            strings.ToValidUTF8(state.Message[:min(len(state.Message), maxConditionMessage)], ""),
	}
	if holds {
		condition.Status = metav1.ConditionTrue
	}
	if last != nil && last.Status == condition.Status {
		condition.LastTransitionTime = last.LastTransitionTime
	}
	return condition
}

// Patch is a strategic merge patch that names only our own entries, so that it
// is right however stale our copy of the Service is.
type Patch struct {
	Metadata struct {
		// UID keeps the patch off a new Service of the same name.
		UID            types.UID          `json:"uid,omitempty"`
		Annotations    map[string]*string `json:"annotations,omitempty"`
		AddFinalizers  []string           `json:"finalizers,omitempty"`
		DropFinalizers []string           `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
	} `json:"metadata"`
	Status struct {
		Conditions   []conditionPatch   `json:"conditions,omitempty"`
		LoadBalancer *loadBalancerPatch `json:"loadBalancer,omitempty"`
	} `json:"status"`
}

// loadBalancerPatch differs from the API's type in that an empty list is sent, as null.
type loadBalancerPatch struct {
	Ingress []v1.LoadBalancerIngress `json:"ingress"`
}

// SetIngress replaces the published addresses. Without any, it removes them.
func (p *Patch) SetIngress(ingress ...v1.LoadBalancerIngress) {
	p.Status.LoadBalancer = &loadBalancerPatch{Ingress: ingress}
}

type conditionPatch struct {
	*metav1.Condition
	Type      string `json:"type"`
	Directive string `json:"$patch,omitempty"`
}

// SetCondition adds or replaces a condition.
func (p *Patch) SetCondition(condition *metav1.Condition) {
	p.Status.Conditions = append(p.Status.Conditions, conditionPatch{Condition: condition, Type: condition.Type})
}

// DropCondition removes a condition.
func (p *Patch) DropCondition(conditionType string) {
	p.Status.Conditions = append(p.Status.Conditions, conditionPatch{Type: conditionType, Directive: "delete"})
}

// Send does nothing for an empty patch. It goes to the status subresource,
// which is all that upstream's role allows.
func (p *Patch) Send(ctx context.Context, client kubernetes.Interface, service *v1.Service) error {
	finalizers := len(p.Metadata.AddFinalizers) + len(p.Metadata.DropFinalizers)
	if len(p.Metadata.Annotations)+finalizers+len(p.Status.Conditions) == 0 && p.Status.LoadBalancer == nil {
		return nil
	}
	p.Metadata.UID = service.UID
	body, err := json.Marshal(p)
	if err != nil {
		return fmt.Errorf("encode the Service's patch: %w", err)
	}
	_, err = client.CoreV1().Services(service.Namespace).
		Patch(ctx, service.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("patch the Service's status: %w", err)
	}
	return nil
}
