package controlplane

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applyv1 "k8s.io/client-go/applyconfigurations/discovery/v1"
)

// Phase is how far a pod is in its life.
type Phase int

// The phases. A terminating pod still serves.
const (
	Ready Phase = iota
	Starting
	Terminating
)

// Pod is one endpoint of a Service.
type Pod struct {
	Node  string
	Phase Phase
}

// SetPods writes a Service's EndpointSlice, as kube-controller-manager would for these pods.
func (c *ControlPlane) SetPods(ctx context.Context, service *v1.Service, pods ...Pod) error {
	slice := applyv1.EndpointSlice(service.Name, service.Namespace).
		WithLabels(map[string]string{discoveryv1.LabelServiceName: service.Name}).
		WithAddressType(discoveryv1.AddressTypeIPv4)
	for i, pod := range pods {
		conditions := applyv1.EndpointConditions().
			WithReady(pod.Phase == Ready).WithServing(pod.Phase != Starting).WithTerminating(pod.Phase == Terminating)
		slice.WithEndpoints(applyv1.Endpoint().
			WithAddresses(fmt.Sprintf("10.244.0.%d", i+1)).WithNodeName(pod.Node).WithConditions(conditions))
	}
	_, err := c.Client.DiscoveryV1().EndpointSlices(service.Namespace).
		Apply(ctx, slice, metav1.ApplyOptions{FieldManager: "e2e"})
	if err != nil {
		return fmt.Errorf("write the EndpointSlice of %s: %w", service.Name, err)
	}
	return nil
}
