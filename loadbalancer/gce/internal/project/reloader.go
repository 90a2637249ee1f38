package project

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// maxAge bounds how old a listing may be and still show that nothing differs.
const maxAge = 2 * time.Minute

// A reloader shares one load among all who need it at the time.
type reloader struct {
	clock  func() tick
	load   func(ctx context.Context, began tick) error
	flight singleflight.Group
	latest atomic.Pointer[loaded]
}

// loaded says when the latest successful load began.
type loaded struct {
	tick tick
	time time.Time
}

// current reports whether a recent load began after the given tick.
func (r *reloader) current(after tick) bool {
	latest := r.latest.Load()
	return latest != nil && latest.tick > after && time.Since(latest.time) < maxAge
}

// ensure returns once a recent load that began after the given tick is done.
func (r *reloader) ensure(ctx context.Context, after tick) error {
	for !r.current(after) {
		select {
		case result := <-r.start(ctx, after):
			// A load runs on its first caller's context. If that ended, start another.
			if result.Err != nil && (ctx.Err() != nil || !errors.Is(result.Err, context.Canceled)) {
				return result.Err
			}
			// A load that outlasts maxAge is still the best there can be.
			if result.Err == nil && r.latest.Load().tick > after {
				return nil
			}
		case <-ctx.Done():
			return fmt.Errorf("wait for a listing: %w", context.Cause(ctx))
		}
	}
	return nil
}

// start begins a load unless one is under way, and returns where it reports.
func (r *reloader) start(ctx context.Context, after tick) <-chan singleflight.Result {
	return r.flight.DoChan("", func() (any, error) {
		if r.current(after) {
			return nil, nil
		}
		began := loaded{tick: r.clock(), time: time.Now()}
		if err := r.load(ctx, began.tick); err != nil {
			return nil, err
		}
		r.latest.Store(&began)
		return nil, nil
	})
}
