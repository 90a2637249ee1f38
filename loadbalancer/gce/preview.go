package gce

import (
	"context"
	"errors"
	"maps"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
)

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

// Preview plans as Sync does, and returns the same errors, except that a
// paused Service gets the plan for when it resumes. It writes nothing; call
// Reload first. The IPs and ports of earlier previews count as taken.
func (r *Reconciler) Preview(ctx context.Context, service *v1.Service, earlier ...Preview) (Preview, error) {
	var preview Preview
	err := planner.Paused(service.Annotations)
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused && refusal.Reason == loadbalancer.ReasonPaused {
		preview.Paused = refusal.Message
	} else if err != nil {
		return preview, err
	}
	deleting := !loadbalancer.WantedBy(service)
	result, err := r.look(ctx, Request{Service: service, Delete: deleting}, func(in planner.Input) (planner.Result, error) {
		in.Observed.Resources = after(earlier, in.Observed.Resources)
		return planner.Plan(in)
	})
	if err != nil {
		return preview, err
	}
	preview.Steps, preview.Notices = result.Steps, result.Notices
	for i, step := range result.Steps {
		if _, isRule := step.Action.Resource.(model.Rule); !isRule {
			continue
		}
		// To the planner this traffic is unwanted. The reader may not know that yet.
		preview.Steps[i].Interrupts = step.Interrupts || deleting
		if deleting || result.ChangesIP && step.Verb == loadbalancer.Create {
			preview.ChangesIP = append(preview.ChangesIP, i)
		}
	}
	return preview, nil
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
			case key.Kind != model.KindRule && key.Kind != model.KindAddress:
			case step.Action.Op == model.Delete:
				delete(resources, key)
			default:
				resources[key] = step.Action.Resource
			}
		}
	}
	return resources
}
