package services

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// driftWorkers is enough for repairs to overlap, and leaves most of the
// operations in flight to edits.
const driftWorkers = 100

// repairDrift looks again, which the stock controller never does.
func (b *Balancers) repairDrift(ctx context.Context) {
	if !cache.WaitForCacheSync(ctx.Done(), b.cluster.synced...) {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(b.opts.DriftInterval):
		}
		if err := b.driftPass(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not look for drift")
		}
	}
}

// driftPass lists the project once, and syncs every Service from that listing.
func (b *Balancers) driftPass(ctx context.Context) error {
	services := slices.DeleteFunc(typed[v1.Service](b.cluster.services.List()), func(service *v1.Service) bool {
		return !loadbalancer.WantedBy(service) || !takenOn(service)
	})
	if len(services) > 0 {
		reconciler, err := b.reconcilerOnce(ctx)
		if err != nil {
			return err
		}
		if err := reconciler.Reload(ctx); err != nil {
			return err
		}
	}
	workqueue.ParallelizeUntil(ctx, driftWorkers, len(services), func(i int) {
		// A Service in the middle of a long sync must not hold up the next pass.
		if b.ledger.busy(services[i].UID) {
			return
		}
		if _, err := b.syncCurrent(ctx, services[i], onDrift); err != nil && !errors.Is(err, cloudprovider.ImplementedElsewhere) {
			klog.FromContext(ctx).V(2).Info("Service is not in sync", "service", klog.KObj(services[i]), "err", err)
		}
	})
	b.metrics.driftPasses.Inc()
	return nil
}
