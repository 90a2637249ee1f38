package gce

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/project"
)

const (
	// maxRounds is far above the three or four that the longest change needs.
	// It stops a fight with something else that keeps undoing our writes.
	maxRounds = 16
	// maxSurprises is how often a failed step is followed by a fresh look.
	maxSurprises = 3
)

type planFunc func(planner.Input) (planner.Result, error)

// A syncer is one sync: it plans and applies until nothing differs.
type syncer struct {
	*Reconciler
	request Request
	want    planner.Desired
	session *project.Session
	// unread says that the project could not be read, so nothing more is tried.
	unread bool
	// begun says that steps have run. A deletion removes the evidence that the
	// Service is ours, so from then on the question is closed.
	begun bool

	// mu guards what concurrent steps report.
	mu             sync.Mutex
	told           []loadbalancer.Notice
	manual         []loadbalancer.Notice
	noAddressQuota bool
	takenIP        netip.Addr
	failedIP       netip.Addr
}

func (s *syncer) converge(ctx context.Context, plan planFunc) error {
	surprises := 0
	for range maxRounds {
		result, err := s.plan(ctx, plan)
		if err != nil {
			return err
		}
		if current, err := s.session.Claim(ctx, result.Shared); err != nil {
			return err
		} else if !current {
			continue
		}
		s.tell(result.Notices...)
		if len(s.runnable(result.Steps)) == 0 {
			return s.finish(result.Steps)
		}

		hadQuota := !s.noAddressQuota
		s.begin(result.Steps)
		if err = result.Steps.Apply(ctx, s.run); err == nil {
			continue
		}
		if hadQuota && s.noAddressQuota {
			continue
		}
		if onlyQuota(err) {
			// Nothing was changed, and a fresh look at each retry would cost a dozen reads.
			return err
		}
		s.project.Doubt(s.want.Base)
		if surprises++; surprises > maxSurprises || !worthAnotherLook(err) {
			return err
		}
	}
	return fmt.Errorf("the balancer still differs after %d rounds: something else may be editing it", maxRounds)
}

func (s *syncer) begin(steps []Step) {
	s.begun = true
	changes := func(step Step) bool {
		return step.Action.Op != model.AddMembers && step.Action.Op != model.RemoveMembers
	}
	if s.request.OnChange != nil && slices.ContainsFunc(s.runnable(steps), changes) {
		s.request.OnChange()
	}
}

// onlyQuota reports whether a quota refused each of the steps that failed.
func onlyQuota(err error) bool {
	var failures interface{ Unwrap() []error }
	return errors.As(err, &failures) &&
		!slices.ContainsFunc(failures.Unwrap(), func(failure error) bool { return cloudapi.ClassOf(failure) != cloudapi.Quota })
}

// worthAnotherLook reports whether a failure suggests that the plan was made
// from a state that no longer holds.
func worthAnotherLook(err error) bool {
	return errors.Is(err, project.ErrSuperseded) || errors.Is(err, cloudapi.ErrUnconfirmed) ||
		slices.Contains([]cloudapi.Class{cloudapi.NotFound, cloudapi.Conflict, cloudapi.InUse, cloudapi.Invalid}, cloudapi.ClassOf(err))
}

// runnable returns the steps that this process can take now.
func (s *syncer) runnable(steps []Step) []Step {
	return slices.DeleteFunc(slices.Clone(steps), func(step Step) bool {
		_, manual := s.project.ManualChange(step.Action)
		return manual || step.Tentative
	})
}

// finish accounts for the steps that are left when none can be taken.
func (s *syncer) finish(left []Step) error {
	for _, step := range left {
		if !step.Tentative {
			s.leaveToAdministrator(step)
		}
	}
	if len(left) > 0 && len(s.manual) == 0 {
		return fmt.Errorf("cannot %s: no earlier step can provide what it needs", left[0])
	}
	return nil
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

// paused looks at the current object, so that pausing also stops a plan half-way.
func (s *syncer) paused() error {
	if current := s.cluster.Service(s.want.Owner.Service); current != nil && current.UID == s.want.Owner.UID {
		return planner.Paused(current.Annotations)
	}
	return nil
}

func (s *syncer) run(ctx context.Context, step Step) error {
	if err := s.paused(); err != nil {
		return err
	}
	applied, err := s.project.Execute(ctx, step.Action)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
		s.learnFrom(step, err)
	case !applied:
		s.leaveToAdministrator(step)
	case s.request.OnStep != nil:
		s.request.OnStep(step)
	}
	return err
}

// learnFrom keeps what a refused reservation says for the next plan.
func (s *syncer) learnFrom(step Step, err error) {
	address, isAddress := step.Action.Resource.(model.Address)
	if !isAddress || step.Action.Op != model.Insert {
		return
	}
	class := cloudapi.ClassOf(err)
	s.noAddressQuota = s.noAddressQuota || class == cloudapi.Quota
	if address.Internal && (class == cloudapi.Conflict || class == cloudapi.Invalid) {
		// The first refusal may only mean that the view was stale.
		if s.failedIP == address.IP {
			s.takenIP = address.IP
		}
		s.failedIP = address.IP
	}
}

func (s *syncer) outcome() Outcome {
	outcome := Outcome{Manual: s.manual}
	rules := model.All(s.session.Own(), func(model.Rule) bool { return true })
	if len(rules) == 0 {
		return outcome
	}
	outcome.IP = rules[0].IP
	if rules[0].Internal {
		outcome.BackendService = rules[0].Target.Name
	} else {
		outcome.TargetPool = rules[0].Target.Name
	}
	return outcome
}
