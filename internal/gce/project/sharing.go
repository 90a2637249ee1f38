package project

import (
	"errors"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// pinnedFor is how long a shared resource counts as used after the API has
// named a user that we do not list, such as one of ingress-gce's.
const pinnedFor = time.Hour

// ErrSuperseded is a step that another Service's work has made wrong.
var ErrSuperseded = errors.New("another Service has begun to use it")

// sharing keeps a shared resource from being deleted under a Service that is about to use it.
type sharing struct {
	mu     sync.Mutex
	claims map[model.Key]map[model.Base]bool
	pinned map[model.Key]time.Time
	// queued holds the resources whose deletion has failed. Services leave those to the work queue.
	queued map[model.Key]bool
	// deleting holds the deletions in flight, and changes counts those that ended.
	deleting map[model.Key]bool
	changes  int
}

func newSharing() *sharing {
	return &sharing{
		queued: map[model.Key]bool{}, claims: map[model.Key]map[model.Base]bool{},
		pinned: map[model.Key]time.Time{}, deleting: map[model.Key]bool{},
	}
}

// version changes whenever a shared resource's deletion ends.
func (s *sharing) version() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changes
}

// claim replaces a Service's claims, and returns those of the resources that are being deleted.
func (s *sharing) claim(base model.Base, keys []model.Key) (doomed []model.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, holders := range s.claims {
		delete(holders, base)
	}
	for _, key := range keys {
		if s.claims[key] == nil {
			s.claims[key] = map[model.Base]bool{}
		}
		s.claims[key][base] = true
		delete(s.pinned, key)
		delete(s.queued, key)
		if s.deleting[key] {
			doomed = append(doomed, key)
		}
	}
	return doomed
}

// held reports whether a Service must leave a resource alone: it has a user that
// no list shows, or its deletion is queued. The queue itself passes no Base.
func (s *sharing) held(key model.Key, except model.Base) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := len(s.claims[key])
	if s.claims[key][except] {
		others--
	}
	return others > 0 || time.Now().Before(s.pinned[key]) || except != "" && s.queued[key]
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

// LeaveToQueue stops Services from trying to delete a shared resource, until one uses it again.
func (p *Project) LeaveToQueue(key model.Key) {
	p.shared.mu.Lock()
	defer p.shared.mu.Unlock()
	p.shared.queued[key] = true
}
