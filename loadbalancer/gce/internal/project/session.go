package project

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
)

// listingPatience is how long a new Service waits for a listing before it
// reads its own few resources.
const listingPatience = 500 * time.Millisecond

// Session is one Service's use of the Project for the length of one sync.
type Session struct {
	project *Project
	want    planner.Desired
	// direct says that the session has read for itself, and needs no listing.
	direct bool
	// nodesOnly says that the session has given up on the Service's edit.
	nodesOnly bool
	healthy   []model.VM
	version   int
}

// Begin starts a session. End it when the sync is over.
func (p *Project) Begin(want planner.Desired) *Session { return &Session{project: p, want: want} }

// End gives up the session's claims.
func (s *Session) End(ctx context.Context) {
	_, _ = s.project.shared.claim(ctx, s.want.Base, nil) // Claiming nothing waits for nothing.
}

// FollowNodesOnly ends the reads that only an edit needs, since one of them
// may be why the edit failed.
func (s *Session) FollowNodesOnly() { s.nodesOnly = true }

// Claim keeps shared resources from being deleted while the session lasts. It
// returns false if one may have gone since the last observation.
func (s *Session) Claim(ctx context.Context, keys []model.Key) (bool, error) {
	version, err := s.project.shared.claim(ctx, s.want.Base, keys)
	return version == s.version || len(keys) == 0, err
}

// Open makes the view usable for the Service, and reports whether that took a
// fresh read of its resources.
func (s *Session) Open(ctx context.Context) (fresh bool, err error) {
	p := s.project
	if !s.direct && !p.resources.current(0) && !s.want.Absent && !s.want.Published.IsValid() {
		if s.direct = p.outrunListing(ctx); s.direct {
			defer func() { <-p.direct }()
			p.Doubt(s.want.Base)
		}
	}
	if !s.direct {
		if err := p.resources.ensure(ctx, 0); err != nil {
			return false, err
		}
	}
	if !p.takeDoubt(s.want.Base) {
		return false, nil
	}
	err = p.awaitOperations(ctx, func(base model.Base) bool { return base == s.want.Base })
	if err == nil {
		err = s.ReadService(ctx)
	}
	if err != nil {
		p.Doubt(s.want.Base)
	}
	return true, err
}

// outrunListing starts a listing, and takes a direct reader's place if that is slow.
func (p *Project) outrunListing(ctx context.Context) bool {
	listed := p.resources.start(ctx, 0)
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

// Observe returns the planner's input from the view as it stands.
func (s *Session) Observe(ctx context.Context) (planner.Input, error) {
	p := s.project
	in := planner.Input{Config: p.cfg, Want: s.want}
	if !s.want.Absent {
		var err error
		if in.Fleet, err = p.fleet(ctx); err != nil {
			return in, err
		}
	}
	s.version = p.shared.version()
	in.Observed = s.cached()
	var err error
	in.Observed.SubnetRange, err = s.subnetRange(ctx, in)
	return in, err
}

func (s *Session) cached() model.Observed {
	p := s.project
	observed := model.Observed{
		Resources: p.store.find(term{base: s.want.Base}, term{kind: model.KindGroup}),
		Users:     map[model.Key][]model.Key{}, Wanted: map[netip.Addr]bool{}, Abandoned: map[model.Key]bool{},
		DeniedTags: p.store.denied(), Healthy: s.healthy,
	}
	listed := p.resources.latest.Load() != nil
	for _, key := range append(p.cfg.SharedKeys(), ofKind(observed.Resources.Keys(), model.KindGroup)...) {
		if resource := p.store.get(key); resource != nil {
			observed.Resources[key] = resource
		}
		// Claims first: a Service gives them up only after it has become a user.
		if p.shared.held(key, s.want.Base) || !listed {
			observed.Users[key] = []model.Key{{}}
		} else {
			observed.Users[key] = p.store.users(key, s.want.Base)
		}
	}
	for _, ip := range s.ips() {
		maps.Copy(observed.Resources, p.store.find(term{ip: ip}))
		observed.Wanted[ip] = slices.ContainsFunc(p.cluster.ServicesOn(ip), func(other *v1.Service) bool {
			return other.UID != s.want.Owner.UID && needsBalancer(other)
		})
	}
	for _, address := range model.All(observed.Resources, p.abandoned) {
		observed.Abandoned[address.Key()] = true
	}
	return observed
}

// ips returns the IPs that the Service has, had or asks for, and those of idle
// reservations whose Service is gone. Such a one was left for another Service
// that named it, and nothing else shows when that has stopped.
func (s *Session) ips() []netip.Addr {
	ips := []netip.Addr{s.want.Requested, s.want.Published}
	for _, resource := range s.Own() {
		ips = append(ips, ipOf(resource))
	}
	for _, address := range s.project.store.idleAddresses() {
		if s.project.abandoned(address) {
			ips = append(ips, address.IP)
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(ips), func(ip netip.Addr) bool { return !ip.IsValid() })
}

func needsBalancer(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.DeletionTimestamp == nil || planner.Paused(service.Annotations) != nil
}

func (p *Project) abandoned(address model.Address) bool {
	if !reservedByCluster(p.cfg, address) {
		return false
	}
	owner := p.cluster.Service(address.Owner.Service)
	return owner == nil || owner.UID != address.Owner.UID || !needsBalancer(owner)
}

// subnetRange reads the subnetwork only when the Service is about to take an
// IP that can be checked against it, or the subnetwork is the Service's choice.
func (s *Session) subnetRange(ctx context.Context, in planner.Input) (netip.Prefix, error) {
	p, want := s.project, s.want
	subnet := cmp.Or(want.Subnetwork, in.Fleet.Subnetwork)
	settled := model.All(in.Observed.Resources, func(rule model.Rule) bool {
		return rule.Key().Base() == want.Base && rule.Internal && rule.IP == cmp.Or(want.Requested, rule.IP) &&
			rule.Subnetwork == cmp.Or(want.Subnetwork, rule.Subnetwork)
	})
	plain := !want.Requested.IsValid() && !want.Published.IsValid() && want.Subnetwork == p.cfg.Subnetwork
	if !want.Internal || want.Absent || s.nodesOnly || subnet.Name == "" || len(settled) > 0 || plain {
		return netip.Prefix{}, nil
	}
	found, err := cloudapi.Read(ctx, p.api, p.api.Compute.Subnetworks.Get(subnet.Project, subnet.Location(), subnet.Name).Fields("ipCidrRange"))
	switch class := cloudapi.ClassOf(err); {
	case class == cloudapi.NotFound:
		return netip.Prefix{}, loadbalancer.Refusef(loadbalancer.ReasonInvalidService,
			"project %s has no subnetwork %s in %s: correct the subnet annotation", subnet.Project, subnet.Name, subnet.Location())
	case class == cloudapi.Forbidden:
		// The reservation, which is the first write, will tell.
		return netip.Prefix{}, nil
	case err != nil:
		return netip.Prefix{}, fmt.Errorf("read subnetwork %s: %w", subnet.Name, err)
	}
	prefix, _ := netip.ParsePrefix(found.IpCidrRange)
	return prefix, nil
}

// Own returns the Service's own resources as the view holds them.
func (s *Session) Own() model.Resources { return s.project.store.find(term{base: s.want.Base}) }
