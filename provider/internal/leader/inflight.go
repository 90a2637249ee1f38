package leader

import (
	"context"
	"sync"
)

// inFlight tracks requests that have no reply yet. The zero value admits them.
type inFlight struct {
	mu      sync.Mutex
	running int
	// idle is nil until close is called. It is closed once nothing runs any more.
	idle chan struct{}
}

// run calls send, unless close has been called.
func (r *inFlight) run(send func() error) error {
	if !r.enter() {
		return ErrResigned
	}
	defer r.leave()
	return send()
}

func (r *inFlight) enter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.idle != nil {
		return false
	}
	r.running++
	return true
}

func (r *inFlight) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	if r.idle != nil && r.running == 0 {
		close(r.idle)
	}
}

func (r *inFlight) isClosed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.idle != nil
}

// close admits no further request. It returns a channel that is closed when the running ones have ended.
func (r *inFlight) close() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.idle == nil {
		r.idle = make(chan struct{})
		if r.running == 0 {
			close(r.idle)
		}
	}
	return r.idle
}

// drain is close, and waits.
func (r *inFlight) drain(ctx context.Context) error {
	select {
	case <-r.close():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
