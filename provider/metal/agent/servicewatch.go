package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const indexByService = "service"

// serviceWatch follows Services and their endpoints. Without the API server it
// keeps the last state, also across a restart.
type serviceWatch struct {
	opts    Options
	status  *agentStatus
	changed func()
	store   *serviceStore
	state   atomic.Pointer[serviceState]
	started bool
}

func newServiceWatch(opts Options, status *agentStatus, changed func()) *serviceWatch {
	w := &serviceWatch{opts: opts, status: status, changed: changed, store: newServiceStore(opts.RunDir)}
	state, err := w.store.load()
	status.lostState(err)
	w.state.Store(&state)
	return w
}

func (w *serviceWatch) current() serviceState { return *w.state.Load() }

// active reports whether the node watches Services, or has saved state for them.
func (w *serviceWatch) active() bool { return w.started || w.current().Known }

func (w *serviceWatch) start(ctx context.Context, workers *sync.WaitGroup) {
	w.started = true
	w.status.setProblem(componentServices, errors.New("the API server has not listed the Services yet"))
	workers.Go(func() {
		runWithClient(ctx, w.opts.Kubeconfig, func(err error) { w.status.setProblem(componentAPI, err) },
			func(ctx context.Context, client kubernetes.Interface) {
				if err := w.watch(ctx, client); err != nil {
					w.status.setProblem(componentServices, err)
				}
			})
		// The next agent may be of a release that reads no log.
		if state := w.current(); state.Listed {
			w.status.setProblem(componentServices, w.store.saveAll(state))
		}
	})
}

func (w *serviceWatch) watch(ctx context.Context, client kubernetes.Interface) error {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0,
		informers.WithTransform(func(object any) (any, error) {
			if meta, ok := object.(metav1.Object); ok {
				meta.SetManagedFields(nil)
			}
			return object, nil
		}))
	services, endpointSlices := factory.Core().V1().Services(), factory.Discovery().V1().EndpointSlices().Informer()
	err := endpointSlices.AddIndexers(cache.Indexers{indexByService: func(object any) ([]string, error) {
		slice, _ := object.(*discoveryv1.EndpointSlice)
		return []string{record.ServiceOf(slice)}, nil
	}})
	if err != nil {
		return fmt.Errorf("index EndpointSlices: %w", err)
	}
	slicesOf := func(service *v1.Service) (found []*discoveryv1.EndpointSlice) {
		objects, _ := endpointSlices.GetIndexer().ByIndex(indexByService, cache.MetaObjectToName(service).String())
		for _, object := range objects {
			if slice, ok := object.(*discoveryv1.EndpointSlice); ok {
				found = append(found, slice)
			}
		}
		return found
	}
	index := newServiceIndex(w.opts.NodeName, slicesOf, w.current())
	listed := false
	return followChanges(ctx, factory, func(changed []metav1.Object) {
		names := map[string]*v1.Service{}
		if !listed {
			all, _ := services.Lister().List(labels.Everything()) // A lister does not fail.
			for _, service := range all {
				names[nameOf(service)] = service
			}
		}
		for _, object := range changed {
			name := object.GetName()
			if _, isSlice := object.(*discoveryv1.EndpointSlice); isSlice {
				name = object.GetLabels()[discoveryv1.LabelServiceName]
			}
			// A Service that is gone is nil.
			names[object.GetNamespace()+"/"+name], _ = services.Lister().Services(object.GetNamespace()).Get(name)
		}
		change := index.update(names)
		// The saved state may have Services that were deleted before the first list.
		change.addedOrRemoved = change.addedOrRemoved || !listed
		listed = true
		if change.addedOrRemoved || len(change.edited) > 0 {
			w.publish(index.state(), change)
		}
	}, services.Informer(), endpointSlices)
}

// publish passes a state on to the traffic loop, even if it cannot be saved.
func (w *serviceWatch) publish(state serviceState, change serviceChange) {
	err := w.store.save(state, change)
	w.state.Store(&state)
	w.changed()
	w.status.setProblem(componentServices, err)
}
