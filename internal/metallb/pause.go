package metallb

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
)

// Each of these annotations keeps what a takeover replaced, on the object that it changed and in the
// same write. So every step can be repeated, and undone, whenever the command was interrupted.
const (
	savedReplicas  = "holdfast-lb.io/former-replicas"
	savedPolicies  = "holdfast-lb.io/former-failure-policies"
	savedSelectors = "holdfast-lb.io/former-node-selectors"

	// noNode is a selector that matches nothing.
	noNode = `[{"matchLabels":{"holdfast-lb.io/taken-over":"true"}}]`

	pollInterval = 250 * time.Millisecond
)

// swap replaces a field of an object's spec, and sets or removes an annotation with it.
func swap(annotation string, saved *string, field string, value json.RawMessage) ([]byte, error) {
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec map[string]json.RawMessage `json:"spec"`
	}
	patch.Metadata.Annotations = map[string]*string{annotation: saved}
	patch.Spec = map[string]json.RawMessage{field: value}
	return json.Marshal(patch)
}

func (in *Installation) scale(ctx context.Context, d appsv1.Deployment, saved *string, replicas string) error {
	patch, err := swap(savedReplicas, saved, "replicas", json.RawMessage(replicas))
	if err == nil {
		_, err = in.kube.AppsV1().Deployments(d.Namespace).
			Patch(ctx, d.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("scale the Deployment %s/%s: %w", d.Namespace, d.Name, err)
	}
	return nil
}

// StopController scales the controller to zero, and waits until it has no pod.
func (in *Installation) StopController(ctx context.Context) error {
	for _, d := range in.Controllers {
		saved := cmp.Or(d.Annotations[savedReplicas], fmt.Sprint(ptr.Deref(d.Spec.Replicas, 1)))
		if err := in.scale(ctx, d, &saved, "0"); err != nil {
			return err
		}
		err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
			now, err := in.kube.AppsV1().Deployments(d.Namespace).Get(ctx, d.Name, metav1.GetOptions{})
			return err == nil && now.Status.Replicas == 0, err
		})
		if err != nil {
			return fmt.Errorf("wait for the pods of %s/%s to end: %w", d.Namespace, d.Name, err)
		}
	}
	return nil
}

// StartController undoes StopController.
func (in *Installation) StartController(ctx context.Context) error {
	for _, d := range in.Controllers {
		if saved, stopped := d.Annotations[savedReplicas]; stopped {
			if err := in.scale(ctx, d, nil, saved); err != nil {
				return err
			}
		}
	}
	return nil
}

func guardsMetalLB(webhook admissionv1.ValidatingWebhook) bool {
	return slices.ContainsFunc(webhook.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return slices.Contains(rule.APIGroups, group)
	})
}

// OpenWebhooks lets MetalLB's objects be edited while its controller, which validates them, is stopped.
func (in *Installation) OpenWebhooks(ctx context.Context) error {
	return in.editWebhooks(ctx, func(webhook *admissionv1.ValidatingWebhook, saved failurePolicies) {
		if policy := ptr.Deref(webhook.FailurePolicy, admissionv1.Fail); policy != admissionv1.Ignore {
			saved[webhook.Name], webhook.FailurePolicy = policy, new(admissionv1.Ignore)
		}
	})
}

// CloseWebhooks undoes OpenWebhooks.
func (in *Installation) CloseWebhooks(ctx context.Context) error {
	return in.editWebhooks(ctx, func(webhook *admissionv1.ValidatingWebhook, saved failurePolicies) {
		if policy, found := saved[webhook.Name]; found {
			webhook.FailurePolicy = &policy
			delete(saved, webhook.Name)
		}
	})
}

// failurePolicies are by the webhook's name.
type failurePolicies map[string]admissionv1.FailurePolicyType

func (in *Installation) editWebhooks(
	ctx context.Context, edit func(*admissionv1.ValidatingWebhook, failurePolicies),
) error {
	client := in.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	all, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("look for MetalLB's webhooks: %w", err)
	}
	for _, before := range all.Items {
		after, saved := before.DeepCopy(), failurePolicies{}
		_ = json.Unmarshal([]byte(before.Annotations[savedPolicies]), &saved) // It is absent at first.
		for i := range after.Webhooks {
			if guardsMetalLB(after.Webhooks[i]) {
				edit(&after.Webhooks[i], saved)
			}
		}
		if equality.Semantic.DeepEqual(before.Webhooks, after.Webhooks) {
			continue
		}
		delete(after.Annotations, savedPolicies)
		if text, _ := json.Marshal(saved); len(saved) > 0 { // A map of strings does not fail.
			metav1.SetMetaDataAnnotation(&after.ObjectMeta, savedPolicies, string(text))
		}
		if _, err := client.Update(ctx, after, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("change the failure policy of %s: %w", before.Name, err)
		}
	}
	return nil
}

// Silence makes every L2Advertisement select no node, so that all speakers stop answering at once.
// Stopping the speakers instead would move the addresses among them as they go.
func (in *Installation) Silence(ctx context.Context) error {
	for _, o := range ofKind(in.Objects, kindL2) {
		var spec struct{ NodeSelectors json.RawMessage }
		_ = json.Unmarshal(o.Spec, &spec) // The spec may be absent.
		saved := cmp.Or(o.Annotations[savedSelectors], string(spec.NodeSelectors), "null")
		if err := in.selectNodes(ctx, o, &saved, noNode); err != nil {
			return err
		}
	}
	return nil
}

// Announce undoes Silence.
func (in *Installation) Announce(ctx context.Context) error {
	for _, o := range ofKind(in.Objects, kindL2) {
		if saved, silenced := o.Annotations[savedSelectors]; silenced {
			if err := in.selectNodes(ctx, o, nil, saved); err != nil {
				return err
			}
		}
	}
	return nil
}

// selectNodes tries for some seconds, because an API server learns of a webhook's new failure policy with a delay.
func (in *Installation) selectNodes(ctx context.Context, o Object, saved *string, selectors string) error {
	patch, err := swap(savedSelectors, saved, "nodeSelectors", json.RawMessage(selectors))
	if err == nil {
		err = retry.OnError(wait.Backoff{Steps: 40, Duration: pollInterval}, apierrors.IsInternalError, func() error {
			_, err := in.dynamic.Resource(resourceOf(kindL2)).Namespace(o.Namespace).
				Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("change the nodeSelectors of %s: %w", o, err)
	}
	return nil
}
