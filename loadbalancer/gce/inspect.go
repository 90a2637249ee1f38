package gce

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
)

// Only DeleteOrphan in this file writes. Call Reload first.

// Obstacle is something that the upstream provider would rebuild or trip over.
type Obstacle = planner.Obstacle

// Preview is what Sync would do now.
type Preview struct {
	Steps []Step
	// ChangesIP holds the positions of the steps that move the Service to
	// another IP, or leave it without one.
	ChangesIP []int
	Notices   []loadbalancer.Notice
	// Paused, unless empty, says why the steps wait.
	Paused string
}

// Orphan is what is left of one balancer whose Service is gone.
type Orphan struct {
	// Name is the one that its resources are derived from.
	Name string `json:"name"`
	// Service is the "namespace/name" in their descriptions.
	Service   string   `json:"service,omitempty"`
	Resources []string `json:"resources"`
	Evidence  []string `json:"evidence"`
	// Proven says that all of it is certainly this cluster's.
	Proven bool `json:"proven"`
}

// Preview plans as Sync does, and returns the same errors, except that a paused
// Service gets the plan for when it resumes. A refusal comes with the steps that
// go ahead even so. The IPs and ports of earlier previews count as taken.
func (r *Reconciler) Preview(ctx context.Context, service *v1.Service, earlier ...Preview) (Preview, error) {
	before := make([]reconcile.Preview, len(earlier))
	for i, preview := range earlier {
		before[i] = reconcile.Preview(preview)
	}
	preview, err := r.core.Preview(ctx, service, before...)
	return Preview(preview), err
}

// Rollback returns what must be put right before the upstream provider takes the Service over.
func (r *Reconciler) Rollback(ctx context.Context, service *v1.Service) ([]Obstacle, error) {
	found, err := r.core.Rollback(ctx, service)
	var obstacles []Obstacle
	for _, obstacle := range found {
		obstacles = append(obstacles, Obstacle(obstacle))
	}
	return obstacles, err
}

// Describe returns the Service's balancer from its IP down to the nodes. A
// pool's health costs one read for each member, so it is left out beyond maxReads.
func (r *Reconciler) Describe(
	ctx context.Context, service *v1.Service, maxReads int,
) (loadbalancer.Description, error) {
	return r.core.Describe(ctx, service, maxReads)
}

// Orphans returns the balancers that belong to none of the Services, leaving
// out other clusters'. List the Services after Reload, or a new one's balancer
// would pass for an orphan.
func (r *Reconciler) Orphans(ctx context.Context, services []*v1.Service) ([]Orphan, error) {
	found, err := r.core.Orphans(ctx, services)
	var orphans []Orphan
	for _, orphan := range found {
		orphans = append(orphans, Orphan(orphan))
	}
	return orphans, err
}

// DeleteOrphan removes a proven orphan, as the deletion of its Service would have.
func (r *Reconciler) DeleteOrphan(ctx context.Context, orphan Orphan, onStep func(Step)) error {
	return r.core.DeleteOrphan(ctx, reconcile.Orphan(orphan), onStep)
}
