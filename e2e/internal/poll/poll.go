// Package poll waits for conditions that nothing announces.
package poll

import (
	"context"
	"fmt"
	"time"
)

const interval = 50 * time.Millisecond

// Until calls check until it returns nil. If ctx ends first, the error includes check's last error.
func Until(ctx context.Context, check func() error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var lastErr error
	for {
		err := check()
		if err == nil {
			return nil
		}
		// Keep the previous error if this check failed only because ctx ended.
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), lastErr)
		case <-ticker.C:
		}
	}
}
