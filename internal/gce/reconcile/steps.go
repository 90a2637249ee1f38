package reconcile

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/project"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// run takes one step, and records what came of it.
func (s *syncer) run(ctx context.Context, step Step) error {
	if s.isCleanup(step) {
		ctx = apicall.WithRetryLimit(ctx, refresh.RetryLimit)
	}
	applied, err := false, s.stillRight(ctx, step, false)
	if err == nil {
		ctx := apicall.WithPrecondition(ctx, func(ctx context.Context) error { return s.stillRight(ctx, step, true) })
		applied, err = s.project.Execute(ctx, step.Action)
		s.settler.note(s.spec.Base, step)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
		s.failed = append(s.failed, step)
		if s.learnFrom(step, err) {
			s.learnt++
		}
	case !applied:
		s.leaveToAdministrator(step)
	default:
		if key := step.Action.Resource.Key(); key.Kind == model.KindInstanceGroup {
			s.project.NoteGroupWrite(key.Zone, nil)
		}
		if s.leavesInstanceGroups(step) {
			// The plan cannot remove a group in a zone that fails.
			s.leave(Task{Do: DeleteUnusedGroups})
		}
		if s.request.OnStep != nil {
			s.request.OnStep(step, s.outcome())
		}
	}
	return err
}

// leavesInstanceGroups reports whether a step removes the last trace of the Service's use of them.
func (s *syncer) leavesInstanceGroups(step Step) bool {
	backend, isBackend := step.Action.Resource.(model.BackendService)
	movedAway := step.Kind == string(model.KindHealthCheck) && s.members() == model.KindEndpointGroup
	return step.Action.Op == model.Delete && !s.forTask &&
		(isBackend && !model.ShowsEndpointGroups(backend) || movedAway)
}

// stillRight checks a step against the current Service, nodes and other Services,
// since the plan may be minutes old. With sending, its write is about to go out.
func (s *syncer) stillRight(ctx context.Context, step Step, sending bool) error {
	if err := s.paused(); err != nil {
		return err
	}
	action := step.Action
	if zone := action.Resource.Key().Zone; sending && s.fillsGroups() && s.project.FailedGroupWrites()[zone] != nil {
		// The write that this one waited for has failed, and so would this.
		return project.ErrSuperseded
	}
	if s.request.StillWanted != nil {
		confirm := sending && !step.Additive && !planner.FollowsNodes(step)
		if err := s.request.StillWanted(ctx, confirm); err != nil {
			return err
		}
	}
	if address, isAddress := action.Resource.(model.Address); isAddress && action.Op == model.Delete {
		if len(s.session.PeersOn(address.IP)) > 0 {
			return project.ErrSuperseded
		}
	}
	if action.Op == model.RemoveMembers && sending {
		return s.stillLeaving(ctx, action.Members)
	}
	return nil
}

// stillLeaving checks the removal of members against the current nodes and pods.
func (s *syncer) stillLeaving(ctx context.Context, vms []model.VM) (err error) {
	now := s.input
	now.Nodes, err = s.project.NodeSet(ctx)
	if err == nil {
		now.Endpoints, err = s.session.Endpoints(ctx)
	}
	if err != nil {
		return err
	}
	gotPod := func(vm model.VM) bool { return now.HasPod(vm) && !s.input.HasPod(vm) }
	nodesDisagree := now.Nodes.Version != s.input.Nodes.Version && !now.Nodes.AgreesToRemove(s.input.Nodes, vms)
	if nodesDisagree || slices.ContainsFunc(vms, gotPod) {
		return project.ErrSuperseded
	}
	return nil
}

// paused looks at the current object, so that pausing also stops a plan half-way.
func (s *syncer) paused() error {
	if current := s.cluster.Service(s.spec.Owner.Service); current != nil && current.UID == s.spec.Owner.UID {
		return planner.Paused(s.cfg, current.Annotations)
	}
	return nil
}

// isCleanup reports whether a step deletes something that is not the Service's, and that it does not depend on.
func (s *syncer) isCleanup(step Step) bool {
	key := step.Action.Resource.Key()
	othersAddress := key.Kind == model.KindAddress && key.Base() != s.spec.Base
	return !s.forTask && step.Action.Op == model.Delete && (step.Action.Guard != model.Key{} || othersAddress)
}

// learnFrom reports whether the next plan will avoid a failure.
func (s *syncer) learnFrom(step Step, err error) bool {
	key := step.Action.Resource.Key()
	switch {
	case errors.Is(err, ErrEdited), isRefusal(err):
		return false
	case errors.Is(err, project.ErrRejected):
		s.rejections++
		return true
	case errors.Is(err, project.ErrSuperseded):
		return true
	case errors.Is(err, project.ErrBusy):
		s.busy = append(s.busy, key)
		return true
	case s.isCleanup(step):
		s.leaveCleanup(step.Action)
		return true
	case step.Action.Undocumented && cloudapi.ClassOf(err) == cloudapi.Invalid:
		s.project.NoteMoveRefused(s.spec.Base)
		return true
	case key.Zone != "" && !s.mayBeStale(step, err):
		if s.failedZones == nil {
			s.failedZones = map[string]error{}
		}
		s.failedZones[key.Zone] = err
		if key.Kind == model.KindInstanceGroup {
			s.project.NoteGroupWrite(key.Zone, err)
		} else {
			// The write may yet have taken effect.
			s.project.Invalidate(s.spec.Base)
		}
		return true
	case key.Kind == model.KindAddress && step.Action.Op == model.Insert:
		return s.learnFromReservation(step, cloudapi.ClassOf(err))
	default:
		return false
	}
}

// mayBeStale gives a step on a group one fresh read before its zone is blamed.
func (s *syncer) mayBeStale(step Step, err error) bool {
	if !suggestsStaleView(err) || slices.Contains(s.reread, step.Name) {
		return false
	}
	s.reread = append(s.reread, step.Name)
	return true
}

func (s *syncer) learnFromReservation(step Step, class cloudapi.Class) bool {
	address, _ := step.Action.Resource.(model.Address)
	if address.Internal && (class == cloudapi.Conflict || class == cloudapi.Invalid) {
		// The first refusal may only mean that the view was stale.
		if s.failedIP == address.IP {
			s.takenIP = address.IP
		}
		s.failedIP = address.IP
	}
	news := class == cloudapi.Quota && !s.noAddressQuota
	s.noAddressQuota = s.noAddressQuota || news
	return news
}
