package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

type (
	step   = loadbalancer.Step[model.Action]
	stepID = loadbalancer.StepID
)

// add appends a step, after the previous one on its resource, and applies it
// to the planner's state. The pointer is good until the next step is added.
func (p *planner) add(next step, after ...stepID) *step {
	key := next.Action.Resource.Key()
	next.Kind, next.Name, next.Action.Before = string(key.Kind), key.String(), p.live[key]
	after = slices.Concat(after, p.stepsOn(key))
	next.Tentative = slices.ContainsFunc(after, func(id stepID) bool { return p.steps[id].Tentative })
	p.last[key] = p.steps.Add(next, after...)
	if next.Action.Op == model.Delete {
		delete(p.live, key)
	} else {
		p.live[key] = next.Action.Resource
	}
	return &p.steps[p.last[key]]
}

// stepsOn returns the latest step on each resource that has one.
func (p *planner) stepsOn(keys ...model.Key) []stepID {
	var ids []stepID
	for _, key := range keys {
		if id, found := p.last[key]; found {
			ids = append(ids, id)
		}
	}
	return ids
}

// stepsOnKinds returns the latest step on each resource of the given kinds.
func (p *planner) stepsOnKinds(kinds ...model.Kind) []stepID {
	var ids []stepID
	for key, id := range p.last {
		if slices.Contains(kinds, key.Kind) {
			ids = append(ids, id)
		}
	}
	return ids
}

// everythingSoFar is what a step waits for when it must come last.
func (p *planner) everythingSoFar() []stepID {
	ids := make([]stepID, 0, len(p.last))
	for _, id := range p.last {
		ids = append(ids, id)
	}
	return ids
}

func create[T model.Resource](p *planner, resource T, after ...stepID) *step {
	return p.add(step{
		Verb: loadbalancer.Create, Differences: loadbalancer.Describe(resource), Additive: true,
		Action: model.Action{Op: model.Insert, Resource: resource},
	}, after...)
}

// update adds a step only if the live resource differs from the wanted one.
func update[T model.Resource](p *planner, op model.Op, wanted T, after ...stepID) *step {
	live, _ := model.Find[T](p.live, wanted.Key())
	differences := loadbalancer.Compare(live, wanted)
	if len(differences) == 0 {
		return nil
	}
	return p.add(step{Verb: loadbalancer.Update, Differences: differences, Action: model.Action{Op: op, Resource: wanted}}, after...)
}

func patch[T model.Resource](p *planner, wanted T, after ...stepID) *step {
	return update(p, model.Patch, wanted, after...)
}

// ensure creates or patches a resource, and keeps it from the sweep.
func ensure[T model.Resource](p *planner, wanted T, after ...stepID) *step {
	p.kept[wanted.Key()] = true
	if !p.live.Has(wanted.Key()) {
		return create(p, wanted, after...)
	}
	return patch(p, wanted, after...)
}

func (p *planner) remove(key model.Key, why string, after ...stepID) *step {
	return p.add(step{Verb: loadbalancer.Delete, Why: why, Action: model.Action{Op: model.Delete, Resource: p.live[key]}}, after...)
}

// freeName returns the first numbered name of that kind which is not taken.
func (p *planner) freeName(kind model.Kind) string {
	for n := 0; ; n++ {
		if name := p.Want.Base.Numbered(n); !p.live.Has(model.Key{Kind: kind, Name: name}) {
			return name
		}
	}
}

// needsIP holds a step back until the server has chosen the IP.
func (p *planner) needsIP(s *step) {
	if s != nil && !p.ip.addr.IsValid() {
		s.Tentative = true
		s.Differences = slices.DeleteFunc(s.Differences, func(d loadbalancer.Difference) bool {
			return d.Field == "description" || d.Field == "destinationRanges"
		})
		s.Why = "for the new IP"
	}
}
