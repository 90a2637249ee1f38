package project

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// healthPatience covers two probe intervals.
	healthPatience = 20 * time.Second
	healthPoll     = time.Second
	healthReaders  = 16
)

// TargetOf returns what a Service's first rule points at, as the view holds it, and whether there is a rule.
func (p *Project) TargetOf(base model.Base) (target model.Resource, found bool) {
	rules := model.All(p.store.find(term{base: base}), func(model.ForwardingRule) bool { return true })
	if len(rules) == 0 {
		return nil, false
	}
	return p.store.get(p.cfg.KeyOf(rules[0].Target)), true
}

// Unreadable reports whether a zone's API is failing.
func (p *Project) Unreadable(zone string) bool { return slices.Contains(p.unreadableZones(), zone) }

// healthyMembers returns those of a pool's members that pass its check.
func (p *Project) healthyMembers(ctx context.Context, pool string, members []model.VM) ([]model.VM, error) {
	healthy := make([]model.VM, len(members))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(healthReaders)
	for i, vm := range members {
		group.Go(func() error {
			call := p.api.Compute.TargetPools.GetHealth(p.cfg.Project, p.cfg.Region, pool, p.reference(vm))
			health, err := cloudapi.Read(ctx, p.api, call)
			if class := cloudapi.ClassOf(err); class == cloudapi.NotFound || class == cloudapi.Invalid {
				return nil // The VM is gone, or has left the pool.
			}
			if err == nil && slices.ContainsFunc(health.HealthStatus, func(s *compute.HealthStatus) bool {
				return s.HealthState == "HEALTHY"
			}) {
				healthy[i] = vm
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(healthy, func(vm model.VM) bool { return vm == "" }), err
}

// awaitHealth gives probes time. Running out of it is no failure: a pool
// without a healthy member sends to all of them.
func (p *Project) awaitHealth(ctx context.Context, pool string, members []model.VM) error {
	deadline := time.Now().Add(healthPatience)
	for poll := healthPoll; ; poll += healthPoll {
		healthy, err := p.healthyMembers(ctx, pool, members)
		if err != nil {
			return err
		}
		members = model.Without(members, healthy)
		if len(members) == 0 || !time.Now().Before(deadline) {
			return nil
		}
		if err := sleep.OrErr(ctx, min(poll, time.Until(deadline))); err != nil {
			return fmt.Errorf("wait for probes: %w", err)
		}
	}
}
