package project

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
)

const ipsPerFilter = 50

// ReadMembers reads pools and groups anew, which is all that it takes to
// remove a node.
func (s *Session) ReadMembers(ctx context.Context, keys []model.Key) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, key := range keys {
		group.Go(func() error {
			if key.Kind == model.KindGroup {
				return s.project.readGroupsIn(ctx, key.Zone)
			}
			return s.project.get(ctx, key)
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("read the members: %w", err)
	}
	return nil
}

// ReadService reads anew everything that the Service's plan depends on, except
// who else uses the shared resources.
func (s *Session) ReadService(ctx context.Context) error {
	if err := s.readByName(ctx); err != nil {
		return fmt.Errorf("read the Service's resources: %w", err)
	}
	if err := s.readByIP(ctx); err != nil {
		return fmt.Errorf("read what holds the Service's IPs: %w", err)
	}
	s.healthy = nil
	p := s.project
	if pool, needed := planner.NeedsHealth(p.cfg, s.want, s.Own()); needed && !s.nodesOnly {
		var err error
		if s.healthy, err = p.healthyMembers(ctx, pool.Name, pool.Members); err != nil {
			return fmt.Errorf("read the health of target pool %s: %w", pool.Name, err)
		}
	}
	return nil
}

func (s *Session) readByName(ctx context.Context) error {
	p := s.project
	began, own := p.store.now(), s.Own().Keys()
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range listedKinds() {
		group.Go(func() error { return p.readNamed(ctx, began, kind, literal(string(s.want.Base)), ofKind(own, kind)) })
	}
	if s.want.Internal || len(ofKind(own, model.KindBackend)) > 0 {
		group.Go(func() error { return p.readGroups(ctx) })
	}
	// Tags that come from the VMs can be as stale as anything else.
	if !s.want.Absent && (len(p.cfg.NodeTags) == 0 || s.want.Internal) {
		group.Go(func() error { return p.vmList.ensure(ctx, began) })
	}
	return group.Wait()
}

func (s *Session) readByIP(ctx context.Context) error {
	p := s.project
	group, ctx := errgroup.WithContext(ctx)
	for ips := range slices.Chunk(s.ips(), ipsPerFilter) {
		group.Go(func() error { return p.readOnIPs(ctx, model.KindAddress, "address", ips) })
		group.Go(func() error { return p.readOnIPs(ctx, model.KindRule, "IPAddress", ips) })
	}
	return group.Wait()
}

func (p *Project) readOnIPs(ctx context.Context, kind model.Kind, field string, ips []netip.Addr) error {
	terms, patterns := make([]term, len(ips)), make([]string, len(ips))
	for i, ip := range ips {
		terms[i], patterns[i] = term{ip: ip}, literal(ip.String())
	}
	began, covered := p.store.now(), ofKind(p.store.find(terms...).Keys(), kind)
	found, err := p.list(ctx, kind, matching(field, patterns...))
	if err == nil {
		p.store.read(began, covered, found)
	}
	return err
}
