// Package refresh shares one listing among all who need it at the time.
package refresh

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/apicall"
)

const (
	// RetryLimit is how long a zone's failing call is retried. It covers two
	// retries, and is all that a Service loses when an outage begins.
	RetryLimit = 1600 * time.Millisecond
	// ProbeInterval is the least time between two loads that Try starts after a failure.
	ProbeInterval = 5 * time.Second

	// Try waits for a first load much longer than for one that has an earlier result to fall back on.
	firstPatience = 15 * time.Second
	laterPatience = time.Second
)

// ErrSlow says that a load is still under way.
var ErrSlow = errors.New("the API has not answered yet")

// A Mark is a point in a Loader's history. The zero Mark is before any load.
type Mark uint64

// Need says which loads are good enough for a caller.
type Need struct {
	// After excludes the loads that had begun by then.
	After Mark
	// MaxAge excludes the loads that began longer ago.
	MaxAge time.Duration
}

// Loader runs one load at a time. It is safe for concurrent use.
type Loader struct {
	load func(context.Context) error

	mu      sync.Mutex
	begun   Mark
	running *run
	// succeeded is the latest load without an error, and failed any later one.
	succeeded, failed *run
}

type run struct {
	mark         Mark
	began, ended time.Time
	done         chan struct{}
	err          error
	// abandoned says that the context of the caller who started the load has ended.
	abandoned bool
}

// New returns a Loader that has loaded nothing yet.
func New(load func(context.Context) error) *Loader { return &Loader{load: load} }

// Now returns the Mark that only loads which have yet to begin are after.
func (l *Loader) Now() Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.begun
}

// Loaded returns when the latest successful load began, or the zero time.
func (l *Loader) Loaded() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.succeeded == nil {
		return time.Time{}
	}
	return l.succeeded.began
}

// Err returns the latest load's error. Before any has ended, that is ErrSlow.
func (l *Loader) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.failed != nil:
		return l.failed.err
	case l.succeeded == nil:
		return ErrSlow
	default:
		return nil
	}
}

// Meets reports whether a load that has succeeded is good enough.
func (l *Loader) Meets(need Need) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.meets(need)
}

func (l *Loader) meets(need Need) bool {
	return l.succeeded != nil && l.succeeded.mark > need.After && time.Since(l.succeeded.began) < need.MaxAge
}

// Start begins a load unless one is under way. The channel closes when it ends.
func (l *Loader) Start(ctx context.Context) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start(ctx).done
}

func (l *Loader) start(ctx context.Context) *run {
	if l.running != nil {
		return l.running
	}
	l.begun++
	r := &run{mark: l.begun, began: time.Now(), done: make(chan struct{})}
	l.running = r
	go func() {
		defer close(r.done)
		err := l.load(apicall.Foreground(ctx))
		l.mu.Lock()
		defer l.mu.Unlock()
		r.err, r.ended, l.running = err, time.Now(), nil
		switch {
		case err == nil:
			l.succeeded, l.failed = r, nil
		case ctx.Err() != nil:
			r.abandoned = true
		default:
			l.failed = r
		}
	}()
	return r
}

// Ensure waits for a load that is good enough, however long that takes.
func (l *Loader) Ensure(ctx context.Context, need Need) error {
	return l.await(ctx, need, 0)
}

// Reload is Ensure for a load that has yet to begin, but gives up with ErrSlow.
func (l *Loader) Reload(ctx context.Context) error {
	return l.await(ctx, Need{After: l.Now()}, firstPatience)
}

// Try is Ensure for callers that can go on without the result. While loads
// fail it does not wait at all, and only starts another now and then.
func (l *Loader) Try(ctx context.Context, need Need) error {
	l.mu.Lock()
	failed, patience := l.failed, laterPatience
	if l.succeeded == nil {
		patience = firstPatience
	}
	if failed != nil && time.Since(failed.ended) >= ProbeInterval {
		l.start(ctx)
	}
	l.mu.Unlock()
	if failed != nil {
		return failed.err
	}
	return l.await(ctx, need, patience)
}

// await counts patience from the start of a load, so that one that hangs costs
// only its first callers anything. Zero is no limit.
func (l *Loader) await(ctx context.Context, need Need, patience time.Duration) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		if l.meets(need) {
			l.mu.Unlock()
			return nil
		}
		r := l.start(ctx)
		l.mu.Unlock()

		var slow <-chan time.Time
		if patience > 0 {
			slow = time.After(time.Until(r.began.Add(patience)))
		}
		select {
		case <-r.done:
			// A load that outlasts MaxAge is still the best there can be.
			if !r.abandoned && r.mark > need.After {
				return r.err
			}
		case <-slow:
			return ErrSlow
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("wait for a listing: %w", context.Cause(ctx))
}
