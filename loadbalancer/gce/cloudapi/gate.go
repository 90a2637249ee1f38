package cloudapi

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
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

// A gate paces one kind of call: by the configured rate, and by a pause that
// all callers share once the server has throttled any of them.
type gate struct {
	rate  *rate.Limiter
	calls *semaphore.Weighted
	lanes *semaphore.Weighted
	// scout lets one call at a time find out whether the throttling is over.
	scout *semaphore.Weighted

	mu          sync.Mutex
	refusals    int
	pausedUntil time.Time
}

func newGate(limiter *rate.Limiter, concurrentCalls int) *gate {
	return &gate{
		rate:  limiter,
		calls: semaphore.NewWeighted(int64(concurrentCalls)),
		lanes: semaphore.NewWeighted(throttledLanes),
		scout: semaphore.NewWeighted(1),
	}
}

// perMinute lets a whole minute's calls through at once, as the quota does.
func perMinute(calls int) *rate.Limiter {
	if calls <= 0 {
		return rate.NewLimiter(rate.Inf, 0)
	}
	return rate.NewLimiter(rate.Limit(float64(calls)/time.Minute.Seconds()), calls)
}

// pass runs call when the gate allows it, and learns from the result.
func (g *gate) pass(ctx context.Context, call func() error) error {
	if err := g.rate.Wait(ctx); err != nil {
		return fmt.Errorf("wait for the rate limit: %w", err)
	}
	if err := g.calls.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("wait for other calls: %w", err)
	}
	defer g.calls.Release(1)

	if pause, _ := g.state(); pause > -throttledFor {
		if err := g.lanes.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("wait for the API's quota: %w", err)
		}
		defer g.lanes.Release(1)
		if err := g.scout.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("wait for the API's quota: %w", err)
		}
		pause, throttled := g.state()
		if throttled {
			defer g.scout.Release(1)
		} else {
			g.scout.Release(1)
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
	err := call()
	g.record(ClassOf(err) == Throttled)
	return err
}

// state returns how long calls must still wait, which is negative once that is
// over, and whether the latest call was throttled.
func (g *gate) state() (pause time.Duration, throttled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Until(g.pausedUntil), g.refusals > 0
}

func (g *gate) record(throttled bool) {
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

func sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait to retry: %w", context.Cause(ctx))
	}
}
