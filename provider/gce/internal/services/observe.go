package services

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/observe"
)

// Observe takes the place of Start under --observe-only. It plans for every Service, and applies nothing.
func (b *Balancers) Observe(
	ctx context.Context, observer *observe.Observer, client kubernetes.Interface,
	factory informers.SharedInformerFactory,
) error {
	if _, err := b.connect(ctx, client, factory); err != nil {
		return err
	}
	return observer.Start(ctx, factory, cmp.Or(b.opts.DriftInterval, time.Minute), b.survey)
}

func (b *Balancers) survey(ctx context.Context, services []*v1.Service) ([]observe.Finding, error) {
	core, err := b.readOnlyReconciler(ctx)
	if err == nil {
		err = core.Reload(ctx)
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(services, func(x, y *v1.Service) int { return cmp.Compare(keyOf(x).name, keyOf(y).name) })
	var findings []observe.Finding
	// Every Service's plan has the steps on the shared resources, and only the first would take them.
	seen := map[string]bool{}
	for _, service := range services {
		if b.ownership(service) == planner.Unrelated {
			continue
		}
		preview, err := core.Preview(ctx, service)
		finding := observe.Finding{Service: service, Notices: preview.Notices, Err: err}
		if errors.Is(err, reconcile.ErrElsewhere) {
			notice, due := planner.LeftToIngressGCE(service)
			if !due {
				continue
			}
			finding.Err = &loadbalancer.RefusalError{Notice: notice}
		}
		if preview.Paused != "" {
			finding.Err, preview.Steps = loadbalancer.Refusef(loadbalancer.ReasonPaused, "%s", preview.Paused), nil
		}
		for _, step := range preview.Steps {
			if !seen[step.String()] {
				seen[step.String()] = step.Action.Resource.Key().Base() == ""
				finding.Steps = append(finding.Steps, loadbalancer.Step[struct{}]{
					Verb: step.Verb, Kind: step.Kind, Name: step.Name, Differences: step.Differences, Why: step.Why,
					Interrupts: step.Interrupts,
				})
			}
		}
		findings = append(findings, finding)
	}
	return findings, nil
}

// readOnlyReconciler does not store a missing cluster ID. It looks again each time, since the present controller may.
func (b *Balancers) readOnlyReconciler(ctx context.Context) (*reconcile.Reconciler, error) {
	id, found, err := StoredClusterID(ctx, b.client)
	if err == nil && !found {
		id, err = reconcile.RecoverClusterID(ctx, b.cfg, b.opts.API, b.cluster.allServices())
	}
	if err != nil {
		return nil, err
	}
	id = cmp.Or(id, UnknownClusterID)
	if core := b.core.Load(); core == nil || core.Config().ClusterID != id {
		b.core.Store(b.newReconciler(id))
	}
	return b.core.Load(), nil
}
