package project

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

const (
	// listingPatience is how long a new Service waits for a listing before it reads its own few resources.
	listingPatience = 500 * time.Millisecond
	// sharedPatience is how long a deletion waits for an earlier process's operations on shared resources.
	sharedPatience = 10 * time.Second
)

// Session is one Service's use of the Project for the length of one sync.
// A Spec without a Base is the work queue's, for resources that belong to no Service.
type Session struct {
	project *Project
	spec    planner.Spec
	began   time.Time
	// direct says that the session has read for itself, and needs no listing.
	direct bool
	// safePartsOnly says that the session has given up on the Service's edit.
	safePartsOnly bool
	awaitedShared bool
	healthy       []model.VM
	version       int
	readOnly      bool

	// mu guards failedZones, which holds the session's own failures to read endpoint groups.
	mu          sync.Mutex
	failedZones map[string]error
}

// Begin starts a session. End it when the sync is over.
func (p *Project) Begin(spec planner.Spec) *Session {
	return &Session{project: p, spec: spec, began: time.Now(), failedZones: map[string]error{}}
}

// End gives up the session's claims.
func (s *Session) End() { s.project.shared.claim(s.spec.Base, nil) }

// KeepToSafeParts ends the reads that only an edit needs, since one of them may be why the edit failed.
func (s *Session) KeepToSafeParts() { s.safePartsOnly = true }

// Claim keeps shared resources from being deleted while the session lasts. It
// returns false if one may have changed since the last observation.
func (s *Session) Claim(ctx context.Context, keys []model.Key) (bool, error) {
	p := s.project
	for _, key := range p.shared.claim(s.spec.Base, keys) {
		unlock, err := p.writes.Lock(ctx, key)
		if err != nil {
			return false, fmt.Errorf("wait for the deletion of %s %s: %w", key.Kind, key, err)
		}
		unlock()
	}
	deleting := p.operations.deletions()
	waited, err := p.awaitInherited(ctx, func(key model.Key) bool {
		return key.Kind != model.KindInstanceGroup && slices.Contains(keys, key) && slices.Contains(deleting, key)
	})
	return !waited && (len(keys) == 0 || p.shared.version() == s.version), err
}

// Open makes the view usable for the Service, and reports whether that took a
// fresh read of its resources. Unless readOnly, it waits for operations on them.
func (s *Session) Open(ctx context.Context, readOnly bool) (fresh bool, err error) {
	p := s.project
	s.readOnly = readOnly
	var zonal sync.WaitGroup
	defer zonal.Wait()
	// Observe reports a failure to find the zones.
	zonal.Go(func() { _ = p.eachZone(ctx, model.KindInstanceGroup, tryRecent) })

	if !s.direct && !p.resources.Meets(recently()) && !s.spec.Absent && !s.spec.Published.IsValid() {
		s.direct = p.outrunListing(ctx)
		if s.direct {
			defer func() { <-p.direct }()
			p.Invalidate(s.spec.Base)
		}
	}
	if s.direct {
		err = p.findInheritedOperations(ctx)
	} else {
		err = p.resources.Ensure(ctx, recently())
	}
	if err == nil && !readOnly {
		err = s.awaitOperations(ctx)
	}
	if err != nil || !p.takeInvalid(s.spec.Base) {
		return false, err
	}
	// The view may be wrong in any part that the Service depends on.
	members := s.settled().Members
	hadGroups := model.All(s.Own(), func(b model.BackendService) bool { return !model.ShowsEndpointGroups(b) })
	if members == model.KindInstanceGroup || len(hadGroups) > 0 {
		zonal.Go(func() { s.ReadGroups(ctx) })
	}
	if !s.spec.Absent && members != model.KindTargetPool {
		zonal.Go(func() { s.ReadVMs(ctx) })
	}
	if err = s.ReadService(ctx); err != nil {
		p.Invalidate(s.spec.Base)
	}
	return true, err
}

// awaitOperations waits for those on the Service's own resources. A deletion also waits
// a little for those on shared ones, since it may be their last user.
func (s *Session) awaitOperations(ctx context.Context) error {
	p := s.project
	own := func(key model.Key) bool { return s.spec.Base != "" && key.Base() == s.spec.Base }
	if s.spec.Absent && s.spec.Base != "" && p.operations.takeUncertain(s.spec.Base) {
		if err := p.findOperations(ctx, own); err != nil {
			return err
		}
	}
	if s.spec.Absent && !s.awaitedShared {
		s.awaitedShared = true
		sharedCtx, cancel := context.WithTimeout(ctx, sharedPatience)
		defer cancel()
		// What a slower operation makes is found by the queue, or by another Service.
		_, _ = p.awaitInherited(sharedCtx, func(key model.Key) bool { return key.Base() == "" })
	}
	_, err := p.awaitInherited(ctx, own)
	return err
}

// AwaitGroup waits for an earlier process's operation on an instance group.
func (p *Project) AwaitGroup(ctx context.Context, group model.Key) (waited bool, err error) {
	return p.awaitInherited(ctx, func(key model.Key) bool { return key == group })
}

// outrunListing starts a listing, and takes a direct reader's place if that is slow.
func (p *Project) outrunListing(ctx context.Context) bool {
	listed := p.resources.Start(ctx)
	patience := time.After(listingPatience)
	var place chan<- struct{}
	for {
		select {
		case <-patience:
			place = p.direct
		case place <- struct{}{}:
			return true
		case <-listed:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// Own returns the Service's own resources as the view holds them.
func (s *Session) Own() model.Resources { return s.project.store.find(term{base: s.spec.Base}) }
