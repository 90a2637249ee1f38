package planner

import (
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// refuseInterruptions applies the interruptions annotation to a finished plan.
func refuseInterruptions(result Result, policy Interruptions) error {
	var causes []string
	for _, step := range result.Steps.Interruptions() {
		causes = append(causes, step.String())
	}
	if len(causes) > 0 && policy == Never {
		return loadbalancer.Refusef(loadbalancer.ReasonInterruptionRefused,
			"this change would interrupt traffic, and the policy is %s: undo the change, "+
				"or set annotation %s to %s (%s)",
			Never, annotationInterruptions, Unavoidable, strings.Join(causes, ", "))
	}
	return nil
}

// WithoutGroupMembers leaves out changes to the members of instance groups that serve
// already, and returns those groups. Such a change is made once for all Services, and a drain can take an hour.
func (r Result) WithoutGroupMembers() (Result, []model.Key) {
	var groups []model.Key
	for _, id := range r.groupMembers {
		groups = append(groups, r.Steps[id].Action.Resource.Key())
	}
	return r.without(func(id stepID) bool { return slices.Contains(r.groupMembers, id) }), model.KeySet(groups)
}

// WithoutFailed leaves out the steps that have just failed, so that the others can go on.
func (r Result) WithoutFailed(failed []step) Result {
	return r.without(func(id stepID) bool {
		return slices.ContainsFunc(failed, func(s step) bool { return s.String() == r.Steps[id].String() })
	})
}

// without returns the plan without some steps, and without those that need them.
func (r Result) without(drop func(stepID) bool) Result {
	filtered := r
	filtered.Steps, filtered.groupMembers = nil, nil
	moved := map[stepID]stepID{}
	for n, s := range r.Steps {
		id, possible := stepID(n), true
		var after []stepID
		for _, earlier := range s.After {
			if position, kept := moved[earlier]; kept {
				after = append(after, position)
			} else if !onlyTakesTurns(r.Steps[earlier], s) {
				possible = false
			}
		}
		if !possible || drop(id) {
			continue
		}
		moved[id] = filtered.Steps.Add(s, after...)
		if slices.Contains(r.groupMembers, id) {
			filtered.groupMembers = append(filtered.groupMembers, moved[id])
		}
	}
	return filtered
}

// onlyTakesTurns reports whether a change of members comes after a change of
// the pool's check just because a resource takes one operation at a time.
func onlyTakesTurns(earlier, later step) bool {
	changesCheck := earlier.Action.Op == model.AttachCheck || earlier.Action.Op == model.DetachCheck
	return changesCheck && FollowsNodes(later) && earlier.Name == later.Name
}
