package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/project"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// freshness is how much has been read anew. Cached state may show that nothing
// differs and may start additive steps; anything else needs a fresh read.
type freshness int

const (
	cached freshness = iota
	// freshMembers covers the pools and groups that lose a node.
	freshMembers
	// freshService covers all of the Service's resources.
	freshService
	// freshProject covers every user of a shared resource.
	freshProject
)

// plan plans from the view, and again after reading as much as that plan needs.
func (s *syncer) plan(ctx context.Context, plan planFunc) (result planner.Result, err error) {
	defer func() {
		_, onlyTheEdit := errors.AsType[project.EditError](err)
		s.unread = err != nil && !isRefusal(err) && !onlyTheEdit
	}()
	fresh, err := s.session.Open(ctx, s.readOnly)
	if err != nil {
		return result, err
	}
	if fresh {
		s.fresh = max(s.fresh, freshService)
	}
	var read []model.Key
	// After a Reload, the VMs are as fresh as they can be.
	freshVMs, freshGroups := s.request.Reloaded, fresh
	for {
		if err := s.observe(ctx); err != nil {
			return result, err
		}
		result, err = plan(s.input)
		if !freshVMs && (dependsOnTags(result, err) || s.detachesReplacedVM(result)) {
			freshVMs = true
			s.session.ReadVMs(ctx)
			continue
		}
		if !freshGroups && slices.ContainsFunc(s.runnable(result.Steps), dependsOnGroups) {
			freshGroups = true
			s.session.ReadGroups(ctx)
			continue
		}
		need, shrinking := s.needs(result, err)
		if need == freshMembers && s.fresh == freshMembers && !slices.Equal(shrinking, read) {
			need = freshService
		}
		if need <= s.fresh {
			return result, err
		}
		if err := s.read(ctx, need, shrinking); err != nil {
			return result, err
		}
		s.fresh, read = need, shrinking
	}
}

func (s *syncer) observe(ctx context.Context) error {
	in, err := s.session.Observe(ctx)
	if !s.begun && !s.forTask &&
		planner.OwnershipOf(s.cfg, s.request.Service, in.Observed.Resources) == planner.Elsewhere {
		return ErrElsewhere
	}
	if err != nil {
		return err
	}
	s.input.Spec = in.Spec
	in.NoAddressQuota, in.TakenIP = s.noAddressQuota, s.takenIP
	in.Observed.Unreadable = model.Set(in.Observed.Unreadable, slices.Collect(maps.Keys(s.zoneFailures())))
	for _, group := range s.busy {
		in.Observed.Busy[group] = true
	}
	for _, task := range s.tasks {
		delete(in.Observed.Abandoned, task.Key)
	}
	s.input = in
	return nil
}

// dependsOnGroups reports whether a step would be wrong if an instance group had just gained a member.
func dependsOnGroups(step Step) bool {
	before, _ := step.Action.Before.(model.BackendService)
	after, _ := step.Action.Resource.(model.BackendService)
	detached := func(group model.Key) bool { return !slices.Contains(after.Groups, group) }
	return slices.ContainsFunc(before.Groups, detached) ||
		step.Action.Op == model.Delete && step.Kind == string(model.KindInstanceGroup)
}

// detachesReplacedVM reports whether a plan would be wrong if a VM's IP had just changed.
func (s *syncer) detachesReplacedVM(result planner.Result) bool {
	return slices.ContainsFunc(result.Steps, func(step Step) bool {
		group, _ := step.Action.Before.(model.EndpointGroup)
		return step.Action.Op == model.RemoveMembers && len(s.input.Nodes.Replaced(group)) > 0
	})
}

// dependsOnTags reports whether a plan would be wrong if a VM's tags had just changed.
func dependsOnTags(result planner.Result, err error) bool {
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused {
		return refusal.Reason == loadbalancer.ReasonNoNodeTags
	}
	return slices.ContainsFunc(result.Steps, func(step Step) bool {
		before, _ := step.Action.Before.(model.Firewall)
		after, _ := step.Action.Resource.(model.Firewall)
		return len(model.Without(before.Tags, after.Tags)) > 0
	})
}

func (s *syncer) read(ctx context.Context, need freshness, shrinking []model.Key) error {
	if need == freshMembers {
		return s.session.ReadMembers(ctx, shrinking)
	}
	if need == freshProject {
		if err := s.project.ReloadResources(ctx); err != nil {
			return err
		}
	}
	if s.fresh < freshService {
		return s.session.ReadService(ctx)
	}
	return nil
}

// needs returns the freshness that a plan needs, and the resources that lose members.
func (s *syncer) needs(result planner.Result, refusal error) (need freshness, shrinking []model.Key) {
	if refusal != nil {
		// The address may have been reserved, or the port freed, a moment ago.
		if s.request.Reloaded || dependsOnTags(result, refusal) {
			return cached, nil
		}
		return freshService, nil
	}
	if result.ChangesIP {
		need = freshService
	}
	for _, step := range s.runnable(result.Steps) {
		switch {
		case step.Additive:
		case step.Action.Guard != model.Key{}:
			need = freshProject
		case step.Action.Op == model.RemoveMembers:
			need, shrinking = max(need, freshMembers), append(shrinking, step.Action.Resource.Key())
		default:
			need = max(need, freshService)
		}
	}
	return need, model.KeySet(shrinking)
}
