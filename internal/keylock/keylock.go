// Package keylock gives each key a lock of its own. Unlike a hashed mutex, one
// key never waits for another, and a wait ends with its context.
package keylock

import (
	"context"
	"sync"
)

// Locks is ready for use. Waiters get a lock in the order of their arrival.
type Locks[K comparable] struct {
	mu    sync.Mutex
	locks map[K]*lock
}

type lock struct {
	held chan struct{}
	// users counts the holder and the waiters.
	users int
}

// Lock waits for a key's lock. The error is the context's cause.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	entry := l.join(key)
	select {
	case entry.held <- struct{}{}:
		return func() {
			<-entry.held
			l.leave(key)
		}, nil
	case <-ctx.Done():
		l.leave(key)
		return nil, context.Cause(ctx)
	}
}

// InUse reports whether anyone holds a key's lock or waits for it.
func (l *Locks[K]) InUse(key K) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.locks[key] != nil
}

func (l *Locks[K]) join(key K) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.locks == nil {
		l.locks = map[K]*lock{}
	}
	if l.locks[key] == nil {
		l.locks[key] = &lock{held: make(chan struct{}, 1)}
	}
	l.locks[key].users++
	return l.locks[key]
}

func (l *Locks[K]) leave(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.locks[key].users--
	if l.locks[key].users == 0 {
		delete(l.locks, key)
	}
}
