package project

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// moveRefusedFor is how long an undocumented step that the API has refused is not tried again.
const moveRefusedFor = time.Hour

// EndpointSource is a Cluster that also knows where pods are.
type EndpointSource interface {
	// Endpoints answers for the Service with that "namespace/name". It may wait for a first list.
	Endpoints(ctx context.Context, service string) (planner.Endpoints, error)
}

// settled returns the session's Spec with the backend that the view gives it.
func (s *Session) settled() planner.Spec { return s.spec.WithBackend(s.project.cfg, s.Own()) }

// basesWithEndpointGroups returns those among the Service and its namesakes that have such groups or are to.
func (s *Session) basesWithEndpointGroups() []model.Base {
	if s.spec.Base == "" {
		return nil
	}
	spec := s.settled()
	return slices.DeleteFunc(append(s.namesakes(), spec.Base), func(base model.Base) bool {
		wanted := base == spec.Base && spec.UsesEndpointGroups() && !spec.Absent
		return !wanted && len(model.All(s.project.store.find(term{base: base}), model.ShowsEndpointGroups)) == 0
	})
}

// mayHaveRegionalCheck is false where a fresh read can do without that list. An insert
// whose outcome is unknown may have made a check that the view lacks.
func (s *Session) mayHaveRegionalCheck() bool {
	p := s.project
	return len(s.basesWithEndpointGroups()) > 0 || p.groupsInUse.Load() && p.regionalChecksDenied() == nil
}

// Endpoints returns where the Service's pods are, if its plan may depend on that.
func (s *Session) Endpoints(ctx context.Context) (planner.Endpoints, error) {
	source, hasSource := s.project.cluster.(EndpointSource)
	matters := s.spec.Local && !s.spec.Absent && slices.Contains(s.basesWithEndpointGroups(), s.spec.Base)
	if !hasSource || !matters {
		return planner.Endpoints{}, nil
	}
	return source.Endpoints(ctx, s.spec.Owner.Service)
}

// listOwnEndpointGroups reads the Service's groups anew, in the zones that answer.
func (s *Session) listOwnEndpointGroups(ctx context.Context) {
	p := s.project
	zones, _ := p.vms.Zones(ctx) // Observe reports a failure to find the zones.
	var running sync.WaitGroup
	for _, base := range s.basesWithEndpointGroups() {
		for _, zone := range model.Without(model.Set(zones), s.failingZones()) {
			running.Go(func() { s.noteZone(zone, p.readEndpointGroups(ctx, zone, base)) })
		}
	}
	running.Wait()
}

// completeEndpointGroups reads what the view lacks of the Service's groups. It
// returns the zones that fail, and an error if the role lacks a permission.
func (s *Session) completeEndpointGroups(ctx context.Context) (failing []string, err error) {
	p := s.project
	if len(s.basesWithEndpointGroups()) == 0 {
		return nil, nil
	}
	p.groupsInUse.Store(true)
	_ = p.eachZone(ctx, model.KindEndpointGroup, tryRecent) // Observe has read the zones.
	failing = s.failingZones()
	var running sync.WaitGroup
	for _, group := range model.All(s.Own(), func(group model.EndpointGroup) bool { return group.Unread }) {
		if (!s.spec.Absent || s.readOnly) && !slices.Contains(failing, group.Zone) {
			running.Go(func() { s.noteZone(group.Zone, p.readEndpoints(ctx, group.Key())) })
		}
	}
	running.Wait()

	for _, err := range append(slices.Collect(maps.Values(s.zoneFailures())), p.regionalChecksDenied()) {
		if cloudapi.ClassOf(err) == cloudapi.Forbidden && !s.safePartsOnly {
			return nil, EditError{fmt.Errorf("backend %s needs a further permission: %w", model.EndpointGroups, err)}
		}
	}
	return s.failingZones(), nil
}

func (s *Session) noteZone(zone string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.failedZones[zone] = err
	}
}

// zoneFailures returns why each zone's endpoint groups could not be read.
func (s *Session) zoneFailures() map[string]error {
	failures := s.project.zoneFailures(model.KindEndpointGroup)
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(failures, s.failedZones)
	return failures
}

func (s *Session) failingZones() []string {
	return model.Set(s.project.unreadableZones(), slices.Collect(maps.Keys(s.zoneFailures())))
}

// ZoneErr returns the failures of the reads that this session has made of endpoint groups.
func (s *Session) ZoneErr() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(slices.Collect(maps.Values(s.failedZones))...)
}

// observeDrains takes the VMs that are being detached for gone, which a list may not show yet.
func (s *Session) observeDrains(observed *model.Observed) {
	observed.Draining = s.project.drains.in(observed.Resources.Keys())
	for key, vms := range observed.Draining {
		group := observed.Resources[key]
		observed.Resources[key] = model.WithMembers(group, model.Without(model.MembersOf(group), vms))
	}
}

// NoteMoveRefused records that the API has refused an undocumented step for a Service.
func (p *Project) NoteMoveRefused(base model.Base) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.refusedMoves, func(_ model.Base, at time.Time) bool { return time.Since(at) > moveRefusedFor })
	p.refusedMoves[base] = time.Now()
}

func (p *Project) moveRefused(base model.Base) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.refusedMoves[base]) <= moveRefusedFor
}
