package services

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
)

const (
	confirmTimeout = 10 * time.Second
	// cachePatience bounds the wait for the informer to show an edit that the API server has.
	cachePatience = 10 * time.Second
	cachePoll     = 50 * time.Millisecond
)

// stillWanted returns the check that a sync makes before each write: does the
// Service still ask for what was planned?
func (b *Balancers) stillWanted(planned *v1.Service, deleting bool) func(context.Context, bool) error {
	check := func(current *v1.Service) error {
		gone := current == nil || current.UID != planned.UID
		switch {
		case gone && deleting:
			return nil
		case gone, deleting && b.cfg.Services.Wants(current), !deleting && !planner.SameWish(b.cfg, planned, current):
			return reconcile.ErrEdited
		case planner.IsHandedOver(b.cfg, current):
			return reconcile.ErrEdited
		default:
			return planner.Paused(b.cfg, current.Annotations)
		}
	}
	return func(ctx context.Context, confirm bool) error {
		if err := check(b.cluster.current(keyOf(planned))); err != nil || !confirm {
			return err
		}
		current, err := b.fetch(ctx, planned)
		switch {
		case apierrors.IsForbidden(err):
			return nil // The cache is all that this role allows.
		case err != nil:
			return fmt.Errorf("confirm that the Service still asks for this: %w", err)
		default:
			return check(current)
		}
	}
}

// fetch reads a Service from the API server, since the informer may lag. It returns nil if there is none.
func (b *Balancers) fetch(ctx context.Context, service *v1.Service) (*v1.Service, error) {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	// The roles allow a list where they allow no get.
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, service.Name).String()
	list, err := b.client.CoreV1().Services(service.Namespace).List(ctx, metav1.ListOptions{FieldSelector: byName})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if list.Items[i].Name == service.Name {
			return &list.Items[i], nil
		}
	}
	return nil, nil
}

// awaitEdit waits until the informer shows that a Service asks for something else.
func (b *Balancers) awaitEdit(ctx context.Context, planned *v1.Service) {
	// After a timeout the caller plans from the old copy, and is stopped again.
	_ = wait.PollUntilContextTimeout(ctx, cachePoll, cachePatience, true, func(context.Context) (bool, error) {
		current := b.cluster.current(keyOf(planned))
		return current == nil || !planner.SameWish(b.cfg, planned, current), nil
	})
}
