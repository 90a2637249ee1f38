// Package project is all the I/O of a GCE balancer: one shared view of the
// project, kept current by our own writes, and the execution of steps.
package project

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/keylock"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// directReaders is how many new Services may read for themselves at once
	// while a slow listing is under way.
	directReaders = 4
	// backgroundReaders is how many background rounds may read their own resources
	// at once. Any more share one listing of the project, which takes fewer calls.
	backgroundReaders = 8
)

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
	vms     *inventory.Inventory

	store *store
	// resources lists everything that is not zonal.
	resources          *refresh.Loader
	direct, background chan struct{}
	nodes              nodeCache
	groups             groupState
	rejected           rejections
	operations         operations
	writes             keylock.Locks[model.Key]
	shared             *sharing
	drains             *drains
	manual             manualChanges
	// groupsInUse says that this process has planned for a Service on endpoint groups.
	groupsInUse atomic.Bool

	mu sync.Mutex
	// invalid holds the Services whose resources the view may have wrong.
	invalid map[model.Base]bool
	// listedAt is the store's tick at the start of the latest listing that succeeded.
	listedAt tick
	// checksDenied is why the regional checks could not be listed the last time, if the role forbids it.
	checksDenied error
	refusedMoves map[model.Base]time.Time
}

// New returns a Project. It reads nothing until it is asked.
func New(cfg model.Config, api *cloudapi.Client, vms *inventory.Inventory, cluster Cluster) *Project {
	p := &Project{
		cfg: cfg, api: api, vms: vms, cluster: cluster, store: newStore(cfg), shared: newSharing(),
		direct: make(chan struct{}, directReaders), background: make(chan struct{}, backgroundReaders),
		invalid: map[model.Base]bool{}, drains: newDrains(), refusedMoves: map[model.Base]time.Time{},
	}
	p.resources = refresh.New(p.loadResources)
	p.operations.inherited = refresh.New(p.loadInheritedOperations)
	return p
}

func recently() refresh.Need { return refresh.Need{MaxAge: inventory.MaxAge} }

// Reload lists everything anew. A zone that fails is no error: its members are left as they are.
func (p *Project) Reload(ctx context.Context) error {
	survey, err := p.vms.Survey(ctx, p.cluster.Nodes())
	if err != nil {
		return err
	}
	var zonal sync.WaitGroup
	defer zonal.Wait()
	zonal.Go(func() { survey.Reload(ctx) })
	zonal.Go(func() { _ = p.eachZone(ctx, model.KindInstanceGroup, reload) }) // Survey has read the zones.
	if err := p.ReloadResources(ctx); err != nil {
		return err
	}
	p.reloadEndpointGroups(ctx)
	return nil
}

// ReloadResources lists anew everything that is not zonal.
func (p *Project) ReloadResources(ctx context.Context) error {
	return p.resources.Ensure(ctx, refresh.Need{After: p.resources.Now(), MaxAge: inventory.MaxAge})
}

// Invalidate makes the Service's next look a fresh one.
func (p *Project) Invalidate(base model.Base) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.invalid[base] = true
}

func (p *Project) takeInvalid(base model.Base) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	invalid := p.invalid[base]
	delete(p.invalid, base)
	return invalid
}

func (p *Project) loadResources(ctx context.Context) error {
	if err := p.findInheritedOperations(ctx); err != nil {
		return err
	}
	began := p.store.now()
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range listedKinds() {
		covered := p.store.keysOfKind(kind)
		if kind == model.KindRegionHealthCheck && len(covered) == 0 && p.hasOnlyClassicBalancers() {
			continue
		}
		group.Go(func() error {
			if p.apiOf(kind).listByName {
				return p.read(ctx, kind, p.namesFilter(kind, model.BasePattern), covered)
			}
			return p.read(ctx, kind, "", covered)
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("list the project: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.store.forgetDeleted(p.listedAt)
	p.listedAt = began
	return nil
}

// namesFilter matches the shared resources of one kind, and those whose Base matches a pattern.
func (p *Project) namesFilter(kind model.Kind, basePatterns ...string) string {
	var patterns []string
	for _, base := range basePatterns {
		patterns = append(patterns, "(k8s-|k8s-fw-)?"+base+"(-.*)?")
	}
	for _, key := range ofKind(p.cfg.SharedKeys(), kind) {
		patterns = append(patterns, literal(key.Name))
	}
	return matching("name", patterns...)
}

// read lists resources into the store. Of the covered keys, those that it does not find are gone.
func (p *Project) read(ctx context.Context, kind model.Kind, filter string, covered []model.Key) error {
	switch kind {
	case model.KindFirewall:
		return p.readFirewalls(ctx, filter, covered)
	case model.KindRegionHealthCheck:
		return p.readRegionalChecks(ctx, filter, covered)
	default:
		return p.readInto(ctx, kind, filter, covered)
	}
}

func (p *Project) readInto(ctx context.Context, kind model.Kind, filter string, covered []model.Key) error {
	began := p.store.now()
	found, err := p.apiOf(kind).list(ctx, filter)
	if err == nil {
		p.store.read(began, covered, found)
	}
	return err
}

// readOne reads a single resource into the store.
func (p *Project) readOne(ctx context.Context, key model.Key) error {
	get := p.apiOf(key.Kind).get
	switch {
	case key.Kind == model.KindInstanceGroup:
		return p.groupList(key.Zone).Reload(ctx)
	case key.Kind == model.KindEndpointGroup:
		return p.readEndpoints(ctx, key)
	case get == nil:
		return p.read(ctx, key.Kind, matching("name", literal(key.Name)), []model.Key{key})
	}
	began := p.store.now()
	resource, err := get(ctx, key.Name)
	if err == nil {
		p.store.read(began, []model.Key{key}, model.Resources{key: resource})
	}
	return err
}

func ofKind(keys []model.Key, kind model.Kind) []model.Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key model.Key) bool { return key.Kind != kind })
}

func (p *Project) isShared(key model.Key) bool {
	if key.Kind == model.KindInstanceGroup {
		return p.cfg.IsClusterGroup(key.Name)
	}
	return key.Base() == "" && slices.Contains(p.cfg.SharedKeys(), key)
}
