// Package project is all the I/O of a GCE balancer: one shared view of the
// project, kept current by our own writes, and the execution of steps.
package project

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// directReaders is how many new Services may read for themselves at once
// while a slow listing is under way.
const directReaders = 4

// Cluster answers from the current Kubernetes objects, without I/O.
type Cluster interface {
	// Nodes returns the nodes that should get traffic.
	Nodes() []*v1.Node
	// Service returns the Service with that "namespace/name", or nil.
	Service(key string) *v1.Service
	// ServicesOn returns the Services that name or publish an IP.
	ServicesOn(ip netip.Addr) []*v1.Service
}

// Project is safe for concurrent use by different Services.
type Project struct {
	cfg     model.Config
	api     *cloudapi.Client
	cluster Cluster

	store     *store
	resources reloader
	direct    chan struct{}
	zones     atomic.Pointer[[]string]
	zoneList  reloader
	vms       atomic.Pointer[vmListing]
	vmList    reloader
	shared    *sharing
	manual    manualChanges

	mu sync.Mutex
	// doubted holds the Services whose resources the view may have wrong.
	doubted map[model.Base]bool
}

// New returns a Project. It reads nothing until it is asked.
func New(cfg model.Config, api *cloudapi.Client, cluster Cluster) *Project {
	p := &Project{
		cfg: cfg, api: api, cluster: cluster, store: newStore(cfg), shared: newSharing(),
		direct: make(chan struct{}, directReaders), doubted: map[model.Base]bool{},
	}
	p.resources.clock, p.resources.load = p.store.now, p.loadResources
	p.zoneList.clock, p.zoneList.load = p.store.now, p.loadZones
	p.vmList.clock, p.vmList.load = p.store.now, p.loadVMs
	return p
}

// Reload lists everything anew.
func (p *Project) Reload(ctx context.Context) error {
	now := p.store.now()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.resources.ensure(ctx, now) })
	group.Go(func() error { return p.vmList.ensure(ctx, now) })
	return group.Wait()
}

// Doubt makes the Service's next look a fresh one, after any operation on its
// resources has ended.
func (p *Project) Doubt(base model.Base) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doubted[base] = true
}

func (p *Project) takeDoubt(base model.Base) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	doubted := p.doubted[base]
	delete(p.doubted, base)
	return doubted
}

func (p *Project) loadResources(ctx context.Context, began tick) error {
	previous := p.resources.latest.Load()
	if previous == nil {
		// The previous process may have left operations running.
		err := p.awaitOperations(ctx, func(base model.Base) bool { p.Doubt(base); return false })
		if err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range listedKinds() {
		group.Go(func() error {
			// Anyone's firewall or check is of no concern, but anyone's address,
			// rule, pool or backend service may share something with ours.
			if kind == model.KindFirewall || kind == model.KindCheck || kind == model.KindLegacyCheck {
				return p.readNamed(ctx, began, kind, model.BasePattern, p.store.keysOfKind(kind))
			}
			covered := p.store.keysOfKind(kind)
			found, err := p.list(ctx, kind, "")
			if err == nil {
				p.store.read(began, covered, found)
			}
			return err
		})
	}
	group.Go(func() error { return p.readGroups(ctx) })
	if err := group.Wait(); err != nil {
		return fmt.Errorf("list the project: %w", err)
	}
	if previous != nil {
		p.store.forgetDeleted(previous.tick)
	}
	return nil
}

// readNamed reads the shared resources of one kind, and those whose Base
// matches the pattern.
func (p *Project) readNamed(ctx context.Context, began tick, kind model.Kind, basePattern string, covered []model.Key) error {
	patterns, shared := []string{"(k8s-|k8s-fw-)?" + basePattern + "(-.*)?"}, ofKind(p.cfg.SharedKeys(), kind)
	for _, key := range shared {
		patterns = append(patterns, literal(key.Name))
	}
	found, err := p.list(ctx, kind, matching("name", patterns...))
	if err != nil {
		return err
	}
	if kind == model.KindFirewall {
		maps.DeleteFunc(found, func(key model.Key, _ model.Resource) bool { return key.Base() == "" && !slices.Contains(shared, key) })
	}
	p.store.read(began, slices.Concat(covered, shared), found)
	return nil
}

func ofKind(keys []model.Key, kind model.Kind) []model.Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key model.Key) bool { return key.Kind != kind })
}

func (p *Project) readGroups(ctx context.Context) error {
	zones, err := p.managedZones(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, zone := range zones {
		group.Go(func() error { return p.readGroupsIn(ctx, zone) })
	}
	return group.Wait()
}

func (p *Project) readGroupsIn(ctx context.Context, zone string) error {
	began := p.store.now()
	covered := slices.DeleteFunc(p.store.find(term{kind: model.KindGroup}).Keys(), func(key model.Key) bool { return key.Zone != zone })
	found, err := p.listGroups(ctx, zone)
	if err == nil {
		p.store.read(began, covered, found)
	}
	return err
}
