package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	indexByService = "service"
	// retryInterval is the pause before a missing or bad file is tried again.
	retryInterval = time.Second
	// batchInterval gathers a burst of changes into one pass over all Services.
	batchInterval = 20 * time.Millisecond
)

// serviceWatch follows Services and their endpoints. Without the API server it
// keeps the last state, also across a restart.
type serviceWatch struct {
	opts    Options
	board   *board
	changed func()
	file    stateFile[serviceState]
	state   atomic.Pointer[serviceState]
	started bool
}

func newServiceWatch(opts Options, board *board, changed func()) (*serviceWatch, error) {
	w := &serviceWatch{opts: opts, board: board, changed: changed}
	w.file.path = filepath.Join(opts.RunDir, "services.json")
	state, found, err := w.file.load()
	state.Known = found
	w.state.Store(&state)
	return w, err
}

func (w *serviceWatch) current() serviceState { return *w.state.Load() }

func (w *serviceWatch) start(ctx context.Context, workers *sync.WaitGroup) {
	if w.started {
		return
	}
	w.started = true
	w.board.problem(topicServices, errors.New("the API server has not listed the Services yet"))
	workers.Go(func() {
		client := connect(ctx, w.opts.Kubeconfig, func(err error) { w.board.problem(topicServices, err) })
		if client == nil {
			return
		}
		if w.opts.LeaseNamespace != "" {
			workers.Go(func() { publish(ctx, client.CoordinationV1().Leases(w.opts.LeaseNamespace), w.board) })
		}
		w.board.problem(topicServices, w.watch(ctx, client))
	})
}

// connect waits for a usable kubeconfig. It returns nil once ctx ends.
func connect(ctx context.Context, kubeconfig string, failed func(error)) kubernetes.Interface {
	for {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err == nil {
			config.UserAgent = "holdfast-agent"
			var client *kubernetes.Clientset
			if client, err = kubernetes.NewForConfig(config); err == nil {
				return client
			}
		}
		if failed(fmt.Errorf("waiting for credentials: %w", err)); !pause(ctx, retryInterval) {
			return nil
		}
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}

// follow starts the informers, and calls update once they are full and after
// every change, until ctx ends.
func follow(ctx context.Context, factory informers.SharedInformerFactory, update func(), watched ...cache.SharedIndexInformer) error {
	dirty := make(chan struct{}, 1)
	mark := func(any) {
		select {
		case dirty <- struct{}{}:
		default:
		}
	}
	for _, informer := range watched {
		handler := cache.ResourceEventHandlerFuncs{AddFunc: mark, DeleteFunc: mark, UpdateFunc: func(_, object any) { mark(object) }}
		if _, err := informer.AddEventHandler(handler); err != nil {
			return fmt.Errorf("watch the cluster: %w", err)
		}
	}
	// The informers end with ctx. One that is backing off from an absent API
	// server does so only after its pause, so nothing waits for them.
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	for mark(nil); ctx.Err() == nil; pause(ctx, batchInterval) {
		select {
		case <-ctx.Done():
		case <-dirty:
			update()
		}
	}
	return nil
}

func (w *serviceWatch) watch(ctx context.Context, client kubernetes.Interface) error {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(func(object any) (any, error) {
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
	return follow(ctx, factory, func() {
		all, _ := services.Lister().List(labels.Everything()) // A lister does not fail.
		state := stateOf(w.opts.NodeName, all, slicesOf)
		w.board.problem(topicServices, w.file.save(state))
		w.state.Store(&state)
		w.changed()
	}, services.Informer(), endpointSlices)
}
