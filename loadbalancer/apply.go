package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// Apply runs each step as soon as those it waits for have succeeded, so
// independent steps run side by side. A failed or tentative step holds back
// only the steps that depend on it. Apply returns when nothing is running,
// with every failure joined.
func (p Plan[A]) Apply(ctx context.Context, run func(context.Context, Step[A]) error) error {
	outcomes := make([]outcome, len(p))
	for id, step := range p {
		for _, earlier := range step.After {
			if earlier < 0 || int(earlier) >= id {
				return fmt.Errorf("step %d (%s) waits for step %d, which does not precede it", id, step, earlier)
			}
		}
		outcomes[id].done = make(chan struct{})
	}

	var running sync.WaitGroup
	for id, step := range p {
		running.Go(func() {
			result := &outcomes[id]
			defer close(result.done)
			for _, earlier := range step.After {
				<-outcomes[earlier].done
				if !outcomes[earlier].succeeded {
					return
				}
			}
			if step.Tentative || ctx.Err() != nil {
				return
			}
			if err := run(ctx, step); err != nil {
				result.err = fmt.Errorf("%s %s %s: %w", step.Verb, step.Kind, step.Name, err)
				return
			}
			result.succeeded = true
		})
	}
	running.Wait()

	if err := ctx.Err(); err != nil {
		return fmt.Errorf("apply plan: %w", err)
	}
	failures := make([]error, len(outcomes))
	for id, result := range outcomes {
		failures[id] = result.err
	}
	return errors.Join(failures...)
}

type outcome struct {
	done      chan struct{}
	succeeded bool
	err       error
}
