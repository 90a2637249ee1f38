package allocator

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// stagePoll is how often the directors' Leases are read while a takeover is under way.
const stagePoll = 250 * time.Millisecond

// nextStage returns how far the takeover of a Service's addresses may go, by what the directors report.
func (pc poolConfig) nextStage(alloc allocation) record.Stage {
	if alloc.Stage == record.StageDone || !pc.readsLeases {
		return record.StageDone
	}
	now := time.Now()
	if now.Before(alloc.contestedUntil) {
		return alloc.Stage
	}
	live := slices.DeleteFunc(slices.Clone(pc.directors), func(d record.Report) bool { return d.Silent(now) })
	live = slices.DeleteFunc(live, func(d record.Report) bool { return containsAll(d.OffSegment, alloc.Addresses) })
	holds := func(d record.Report) bool {
		return containsAll(d.Held(), alloc.Addresses) && !slices.Contains(d.Unannounced, alloc.name)
	}
	// A director of an earlier release cannot tell, and does not hold the others up.
	hearsAnother := func(d record.Report) bool {
		return d.RecordVersion >= record.Version2 && !containsAll(d.Vacant, alloc.Addresses)
	}
	switch {
	case slices.ContainsFunc(live, holds):
		return record.StageDone
	case len(live) > 0 && !slices.ContainsFunc(live, hearsAnother):
		return record.StageAnnouncing
	default:
		return alloc.Stage
	}
}

// staysInTakeover reports whether a Service is being taken over, and keeps all the addresses that it came with.
func (as *allocations) staysInTakeover(pc poolConfig, r request) bool {
	old := as.byService[r.uid]
	return old.Stage != record.StageDone && len(old.Addresses) > 0 &&
		!slices.ContainsFunc(old.Addresses, func(addr netip.Addr) bool {
			return !slices.Contains(r.families, familyOf(addr)) || as.kept(pc, r, familyOf(addr)) != addr
		})
}

// advance moves a Service's takeover to its next stage, if it has one.
func (as *allocations) advance(pc poolConfig, uid types.UID) {
	alloc := as.byService[uid]
	if next := pc.nextStage(alloc); next != alloc.Stage {
		alloc.Stage = next
		as.put(uid, alloc)
	}
}

func containsAll(have, wanted []netip.Addr) bool {
	return !slices.ContainsFunc(wanted, func(addr netip.Addr) bool { return !slices.Contains(have, addr) })
}

// stageNotice says what a takeover waits for.
func stageNotice(a record.Assignment) loadbalancer.Notice {
	if a.Stage == record.StageStandby {
		return loadbalancer.Noticef(loadbalancer.ReasonTakingOver, "Another controller assigned %s. The directors "+
			"take over once they find that no other host answers there, with holdfast takeover, or while their Nodes "+
			"have the annotation %s=true", a.Addresses, record.AnnotationTakeOver)
	}
	return loadbalancer.Noticef(loadbalancer.ReasonTakingOver,
		"The status stays as another controller wrote it until a director holds %s", a.Addresses)
}

// followTakeovers queues the Services whose takeover can go on, until ctx ends.
func (b *Balancers) followTakeovers(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, name := range b.allocator.due() {
			if key, err := cache.ParseObjectName(name); err == nil {
				b.queue.Add(queue.Urgent, key)
			}
		}
	}, stagePoll)
}

// due returns the names of the Services that have a next stage, or whose back-off has ended.
func (a *allocator) due() (names []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.allocations == nil {
		return nil
	}
	pc := sync.OnceValue(a.poolConfig)
	for _, alloc := range a.allocations.byService {
		if alloc.Stage != record.StageDone && pc().nextStage(alloc) != alloc.Stage {
			names = append(names, alloc.name)
		}
	}
	for uid, c := range a.contests {
		if !c.until.IsZero() && time.Now().After(c.until) {
			c.until = time.Time{}
			a.contests[uid], names = c, append(names, c.name)
		}
	}
	return names
}
