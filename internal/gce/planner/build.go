package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// build returns the Service's resources as they should be at rest, with the shared ones that it uses.
func build(families []choices) model.Resources {
	wanted := model.Resources{}
	for _, c := range families {
		c.buildFrontEnd(wanted)
	}
	c := families[0]
	if c.check != (model.Key{}) {
		wanted.Add(c.buildCheck())
	}
	c.targetKind().build(c, wanted)
	return wanted
}

func (c choices) buildFrontEnd(wanted model.Resources) {
	if c.front.reserve != nil {
		wanted.Add(*c.front.reserve)
	}
	for _, rule := range slices.Concat(c.front.rules.keep, c.front.rules.add) {
		if rule.Internal {
			rule.GlobalAccess = c.Spec.GlobalAccess
		} else if !c.hasForeignTarget(rule) {
			rule.Target = c.Config.Link(c.Spec.usualTarget())
		}
		wanted.Add(rule)
	}
	for _, firewall := range c.buildFirewalls() {
		wanted.Add(firewall)
	}
}
