//go:build linux

package metal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
)

// StandIn takes the place of MetalLB in layer-2 mode, for IPv4. It has the same objects, and three parts:
//
//   - The controller rewrites each status that is not a bare address, for as long as its Deployment has replicas.
//   - A speaker only answers ARP, while an advertisement selects its node, and says so in a ServiceL2Status.
//   - The webhook fails closed. Here nothing ever answers it.
type StandIn struct {
	// SlowToStop keeps the controller's pod running after it is scaled down.
	SlowToStop atomic.Bool

	lab      *Lab
	dynamic  dynamic.Interface
	speakers map[*netlab.Machine]*netlab.ARP
	stop     context.CancelFunc
	running  sync.WaitGroup

	advertised atomic.Bool
	mu         sync.Mutex
	services   map[string]announcement
}

type announcement struct {
	vip  netip.Addr
	node *netlab.Machine
}

const metalLBNamespace = "metallb-system"

func metalLBResource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: plural}
}

func (m *StandIn) create(ctx context.Context, resource schema.GroupVersionResource, text string) error {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		return err
	}
	// A new kind takes a moment to be served.
	return poll.Until(ctx, func() error {
		_, err := m.dynamic.Resource(resource).Namespace(object.GetNamespace()).
			Create(ctx, object, metav1.CreateOptions{})
		return err
	})
}

// StartMetalLB installs the stand-in with a pool, and speakers on some nodes. Close it before the lab.
func (l *Lab) StartMetalLB(ctx context.Context, pool string, nodes ...*netlab.Machine) (*StandIn, error) {
	config, err := l.AdminConfig(l.Control.Host, APIAddress(l.Control))
	if err != nil {
		return nil, err
	}
	m := &StandIn{lab: l, speakers: map[*netlab.Machine]*netlab.ARP{}, services: map[string]announcement{}}
	if m.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	if err := m.install(ctx, pool); err != nil {
		return nil, fmt.Errorf("install the stand-in for MetalLB: %w", err)
	}
	for _, node := range nodes {
		m.speakers[node], err = node.AnswerARP(func(vip netip.Addr) bool {
			return m.advertised.Load() && slices.Contains(m.announcements(), announcement{vip, node})
		})
		if err != nil {
			return nil, err
		}
	}
	ctx, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	m.running.Go(func() { wait.UntilWithContext(ctx, m.speak, 100*time.Millisecond) })
	m.running.Go(func() { wait.UntilWithContext(ctx, m.control, 250*time.Millisecond) })
	return m, nil
}

func (m *StandIn) install(ctx context.Context, pool string) error {
	definitions := schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}
	errs := []error{m.create(ctx, v1.SchemeGroupVersion.WithResource("namespaces"),
		`{apiVersion: v1, kind: Namespace, metadata: {name: metallb-system}}`)}
	for plural, kind := range map[string]string{
		"ipaddresspools": "IPAddressPool", "l2advertisements": "L2Advertisement",
		"servicel2statuses": "ServiceL2Status",
	} {
		errs = append(errs, m.create(ctx, definitions, fmt.Sprintf(`
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.metallb.io},
 spec: {group: metallb.io, scope: Namespaced, names: {plural: %[1]s, kind: %s}, versions: [{name: v1beta1,
  served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			plural, kind)))
	}
	return errors.Join(append(errs,
		m.create(ctx, metalLBResource("ipaddresspools"), `
{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: first.pool, namespace: metallb-system},
 spec: {addresses: [`+pool+`]}}`),
		m.create(ctx, metalLBResource("l2advertisements"), `
{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {name: all, namespace: metallb-system}}`),
		m.create(ctx, appsv1.SchemeGroupVersion.WithResource("deployments"), `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: controller, namespace: metallb-system},
 spec: {replicas: 1, selector: {matchLabels: {app: metallb}}, template: {metadata: {labels: {app: metallb}},
  spec: {containers: [{name: controller, image: "localhost/metallb/controller:v0.15"}]}}}}`),
		m.create(ctx, admissionv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations"), `
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: metallb},
 webhooks: [{name: l2.metallb.io, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {url: "https://127.0.0.1:1/"},
  rules: [{apiGroups: [metallb.io], apiVersions: [v1beta1], operations: [UPDATE], resources: [l2advertisements]}]}]}`),
	)...)
}

// Serve creates a Service, and has a node announce an address for it.
func (m *StandIn) Serve(
	ctx context.Context, object *v1.Service, vip netip.Addr, node *netlab.Machine, endpoints ...Endpoint,
) error {
	err := m.lab.PublishService(ctx, object, vip, endpoints...)
	m.mu.Lock()
	m.services[object.Name] = announcement{vip, node}
	m.mu.Unlock()
	return errors.Join(err, m.create(ctx, metalLBResource("servicel2statuses"), fmt.Sprintf(`
{apiVersion: metallb.io/v1beta1, kind: ServiceL2Status, metadata: {name: %s, namespace: metallb-system},
 status: {node: %s, serviceName: %[1]s, serviceNamespace: default}}`, object.Name, node.Name)))
}

func (m *StandIn) announcements() []announcement {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.services))
}

// speak and control try again in their next round if a call fails.
func (m *StandIn) speak(ctx context.Context) {
	object, err := m.dynamic.Resource(metalLBResource("l2advertisements")).Namespace(metalLBNamespace).
		Get(ctx, "all", metav1.GetOptions{})
	if err != nil {
		return
	}
	// No node of the lab has a label that an advertisement would select.
	selectors, _, _ := unstructured.NestedSlice(object.Object, "spec", "nodeSelectors")
	switch now := len(selectors) == 0; {
	case now == m.advertised.Swap(now):
	case now:
		for _, a := range m.announcements() {
			m.speakers[a.node].Announce(a.vip)
		}
	default:
		_ = m.dynamic.Resource(metalLBResource("servicel2statuses")).Namespace(metalLBNamespace).
			DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	}
}

func (m *StandIn) control(ctx context.Context) {
	deployments := m.lab.API.AppsV1().Deployments(metalLBNamespace)
	deployment, err := deployments.Get(ctx, "controller", metav1.GetOptions{})
	if err != nil {
		return
	}
	if deployment.Status.Replicas != *deployment.Spec.Replicas && !m.SlowToStop.Load() {
		deployment.Status.Replicas = *deployment.Spec.Replicas
		_, _ = deployments.UpdateStatus(ctx, deployment, metav1.UpdateOptions{})
	}
	services, err := m.lab.services().List(ctx, metav1.ListOptions{})
	if err != nil || deployment.Status.Replicas == 0 {
		return
	}
	for _, service := range services.Items {
		m.mu.Lock()
		a, ours := m.services[service.Name]
		m.mu.Unlock()
		bare := []v1.LoadBalancerIngress{{IP: a.vip.String(), IPMode: new(v1.LoadBalancerIPModeVIP)}}
		if ours && !equality.Semantic.DeepEqual(service.Status.LoadBalancer.Ingress, bare) {
			service.Status.LoadBalancer.Ingress = bare
			_, _ = m.lab.services().UpdateStatus(ctx, &service, metav1.UpdateOptions{})
		}
	}
}

// Close stops the controller and the speakers.
func (m *StandIn) Close() {
	m.stop()
	m.running.Wait()
	for _, speaker := range m.speakers {
		speaker.Close()
	}
}
