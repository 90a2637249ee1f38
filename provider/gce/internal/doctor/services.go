package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// pending is what the controller would create on its first start.
type pending struct {
	resources model.Resources
	// complete says that every Service could be planned.
	complete bool
}

// byReason gathers the Services that have one kind of notice, with the message of the first.
type byReason map[loadbalancer.Reason]*affected

type affected struct {
	services []string
	example  string
}

func (b byReason) add(service string, notice loadbalancer.Notice) {
	if b[notice.Reason] == nil {
		b[notice.Reason] = &affected{example: service + ": " + notice.Message}
	}
	b[notice.Reason].services = append(b[notice.Reason].services, service)
}

func (b byReason) report(check *checkup.Check, result checkup.Result, what string) {
	for _, reason := range slices.Sorted(maps.Keys(b)) {
		check.Add(result, fmt.Sprintf("%s would %s %s", checkup.Some("Service", b[reason].services), what, reason),
			b[reason].example+"; holdfast plan shows each")
	}
}

// checkServices plans every Service, as the first start would.
func (p Project) checkServices(ctx context.Context, reconciler *reconcile.Reconciler) (*checkup.Check, pending) {
	check := checkup.New(CheckServices)
	if err := reconciler.Reload(ctx); err != nil {
		return check.Unreadable(err), pending{}
	}
	created := pending{resources: model.Resources{}, complete: true}
	refusals, notices := byReason{}, byReason{}
	var interrupted, elsewhere []string
	for _, service := range p.Services {
		name := service.Namespace + "/" + service.Name
		preview, err := reconciler.Preview(ctx, service)
		switch refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); {
		case errors.Is(err, reconcile.ErrElsewhere):
			elsewhere = append(elsewhere, name)
		case refused:
			refusals.add(name, refusal.Notice)
		case err != nil:
			created.complete = false
			check.Unreadable(err)
		}
		if preview.Paused != "" {
			continue
		}
		for _, notice := range preview.Notices {
			// The checks of the nodes, and the next loop, cover these.
			if notice.Reason != loadbalancer.ReasonNodesLeftOut && notice.Reason != loadbalancer.ReasonInterrupting {
				notices.add(name, notice)
			}
		}
		for _, step := range preview.Steps {
			if step.Action.Op == model.Insert {
				created.resources.Add(step.Action.Resource)
			}
			if step.Interrupts || len(preview.ChangesIP) > 0 {
				interrupted = append(interrupted, name)
			}
		}
	}

	check.Subject = "the plans of " + checkup.Count(len(p.Services), "Service")
	refusals.report(check, checkup.Problem, "be refused with")
	if len(interrupted) > 0 {
		check.Add(checkup.Problem,
			"the first start would interrupt the traffic or change the IP of "+checkup.Some("Service", interrupted),
			"see holdfast plan; undo the edit, or let the present controller finish it, or annotate the Service "+
				"holdfast-lb.io/paused=true")
	}
	notices.report(check, checkup.Warning, "get the Event")
	if len(elsewhere) > 0 {
		check.Add(checkup.Warning, checkup.Some("Service", elsewhere)+" would be left to ingress-gce",
			"make sure that ingress-gce runs in this cluster")
	}
	return check, created
}
