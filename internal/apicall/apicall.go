// Package apicall carries a caller's settings for Compute calls in a context,
// from the work queue and the reconciler down to the API client.
package apicall

import (
	"context"
	"time"
)

type (
	backgroundKey   struct{}
	preconditionKey struct{}
	retryLimitKey   struct{}
	handOverKey     struct{}
)

// Background marks calls that must leave part of each limit to a person's edit.
// Closing promoted ends that, because an edit now waits for this very work.
func Background(ctx context.Context, promoted <-chan struct{}) context.Context {
	return context.WithValue(ctx, backgroundKey{}, promoted)
}

// Foreground undoes Background, for work that any Service may be waiting for.
func Foreground(ctx context.Context) context.Context { return Background(ctx, nil) }

// IsBackground reports whether calls are background work, and what ends that.
func IsBackground(ctx context.Context) (promoted <-chan struct{}, background bool) {
	promoted, _ = ctx.Value(backgroundKey{}).(<-chan struct{})
	select {
	case <-promoted:
		return nil, false
	default:
		return promoted, promoted != nil
	}
}

// WithPrecondition makes each attempt of a write call check first, after any
// wait for a limit. An error from check ends the write.
func WithPrecondition(ctx context.Context, check func(context.Context) error) context.Context {
	return context.WithValue(ctx, preconditionKey{}, check)
}

// CheckPrecondition runs the context's precondition, if it has one.
func CheckPrecondition(ctx context.Context) error {
	if check, ok := ctx.Value(preconditionKey{}).(func(context.Context) error); ok {
		return check(ctx)
	}
	return nil
}

// WithRetryLimit gives up on a failing call once it has been tried for so long.
func WithRetryLimit(ctx context.Context, limit time.Duration) context.Context {
	return context.WithValue(ctx, retryLimitKey{}, limit)
}

// RetryLimit returns the context's limit, if it has one.
func RetryLimit(ctx context.Context) (time.Duration, bool) {
	limit, ok := ctx.Value(retryLimitKey{}).(time.Duration)
	return limit, ok
}

// WithHandOver makes a write return as soon as the API has accepted it. If
// its operation is still running then, take gets the operation's link.
func WithHandOver(ctx context.Context, take func(operation string)) context.Context {
	return context.WithValue(ctx, handOverKey{}, take)
}

// HandOver passes a running operation on, and reports whether the context has a taker.
func HandOver(ctx context.Context, operation string) bool {
	take, ok := ctx.Value(handOverKey{}).(func(string))
	if ok {
		take(operation)
	}
	return ok
}
