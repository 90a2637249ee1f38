package reconcile

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// A settler holds back the removal of what traffic has just been moved away from.
// It needs no journal: what this process has not seen happen counts as having happened just now.
type settler struct {
	time time.Duration

	mu sync.Mutex
	// moved is when each Service that has leftovers last moved traffic.
	moved map[model.Base]time.Time
	// joined holds the recent members of each Service's pools, and under "" those of the
	// instance groups. A Base is absent until this process has planned for it.
	joined map[model.Base]map[model.VM]time.Time
}

// SetSettleTime must be called before the first sync. Without it, nothing is held back.
func (r *Reconciler) SetSettleTime(settleTime time.Duration) {
	r.settler.time = settleTime
	r.settler.moved, r.settler.joined = map[model.Base]time.Time{}, map[model.Base]map[model.VM]time.Time{}
}

// note records a step that was sent. One that failed may yet have taken effect.
func (t *settler) note(base model.Base, step Step) {
	if t.time == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if planner.MovesTraffic(step) {
		t.moved[base] = time.Now()
	}
	if step.Action.Op == model.AddMembers {
		t.noteJoined(step.Action.Resource.Key().Base(), step.Action.Members)
	}
}

func (t *settler) noteJoined(base model.Base, vms []model.VM) {
	if t.joined[base] == nil {
		t.joined[base] = map[model.VM]time.Time{}
	}
	for _, vm := range vms {
		t.joined[base][vm] = time.Now()
	}
}

func (t *settler) forget(base model.Base) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.moved, base)
	delete(t.joined, base)
}

// filter leaves out the steps that must wait, and reports whether any of those deletes a resource of the Service's.
func (t *settler) filter(in planner.Input, result planner.Result) (filtered planner.Result, settling bool) {
	if t.time == 0 || in.Spec.Absent {
		return result, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var held []loadbalancer.StepID
	hold := func(wait time.Duration, ids ...loadbalancer.StepID) {
		if wait <= 0 || len(ids) == 0 {
			return
		}
		held = append(held, ids...)
		if result.RetryAfter == 0 || wait < result.RetryAfter {
			result.RetryAfter = wait
		}
	}
	if leftovers := result.Leftovers(in); len(leftovers) > 0 {
		hold(t.waitForTraffic(in.Spec.Base, result.Without(leftovers)), leftovers...)
		hold(t.time, afterAMove(result, leftovers)...)
	} else {
		delete(t.moved, in.Spec.Base)
	}
	settling = slices.ContainsFunc(held, func(id loadbalancer.StepID) bool {
		return result.Steps[id].Action.Resource.Key().Base() == in.Spec.Base
	})
	for id, step := range result.Steps {
		if step.Action.Op == model.RemoveMembers {
			hold(t.waitForSuccessors(in, result, step.Action.Resource.Key()), loadbalancer.StepID(id))
		}
	}
	t.notePlanned(in)
	if len(held) == 0 {
		return result, false
	}
	return result.Without(held), settling
}

// waitForTraffic starts the wait again if one of the steps that can run now moves traffic.
func (t *settler) waitForTraffic(base model.Base, runnable planner.Result) time.Duration {
	if _, known := t.moved[base]; !known || slices.ContainsFunc(runnable.Steps, planner.MovesTraffic) {
		t.moved[base] = time.Now()
	}
	return t.time - time.Since(t.moved[base])
}

// afterAMove returns the leftovers that come after a step which moves traffic, and whose wait has therefore not begun.
// In a change of affinity, the rules move back only once the first leftover has gone.
func afterAMove(result planner.Result, leftovers []loadbalancer.StepID) []loadbalancer.StepID {
	move := slices.IndexFunc(result.Steps, planner.MovesTraffic)
	return slices.DeleteFunc(slices.Clone(leftovers), func(id loadbalancer.StepID) bool {
		return move < 0 || int(id) < move
	})
}

// waitForSuccessors keeps the old members of a pool or group while all the others are new.
func (t *settler) waitForSuccessors(in planner.Input, result planner.Result, key model.Key) time.Duration {
	staying := in.StayingMembers(key)
	addsMembers := func(step Step) bool { return step.Action.Op == model.AddMembers }
	if len(staying) == 0 && !slices.ContainsFunc(result.Steps, addsMembers) {
		return 0
	}
	if _, planned := t.joined[key.Base()]; !planned {
		t.noteJoined(key.Base(), staying)
	}
	wait := t.time
	for _, vm := range staying {
		wait = min(wait, t.time-time.Since(t.joined[key.Base()][vm]))
	}
	return wait
}

// notePlanned also forgets the members that are no longer new.
func (t *settler) notePlanned(in planner.Input) {
	base := in.Spec.Base
	if in.Spec.Members == model.KindInstanceGroup {
		base = ""
	}
	recent := t.joined[base]
	for vm, at := range recent {
		if time.Since(at) >= t.time {
			delete(recent, vm)
		}
	}
	if len(recent) == 0 {
		recent = nil
	}
	t.joined[base] = recent
}
