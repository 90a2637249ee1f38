package project

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// pinnedFor is how long a shared resource counts as used after the API has
// named a user that we do not list, such as one of ingress-gce's.
const pinnedFor = time.Hour

// ErrSuperseded is a step that another Service's work has made wrong.
var ErrSuperseded = errors.New("another Service has begun to use it")

// sharing keeps Services from tripping over each other on shared resources:
// one write to each at a time, and no deletion under a Service that is about
// to use it.
type sharing struct {
	mu      sync.Mutex
	writing map[model.Key]chan struct{}
	claims  map[model.Key]map[model.Base]bool
	pinned  map[model.Key]time.Time
	// deleting holds the deletions in flight, and changes counts those that ended.
	deleting map[model.Key]bool
	changes  int
}

func newSharing() *sharing {
	return &sharing{
		writing: map[model.Key]chan struct{}{}, claims: map[model.Key]map[model.Base]bool{},
		pinned: map[model.Key]time.Time{}, deleting: map[model.Key]bool{},
	}
}

func (s *sharing) lock(ctx context.Context, key model.Key) (unlock func(), err error) {
	s.mu.Lock()
	if s.writing[key] == nil {
		s.writing[key] = make(chan struct{}, 1)
	}
	slot := s.writing[key]
	s.mu.Unlock()
	select {
	case slot <- struct{}{}:
		return func() { <-slot }, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for another Service's write: %w", context.Cause(ctx))
	}
}

// version changes whenever a shared resource's deletion ends.
func (s *sharing) version() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changes
}

// claim replaces a Service's claims, and waits out any deletion of what it
// claims. It returns the version after that.
func (s *sharing) claim(ctx context.Context, base model.Base, keys []model.Key) (int, error) {
	s.mu.Lock()
	for _, holders := range s.claims {
		delete(holders, base)
	}
	var doomed []model.Key
	for _, key := range keys {
		if s.claims[key] == nil {
			s.claims[key] = map[model.Base]bool{}
		}
		s.claims[key][base] = true
		delete(s.pinned, key)
		if s.deleting[key] {
			doomed = append(doomed, key)
		}
	}
	s.mu.Unlock()
	for _, key := range doomed {
		unlock, err := s.lock(ctx, key)
		if err != nil {
			return 0, err
		}
		unlock()
	}
	return s.version(), nil
}

// held reports whether a resource has a user that no list shows yet, or ever.
func (s *sharing) held(key model.Key, except model.Base) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := len(s.claims[key])
	if s.claims[key][except] {
		others--
	}
	return others > 0 || time.Now().Before(s.pinned[key])
}

// beginDeletion is called with the resource locked. used is asked while no
// claim can arrive or end.
func (s *sharing) beginDeletion(key, guard model.Key, used func() bool) (end func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.claims[guard]) > 0 || used() {
		return nil, ErrSuperseded
	}
	s.deleting[key] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.deleting, key)
		s.changes++
	}, nil
}

func (s *sharing) pin(key model.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pinned[key] = time.Now().Add(pinnedFor)
}
