package gce

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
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
		_, refused := errors.AsType[*loadbalancer.RefusalError](err)
		s.unread = err != nil && !refused
	}()
	have := cached
	if fresh, err := s.session.Open(ctx); err != nil {
		return result, err
	} else if fresh {
		have = freshService
	}
	var read []model.Key
	for {
		in, err := s.session.Observe(ctx)
		if !s.begun && in.Observed.Resources != nil && planner.BelongsElsewhere(s.cfg, s.request.Service, in.Observed) {
			return result, ErrElsewhere
		}
		if err != nil {
			return result, err
		}
		in.NoAddressQuota, in.TakenIP = s.noAddressQuota, s.takenIP
		result, err = plan(in)

		need, shrinking := s.needs(result, err)
		if need == freshMembers && have == freshMembers && !slices.Equal(shrinking, read) {
			need = freshService
		}
		if need <= have {
			return result, err
		}
		if err := s.read(ctx, have, need, shrinking); err != nil {
			return result, err
		}
		have, read = need, shrinking
	}
}

func (s *syncer) read(ctx context.Context, have, need freshness, shrinking []model.Key) error {
	if need == freshMembers {
		return s.session.ReadMembers(ctx, shrinking)
	}
	if need == freshProject {
		if err := s.project.Reload(ctx); err != nil {
			return err
		}
	}
	if have < freshService {
		return s.session.ReadService(ctx)
	}
	return nil
}

// needs returns the freshness that a plan needs, and the resources that lose members.
func (s *syncer) needs(result planner.Result, refusal error) (need freshness, shrinking []model.Key) {
	if refusal != nil {
		// The address may have been reserved, or the port freed, a moment ago.
		if s.request.Reloaded {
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
