package project

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// awaitOperations waits for the running operations on shared resources, and
// on those of the Services that match. A list does not show what such an
// operation is about to do, so a deletion could miss a resource for good.
func (p *Project) awaitOperations(ctx context.Context, match func(model.Base) bool) error {
	for _, project := range model.Set([]string{p.cfg.Project, p.cfg.Network.Project}) {
		var running []*compute.Operation
		call := p.api.Compute.GlobalOperations.AggregatedList(project).Filter("status ne DONE")
		err := cloudapi.Pages(ctx, p.api, call, func(page *compute.OperationAggregatedList) {
			for _, scope := range page.Items {
				running = append(running, scope.Operations...)
			}
		})
		if ctx.Err() != nil {
			return fmt.Errorf("list running operations: %w", context.Cause(ctx))
		}
		if err != nil {
			// A missing permission or an unreachable region must not stop all work.
			klog.FromContext(ctx).Info("Going on without the list of running operations", "project", project, "err", err)
		}
		for _, op := range running {
			link, _ := cloudapi.ParseLink(op.TargetLink)
			key := p.cfg.KeyOf(link)
			if p.isShared(key) || key.Base() != "" && match(key.Base()) {
				if err := p.api.Await(ctx, op); err != nil {
					return fmt.Errorf("wait for a running operation on %s %s: %w", key.Kind, key, err)
				}
			}
		}
	}
	return nil
}

func (p *Project) isShared(key model.Key) bool {
	return key.Kind == model.KindGroup && p.cfg.IsClusterGroup(key.Name) || slices.Contains(p.cfg.SharedKeys(), key)
}
