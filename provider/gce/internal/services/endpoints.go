package services

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
)

const (
	indexByService = "holdfast-lb.io/service"
	// slicesPatience bounds a sync's wait for the first list of EndpointSlices.
	slicesPatience = 30 * time.Second
)

// endpointSlices starts to watch only when a Service needs it. A cluster of
// classic balancers needs neither the memory nor the permission.
type endpointSlices struct {
	informer cache.SharedIndexInformer
	start    func()
	// denied is the latest refusal of a list.
	denied atomic.Pointer[apierrors.StatusError]
}

// newEndpointSlices ends its watch with ctx, and counts it in background.
func newEndpointSlices(
	ctx context.Context, client kubernetes.Interface, background *sync.WaitGroup,
) (*endpointSlices, error) {
	e := &endpointSlices{informer: discoveryinformers.NewEndpointSliceInformer(client, metav1.NamespaceAll, 0,
		cache.Indexers{indexByService: func(object any) ([]string, error) {
			slice, _ := object.(*discoveryv1.EndpointSlice)
			return []string{serviceOf(slice)}, nil
		}})}
	e.start = sync.OnceFunc(func() { background.Go(func() { e.informer.RunWithContext(ctx) }) })
	err := errors.Join(e.informer.SetTransform(trimSlice), e.informer.SetWatchErrorHandlerWithContext(e.watchFailed))
	if err != nil {
		return nil, fmt.Errorf("watch EndpointSlices: %w", err)
	}
	return e, nil
}

func (e *endpointSlices) watchFailed(ctx context.Context, reflector *cache.Reflector, err error) {
	if status, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus && apierrors.IsForbidden(status) {
		e.denied.Store(status)
	}
	cache.DefaultWatchErrorHandler(ctx, reflector, err)
}

// trimSlice keeps only what nodesIn and serviceOf read, since the cache holds every Service's slices.
func trimSlice(object any) (any, error) {
	slice, isSlice := object.(*discoveryv1.EndpointSlice)
	if !isSlice {
		return object, nil
	}
	trimmed := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: slice.Namespace, Name: slice.Name, ResourceVersion: slice.ResourceVersion,
		Labels: map[string]string{discoveryv1.LabelServiceName: slice.Labels[discoveryv1.LabelServiceName]},
	}}
	for _, node := range nodesIn(slice) {
		trimmed.Endpoints = append(trimmed.Endpoints, discoveryv1.Endpoint{NodeName: &node})
	}
	return trimmed, nil
}

func serviceOf(slice *discoveryv1.EndpointSlice) string {
	return slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
}

// nodesIn returns the sorted nodes that have an endpoint, whatever its conditions.
func nodesIn(all ...*discoveryv1.EndpointSlice) []string {
	var nodes []string
	for _, slice := range all {
		if slice == nil {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			if endpoint.NodeName != nil {
				nodes = append(nodes, *endpoint.NodeName)
			}
		}
	}
	return model.Set(nodes)
}

// Endpoints implements project.EndpointSource.
func (e *endpointSlices) Endpoints(ctx context.Context, service string) (planner.Endpoints, error) {
	e.start()
	err := wait.PollUntilContextTimeout(ctx, cachePoll, slicesPatience, true, func(context.Context) (bool, error) {
		return e.informer.HasSynced() || e.denied.Load() != nil, nil
	})
	if err != nil {
		return planner.Endpoints{}, fmt.Errorf("wait for the list of EndpointSlices: %w", err)
	}
	if !e.informer.HasSynced() {
		return planner.Endpoints{Problem: e.denied.Load().Error()}, nil
	}
	objects, _ := e.informer.GetIndexer().ByIndex(indexByService, service) // It fails only without the index.
	return planner.Endpoints{Nodes: nodesIn(typed[discoveryv1.EndpointSlice](objects)...), Known: true}, nil
}

// sliceChanged queues the Service at once, because a new pod gets no traffic until its node is attached.
func (b *Balancers) sliceChanged(before, after *discoveryv1.EndpointSlice) {
	if before != nil && after != nil && serviceOf(before) == serviceOf(after) &&
		slices.Equal(nodesIn(before), nodesIn(after)) {
		return
	}
	for _, slice := range []*discoveryv1.EndpointSlice{before, after} {
		if slice == nil {
			continue
		}
		service, core := b.cluster.Service(serviceOf(slice)), b.core.Load()
		if service != nil && service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal &&
			core != nil && core.HasEndpointGroups(model.BaseOf(service.UID)) {
			b.enqueue(queue.Urgent, service, request{trigger: onNodes})
		}
	}
}

// listedSlices reads one Service's EndpointSlices each time it is asked, for a command that does not watch.
type listedSlices struct{ client kubernetes.Interface }

// Endpoints implements project.EndpointSource.
func (l listedSlices) Endpoints(ctx context.Context, service string) (planner.Endpoints, error) {
	namespace, name, _ := strings.Cut(service, "/")
	selector := labels.Set{discoveryv1.LabelServiceName: name}.String()
	list, err := l.client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if apierrors.IsForbidden(err) {
		return planner.Endpoints{Problem: err.Error()}, nil
	}
	if err != nil {
		return planner.Endpoints{}, fmt.Errorf("list the EndpointSlices of %s: %w", service, err)
	}
	endpoints := planner.Endpoints{Known: true}
	for i := range list.Items {
		endpoints.Nodes = model.Set(endpoints.Nodes, nodesIn(&list.Items[i]))
	}
	return endpoints, nil
}
