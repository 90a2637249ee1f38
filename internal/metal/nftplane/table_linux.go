package nftplane

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// inspectionShare limits the reading of a whole table to one part in this many of the agent's time.
// kube-proxy can change the host's ruleset every second, and each change may have damaged ours.
const inspectionShare = 100

// tableReader is the part of a client that a table needs.
type tableReader interface {
	generation(family) (uint32, error)
	header(family) (header, error)
	shape(family) (uint64, error)
	objects(family) (chains []string, sets []set, err error)
}

// table keeps one family's table. It writes through the nft program, which knows the syntax.
type table struct {
	family
	writer              knftables.Interface
	reader              tableReader
	onStep              func(Step)
	canPin, pinsChecked bool

	// wanted is the latest ruleset that was built, and applied the one in the kernel, or nil if that is unknown.
	wanted, applied *ruleset
	// inspected is the generation of the host's ruleset in which the table was last found whole.
	inspected      uint32
	nextInspection time.Time
}

// tableState is what a sync has left in the kernel.
type tableState struct {
	// whole says that the table serves, perhaps with earlier rules, and current that it has the wanted ones.
	whole, current bool
}

// checkPins finds out whether nft can write this family's pins. nft 1.0.6 aborts on a key as long as IPv6's.
func (t *table) checkPins(ctx context.Context) {
	tx := t.writer.NewTransaction()
	tx.Add(&knftables.Table{})
	tx.Add(set{name: "trial", typeOf: t.flow(flow.TCP) + " : " + t.destination(), isMap: true, timed: true}.object())
	tx.Add(&knftables.Chain{Name: "trial"})
	tx.Add(&knftables.Rule{Chain: "trial", Rule: t.update("trial", flow.TCP, briefTimeout, t.destination())})
	// Any other failure would show again in the transaction that follows, and must not drop the pins that exist.
	err := t.writer.Check(ctx, tx)
	t.canPin, t.pinsChecked = err == nil || !strings.Contains(err.Error(), "Assertion"), true
}

// setWanted builds what the next syncs lead to.
func (t *table) setWanted(ctx context.Context, want dataplane.Desired) {
	forwards := func(s dataplane.Server) bool { return s.Forwarded && t.has(s.Address.Addr()) }
	if !t.pinsChecked && slices.ContainsFunc(want.Servers, forwards) {
		t.checkPins(ctx)
	}
	t.wanted = t.build(want, t.canPin, t.wanted)
}

// sync writes what differs. With hold, it leaves alone a whole table that an earlier process wrote.
func (t *table) sync(ctx context.Context, hold bool) (tableState, error) {
	wanted := t.wanted.revision
	live, err := t.observe(wanted)
	if err != nil {
		return tableState{}, err
	}
	whole := live.revision != revision{}
	switch {
	case live.revision == wanted && live.exists == whole:
		t.applied = t.wanted
		return tableState{whole: true, current: true}, nil
	case whole && t.applied == nil && hold:
		return tableState{whole: true}, nil
	case whole && t.applied != nil && len(t.wanted.parts) > 0 && t.amend(ctx) == nil:
	default:
		// This also follows a failed amendment, which may have met damage that was not noticed yet.
		if err := t.rewrite(ctx); err != nil {
			t.applied = nil // The next sync inspects the table first.
			return tableState{whole: whole || len(t.wanted.parts) == 0}, fmt.Errorf("write the nftables table: %w", err)
		}
	}
	t.applied = t.wanted
	return tableState{whole: true, current: true}, nil
}

// observe returns the table's header, without a revision if the table is damaged.
func (t *table) observe(wanted revision) (header, error) {
	generation, err := t.reader.generation(t.family)
	if err != nil {
		return header{}, err
	}
	live, err := t.reader.header(t.family)
	if t.applied != nil && live.revision != t.applied.revision {
		t.applied = nil
	}
	// An inspection never delays a change of a table that we know.
	postponed := t.applied != nil && (live.revision != wanted || time.Now().Before(t.nextInspection))
	if err != nil || !live.exists || generation == t.inspected || postponed {
		return live, err
	}
	start := time.Now()
	shape, err := t.reader.shape(t.family)
	if err != nil {
		return live, err
	}
	t.nextInspection = start.Add(inspectionShare * time.Since(start))
	if shape != live.revision.shape {
		live.revision, t.applied = revision{}, nil
	} else {
		t.inspected = generation
	}
	return live, nil
}

// amend writes only the parts that differ.
func (t *table) amend(ctx context.Context) error {
	changes := t.applied.changesTo(t.wanted)
	tx := t.writer.NewTransaction()
	transition(tx, changes)
	tx.Flush(&knftables.Chain{Name: revisionChain})
	if err := t.commit(ctx, tx); err != nil {
		return err
	}
	for _, c := range changes {
		t.onStep(c.step())
	}
	return nil
}

// rewrite replaces the table in one transaction, and keeps the timed sets that are still wanted.
func (t *table) rewrite(ctx context.Context) error {
	chains, sets, err := t.reader.objects(t.family)
	if err != nil {
		return err
	}
	tx := t.writer.NewTransaction()
	// Adding a table that exists also wakes it if it is dormant.
	tx.Add(&knftables.Table{})
	step := Step{Verb: loadbalancer.Update, Kind: "packet filter", Name: string(t.ip), Why: "write the whole table"}
	if len(t.wanted.parts) == 0 {
		tx.Delete(&knftables.Table{})
		step.Verb, step.Why = loadbalancer.Delete, "the family has no VIP"
		err = t.writer.Run(ctx, tx)
	} else {
		for _, name := range chains {
			tx.Flush(&knftables.Chain{Name: name})
		}
		kept := t.wanted.timedSets()
		for _, s := range sets {
			if !kept[s.name] {
				tx.Delete(s.object())
			}
		}
		for _, name := range chains {
			tx.Delete(&knftables.Chain{Name: name})
		}
		tx.Add(&knftables.Chain{Name: revisionChain})
		transition(tx, new(ruleset).changesTo(t.wanted))
		err = t.commit(ctx, tx)
	}
	if err == nil {
		t.onStep(step)
	}
	return err
}

// commit runs a transaction that leads to the wanted ruleset.
func (t *table) commit(ctx context.Context, tx *knftables.Transaction) error {
	tx.Add(&knftables.Rule{Chain: revisionChain, Rule: "return", Comment: new(t.wanted.revision.String())})
	if err := t.writer.Run(ctx, tx); err != nil {
		return err
	}
	// If ours was the only change since the last inspection, none is needed.
	if generation, err := t.reader.generation(t.family); err == nil && generation == t.inspected+1 {
		t.inspected = generation
	}
	return nil
}
