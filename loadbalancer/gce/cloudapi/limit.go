package cloudapi

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-lb/holdfast/internal/apicall"
)

const (
	// rateWindow is a little over a minute, since calls do not all take equally long to arrive.
	rateWindow = time.Minute + time.Second
	// Background work leaves one part in reservedShare of each limit to edits.
	reservedShare = 5
)

// A limit bounds how many permits are out at once.
type limit struct {
	all, background *semaphore.Weighted
	size            int64
	out             atomic.Int64
}

// newLimit takes a size of zero for no limit.
func newLimit(size int) *limit {
	if size <= 0 {
		size = math.MaxInt32
	}
	return &limit{
		size:       int64(size),
		all:        semaphore.NewWeighted(int64(size)),
		background: semaphore.NewWeighted(int64(size - size/reservedShare)),
	}
}

func (l *limit) acquire(ctx context.Context) (release func(), err error) {
	releaseShare := l.acquireShare(ctx)
	if err := l.all.Acquire(ctx, 1); err != nil {
		releaseShare()
		return nil, err
	}
	l.out.Add(1)
	return func() {
		l.out.Add(-1)
		l.all.Release(1)
		releaseShare()
	}, nil
}

// halfSpent is false for a nil limit.
func (l *limit) halfSpent() bool { return l != nil && 2*l.out.Load() >= l.size }

// acquireShare makes background work wait for its share, unless it is promoted first.
func (l *limit) acquireShare(ctx context.Context) (release func()) {
	promoted, background := apicall.IsBackground(ctx)
	if !background {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-promoted:
			cancel()
		case <-ctx.Done():
		}
	}()
	if l.background.Acquire(ctx, 1) != nil {
		return func() {}
	}
	return func() { l.background.Release(1) }
}
