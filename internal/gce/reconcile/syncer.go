package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/project"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// maxRounds is far above the three or four that the longest change needs.
	// It stops a fight with something else that keeps undoing our writes.
	maxRounds = 16
	// maxReplans is how often a failed step is followed by a fresh read and a new plan.
	maxReplans = 3
)

type planFunc func(planner.Input) (planner.Result, error)

// A syncer is one sync: it plans and applies until nothing differs.
type syncer struct {
	*Reconciler
	request Request
	spec    planner.Spec
	session *project.Session
	// readOnly is for a preview, and forTask for a sync that belongs to no Service.
	readOnly, forTask bool
	// fresh is how much has been read anew since the last write.
	fresh freshness
	// unread says that the project could not be read, so nothing more is tried.
	unread bool
	// begun says that steps have run. A deletion removes the evidence that the
	// Service is ours, so from then on that is not asked again.
	begun bool
	// result is the latest plan, made from input.
	result planner.Result
	input  planner.Input
	more   bool
	// settling is the Outcome's.
	settling bool
	// safeParts says that the sync has given up on the Service's edit.
	safeParts bool

	// mu guards what concurrent steps report.
	mu     sync.Mutex
	told   []loadbalancer.Notice
	manual []loadbalancer.Notice
	tasks  []Task
	failed []Step
	lessons
}

// lessons are what only a failed step shows. The sync's later plans take them into account.
type lessons struct {
	noAddressQuota    bool
	takenIP, failedIP netip.Addr
	failedZones       map[string]error
	busy              []model.Key
	// reread names the groups that were read anew after a failure.
	reread []string
	// learnt counts the failures that a new plan avoids, and rejections those among them that name a VM.
	learnt, rejections int
}

func (s *syncer) converge(ctx context.Context, plan planFunc) error {
	applied, replans := false, 0
	for round := 0; round-s.rejections < maxRounds; round++ {
		groupMembers, current, err := s.prepare(ctx, plan)
		if err != nil {
			return err
		}
		if !current {
			continue
		}
		runnable := s.runnable(s.result.Steps)
		onlyNodes := !slices.ContainsFunc(runnable, func(step Step) bool { return !planner.FollowsNodes(step) })
		if len(runnable) == 0 || applied && onlyNodes {
			s.more = len(runnable) > 0
			s.leaveGroups(groupMembers)
			return s.finish()
		}
		changesService := func(step Step) bool { return !planner.FollowsNodes(step) && !s.isCleanup(step) }
		if s.request.OnChange != nil && slices.ContainsFunc(runnable, changesService) {
			s.request.OnChange()
		}

		learnt := s.learnt
		s.begun, s.fresh, s.failed = true, cached, nil
		err = s.result.Steps.Apply(ctx, s.run)
		if err == nil || s.learnt > learnt && ctx.Err() == nil {
			applied = err == nil
			continue
		}
		replans++
		if !s.worthReplanning(err) || replans > maxReplans {
			return err
		}
	}
	return fmt.Errorf("the balancer still differs after %d rounds: something else may be editing it", maxRounds)
}

// prepare makes the next plan. It is not current if a shared resource has changed under it.
func (s *syncer) prepare(ctx context.Context, plan planFunc) (groupMembers []model.Key, current bool, err error) {
	result, err := s.plan(ctx, func(in planner.Input) (result planner.Result, err error) {
		result, err = plan(in)
		if err == nil {
			result, s.settling = s.settler.filter(in, result)
		}
		result, groupMembers = result.WithoutGroupMembers()
		return result, err
	})
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused &&
		refusal.Reason == loadbalancer.ReasonNodesLeftOut && s.zoneErr(true) != nil {
		err = fmt.Errorf("no node can be made a member: %w", s.zoneErr(true))
	}
	if err != nil {
		return nil, false, err
	}
	s.result = result
	if result.AwaitsMembers {
		// A new rule would lead nowhere, and an old one must not make way for it.
		waited, err := s.project.AwaitZones(ctx, s.members())
		if err := errors.Join(err, s.zoneErr(true), s.session.ZoneErr()); err != nil {
			return nil, false, fmt.Errorf("no node can be made a member: %w", err)
		}
		if waited {
			return nil, false, nil
		}
	}
	current, err = s.session.Claim(ctx, result.Shared)
	if current {
		s.tell(result.Notices...)
	}
	return groupMembers, current, err
}

