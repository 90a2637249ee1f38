// Package queue schedules a provider's work outside the stock service controller,
// and keeps it apart from that controller's calls for the same Service.
package queue

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/keylock"
)

const (
	// A round counts as one of the workers for at most workerPatience. After that
	// it is waiting for the cloud, and must not keep other keys waiting too.
	workers        = 128
	workerPatience = time.Second

	firstRetry, lastRetry = time.Second, 5 * time.Minute
)

// Priority says whether a round may have to wait for others.
type Priority int

// Each priority has its own workers.
const (
	// Background rounds leave a part of the API's limits to the others.
	Background Priority = iota
	// Urgent rounds are for what a person or many Services are waiting for.
	Urgent
	priorities
)

// A Handler does one round of work, under the key's lock. After an error the
// key comes back with a growing delay.
type Handler[K comparable] func(ctx context.Context, key K) error

// Queue runs rounds for keys, and only one at a time for each key.
type Queue[K comparable] struct {
	handle  Handler[K]
	retries workqueue.TypedRateLimiter[K]
	queues  [priorities]workqueue.TypedDelayingInterface[K]
	locks   keylock.Locks[K]

	mu sync.Mutex
	// promotions ends the low priority of each background round that is under way.
	promotions map[K]context.CancelFunc
	rounds     int
}

// New returns a Queue. Its name labels the workqueue metrics. Run must be called.
func New[K comparable](name string, handle Handler[K]) *Queue[K] {
	q := &Queue[K]{
		handle:     handle,
		retries:    workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, lastRetry),
		promotions: map[K]context.CancelFunc{},
	}
	for priority, suffix := range [priorities]string{Background: "_background", Urgent: "_urgent"} {
		config := workqueue.TypedDelayingQueueConfig[K]{Name: name + suffix}
		q.queues[priority] = workqueue.NewTypedDelayingQueueWithConfig(config)
	}
	return q
}

// Add asks for a round that begins after this call.
func (q *Queue[K]) Add(priority Priority, key K) { q.queues[priority].Add(key) }

// AddAfter asks for a round later.
func (q *Queue[K]) AddAfter(priority Priority, key K, delay time.Duration) {
	q.queues[priority].AddAfter(key, delay)
}

// Retrying reports whether the key's last round failed, so that another is due anyway.
func (q *Queue[K]) Retrying(key K) bool { return q.retries.NumRequeues(key) > 0 }

// Busy reports whether anyone holds the key's lock or waits for it.
func (q *Queue[K]) Busy(key K) bool { return q.locks.InUse(key) }

// Idle reports whether no round is due or under way.
func (q *Queue[K]) Idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.rounds+q.queues[Background].Len()+q.queues[Urgent].Len() == 0
}

// Lock excludes the key's rounds. A background round that holds the lock loses
// its low priority, or the caller would wait behind all other background work.
func (q *Queue[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	q.mu.Lock()
	if promote := q.promotions[key]; promote != nil {
		promote()
	}
	q.mu.Unlock()
	unlock, err = q.locks.Lock(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("wait for other work on %v: %w", key, err)
	}
	return unlock, nil
}

// Run handles keys until ctx ends, and returns when the last round has.
func (q *Queue[K]) Run(ctx context.Context) {
	var running sync.WaitGroup
	for priority := range priorities {
		context.AfterFunc(ctx, q.queues[priority].ShutDown)
		running.Go(func() { q.dispatch(ctx, priority, &running) })
	}
	running.Wait()
}

func (q *Queue[K]) dispatch(ctx context.Context, priority Priority, running *sync.WaitGroup) {
	busyWorkers := make(chan struct{}, workers)
	for {
		busyWorkers <- struct{}{}
		key, shutDown := q.queues[priority].Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		q.count(+1)
		running.Go(func() {
			defer q.count(-1)
			defer q.queues[priority].Done(key)
			freeWorker := sync.OnceFunc(func() { <-busyWorkers })
			defer freeWorker()
			defer time.AfterFunc(workerPatience, freeWorker).Stop()

			if err := q.round(ctx, priority, key); err == nil {
				q.retries.Forget(key)
			} else if ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Will try again", "key", key)
				q.AddAfter(priority, key, q.retries.When(key))
			}
		})
	}
}

func (q *Queue[K]) count(rounds int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.rounds += rounds
}

func (q *Queue[K]) round(ctx context.Context, priority Priority, key K) error {
	lock := q.Lock
	if priority == Background {
		promoted, promote := context.WithCancel(ctx)
		defer promote()
		q.setPromotion(key, promote)
		defer q.setPromotion(key, nil)
		ctx, lock = apicall.Background(ctx, promoted.Done()), q.locks.Lock
	}
	unlock, err := lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	return q.handle(ctx, key)
}

func (q *Queue[K]) setPromotion(key K, promote context.CancelFunc) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if promote == nil {
		delete(q.promotions, key)
	} else {
		q.promotions[key] = promote
	}
}
