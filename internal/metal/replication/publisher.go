package replication

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// A flow is sent within two rounds. Each round with pins is a transaction in the peers' nftables, which makes
	// any nft that is reading the ruleset there start again. So rounds must not be much shorter than this.
	round = 250 * time.Millisecond
	// hurriedRound is the pace during a handover, which is over within hurryFor.
	hurriedRound = 10 * time.Millisecond
	hurryFor     = 3 * time.Second
	// snapshotInterval renews the copies, and bounds how long a missed change lasts.
	snapshotInterval = time.Minute
	// snapshotShare keeps snapshots, however often they are asked for, to one part in this many of the time.
	snapshotShare = 10
)

// publisher sends the flows of the VIPs that this host holds to its subscribers.
type publisher struct {
	store Store
	// epoch is what marks count from.
	epoch time.Time
	wake  chan struct{}

	// Only run uses these.
	backlog           *backlog
	held              []netip.Addr
	heldSet           map[netip.Addr]bool
	mark              time.Duration
	lastRound         time.Time
	lastSnapshot      time.Time
	earliestSnapshot  time.Time
	changesWereMissed bool

	mu           sync.Mutex
	subscribers  map[*subscriber]bool
	wantSnapshot bool
	hurryUntil   time.Time
	snapshots    uint64
	err          error
}

func newPublisher(store Store) *publisher {
	now := time.Now()
	return &publisher{
		store: store, epoch: now, lastRound: now, wake: make(chan struct{}, 1),
		backlog: newBacklog(), subscribers: map[*subscriber]bool{},
	}
}

func (p *publisher) run(ctx context.Context) {
	for pause := round; ; {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-time.After(pause):
		}
		p.mu.Lock()
		hurry := time.Now().Before(p.hurryUntil)
		p.mu.Unlock()
		err := p.publish(hurry)
		p.mu.Lock()
		p.err = err
		p.mu.Unlock()
		pause = round
		if hurry {
			pause = hurriedRound
		}
	}
}

// publish is one round.
func (p *publisher) publish(hurry bool) error {
	start := time.Now()
	held, err := p.store.Held()
	if err != nil {
		return err
	}
	moved := !slices.Equal(held, p.held)
	// A VIP that has just left still has changes to send.
	ours := p.heldSet
	if moved {
		ours = setOf(slices.Concat(p.held, held))
		p.held, p.heldSet = held, setOf(held)
	}
	err = p.store.Changes(func(f flow.Flow) {
		if ours[f.Server.Addr()] {
			p.backlog.add(f)
		}
	})
	p.changesWereMissed = p.changesWereMissed || err != nil
	if errors.Is(err, flow.ErrMissed) {
		err = nil
	}
	complete := p.lastRound
	if hurry || moved {
		complete = start
	}
	p.lastRound = start
	p.broadcast(frame{kind: frameFlows, flows: p.backlog.take(hurry || moved)}.appendTo(nil), false)

	if p.snapshotIsDue(start, moved) {
		err = errors.Join(err, p.snapshot())
	}
	if !p.changesWereMissed {
		p.mark = complete.Sub(p.epoch)
	}
	p.broadcast(frame{kind: frameMark, mark: p.mark}.appendTo(nil), false)
	return err
}

func (p *publisher) snapshotIsDue(now time.Time, moved bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.subscribers) == 0 {
		p.backlog.reset(nil)
		return false
	}
	// A former holder's last changes must arrive first, or the snapshot would delete those flows everywhere.
	if settled := now.Add(2 * round); moved && !p.wantSnapshot && settled.After(p.earliestSnapshot) {
		p.earliestSnapshot = settled
	}
	p.wantSnapshot = p.wantSnapshot || moved || p.changesWereMissed || now.Sub(p.lastSnapshot) >= snapshotInterval
	due := p.wantSnapshot && !now.Before(p.earliestSnapshot)
	p.wantSnapshot = p.wantSnapshot && !due
	return due
}

// snapshot goes to all subscribers, because one that asks for it may have made the others drop good copies.
func (p *publisher) snapshot() error {
	start := time.Now()
	var flows []flow.Flow
	if len(p.held) > 0 {
		all, err := p.store.List()
		if err != nil {
			p.requestSnapshot()
			return err
		}
		maps.DeleteFunc(all, func(id flow.ID, _ flow.Flow) bool { return !p.heldSet[id.Server.Addr()] })
		flows = slices.Collect(maps.Values(all))
	}
	var out []byte
	for _, f := range []frame{
		{kind: frameBegin}, {kind: frameVIPs, vips: p.held}, {kind: frameFlows, flows: flows}, {kind: frameEnd},
	} {
		out = f.appendTo(out)
	}
	p.backlog.reset(flows)
	p.broadcast(out, true)
	p.changesWereMissed, p.lastSnapshot = false, start
	p.earliestSnapshot = start.Add(snapshotShare * time.Since(start))
	return nil
}

func (p *publisher) requestSnapshot() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wantSnapshot = true
}

func (p *publisher) broadcast(frames []byte, isSnapshot bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if isSnapshot {
		p.snapshots++
	}
	for s := range p.subscribers {
		s.started = s.started || isSnapshot
		if s.started && len(frames) > 0 {
			s.send(frames)
		}
	}
}

func (p *publisher) flush(ctx context.Context, hasPeers bool) error {
	wanted := time.Since(p.epoch)
	for {
		p.mu.Lock()
		p.hurryUntil = time.Now().Add(hurryFor)
		connected := len(p.subscribers)
		var behind []string
		for s := range p.subscribers {
			if s.acknowledged <= wanted {
				behind = append(behind, s.name)
			}
		}
		p.mu.Unlock()
		if len(behind) == 0 && (connected > 0 || !hasPeers) {
			return nil
		}
		select {
		case p.wake <- struct{}{}:
		default:
		}
		switch {
		case sleep.For(ctx, hurriedRound):
		case connected == 0:
			return errors.New("no other director is connected to copy the connections")
		default:
			slices.Sort(behind)
			return fmt.Errorf("%s has not acknowledged the connections", strings.Join(behind, " and "))
		}
	}
}

func (p *publisher) status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	status := Status{Snapshots: p.snapshots, Err: p.err}
	for s := range p.subscribers {
		status.Lag = max(status.Lag, time.Since(p.epoch)-max(s.acknowledged, s.joined))
	}
	return status
}
