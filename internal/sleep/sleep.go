// Package sleep has delays that end with their context.
package sleep

import (
	"context"
	"time"
)

// For waits for delay. It returns false if ctx ends first.
func For(ctx context.Context, delay time.Duration) bool { return OrErr(ctx, delay) == nil }

// OrErr waits for delay. If ctx ends first, it returns the cause.
func OrErr(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
