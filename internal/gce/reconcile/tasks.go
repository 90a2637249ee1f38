package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

// Job is a kind of Task.
type Job string

// The jobs.
const (
	// SyncGroup adds new nodes to one instance group, and drains old ones.
	SyncGroup Job = "sync instance group"
	// AwaitDrain waits for the VMs that are being detached from one endpoint group.
	AwaitDrain Job = "await drain"
	// Release deletes one reservation whose Service is gone.
	Release Job = "release"
	// DeleteUnused deletes the shared resources whose last user is gone.
	DeleteUnused Job = "delete unused shared resources"
	// DeleteUnusedGroups is DeleteUnused after an internal balancer has gone, which shows that the groups were ours.
	DeleteUnusedGroups Job = "delete unused instance groups"
)

// drainPatience is how long a deletion waits for its endpoint groups to drain, before it fails and is retried.
const drainPatience = time.Minute

// Task is work that no Service waits for or fails with. Most is on a
// resource that belongs to no one Service, and is done once for all of them.
type Task struct {
	Do Job
	// Key is set for SyncGroup, AwaitDrain and Release.
	Key model.Key
}

func (t Task) String() string { return fmt.Sprint(t.Do, " ", t.Key) }

// Tasks returns what the view shows to be due, without any call.
func (r *Reconciler) Tasks() []Task {
	var tasks []Task
	for _, address := range r.project.Abandoned() {
		tasks = append(tasks, Task{Release, address.Key()})
	}
	for _, group := range r.project.InheritedGroups() {
		tasks = append(tasks, Task{SyncGroup, group})
	}
	for _, group := range r.project.DrainingGroups() {
		tasks = append(tasks, Task{AwaitDrain, group})
	}
	return tasks
}

// Do carries out a task. The outcome's More says that Services now have more to do.
func (r *Reconciler) Do(ctx context.Context, task Task, onStep func(Step)) (Outcome, error) {
	if r.cfg.Paused {
		return Outcome{}, nil
	}
	spec, changed, inherited := planner.Spec{Absent: true}, false, false
	var plan func(planner.Input) planner.Result
	switch task.Do {
	case SyncGroup:
		var err error
		inherited, err = r.project.AwaitGroup(ctx, task.Key)
		if err != nil {
			return Outcome{}, err
		}
		spec.Absent = false
		plan = func(in planner.Input) planner.Result {
			return planner.PlanGroup(in, task.Key, r.project.UsersOf(task.Key))
		}
	case AwaitDrain:
		return r.awaitDrain(ctx, task)
	case Release:
		spec.SetPublished(model.IPOf(r.project.Get(task.Key)))
		plan = planner.PlanRelease
	case DeleteUnused, DeleteUnusedGroups:
		plan = func(in planner.Input) planner.Result { return planner.PlanUnused(in, task.Do == DeleteUnusedGroups) }
	}

	s := &syncer{Reconciler: r, spec: spec, session: r.project.Begin(spec), forTask: true}
	s.request.OnStep = func(step Step, _ Outcome) {
		changed = true
		onStep(step)
	}
	err := s.converge(ctx, func(in planner.Input) (planner.Result, error) { return plan(in), nil })
	outcome := Outcome{RetryAfter: s.result.RetryAfter}
	if task.Do != SyncGroup {
		return outcome, err
	}
	// The Services report the nodes that could not join.
	outcome.More = changed || inherited || s.rejections > 0 || len(s.failedZones) > 0
	if inherited {
		// The last process may have been deleting the groups, and then their check is next.
		outcome.Tasks = []Task{{Do: DeleteUnused}}
	}
	if s.more || len(s.failedZones) > 0 {
		outcome.RetryAfter = planner.RetryInterval
	}
	return outcome, err
}

func (r *Reconciler) awaitDrain(ctx context.Context, task Task) (Outcome, error) {
	more, err := r.project.AwaitDrain(ctx, task.Key)
	if more {
		return Outcome{More: true, Tasks: []Task{task}}, err
	}
	return Outcome{More: true}, err
}

// finishDeletion deletes the endpoint groups that had to be left, which the API refuses while they drain.
func (s *syncer) finishDeletion(ctx context.Context) error {
	waitCtx, cancel := context.WithTimeout(ctx, drainPatience)
	defer cancel()
	for group := range s.input.Observed.Draining {
		for more := true; more; {
			var err error
			if more, err = s.project.AwaitDrain(waitCtx, group); err != nil {
				return fmt.Errorf("the deletion goes on once the last connections have drained: %w", err)
			}
		}
	}
	if err := s.converge(ctx, planner.Plan); err != nil || !s.result.Unfinished {
		return err
	}
	cause := fmt.Errorf("zones %v do not answer, and may have endpoint groups to delete", s.input.Observed.Unreadable)
	return errors.Join(cause, s.zoneErr(true), s.session.ZoneErr())
}

// SyncAlone is Sync for a caller without a queue. It does the tasks itself, and goes on until nothing is left.
func (r *Reconciler) SyncAlone(ctx context.Context, request Request) (Outcome, error) {
	for round := 1; ; round++ {
		outcome, err := r.Sync(ctx, request)
		for _, task := range outcome.Tasks {
			done, taskErr := r.Do(ctx, task, func(step Step) {
				if request.OnStep != nil {
					request.OnStep(step, outcome)
				}
			})
			outcome.More, err = outcome.More || done.More, errors.Join(err, taskErr)
		}
		if !outcome.More || round == maxRounds {
			return outcome, err
		}
	}
}

func (s *syncer) leave(task Task) {
	if !slices.Contains(s.tasks, task) {
		s.tasks = append(s.tasks, task)
	}
}

func (s *syncer) leaveGroups(groups []model.Key) {
	for _, group := range groups {
		s.leave(Task{SyncGroup, group})
	}
}

func (s *syncer) leaveDrains() {
	for _, group := range s.project.DrainingGroups() {
		if group.Base() == s.spec.Base {
			s.leave(Task{AwaitDrain, group})
		}
	}
}

// leaveCleanup hands a failed deletion to the queue.
func (s *syncer) leaveCleanup(action model.Action) {
	switch key := action.Resource.Key(); key.Kind {
	case model.KindAddress:
		s.leave(Task{Release, key})
	case model.KindInstanceGroup:
		// The check stays with the group, as evidence for a later process.
		s.project.LeaveToQueue(s.cfg.NodeCheck(model.KindHealthCheck))
		s.project.LeaveToQueue(key)
		s.leave(Task{Do: DeleteUnusedGroups})
	default:
		s.project.LeaveToQueue(action.Guard)
		s.leave(Task{Do: DeleteUnused})
	}
}
