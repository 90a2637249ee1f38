package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

// Orphan is what is left of one balancer whose Service is gone. gce.Orphan describes its fields.
type Orphan struct {
	Name, Service       string
	Resources, Evidence []string
	Proven              bool
}

// standIn returns a Service that has the orphan's names, and is ours to delete.
func (o Orphan) standIn() Request {
	return Request{Delete: true, Service: &v1.Service{ObjectMeta: metav1.ObjectMeta{
		UID: types.UID(strings.TrimPrefix(o.Name, "a")), Finalizers: planner.UpstreamFinalizers(),
	}}}
}

// Orphans returns the balancers that belong to none of the Services, leaving
// out other clusters'. List the Services after Reload, or a new one's balancer
// would pass for an orphan. It writes nothing.
func (r *Reconciler) Orphans(ctx context.Context, services []*v1.Service) ([]Orphan, error) {
	grouped, nodes, err := r.project.ByBase(ctx)
	if err != nil {
		return nil, err
	}
	for _, service := range services {
		// Any finalizer will do: another controller may be about to delete the balancer.
		if planner.KeepsIPs(service) || len(service.Finalizers) > 0 {
			delete(grouped, model.BaseOf(service.UID))
		}
	}
	var orphans []Orphan
	for _, base := range slices.Sorted(maps.Keys(grouped)) {
		traced := planner.Trace(r.cfg, grouped[base], nodes)
		if len(traced.Theirs) > 0 && len(traced.Ours) == 0 {
			continue
		}
		orphan := Orphan{Name: string(base), Service: traced.Service, Proven: traced.Proven()}
		orphan.Evidence = slices.Concat([]string{"no Service of type LoadBalancer has the UID in these names"},
			traced.Ours, traced.Theirs, traced.Doubts)
		if len(traced.Ours) == 0 {
			orphan.Evidence = append(orphan.Evidence, "nothing says which cluster made them")
		}
		// What a deletion would keep, such as an address that others share, is no orphan.
		_, err := r.look(ctx, orphan.standIn(), func(in planner.Input) (planner.Result, error) {
			deletion, err := planner.Plan(in)
			orphan.Resources = nil
			for _, step := range deletion.Steps {
				if step.Action.Resource.Key().Base() == base {
					orphan.Resources = append(orphan.Resources, step.Kind+" "+step.Name)
				}
			}
			return planner.Result{}, err
		})
		if err != nil {
			return nil, err
		}
		if len(orphan.Resources) > 0 {
			orphans = append(orphans, orphan)
		}
	}
	return orphans, nil
}

// DeleteOrphan removes a proven orphan, as the deletion of its Service would have.
func (r *Reconciler) DeleteOrphan(ctx context.Context, orphan Orphan, onStep func(Step)) error {
	if !orphan.Proven {
		return fmt.Errorf("%s is not proven to be this cluster's", orphan.Name)
	}
	request := orphan.standIn()
	request.OnStep = func(step Step, _ Outcome) {
		if onStep != nil {
			onStep(step)
		}
	}
	outcome, err := r.SyncAlone(ctx, request)
	if err == nil && len(outcome.Manual) > 0 {
		err = fmt.Errorf("%s remains in part: %s", orphan.Name, outcome.Manual[0].Message)
	}
	return err
}
