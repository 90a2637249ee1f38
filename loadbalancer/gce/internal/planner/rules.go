package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// changeRules corrects the rules that stay and adds the missing ones, having
// first dropped those that are in their way.
func (p *planner) changeRules() {
	for _, rule := range p.rules.keep {
		p.kept[rule.Key()] = true
		if rule.Internal {
			rule.GlobalAccess = p.Want.GlobalAccess
			patch(p, rule)
		} else if !slices.Contains(p.targets, p.Config.KeyOf(rule.Target)) {
			rule.Target = p.Config.Link(p.targets[0])
			update(p, model.SetTarget, rule, p.stepsOn(p.targets[0])...)
		}
	}
	if len(p.rules.add) == 0 {
		return
	}

	ready := p.everythingSoFar()
	for _, rule := range p.rules.drop {
		if p.inTheWay(rule) {
			p.drop(rule, ready)
		}
	}
	ready = p.everythingSoFar()
	for i, rule := range p.rules.add {
		target := p.targets[0]
		if rule.Internal {
			target = p.rules.backends[rule.Protocol]
			backend, _ := model.Find[model.Backend](p.live, target)
			backend.Protocol = rule.Protocol
			patch(p, backend, ready...)
		}
		rule.Name, rule.Target = p.freeName(model.KindRule), p.Config.Link(target)
		p.kept[rule.Key()] = true
		added := create(p, rule, slices.Concat(ready, p.stepsOn(target))...)
		// Without a reservation, it is the first rule that gets the IP.
		if p.ip.reserved || i > 0 {
			p.needsIP(added)
		}
	}
}

// inTheWay reports whether a dropped rule must go before the new ones come.
func (p *planner) inTheWay(old model.Rule) bool {
	if old.Name == string(p.Want.Base) {
		return true
	}
	for protocol, backend := range p.rules.backends {
		if old.Target == p.Config.Link(backend) && old.Protocol != protocol {
			return true
		}
	}
	if old.IP != p.ip.addr {
		return false
	}
	rulesOnIP := len(p.rules.keep) + len(p.rules.drop) + len(p.rules.add) + len(p.othersRulesOn(old.IP))
	return rulesOnIP > p.roomOnIP() ||
		slices.ContainsFunc(p.rules.add, func(added model.Rule) bool { return added.Forwards(model.Traffic{old.Protocol: old.Ports}) })
}

// dropRules removes the rest of the dropped rules, now that the new ones serve.
func (p *planner) dropRules() {
	ready := p.everythingSoFar()
	for _, rule := range p.rules.drop {
		if _, handled := p.last[rule.Key()]; !handled {
			p.drop(rule, ready)
		}
	}
}

func (p *planner) drop(rule model.Rule, after []stepID) {
	why := cmp.Or(p.objectionTo(rule), fmt.Sprintf("ports %s %s give way to one rule under the usual name for %s",
		rule.Protocol, rule.Ports, p.Want.Traffic[rule.Protocol]))
	removal := p.remove(rule.Key(), why, after...)
	removal.Interrupts = rule.IP != p.ip.addr || rule.Forwards(p.Want.Traffic)
	// Nothing goes until its successor can be created straight away.
	removal.Tentative = removal.Tentative || p.ip.reserved && !p.ip.addr.IsValid()
}
