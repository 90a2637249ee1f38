package replication

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

// These limits bound the memory that a peer can make the agent use.
const (
	maxSnapshot = 1 << 22
	maxRefused  = 1 << 16
	// repairInterval paces the snapshots that are asked for while the kernel refuses writes.
	repairInterval = 5 * time.Second
)

// replica applies one peer's frames to the store. It is not safe for concurrent use.
type replica struct {
	store Store
	// incoming is the snapshot that is arriving, or nil.
	incoming *snapshot
	// covered holds the VIPs of the last snapshot that was applied whole.
	covered map[netip.Addr]bool
	// contested holds the VIPs of the last snapshot that were skipped, because this host held them too.
	contested []netip.Addr
	// refused holds flows to unknown endpoints. The peer may just have learnt of those before this director.
	refused map[flow.ID]flow.Flow
	// fault is why the store may lack flows, until a snapshot has been applied whole.
	fault      error
	nextRepair time.Time
}

type snapshot struct {
	vips  map[netip.Addr]bool
	flows map[flow.ID]flow.Flow
}

func newReplica(store Store) *replica {
	return &replica{store: store, refused: map[flow.ID]flow.Flow{}}
}

// apply reports whether a new snapshot is needed. An error means that the peer broke the protocol.
func (r *replica) apply(f frame) (resend bool, err error) {
	switch inSnapshot := r.incoming != nil; {
	case f.kind == frameBegin && !inSnapshot:
		r.incoming = &snapshot{vips: map[netip.Addr]bool{}, flows: map[flow.ID]flow.Flow{}}
	case (f.kind == frameVIPs || f.kind == frameFlows) && inSnapshot:
		return false, r.incoming.add(f)
	case f.kind == frameEnd && inSnapshot:
		r.covered = nil
		if r.fault = r.restore(r.incoming); r.fault == nil {
			r.covered = r.incoming.vips
		}
		r.incoming = nil
	case f.kind == frameFlows:
		changes := map[flow.ID]flow.Flow{}
		for _, change := range f.flows {
			changes[change.ID] = change
		}
		r.noteFault(r.write(changes))
	case f.kind == frameMark && !inSnapshot:
		if len(r.refused) > 0 {
			r.noteFault(r.write(maps.Clone(r.refused)))
		}
		return r.needsSnapshot(), nil
	default:
		return false, fmt.Errorf("the peer sent a frame of kind %d out of turn", f.kind)
	}
	return false, nil
}

func (r *replica) noteFault(err error) {
	if err != nil {
		r.fault, r.covered = err, nil
	}
}

func (s *snapshot) add(f frame) error {
	for _, vip := range f.vips {
		s.vips[vip] = true
	}
	for _, one := range f.flows {
		if !s.vips[one.Server.Addr()] || !one.Lasting() {
			return fmt.Errorf("the flow of %s does not belong in the peer's snapshot", one.ID)
		}
		s.flows[one.ID] = one
	}
	if len(s.vips)+len(s.flows) > maxSnapshot {
		return errors.New("the peer's snapshot has more than 4 million entries")
	}
	return nil
}

// restore writes what differs between a snapshot and the store.
func (r *replica) restore(s *snapshot) error {
	clear(r.refused)
	held, err := r.store.Held()
	if err != nil {
		return err
	}
	// Two masters have met. Whichever loses needs the other's flows, and must not harm them meanwhile.
	r.contested = slices.DeleteFunc(held, func(vip netip.Addr) bool { return !s.vips[vip] })
	if len(r.contested) == len(s.vips) {
		return nil
	}
	live, err := r.store.List()
	if err != nil {
		return err
	}
	changes := s.flows
	for id, have := range live {
		want, wanted := s.flows[id]
		switch {
		case !s.vips[id.Server.Addr()]:
		case !wanted:
			have.State = flow.Closed
			changes[id] = have
		case have == want:
			// An expiring copy is not equal, and so is renewed.
			delete(changes, id)
		}
	}
	contested := setOf(r.contested)
	maps.DeleteFunc(changes, func(id flow.ID, _ flow.Flow) bool { return contested[id.Server.Addr()] })
	return r.write(changes)
}

func (r *replica) write(changes map[flow.ID]flow.Flow) error {
	var admitted []flow.Flow
	for id, change := range changes {
		delete(r.refused, id)
		switch {
		case r.store.Admits(change):
			admitted = append(admitted, change)
		case change.Lasting() && len(r.refused) < maxRefused:
			r.refused[id] = change
		}
	}
	if len(admitted) == 0 {
		return nil
	}
	return r.store.Write(admitted)
}

func (r *replica) needsSnapshot() bool {
	if now := time.Now(); r.fault != nil && !now.Before(r.nextRepair) {
		r.nextRepair = now.Add(repairInterval)
		return true
	}
	if len(r.contested) == 0 {
		return false
	}
	held, err := r.store.Held()
	if err == nil && slices.Contains(held, r.contested[0]) {
		return false
	}
	r.contested = nil
	return true
}
