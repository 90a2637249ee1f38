package cloudapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	operationDone = "DONE"
	// operationTimeout outlasts the longest operation, which is an hour of connection draining.
	operationTimeout = 65 * time.Minute
)

// ErrUnconfirmed marks a write that was accepted, but whose operation could
// not be followed to its end. It may still take effect.
var ErrUnconfirmed = errors.New("the operation's outcome is unknown")

// WriteCall is any generated call of type C that starts an operation.
type WriteCall[C any] interface {
	Call[C, *compute.Operation]
	RequestId(id string) C
}

// Write runs a call and waits for its operation. A retry repeats the request
// ID, so a write whose reply was lost is applied once.
func Write[C WriteCall[C]](ctx context.Context, c *Client, call C) error {
	return Rewrite(ctx, c, func(context.Context) (C, error) { return call, nil })
}

// Rewrite is Write for a call that carries a fingerprint. It asks build for
// the call, and asks again whenever the fingerprint proves stale.
func Rewrite[C WriteCall[C]](ctx context.Context, c *Client, build func(context.Context) (C, error)) error {
	release, err := c.operations.acquire(ctx)
	if err != nil {
		return fmt.Errorf("wait for other operations: %w", err)
	}
	defer release()

	// A failed operation spends its request ID, so each round builds anew. Errors
	// before that have had their retries.
	var failedOperation bool
	retryable := func(class Class) bool { return class == Stale || failedOperation && class.retryable() }
	return retry(ctx, retryable, func(ctx context.Context) error {
		failedOperation = false
		call, err := build(ctx)
		if err != nil {
			return err
		}
		op, err := retried(ctx, c, c.writes, call.RequestId(uuid.NewString()))
		if err == nil && op.Status != operationDone && apicall.HandOver(ctx, op.SelfLink) {
			return nil
		}
		if err == nil {
			op, err = c.finished(ctx, op)
		}
		if err != nil {
			return err
		}
		err = operationError(methodOf[C](), op)
		failedOperation = err != nil
		if ClassOf(err) == Throttled {
			c.writes.record(true)
		}
		return err
	})
}

// Await returns once an operation has finished, well or badly.
func (c *Client) Await(ctx context.Context, op *compute.Operation) error {
	_, err := c.finished(ctx, op)
	return err
}

func (c *Client) finished(ctx context.Context, op *compute.Operation) (*compute.Operation, error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	link, err := ParseLink(op.SelfLink)
	scope := Link{Project: link.Project, Scope: link.Scope}
	running := c.polls.count(scope, 1)
	defer c.polls.count(scope, -1)
	if err == nil && running >= minPolled && c.waits.perMinute.halfSpent() {
		op = c.followInLists(ctx, scope, link.Name, op)
	}
	for early := 0; err == nil && op.Status != operationDone; {
		// A wait may return at once. Ask again at once, but do not spin.
		if early > 1 {
			if err = sleep.OrErr(ctx, backoff(early-2)); err != nil {
				break
			}
		}
		began := time.Now()
		op, err = c.wait(ctx, link)
		if time.Since(began) < time.Second {
			early++
		}
	}
	if err != nil {
		// The cause is not wrapped, or a wait's 404 would be read as the resource being gone.
		return nil, fmt.Errorf("%w: %v", ErrUnconfirmed, err) //nolint:errorlint // See above.
	}
	return op, nil
}

func (c *Client) wait(ctx context.Context, op Link) (*compute.Operation, error) {
	switch op.Scope {
	case "global":
		return retried(ctx, c, c.waits, c.Compute.GlobalOperations.Wait(op.Project, op.Name))
	case "regions/" + op.Location():
		return retried(ctx, c, c.waits, c.Compute.RegionOperations.Wait(op.Project, op.Location(), op.Name))
	default:
		return retried(ctx, c, c.waits, c.Compute.ZoneOperations.Wait(op.Project, op.Location(), op.Name))
	}
}
