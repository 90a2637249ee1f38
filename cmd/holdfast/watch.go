package main

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

const (
	watchInterval = 2 * time.Second
	// pausePerCall keeps a watch below 300 reads a minute, since it shares the project's quota with the controller.
	pausePerCall = 200 * time.Millisecond
)

// watch runs show until ctx ends, and prints its output whenever that differs from the last.
// It polls, because the health of back ends and drift in the cloud come with no event.
// Only the first look's error ends it, so that it outlasts an outage.
func (c *cli) watch(ctx context.Context, show func(context.Context) error) error {
	screen := c.out.writer
	defer func() { c.out.writer = screen }()
	var shown, failure string
	for first := true; ; first = false {
		var output bytes.Buffer
		c.out.writer = &output
		began := time.Now()
		err := show(ctx)
		c.progress.stop()
		c.progress.disable()

		switch {
		case ctx.Err() != nil:
			return nil // An interruption is how a watch ends.
		case err != nil && first:
			return err
		case err != nil && err.Error() != failure:
			shown, failure = "", err.Error()
			c.errOut.lines(caution, "", "warning: "+failure)
		case err == nil && output.String() != shown:
			shown, failure = output.String(), ""
			if !first && c.output == outputText {
				fmt.Fprintln(screen)
			}
			if _, err := output.WriteTo(screen); err != nil {
				return fmt.Errorf("print the status: %w", err)
			}
		}

		pause := max(watchInterval, time.Since(began), time.Duration(c.progress.takeCalls())*pausePerCall)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}
