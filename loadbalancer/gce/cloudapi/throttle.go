package cloudapi

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	firstBackoff = 500 * time.Millisecond
	maxBackoff   = 16 * time.Second
	// After the server throttles a call, only throttledLanes calls run at once
	// for throttledFor. Quotas refill each minute, and without this every
	// waiting caller would be refused once more in every minute.
	throttledLanes = 4
	throttledFor   = 2 * time.Minute
)

// A throttle paces one kind of call: by the configured rate, and by a pause that
// all callers share once the server has throttled any of them.
type throttle struct {
	// A permit of perMinute comes back a minute after its call. A token bucket
	// would admit a full burst and a minute's refill in the same minute.
	perMinute *limit
	calls     *limit
	lanes     *semaphore.Weighted
	// probeSlot lets one call at a time find out whether the throttling is over.
	probeSlot *semaphore.Weighted

	mu          sync.Mutex
	refusals    int
	pausedUntil time.Time
}

// newThrottle takes a nil perMinute for no limit on the rate.
func newThrottle(perMinute *limit, concurrentCalls int) *throttle {
	return &throttle{
		perMinute: perMinute,
		calls:     newLimit(concurrentCalls),
		lanes:     semaphore.NewWeighted(throttledLanes),
		probeSlot: semaphore.NewWeighted(1),
	}
}

func perMinute(calls int) *limit {
	if calls <= 0 {
		return nil
	}
	return newLimit(calls)
}

// pass runs call when the limits allow it, and learns from the result. The
// precondition comes after every wait, so that its answer is still true.
func (g *throttle) pass(ctx context.Context, precondition, call func() error) error {
	refill := func() {}
	if g.perMinute != nil {
		var err error
		refill, err = g.perMinute.acquire(ctx)
		if err != nil {
			return fmt.Errorf("wait for the rate limit: %w", err)
		}
	}
	release, err := g.admit(ctx)
	if err != nil {
		refill()
		return err
	}
	defer release()
	if err := precondition(); err != nil {
		refill()
		return err
	}
	if g.perMinute != nil {
		time.AfterFunc(rateWindow, refill)
	}
	err = call()
	g.record(ClassOf(err) == Throttled)
	return err
}

// admit waits for the other calls, and for the pause that the server has asked for.
func (g *throttle) admit(ctx context.Context) (release func(), err error) {
	releaseCall, err := g.calls.acquire(ctx)
	if err != nil {
		return nil, fmt.Errorf("wait for other calls: %w", err)
	}
	if pause, _ := g.state(); pause <= -throttledFor {
		return releaseCall, nil
	}
	held := []func(){releaseCall}
	release = func() {
		for _, give := range held {
			give()
		}
	}
	for _, slot := range []*semaphore.Weighted{g.lanes, g.probeSlot} {
		if err := slot.Acquire(ctx, 1); err != nil {
			release()
			return nil, fmt.Errorf("wait for the API's quota: %w", err)
		}
		held = append(held, func() { slot.Release(1) })
	}
	pause, throttled := g.state()
	if !throttled {
		g.probeSlot.Release(1)
		held = held[:len(held)-1]
	}
	if err := sleep.OrErr(ctx, pause); err != nil {
		release()
		return nil, fmt.Errorf("wait to retry: %w", err)
	}
	return release, nil
}

// state returns how long calls must still wait, which is negative once that is
// over, and whether the latest call was throttled.
func (g *throttle) state() (pause time.Duration, throttled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Until(g.pausedUntil), g.refusals > 0
}

func (g *throttle) record(throttled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case time.Now().Before(g.pausedUntil):
		// This call left before the pause began, so it says nothing new.
	case throttled:
		g.pausedUntil = time.Now().Add(backoff(g.refusals))
		g.refusals++
	default:
		g.refusals = 0
	}
}

// backoff doubles with each failure, and takes off up to half at random.
func backoff(failures int) time.Duration {
	delay := min(firstBackoff<<min(failures, 10), maxBackoff)
	return delay - rand.N(delay/2) //nolint:gosec // Jitter needs no secrecy.
}
