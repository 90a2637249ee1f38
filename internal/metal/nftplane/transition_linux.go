package nftplane

import (
	"slices"

	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// A change replaces one part with another. A part that is added or removed has an empty one on its other side.
type change struct{ from, to *part }

func (c change) step() Step {
	switch {
	case c.from.kind == "":
		return Step{Verb: loadbalancer.Create, Kind: c.to.kind, Name: c.to.name}
	case c.to.kind == "":
		return Step{Verb: loadbalancer.Delete, Kind: c.from.kind, Name: c.from.name}
	default:
		return Step{Verb: loadbalancer.Update, Kind: c.to.kind, Name: c.to.name}
	}
}

// transition adds to a transaction what differs between the parts. Each pass covers all
// the changes, because a part's rules and elements can refer to another part's objects.
func transition(tx *knftables.Transaction, changes []change) {
	for _, pass := range []func(change, *knftables.Transaction){
		change.declare, change.empty, change.fill, change.deleteChains, change.deleteSets,
	} {
		for _, c := range changes {
			pass(c, tx)
		}
	}
}

func (c change) declare(tx *knftables.Transaction) {
	for _, s := range c.to.sets {
		if !slices.Contains(c.from.sets, s) {
			tx.Add(s.object())
		}
	}
	for _, wanted := range c.to.chains {
		if _, exists := c.from.chain(wanted.name); !exists {
			tx.Add(wanted.object())
		}
	}
}

func (c change) empty(tx *knftables.Transaction) {
	for _, old := range c.from.chains {
		if wanted, _ := c.to.chain(old.name); !slices.Equal(old.rules, wanted.rules) {
			tx.Flush(&knftables.Chain{Name: old.name})
		}
	}
	for _, e := range c.from.elements {
		if !slices.Contains(c.to.elements, e) {
			tx.Delete(e.object())
		}
	}
}

func (c change) fill(tx *knftables.Transaction) {
	for _, wanted := range c.to.chains {
		if old, _ := c.from.chain(wanted.name); !slices.Equal(old.rules, wanted.rules) {
			for _, rule := range wanted.rules {
				tx.Add(&knftables.Rule{Chain: wanted.name, Rule: rule})
			}
		}
	}
	for _, e := range c.to.elements {
		if !slices.Contains(c.from.elements, e) {
			tx.Add(e.object())
		}
	}
}

func (c change) deleteChains(tx *knftables.Transaction) {
	for _, old := range c.from.chains {
		if _, wanted := c.to.chain(old.name); !wanted {
			tx.Delete(&knftables.Chain{Name: old.name})
		}
	}
}

func (c change) deleteSets(tx *knftables.Transaction) {
	for _, s := range c.from.sets {
		if !slices.Contains(c.to.sets, s) {
			tx.Delete(s.object())
		}
	}
}
