package replication

import (
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

// backlog holds changes until they are due. A new flow waits for one
// round, so that the many connections that end at once cost the peers nothing.
type backlog struct {
	// fresh holds the changes of this round, and due those that the round's end sends.
	fresh, due map[flow.ID]flow.Flow
	// sent holds the flows that peers may have a copy of.
	sent map[flow.ID]bool
}

func newBacklog() *backlog {
	return &backlog{fresh: map[flow.ID]flow.Flow{}, due: map[flow.ID]flow.Flow{}, sent: map[flow.ID]bool{}}
}

func (b *backlog) add(f flow.Flow) {
	_, waiting := b.due[f.ID]
	switch {
	case f.Lasting() && waiting:
		b.due[f.ID] = f
	case f.Lasting():
		b.fresh[f.ID] = f
	case f.State == flow.Closed || f.State == flow.TimeWait:
		// Copies of every connection in TIME_WAIT would outnumber the others many times over.
		f.State = flow.Closed
		delete(b.fresh, f.ID)
		delete(b.due, f.ID)
		if b.sent[f.ID] {
			b.due[f.ID] = f
		}
	}
}

// take ends a round, and returns the changes to send. With all, none is left to wait.
func (b *backlog) take(all bool) []flow.Flow {
	var changes []flow.Flow
	send := func(batch map[flow.ID]flow.Flow) {
		for id, f := range batch {
			changes = append(changes, f)
			if f.Lasting() {
				b.sent[id] = true
			} else {
				delete(b.sent, id)
			}
		}
		clear(batch)
	}
	send(b.due)
	if all {
		send(b.fresh)
	}
	b.due, b.fresh = b.fresh, b.due
	return changes
}

// reset starts again from a snapshot, and drops the changes that it has made needless.
func (b *backlog) reset(snapshot []flow.Flow) {
	b.sent = make(map[flow.ID]bool, len(snapshot))
	for _, f := range snapshot {
		b.sent[f.ID] = true
		for _, waiting := range []map[flow.ID]flow.Flow{b.fresh, b.due} {
			if change := waiting[f.ID]; change.Backend == f.Backend && change.SourcePort == f.SourcePort &&
				change.State == f.State {
				delete(waiting, f.ID)
			}
		}
	}
}
