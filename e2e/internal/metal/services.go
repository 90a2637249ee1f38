//go:build linux

package metal

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// PodPort is where every pod listens, for TCP and UDP.
const PodPort = 8080

// Pod is a server in a namespace of its own.
type Pod struct {
	*netlab.Host
	*traffic.Server

	Node *netlab.Machine
}

// AddPod starts a pod on a node.
func (l *Lab) AddPod(ctx context.Context, node *netlab.Machine) (*Pod, error) {
	host, err := node.AddPod()
	if err != nil {
		return nil, err
	}
	server, err := Serve(context.WithoutCancel(ctx), host, PodPort)
	if err != nil {
		return nil, err
	}
	pod := &Pod{Host: host, Server: server, Node: node}
	l.pods = append(l.pods, pod)
	return pod, nil
}

// Serve starts a server on a host's port. Close it when done.
func Serve(ctx context.Context, host *netlab.Host, port uint16) (*traffic.Server, error) {
	listener, err := host.Listen(ctx, port)
	if err != nil {
		return nil, err
	}
	packets, err := host.ListenPacket(ctx, port)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return traffic.Serve(ctx, host.Name, listener, packets), nil
}

// Address returns the pod's IPv4 address and port.
func (p *Pod) Address() netip.AddrPort { return netip.AddrPortFrom(p.IPv4, PodPort) }

// Endpoint is a pod as an EndpointSlice lists it. It serves even when it terminates.
type Endpoint struct {
	Pod         *Pod
	Terminating bool
}

// Ready returns the endpoints of ready pods.
func Ready(pods ...*Pod) []Endpoint {
	var endpoints []Endpoint
	for _, pod := range pods {
		endpoints = append(endpoints, Endpoint{Pod: pod})
	}
	return endpoints
}

// Service is a LoadBalancer Service whose EndpointSlices the lab writes.
type Service struct {
	// VIPs has an address for each IP family.
	VIPs []netip.Addr

	lab    *Lab
	object *v1.Service
}

func (l *Lab) services() typedv1.ServiceInterface {
	return l.API.CoreV1().Services(metav1.NamespaceDefault)
}

// CreateService creates a Service with endpoints, and waits for its addresses.
func (l *Lab) CreateService(ctx context.Context, object *v1.Service, endpoints ...Endpoint) (*Service, error) {
	created, err := l.services().Create(ctx, object, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create the Service %s: %w", object.Name, err)
	}
	s := &Service{lab: l, object: created}
	if err := s.SetEndpoints(ctx, endpoints...); err != nil {
		return nil, err
	}
	changes, err := l.services().Watch(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector("metadata.name", object.Name).String(),
		ResourceVersion: created.ResourceVersion,
	})
	if err != nil {
		return nil, fmt.Errorf("watch the Service %s: %w", object.Name, err)
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		if latest, ok := change.Object.(*v1.Service); ok && len(latest.Status.LoadBalancer.Ingress) > 0 {
			return s, s.readAddresses(latest)
		}
	}
	return nil, fmt.Errorf("the Service %s got no address", object.Name)
}

// PublishService creates a Service with endpoints, and gives it an address as another controller would.
func (l *Lab) PublishService(ctx context.Context, object *v1.Service, vip netip.Addr, endpoints ...Endpoint) error {
	created, err := l.services().Create(ctx, object, metav1.CreateOptions{})
	if err == nil {
		created.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: vip.String()}}
		_, err = l.services().UpdateStatus(ctx, created, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("create the Service %s: %w", object.Name, err)
	}
	return (&Service{lab: l, object: created}).SetEndpoints(ctx, endpoints...)
}

func (s *Service) readAddresses(object *v1.Service) error {
	for _, ingress := range object.Status.LoadBalancer.Ingress {
		vip, err := netip.ParseAddr(ingress.IP)
		if err != nil {
			return fmt.Errorf("the address of the Service %s: %w", object.Name, err)
		}
		s.VIPs = append(s.VIPs, vip)
	}
	return nil
}

// VIP returns the first address.
func (s *Service) VIP() netip.Addr { return s.VIPs[0] }

// Address returns the first address with the first port.
func (s *Service) Address() netip.AddrPort {
	return netip.AddrPortFrom(s.VIP(), uint16(s.object.Spec.Ports[0].Port))
}

// Serving returns an error unless that condition has a reason, and a message with some words.
func (s *Service) Serving(ctx context.Context, reason, words string) error {
	object, err := s.lab.services().Get(ctx, s.object.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("get the Service %s: %w", s.object.Name, err)
	}
	got := meta.FindStatusCondition(object.Status.Conditions, "holdfast-lb.io/Serving")
	if got == nil || got.Reason != reason || !strings.Contains(got.Message, words) ||
		(got.Status == metav1.ConditionTrue) != (reason == "Serving") {
		return fmt.Errorf("the Service %s has the condition %v, want %s and %q", s.object.Name, got, reason, words)
	}
	return nil
}

// Patch applies a JSON merge patch.
func (s *Service) Patch(ctx context.Context, patch string) error {
	patched, err := s.lab.services().Patch(ctx, s.object.Name, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("patch the Service %s: %w", s.object.Name, err)
	}
	s.object = patched
	return nil
}

// Delete deletes the Service.
func (s *Service) Delete(ctx context.Context) error {
	return s.lab.services().Delete(ctx, s.object.Name, metav1.DeleteOptions{})
}

// SetEndpoints replaces the Service's endpoints.
func (s *Service) SetEndpoints(ctx context.Context, endpoints ...Endpoint) error {
	client := s.lab.API.DiscoveryV1().EndpointSlices(s.object.Namespace)
	for _, family := range s.object.Spec.IPFamilies {
		slice := s.slice(family, endpoints)
		_, err := client.Update(ctx, slice, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			_, err = client.Create(ctx, slice, metav1.CreateOptions{})
		}
		if err != nil {
			return fmt.Errorf("write the EndpointSlice %s: %w", slice.Name, err)
		}
	}
	return nil
}

func (s *Service) slice(family v1.IPFamily, endpoints []Endpoint) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name:   s.object.Name + "-" + strings.ToLower(string(family)),
			Labels: map[string]string{discoveryv1.LabelServiceName: s.object.Name},
		},
		AddressType: discoveryv1.AddressType(family),
	}
	for _, port := range s.object.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
			Name: &port.Name, Protocol: &port.Protocol, Port: new(int32(PodPort)),
		})
	}
	for _, endpoint := range endpoints {
		address := endpoint.Pod.IPv4
		if family == v1.IPv6Protocol {
			address = endpoint.Pod.IPv6
		}
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{address.String()}, NodeName: &endpoint.Pod.Node.Name,
			Conditions: discoveryv1.EndpointConditions{
				Ready: new(!endpoint.Terminating), Serving: new(true), Terminating: &endpoint.Terminating,
			},
		})
	}
	return slice
}