// worthReplanning reports whether a failure suggests that the plan was made from a state that no longer holds.
func (s *syncer) worthReplanning(err error) bool {
	var failures interface{ Unwrap() []error }
	notQuota := func(failure error) bool { return cloudapi.ClassOf(failure) != cloudapi.Quota }
	if errors.As(err, &failures) && !slices.ContainsFunc(failures.Unwrap(), notQuota) {
		// Nothing was changed, and a fresh read at each retry would cost a dozen calls.
		return false
	}
	s.project.Invalidate(s.spec.Base)
	return !errors.Is(err, ErrEdited) && suggestsStaleView(err)
}

func suggestsStaleView(err error) bool {
	stale := []cloudapi.Class{cloudapi.NotFound, cloudapi.Conflict, cloudapi.InUse, cloudapi.Invalid}
	return errors.Is(err, cloudapi.ErrUnconfirmed) || slices.Contains(stale, cloudapi.ClassOf(err))
}

// runnable returns the steps that this process can take now.
func (s *syncer) runnable(steps []Step) []Step {
	return slices.DeleteFunc(slices.Clone(steps), func(step Step) bool {
		_, manual := s.project.ManualChange(step.Action)
		return manual || step.Tentative
	})
}

// finish accounts for the steps that are left when none is to be taken.
func (s *syncer) finish() error {
	left := s.result.Steps
	for _, step := range left {
		if !step.Tentative {
			s.leaveToAdministrator(step)
		}
	}
	if len(left) > 0 && len(s.manual) == 0 && !s.more {
		return fmt.Errorf("cannot %s: no earlier step can provide what it needs", left[0])
	}
	if s.forTask && !s.spec.Absent {
		// A group's task tries again at a steady pace, and the Services report its failure.
		return nil
	}
	return s.zoneErr(s.forTask)
}

// members returns the kind of resource that lists the VMs, which only an observation settles.
func (s *syncer) members() model.Kind { return s.input.Spec.Members }

func (s *syncer) fillsGroups() bool { return !s.spec.Absent && s.members() == model.KindInstanceGroup }

// zoneFailures adds other syncs' failed writes to this one's. A task ignores those, since it is what tries again.
func (s *syncer) zoneFailures() map[string]error {
	failures := map[string]error{}
	if s.fillsGroups() {
		failures = s.project.FailedGroupWrites()
	}
	maps.Copy(failures, s.failedZones)
	return failures
}

// zoneErr returns the failed writes to groups. Unless all is set it leaves
// out an outage, which is no fault of the Service's, unlike a quota or a permission.
func (s *syncer) zoneErr(all bool) error {
	var errs []error
	for _, err := range s.zoneFailures() {
		if class := cloudapi.ClassOf(err); all || class != cloudapi.Transient && class != "" {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (s *syncer) leaveToAdministrator(step Step) {
	command, manual := s.project.ManualChange(step.Action)
	notice := loadbalancer.Noticef(loadbalancer.ReasonManualChange,
		"The Shared VPC host project denies a firewall change. Its administrator must run: %s", command)
	if manual && !slices.Contains(s.manual, notice) {
		s.manual = append(s.manual, notice)
		s.tell(notice)
	}
}

func (s *syncer) tell(notices ...loadbalancer.Notice) {
	for _, notice := range notices {
		if !slices.Contains(s.told, notice) && s.request.OnNotice != nil {
			s.told = append(s.told, notice)
			s.request.OnNotice(notice)
		}
	}
}
