package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// switchRules corrects the rules that stay and adds the missing ones, having
// first dropped those that are in their way.
func (t *transition) switchRules() {
	for _, rule := range t.front.rules.keep {
		switch {
		case t.hasForeignTarget(rule), t.partial && t.leadsToOtherBackend(rule):
		case rule.Internal:
			wanted, _ := model.Find[model.ForwardingRule](t.wanted, rule.Key())
			patch(t, wanted)
		case !slices.Contains(t.targets, t.Config.KeyOf(rule.Target)):
			undocumented := t.movesBackToPool(rule)
			rule.Target = t.Config.Link(t.targets[0])
			if move := update(t, model.SetTarget, rule, t.stepsOn(t.targets[0])...); undocumented {
				move.Action.Undocumented, move.Why = true, "if GCE refuses this, the rule has to be replaced"
			}
		}
	}

	t.dropRules(t.front.rules.dropFirst)
	ready := t.everythingSoFar()
	for i, rule := range t.front.rules.add {
		target := t.Config.KeyOf(rule.Target)
		backend, found := model.Find[model.BackendService](t.state, target)
		if found && backend.Protocol != model.Unspecified {
			// A backend service's protocol can change only now that the rules which used it are gone.
			backend.Protocol = rule.Protocol
			patch(t, backend, ready...)
		}
		added := create(t, rule, slices.Concat(ready, t.stepsOn(target))...)
		// Without a reservation, it is the first rule that gets the IP.
		if t.front.reserve != nil || i > 0 {
			t.needsIP(added)
		}
	}
}

func (t *transition) dropRules(rules []model.ForwardingRule) {
	ready := t.everythingSoFar()
	for _, rule := range rules {
		why := cmp.Or(t.objectionTo(rule), fmt.Sprintf("ports %s %s give way to one rule under the usual name for %s",
			rule.Protocol, rule.Ports, t.Spec.Traffic[rule.Protocol]))
		removal := t.remove(rule.Key(), why, ready...)
		removal.Interrupts = rule.IP != t.front.ip || rule.Forwards(t.Spec.Traffic)
		// No rule goes until its successor can be created straight away.
		removal.Tentative = removal.Tentative || t.front.reserve != nil && !t.front.ip.IsValid()
	}
}
