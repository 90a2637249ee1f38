package services

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// job is a kind of key in the queue.
type job string

const (
	// jobService is one round for one Service.
	jobService job = "service"
	// jobFinalizer puts a Service's finalizer back. It does not wait for the Service's lock.
	jobFinalizer job = "finalizer"
	// jobTask is for a resource that belongs to no one Service.
	jobTask job = "task"
	// jobNodes and jobDrift queue every Service, and jobFindTasks the tasks that are due.
	jobNodes     job = "nodes"
	jobDrift     job = "drift"
	jobFindTasks job = "find tasks"
	// jobHealth looks for healthy back ends.
	jobHealth job = "health"
)

type key struct {
	job job
	// name is a Service's "namespace/name". The UID tells it from a successor of that name.
	name string
	uid  types.UID
	task reconcile.Task
}

func keyOf(service *v1.Service) key {
	return key{job: jobService, name: cache.MetaObjectToName(service).String(), uid: service.UID}
}

func (k key) String() string {
	if k.job == jobTask {
		return k.task.String()
	}
	return fmt.Sprint(k.job, " ", k.name)
}

func (b *Balancers) enqueue(priority queue.Priority, service *v1.Service, why request) {
	b.states.addRequest(service.UID, why)
	b.queue.Add(priority, keyOf(service))
}

// enqueueServed queues the Services that we serve and that match.
func (b *Balancers) enqueueServed(why trigger, match func(*v1.Service) bool) {
	for _, service := range b.served() {
		if match(service) {
			b.enqueue(queue.Background, service, request{trigger: why})
		}
	}
}

func (b *Balancers) served() []*v1.Service {
	var served []*v1.Service
	for _, service := range b.cluster.allServices() {
		if b.ownership(service) == planner.Served {
			served = append(served, service)
		}
	}
	return served
}

func (b *Balancers) ownership(service *v1.Service) planner.Ownership {
	return planner.OwnershipOf(b.cfg, service, nil)
}

func (b *Balancers) handle(ctx context.Context, k key) error {
	switch k.job {
	case jobService:
		return b.serviceRound(ctx, k)
	case jobFinalizer:
		if service := b.cluster.current(k); service != nil {
			return report.AddFinalizer(ctx, b.client, b.cfg.Services, service)
		}
	case jobTask:
		return b.taskRound(ctx, k)
	case jobNodes:
		b.enqueueServed(onNodes, func(*v1.Service) bool { return true })
	case jobDrift:
		defer b.queue.AddAfter(queue.Urgent, k, b.opts.DriftInterval)
		if err := b.driftPass(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not look for drift")
		}
	case jobHealth:
		defer b.queue.AddAfter(queue.Background, k, healthInterval)
		b.healthPass(ctx)
	case jobFindTasks:
		if core := b.core.Load(); core != nil {
			b.enqueueTasks(core.Tasks(), requester{})
		}
	}
	return nil
}

func (b *Balancers) serviceRound(ctx context.Context, k key) error {
	why := b.states.takeRequest(k.uid)
	defer func() {
		for _, done := range why.onDone {
			done()
		}
	}()

	var err error
	switch current := b.cluster.current(k); {
	case current != nil && b.wantsByClass(current):
		err = b.syncByClass(ctx, current, why.trigger)
	case current != nil && b.ownership(current) == planner.Served:
		_, err = b.syncCurrent(ctx, k, why.trigger)
	case current != nil && b.awaitsStockController(current):
	case current != nil && lbclass.Releases(current):
		err = b.deleteBalancer(ctx, current)
	case why.last != nil && !b.states.of(k.uid).deleted:
		err = b.deleteBalancer(ctx, why.last)
	}
	if errors.Is(err, errClaimed) {
		b.awaitSuccessor(why.last)
		return nil
	}
	if err != nil && !isRefusal(err) && !errors.Is(err, reconcile.ErrElsewhere) {
		b.states.addRequest(k.uid, request{trigger: onRetry, last: why.last})
		return err
	}
	if b.cluster.current(k) == nil {
		b.states.forget(k.uid)
		b.queue.Add(queue.Background, key{job: jobFindTasks})
	}
	return nil
}

// awaitsStockController reports whether a stock controller, ours or another, has yet to create or delete a balancer.
func (b *Balancers) awaitsStockController(service *v1.Service) bool {
	wantsOne := lbclass.AsksAnyone(service) && !lbclass.Has(service)
	return wantsOne || servicehelpers.HasLBFinalizer(service) && !b.cfg.Services.SkipClassless
}

// syncByClass does for a Service of our class what the stock controller does for others.
func (b *Balancers) syncByClass(ctx context.Context, service *v1.Service, why trigger) error {
	if err := report.AddFinalizer(ctx, b.client, b.cfg.Services, service); err != nil {
		return err
	}
	_, err := b.syncCurrent(ctx, keyOf(service), why)
	if isRefusal(err) && b.opts.DriftInterval == 0 {
		// Nothing else would notice that the cause has gone, as when the address has been reserved.
		b.queue.AddAfter(queue.Background, keyOf(service), time.Minute)
	}
	return err
}

// requester is the Service that gets a task's Events.
type requester struct {
	service *v1.Service
	// drifted says that nothing but drift explains the task.
	drifted bool
}

// requesters remembers which Service last asked for each task.
type requesters struct {
	mu     sync.Mutex
	byTask map[reconcile.Task]requester
}

func (r *requesters) set(task reconcile.Task, by requester) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byTask == nil {
		r.byTask = map[reconcile.Task]requester{}
	}
	r.byTask[task] = by
}

func (r *requesters) take(task reconcile.Task) requester {
	r.mu.Lock()
	defer r.mu.Unlock()
	by := r.byTask[task]
	delete(r.byTask, task)
	return by
}

func (b *Balancers) enqueueTasks(tasks []reconcile.Task, by requester) {
	for _, task := range tasks {
		if by.service != nil {
			b.requesters.set(task, by)
		}
		// A task that fails keeps its delay, however many Services ask for it.
		if k := (key{job: jobTask, task: task}); !b.queue.Retrying(k) {
			b.queue.Add(queue.Background, k)
		}
	}
}

func (b *Balancers) taskRound(ctx context.Context, k key) error {
	logger, by := klog.FromContext(ctx).WithValues("task", k.task), b.requesters.take(k.task)
	outcome, err := b.core.Load().Do(ctx, k.task, func(step reconcile.Step) {
		b.reportStep(logger, by.service, step, by.drifted)
	})
	b.enqueueTasks(outcome.Tasks, requester{})
	if outcome.More && k.task.Do == reconcile.AwaitDrain {
		// The node may have got a pod again, and can be attached only now.
		b.enqueueServed(onNodes, func(s *v1.Service) bool { return model.BaseOf(s.UID) == k.task.Key.Base() })
	} else if outcome.More {
		// Their backend services can now let go of an empty group, and add the nodes that had to wait.
		b.enqueueServed(onNodes, planner.UsesGroups)
	}
	if outcome.RetryAfter > 0 {
		b.queue.AddAfter(queue.Background, k, outcome.RetryAfter)
	}
	return err
}
