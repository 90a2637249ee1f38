package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// retryInterval is how often a credentials file is read again.
	retryInterval = time.Second
	// batchInterval gathers a burst of changes into one update.
	batchInterval = 10 * time.Millisecond
)

// runWithClient runs use with a client until ctx ends, and restarts it whenever the kubeconfig changes, as it
// does when kubeadm renews it. It calls report with the error while reads fail, and with nil once they work.
func runWithClient(
	ctx context.Context, kubeconfig string, report func(error), use func(context.Context, kubernetes.Interface),
) {
	for ctx.Err() == nil {
		loaded, _ := os.ReadFile(kubeconfig) // newClient reports an unreadable file.
		client, err := newClient(kubeconfig, report)
		if err != nil {
			report(fmt.Errorf("waiting for credentials: %w", err))
			sleep.For(ctx, retryInterval)
			continue
		}
		clientCtx, cancel := context.WithCancel(ctx)
		var using sync.WaitGroup
		using.Go(func() { use(clientCtx, client) })
		for sleep.For(ctx, retryInterval) {
			if now, err := os.ReadFile(kubeconfig); err == nil && !bytes.Equal(now, loaded) {
				break
			}
		}
		cancel()
		using.Wait()
	}
}

func newClient(kubeconfig string, report func(error)) (*kubernetes.Clientset, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.UserAgent = "holdfast-agent"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &errorReportingTransport{next: next, report: report, failures: map[string]error{}}
	})
	return kubernetes.NewForConfig(config)
}

// errorReportingTransport reports failed reads, because informers retry most failures silently.
type errorReportingTransport struct {
	next   http.RoundTripper
	report func(error)

	mu sync.Mutex
	// failures holds the outcome of the latest read of each resource.
	failures map[string]error
}

func (w *errorReportingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if request.Method != http.MethodGet || request.Context().Err() != nil {
		return response, err
	}
	failure, resource := err, path.Base(request.URL.Path)
	// An informer answers the other statuses by listing afresh.
	if err == nil && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden ||
		response.StatusCode >= http.StatusInternalServerError) {
		failure = errors.New(response.Status)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures[resource] = nil
	if failure != nil {
		w.failures[resource] = fmt.Errorf("cannot read %s, so the last state stays in force: %w", resource, failure)
	}
	var all []error
	for _, name := range slices.Sorted(maps.Keys(w.failures)) {
		all = append(all, w.failures[name])
	}
	w.report(errors.Join(all...))
	return response, err
}

// follow starts the informers, and calls update once they have synced and after every change, until ctx ends.
func follow(
	ctx context.Context, factory informers.SharedInformerFactory, update func(), watched ...cache.SharedIndexInformer,
) error {
	return followChanges(ctx, factory, func([]metav1.Object) { update() }, watched...)
}

// followChanges is like follow, but passes the objects that have changed: both versions of one that was updated.
// The first update may lack some, and must go by the informers' caches.
func followChanges(
	ctx context.Context, factory informers.SharedInformerFactory, update func(changed []metav1.Object),
	watched ...cache.SharedIndexInformer,
) error {
	var mu sync.Mutex
	var changed []metav1.Object
	dirty := make(chan struct{}, 1)
	mark := func(item any) {
		if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = missed.Obj
		}
		if object, ok := item.(metav1.Object); ok {
			mu.Lock()
			changed = append(changed, object)
			mu.Unlock()
		}
		select {
		case dirty <- struct{}{}:
		default:
		}
	}
	for _, informer := range watched {
		handler := cache.ResourceEventHandlerFuncs{
			AddFunc: mark, DeleteFunc: mark,
			UpdateFunc: func(old, object any) {
				mark(old)
				mark(object)
			},
		}
		if _, err := informer.AddEventHandler(handler); err != nil {
			return fmt.Errorf("watch the cluster: %w", err)
		}
	}
	// The informers end with ctx. One that is backing off from an absent API
	// server does so only after its pause, so nothing waits for them.
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	for mark(nil); ctx.Err() == nil; sleep.For(ctx, batchInterval) {
		select {
		case <-ctx.Done():
		case <-dirty:
			mu.Lock()
			batch := changed
			changed = nil
			mu.Unlock()
			update(batch)
		}
	}
	return nil
}
