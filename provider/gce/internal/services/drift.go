package services

import (
	"context"
	"sync/atomic"

	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
)

// driftPass lists the project once, and queues every Service to be synced from
// that listing. It does not wait for them, so a slow one cannot delay the next pass.
func (b *Balancers) driftPass(ctx context.Context) error {
	if err := b.reload(ctx); err != nil {
		return err
	}
	b.queue.Add(queue.Background, key{job: jobFindTasks})

	var left atomic.Int64
	done := func() {
		if left.Add(-1) == 0 {
			b.metrics.driftPasses.Inc()
		}
	}
	left.Add(1)
	defer done()
	for _, service := range b.served() {
		why := request{trigger: onDrift}
		// A Service in the middle of a long sync does not keep the pass from counting as complete.
		if !b.queue.Busy(keyOf(service)) {
			left.Add(1)
			why.onDone = []func(){done}
		}
		b.enqueue(queue.Background, service, why)
	}
	return nil
}

// reload lists the project while there are Services. Without any it does so
// only once, for the shared resources that the last process may have left.
func (b *Balancers) reload(ctx context.Context) error {
	idle := len(b.served()) == 0
	if idle && b.sweptIdle {
		return nil
	}
	if idle {
		// A cluster without an ID has never had a balancer, and needs none yet.
		if _, found, err := StoredClusterID(ctx, b.client); err != nil || !found {
			b.sweptIdle = err == nil
			return err
		}
	}
	core, err := b.reconciler(ctx)
	if err == nil {
		err = core.Reload(ctx)
	}
	if err == nil && idle {
		b.enqueueTasks([]reconcile.Task{{Do: reconcile.DeleteUnused}}, requester{})
	}
	b.sweptIdle = err == nil && idle
	return err
}
