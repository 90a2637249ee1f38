// Package poll waits for conditions that nothing announces.
package poll

import (
	"context"
	"fmt"
	"time"
)

const interval = 50 * time.Millisecond

// Until calls check until it returns nil. If ctx ends first, the error says
// what check was still objecting to.
func Until(ctx context.Context, check func() error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var objection error
	for {
		err := check()
		if err == nil {
			return nil
		}
		// A check that was itself cut short says less than the one before it.
		if objection == nil || ctx.Err() == nil {
			objection = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), objection)
		case <-ticker.C:
		}
	}
}
