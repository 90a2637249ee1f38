package project

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

const ipsPerFilter = 50

// ReadMembers reads pools and groups anew, which is all that it takes to
// remove a node.
func (s *Session) ReadMembers(ctx context.Context, keys []model.Key) error {
	var group errgroup.Group
	for _, key := range keys {
		group.Go(func() error {
			if key.Kind == model.KindInstanceGroup {
				_ = tryFresh(ctx, s.project.groupList(key.Zone)) // The plan leaves a failing zone alone.
				return nil
			}
			if key.Kind == model.KindEndpointGroup {
				s.noteZone(key.Zone, s.project.readEndpoints(ctx, key))
				return nil
			}
			return s.project.readOne(ctx, key)
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("read the members: %w", err)
	}
	return nil
}

// ReadService reads anew everything that the Service's plan depends on, except
// for the VMs, the instance groups, and for who else uses the shared resources.
func (s *Session) ReadService(ctx context.Context) error {
	p := s.project
	if err := s.readResources(ctx); err != nil {
		return err
	}
	s.listOwnEndpointGroups(ctx)
	s.healthy = nil
	if pool, needed := planner.NeedsHealth(p.cfg, s.settled(), s.Own()); needed && !s.safePartsOnly {
		var err error
		s.healthy, err = p.healthyMembers(ctx, pool.Name, pool.Members)
		if err != nil {
			return EditError{fmt.Errorf("read the health of target pool %s: %w", pool.Name, err)}
		}
	}
	return nil
}

// EditError is the failure of a read that only the Service's edit needs.
type EditError struct{ error }

func (e EditError) Unwrap() error { return e.error }

// ReadGroups reads the instance groups anew, as far as their zones answer.
func (s *Session) ReadGroups(ctx context.Context) {
	_ = s.project.eachZone(ctx, model.KindInstanceGroup, tryFresh) // Observe reports a failure to find the zones.
}

// ReadVMs reads the VMs anew, whose tags can be as stale as anything else.
func (s *Session) ReadVMs(ctx context.Context) {
	// Observe reports a failure to find the zones.
	if survey, err := s.project.vms.Survey(ctx, s.project.cluster.Nodes()); err == nil {
		survey.Update(ctx, true)
	}
}

func (s *Session) readResources(ctx context.Context) error {
	p := s.project
	if _, background := apicall.IsBackground(ctx); background {
		select {
		case p.background <- struct{}{}:
			defer func() { <-p.background }()
		default:
			return p.ReloadResources(ctx)
		}
	}
	if err := s.readByName(ctx, s.spec.Base); err != nil {
		return fmt.Errorf("read the Service's resources: %w", err)
	}
	for _, key := range s.namedAddresses() {
		if err := p.read(ctx, key.Kind, matching("name", literal(key.Name)), []model.Key{key}); err != nil {
			return fmt.Errorf("read address %s: %w", key, err)
		}
	}
	if err := s.readByIP(ctx); err != nil {
		return fmt.Errorf("read what holds the Service's IPs: %w", err)
	}
	if namesakes := s.namesakes(); len(namesakes) > 0 {
		if err := s.readByName(ctx, namesakes...); err != nil {
			return fmt.Errorf("read the resources of an earlier Service of this name: %w", err)
		}
	}
	return nil
}

func (s *Session) readByName(ctx context.Context, bases ...model.Base) error {
	p := s.project
	covered := p.cfg.SharedKeys()
	var patterns []string
	for _, base := range bases {
		covered = append(covered, p.store.find(term{base: base}).Keys()...)
		patterns = append(patterns, literal(string(base)))
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range listedKinds() {
		if kind == model.KindRegionHealthCheck && !s.mayHaveRegionalCheck() {
			continue
		}
		group.Go(func() error { return p.read(ctx, kind, p.namesFilter(kind, patterns...), ofKind(covered, kind)) })
	}
	return group.Wait()
}

func (s *Session) readByIP(ctx context.Context) error {
	p := s.project
	group, ctx := errgroup.WithContext(ctx)
	for ips := range slices.Chunk(s.ips(), ipsPerFilter) {
		group.Go(func() error { return p.readOnIPs(ctx, model.KindAddress, "address", ips) })
		group.Go(func() error { return p.readOnIPs(ctx, model.KindForwardingRule, "IPAddress", ips) })
	}
	return group.Wait()
}

func (p *Project) readOnIPs(ctx context.Context, kind model.Kind, field string, ips []netip.Addr) error {
	terms, patterns := make([]term, len(ips)), make([]string, len(ips))
	for i, ip := range ips {
		terms[i], patterns[i] = term{ip: ip}, literal(ip.String())
		if ip.Is6() {
			// The API does not spell these in one way.
			patterns[i] = ".*:.*"
		}
	}
	return p.read(ctx, kind, matching(field, patterns...), ofKind(p.store.find(terms...).Keys(), kind))
}
