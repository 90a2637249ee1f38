package services

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
)

// errClaimed puts off the deletion of a balancer that a restored Service is taking over.
var errClaimed = errors.New("a new Service of this name has asked for the IP")

// deleteBalancer fails if the Service wants a balancer again, so that the stock controller keeps its finalizer.
func (b *Balancers) deleteBalancer(ctx context.Context, service *v1.Service) error {
	k := keyOf(service)
	current := b.cluster.current(k)
	switch {
	case current == nil:
		if err := b.checkUnclaimed(ctx, service); err != nil {
			return err
		}
	case b.cfg.Services.Wants(current):
		return reconcile.ErrEdited
	default:
		service = current
	}
	if _, err := b.sync(ctx, service, onDelete); err != nil {
		return err
	}
	state := b.states.of(service.UID)
	state.deleted = true
	if current != nil {
		return b.release(ctx, state, service)
	}
	if successor := b.cluster.Service(k.name); successor != nil {
		// It has yet to be told of the IP that is kept for it.
		b.enqueue(queue.Background, successor, request{trigger: onRetry})
	}
	return nil
}

// checkUnclaimed returns errClaimed while a successor names the IP on which a deleted
// Service's rule still serves. The successor replaces that rule once its own pool is ready.
func (b *Balancers) checkUnclaimed(ctx context.Context, gone *v1.Service) error {
	successor := b.cluster.Service(keyOf(gone).name)
	if successor == nil || !b.cfg.Services.Wants(successor) {
		return nil
	}
	core, err := b.reconciler(ctx)
	if err != nil {
		return err
	}
	serving, err := core.Serving(ctx, gone)
	isClaimed := func(ip netip.Addr) bool { return slices.Contains(planner.IPsOf(successor), ip) }
	if err == nil && slices.ContainsFunc(serving.IPs, isClaimed) {
		return errClaimed
	}
	return err
}

// awaitSuccessor looks again later, since the successor may end up on another IP.
func (b *Balancers) awaitSuccessor(gone *v1.Service) {
	b.states.addRequest(gone.UID, request{trigger: onDelete, last: gone})
	b.queue.AddAfter(queue.Background, keyOf(gone), planner.RetryInterval)
}
