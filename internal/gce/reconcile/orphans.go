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
// would pass for an orphan. It writes nothing. An address that was kept on purpose
// is among the evidence, and if nothing else is left the orphan has no resources.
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
	traces, proven := map[model.Base]planner.Provenance{}, map[model.Base]bool{}
	for base, resources := range grouped {
		if traced := planner.Trace(r.cfg, resources, nodes); len(traced.Theirs) == 0 || len(traced.Ours) > 0 {
			traces[base], proven[base] = traced, traced.Proven()
		}
	}
	var orphans []Orphan
	for _, base := range slices.Sorted(maps.Keys(traces)) {
		orphan := newOrphan(base, traces[base])
		deletion, err := r.previewDeletion(ctx, orphan, proven)
		if err != nil {
			return nil, err
		}
		orphan.Resources = describeKeys(deletion.own)
		if orphan.Proven {
			orphan.Resources = append(orphan.Resources, describeKeys(deletion.others)...)
		}
		orphan.Evidence = slices.Concat([]string{"no Service of type LoadBalancer has the UID in these names"},
			orphan.Evidence, deletion.kept)
		// What a deletion would leave, such as an address that others share, is no orphan.
		if len(deletion.own) > 0 {
			orphans = append(orphans, orphan)
		} else if len(deletion.kept) > 0 {
			orphans = append(orphans, Orphan{Name: orphan.Name, Service: orphan.Service, Evidence: deletion.kept})
		}
	}
	return orphans, nil
}

// newOrphan returns an orphan with its evidence, but without its resources.
func newOrphan(base model.Base, traced planner.Provenance) Orphan {
	orphan := Orphan{
		Name: string(base), Service: traced.Service, Proven: traced.Proven(),
		Evidence: slices.Concat(traced.Ours, traced.Theirs, traced.Doubts),
	}
	if len(traced.Ours) == 0 {
		orphan.Evidence = append(orphan.Evidence, "nothing says which cluster made them")
	}
	return orphan
}

// An orphanDeletion is what would go with an orphan if it were the last of the proven ones.
type orphanDeletion struct {
	// others are the shared resources and the addresses that only proven orphans use.
	own, others []model.Key
	// kept describes its addresses that would be left unused, because they were kept on purpose.
	kept []string
}

func (r *Reconciler) previewDeletion(
	ctx context.Context, orphan Orphan, proven map[model.Base]bool,
) (deletion orphanDeletion, err error) {
	base := model.Base(orphan.Name)
	goesFirst := func(key model.Key) bool { return key.Base() == base || orphan.Proven && proven[key.Base()] }
	_, err = r.look(ctx, orphan.standIn(), func(in planner.Input) (planner.Result, error) {
		live := in.Observed
		for key, some := range live.Users {
			if !slices.Contains(some, model.Key{}) {
				live.Users[key] = slices.DeleteFunc(r.project.AllUsers(key), goesFirst)
			}
		}
		maps.DeleteFunc(live.Resources, func(key model.Key, _ model.Resource) bool {
			return key.Kind == model.KindForwardingRule && key.Base() != base && goesFirst(key)
		})
		plan, err := planner.Plan(in)
		deletion = orphanDeletion{}
		for _, step := range plan.Steps {
			if key := step.Action.Resource.Key(); key.Base() == base {
				deletion.own = append(deletion.own, key)
			} else {
				deletion.others = append(deletion.others, key)
			}
		}
		isKept := func(a model.Address) bool { return a.KeptBy != "" }
		for _, address := range model.All(live.Resources.Of(base), isKept) {
			if !address.Occupied() && len(live.Peers[address.IP]) == 0 {
				deletion.kept = append(deletion.kept, planner.DescribeKept(r.cfg, address))
			}
		}
		return planner.Result{}, err
	})
	return deletion, err
}

// DeleteOrphan removes a proven orphan, as the deletion of its Service would have, but nothing that it does not list.
func (r *Reconciler) DeleteOrphan(ctx context.Context, orphan Orphan, onStep func(Step)) error {
	if !orphan.Proven {
		return fmt.Errorf("%s is not proven to be this cluster's", orphan.Name)
	}
	if err := planner.Paused(r.cfg, nil); err != nil {
		return err
	}
	request := orphan.standIn()
	request.OnStep = func(step Step, _ Outcome) {
		if onStep != nil {
			onStep(step)
		}
	}
	s, _ := r.begin(request) // A deletion is never invalid.
	defer s.session.End()
	// As a task, the sync leaves nothing to other tasks, whose plans would not keep to the list.
	s.forTask = true
	r.project.Invalidate(s.spec.Base)
	err := s.converge(ctx, orphan.planListed)
	if err == nil && s.result.Unfinished {
		err = fmt.Errorf("%s remains in part: its endpoint groups drain, or their zone does not answer", orphan.Name)
	}
	if err == nil && len(s.manual) > 0 {
		err = fmt.Errorf("%s remains in part: %s", orphan.Name, s.manual[0].Message)
	}
	return err
}

// planListed plans the deletion as if whatever the orphan does not list had another user.
func (o Orphan) planListed(in planner.Input) (planner.Result, error) {
	unlisted := func(key model.Key) bool { return !slices.Contains(o.Resources, describeKey(key)) }
	for key := range in.Observed.Resources {
		if unlisted(key) {
			in.Observed.Users[key] = []model.Key{{}}
			delete(in.Observed.Abandoned, key)
		}
	}
	deletion, err := planner.Plan(in)
	if slices.ContainsFunc(deletion.Steps, func(step Step) bool { return unlisted(step.Action.Resource.Key()) }) {
		return planner.Result{}, errChanged(o.Name)
	}
	return deletion, err
}
