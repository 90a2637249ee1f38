package podcidr

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	workers    = 30
	firstRetry = time.Second
	lastRetry  = 5 * time.Minute

	// The reasons are upstream's, which alerts may match.
	reasonNotAvailable = "CIDRNotAvailable"
	reasonNotAssigned  = "CIDRAssignmentFailed"
)

// nodeQueue holds the names of the Nodes that an allocator has to look at.
type nodeQueue struct {
	workqueue.TypedRateLimitingInterface[string]
}

func newNodeQueue() nodeQueue {
	return nodeQueue{workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: "pod_cidrs"})}
}

// work syncs the queued Nodes, and retries failures, until ctx ends.
func (q nodeQueue) work(
	ctx context.Context,
	client kubernetes.Interface,
	syncNode func(context.Context, string, record.EventRecorder) error,
) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	events := broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "cidrAllocator"})

	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for name, done := q.Get(); !done; name, done = q.Get() {
				if err := syncNode(ctx, name, events); err != nil {
					klog.FromContext(ctx).Error(err, "Cannot allocate pod CIDRs", "node", name)
					q.AddRateLimited(name)
				} else {
					q.Forget(name)
				}
				q.Done(name)
			}
		})
	}
	<-ctx.Done()
	q.ShutDown()
	running.Wait()
}
