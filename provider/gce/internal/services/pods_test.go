package services

import (
	"context"
	"slices"
	"strings"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

// pods plays the EndpointSlices. A Service has a pod on every node until a test places them.
type pods struct {
	rig *rig

	mu    sync.Mutex
	nodes map[string][]string
	// denied, if set, is why the slices cannot be listed.
	denied string
}

func (p *pods) nodesOf(name string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if nodes, placed := p.nodes[name]; placed {
		return nodes
	}
	return p.rig.nodeNames()
}

// Endpoints implements endpointSource.
func (p *pods) Endpoints(_ context.Context, service string) (planner.Endpoints, error) {
	if p.denied != "" {
		return planner.Endpoints{Problem: p.denied}, nil
	}
	return planner.Endpoints{Nodes: p.nodesOf(strings.TrimPrefix(service, "default/")), Known: true}, nil
}

// answers plays kube-proxy, whose health check port of a Service fails on a node without a pod.
func (p *pods) answers(vm string, port int) bool {
	for _, service := range p.rig.cluster.allServices() {
		if int(service.Spec.HealthCheckNodePort) == port {
			return slices.Contains(p.nodesOf(service.Name), vm)
		}
	}
	return true
}

// placePods puts a Service's pods on those nodes, and tells the controller as its informer would.
func (r *rig) placePods(name string, nodes ...string) {
	before := sliceOf(name, r.pods.nodesOf(name))
	r.pods.mu.Lock()
	r.pods.nodes[name] = slices.Sorted(slices.Values(nodes))
	r.pods.mu.Unlock()
	r.cloud.SetProbeAnswer(r.pods.answers)
	r.sliceChanged(before, sliceOf(name, nodes))
}

func sliceOf(service string, nodes []string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: service + "-1", Labels: map[string]string{discoveryv1.LabelServiceName: service},
	}}
	for _, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{NodeName: &node})
	}
	return slice
}
