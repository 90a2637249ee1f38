package reconcile

import (
	"context"
	"errors"
	"maps"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// Preview is what Sync would do now. gce.Preview describes its fields.
type Preview struct {
	Steps     []Step
	ChangesIP []int
	Notices   []loadbalancer.Notice
	Paused    string
}

// Preview plans as Sync does, and returns the same errors, except that a paused
// Service gets the plan for when it resumes. A refusal comes with the safe parts.
// It writes nothing; call Reload first. The IPs and ports of earlier previews count as taken.
func (r *Reconciler) Preview(ctx context.Context, service *v1.Service, earlier ...Preview) (Preview, error) {
	var preview Preview
	err := planner.Paused(r.cfg, service.Annotations)
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused &&
		refusal.Reason == loadbalancer.ReasonPaused {
		preview.Paused = refusal.Message
	} else if err != nil {
		return preview, err
	}
	deleting := !r.cfg.Services.Wants(service)
	result, err := r.look(ctx, Request{Service: service, Delete: deleting},
		func(in planner.Input) (planner.Result, error) {
			in.Observed.Resources = after(earlier, in.Observed.Resources)
			return planner.Plan(in)
		})
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused {
		return r.previewSafeParts(ctx, service, preview, refusal)
	}
	if err != nil {
		return preview, err
	}
	preview.Steps, preview.Notices = result.Steps, result.Notices
	for i, step := range result.Steps {
		// Only trying shows whether the API takes such a step, and the other way interrupts.
		preview.Steps[i].Interrupts = step.Interrupts || step.Action.Undocumented
		if _, isRule := step.Action.Resource.(model.ForwardingRule); !isRule {
			continue
		}
		// The planner does not count a deletion as an interruption, but whoever reads a preview does.
		preview.Steps[i].Interrupts = preview.Steps[i].Interrupts || deleting
		if deleting || result.ChangesIP && step.Verb == loadbalancer.Create {
			preview.ChangesIP = append(preview.ChangesIP, i)
		}
	}
	return preview, nil
}

func (r *Reconciler) previewSafeParts(
	ctx context.Context, service *v1.Service, preview Preview, refusal *loadbalancer.RefusalError,
) (Preview, error) {
	s, _ := r.begin(Request{Service: service, Reloaded: true}) // Any error is the refusal.
	s.readOnly = true
	s.session.KeepToSafeParts()
	result, err := s.plan(ctx, func(in planner.Input) (planner.Result, error) {
		return planner.PlanSafeParts(in, true), nil
	})
	if err != nil {
		return preview, err
	}
	preview.Steps = result.Steps
	return preview, withWaits(refusal, result.Waits)
}

// after returns the resources with the rules and addresses that the previews leave.
func after(previews []Preview, resources model.Resources) model.Resources {
	resources = maps.Clone(resources)
	for _, preview := range previews {
		if preview.Paused != "" {
			continue
		}
		for _, step := range preview.Steps {
			switch key := step.Action.Resource.Key(); {
			case key.Kind != model.KindForwardingRule && key.Kind != model.KindAddress:
			case step.Action.Op == model.Delete:
				delete(resources, key)
			default:
				resources[key] = step.Action.Resource
			}
		}
	}
	return resources
}
