package planner

import (
	"maps"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

type (
	step   = loadbalancer.Step[model.Action]
	stepID = loadbalancer.StepID
)

// A transition finds the steps from the live resources to the wanted ones. It
// decides nothing about the result, only about the way there.
type transition struct {
	// choices is the one among families that steps are being added for.
	choices
	families []choices
	input    Input
	wanted   model.Resources
	// state is the live resources with the steps so far applied.
	state        model.Resources
	steps        loadbalancer.Plan[model.Action]
	groupMembers []stepID
	// last is the latest step on each resource; steps on one resource never overlap.
	last map[model.Key]stepID
	// required is last without the steps that only follow the nodes of a target
	// that serves already. Those may fail or be slow, and must not hold up an edit.
	required map[model.Key]stepID
}

func newTransition(in Input, wanted model.Resources, families ...choices) *transition {
	return &transition{
		choices: families[0], families: families, input: in, wanted: wanted, state: maps.Clone(in.live()),
		last: map[model.Key]stepID{}, required: map[model.Key]stepID{},
	}
}

func (t *transition) run() {
	// Make: nothing here takes traffic away.
	t.eachFamily(t.reserveIPs)
	t.prepareProbes()
	t.eachFront(t.admitNewNodes)
	t.targetKind().prepare(t)
	// Switch.
	t.eachFront(t.switchRules)
	t.eachFront(t.switchTrafficFirewall)
	// Break. For a change of affinity, finish swaps pools, which is a make, switch and break of its own.
	t.eachFront(func() { t.dropRules(t.front.rules.dropLast) })
	t.targetKind().finish(t)
	t.labelRules()
	if !t.partial {
		t.sweep()
	}
	t.eachFront(t.ensureDenyFirewall)
}

// add appends a step, after the previous one on its resource, and applies it
// to the state. The pointer is good until the next step is added.
func (t *transition) add(next step, after ...stepID) *step {
	key := next.Action.Resource.Key()
	next.Kind, next.Name, next.Action.Before = string(key.Kind), key.String(), t.state[key]
	if previous, found := t.last[key]; found {
		after = append(slices.Clip(after), previous)
	}
	next.Tentative = slices.ContainsFunc(after, func(id stepID) bool { return t.steps[id].Tentative })
	id := t.steps.Add(next, after...)
	t.last[key], t.required[key] = id, id
	if next.Action.Op == model.Delete {
		delete(t.state, key)
	} else {
		t.state[key] = next.Action.Resource
	}
	return &t.steps[id]
}

// optionally adds steps that later ones do not wait for, unless they ask for memberSteps.
func (t *transition) optionally(optional bool, addSteps func()) {
	required := maps.Clone(t.required)
	addSteps()
	if optional {
		t.required = required
	}
}

// stepsOn returns the latest required step on each resource that has one.
func (t *transition) stepsOn(keys ...model.Key) []stepID {
	return stepsWhere(t.required, func(key model.Key) bool { return slices.Contains(keys, key) })
}

func (t *transition) stepsOnKinds(kinds ...model.Kind) []stepID {
	return stepsWhere(t.required, func(key model.Key) bool { return slices.Contains(kinds, key.Kind) })
}

// everythingSoFar is what a step waits for when it must come last.
func (t *transition) everythingSoFar() []stepID {
	return stepsWhere(t.required, func(model.Key) bool { return true })
}

// memberSteps returns the latest step, required or not, on everything that decides which VMs get traffic.
func (t *transition) memberSteps() []stepID {
	return stepsWhere(t.last, func(key model.Key) bool {
		return key.Kind == model.KindTargetPool || key.Kind == model.KindInstanceGroup ||
			key.Kind == model.KindEndpointGroup || key.Kind == model.KindBackendService
	})
}

func stepsWhere(steps map[model.Key]stepID, match func(model.Key) bool) []stepID {
	var ids []stepID
	for key, id := range steps {
		if match(key) {
			ids = append(ids, id)
		}
	}
	return ids
}

func create[T model.Resource](t *transition, resource T, after ...stepID) *step {
	return t.add(step{
		Verb: loadbalancer.Create, Differences: loadbalancer.Describe(resource), Additive: true,
		Action: model.Action{Op: model.Insert, Resource: resource},
	}, after...)
}

// update adds a step only if the resource differs from the wanted one.
func update[T model.Resource](t *transition, op model.Op, wanted T, after ...stepID) *step {
	current, _ := model.Find[T](t.state, wanted.Key())
	differences := loadbalancer.Compare(current, wanted)
	if len(differences) == 0 {
		return nil
	}
	action := model.Action{Op: op, Resource: wanted}
	return t.add(step{Verb: loadbalancer.Update, Differences: differences, Action: action}, after...)
}

func patch[T model.Resource](t *transition, wanted T, after ...stepID) *step {
	return update(t, model.Patch, wanted, after...)
}

func ensure[T model.Resource](t *transition, wanted T, after ...stepID) *step {
	if !t.state.Has(wanted.Key()) {
		return create(t, wanted, after...)
	}
	return patch(t, wanted, after...)
}

func (t *transition) remove(key model.Key, why string, after ...stepID) *step {
	action := model.Action{Op: model.Delete, Resource: t.state[key]}
	return t.add(step{Verb: loadbalancer.Delete, Why: why, Action: action}, after...)
}

// needsIP holds a step back until the server has chosen the IP.
func (t *transition) needsIP(s *step) {
	if s != nil && !t.front.ip.IsValid() {
		s.Tentative = true
		s.Differences = slices.DeleteFunc(s.Differences, func(d loadbalancer.Difference) bool {
			return d.Field == "description" || d.Field == "destinationRanges"
		})
		s.Why = "for the new IP"
	}
}
