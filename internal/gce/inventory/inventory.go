// Package inventory knows the VMs behind Nodes, for every controller in the
// process. It lists them zone by zone, so that one zone's failure hides no other's VMs.
package inventory

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// recentAge bounds how late the node controllers notice a deleted or stopped VM.
	recentAge = 30 * time.Second
	// MaxAge bounds how old a listing may be and still show that no balancer differs.
	MaxAge = 2 * time.Minute
)

// Inventory is safe for concurrent use.
type Inventory struct {
	api          *cloudapi.Client
	cfg          model.Config
	multiProject bool
	zoneList     *refresh.Loader

	mu       sync.Mutex
	zones    []string
	listings map[scope]*refresh.Loader
	vms      map[ID]datedVM
	// version changes with every listing that succeeds.
	version uint64
	survey  *Survey
}

// datedVM has the time at which the read of it began.
type datedVM struct {
	VM
	at time.Time
}

// scope is what one listing covers: the VMs of a zone whose names start alike.
type scope struct{ project, zone, prefix string }

// New returns an Inventory for the cluster's project. With multiProject, the
// node controllers follow provider IDs into other projects.
func New(api *cloudapi.Client, cfg model.Config, multiProject bool) *Inventory {
	inv := &Inventory{
		api: api, cfg: cfg, multiProject: multiProject, listings: map[scope]*refresh.Loader{}, vms: map[ID]datedVM{},
	}
	inv.zoneList = refresh.New(inv.loadZones)
	return inv
}

// Fresh reads a Node's VM now. If there is none where it looked, the error
// wraps cloudprovider.InstanceNotFound.
func (inv *Inventory) Fresh(ctx context.Context, node *v1.Node) (VM, error) {
	candidates, err := inv.candidates(ctx, node, inv.cfg.MultiZone)
	if err != nil {
		return VM{}, err
	}
	var failure error
	for _, id := range candidates {
		began, call := time.Now(), inv.api.Compute.Instances.Get(id.Project, id.Zone, id.Name).Fields(vmFields)
		instance, err := cloudapi.Read(apicall.WithRetryLimit(ctx, refresh.RetryLimit), inv.api, call)
		if err == nil {
			vm := newVM(id.Project, id.Zone, instance)
			inv.mu.Lock()
			defer inv.mu.Unlock()
			inv.remember(vm, began)
			return vm, nil
		}
		if cloudapi.ClassOf(err) != cloudapi.NotFound {
			// A Node without a provider ID may be in one of the other zones.
			failure = fmt.Errorf("read VM %s: %w", id, err)
		}
	}
	if failure != nil {
		return VM{}, failure
	}
	return VM{}, fmt.Errorf("%w: looked for %v", cloudprovider.InstanceNotFound, candidates)
}

// Recent is Fresh, except that a VM that it finds may be half a minute old. The stock
// controllers ask about every Node every five minutes, which thus costs one listing a zone.
func (inv *Inventory) Recent(ctx context.Context, node *v1.Node) (VM, error) {
	candidates, err := inv.candidates(ctx, node, inv.cfg.MultiZone)
	if err != nil {
		return VM{}, err
	}
	for _, id := range candidates {
		vm, ok := inv.recall(id)
		if !ok {
			// A listing only saves reads, so its failure is not the caller's.
			_ = inv.listing(inv.scopeOf(id)).Try(ctx, refresh.Need{MaxAge: recentAge})
			vm, ok = inv.recall(id)
		}
		if ok {
			return vm, nil
		}
	}
	return inv.Fresh(ctx, node)
}

// ConfirmAbsent returns nil only if a Node's VM is certainly gone. A 404 is no
// proof: it is also the answer for a wrong project or zone, where a listing fails.
func (inv *Inventory) ConfirmAbsent(ctx context.Context, node *v1.Node) error {
	id, err := parseProviderID(node.Spec.ProviderID)
	if err == nil && !inv.multiProject && id.Project != inv.cfg.Project {
		return fmt.Errorf("its provider ID names project %s, which only --enable-multi-project would search",
			id.Project)
	}
	if node.Spec.ProviderID == "" && inv.multiProject {
		return fmt.Errorf("it has no provider ID, so it may be outside project %s", inv.cfg.Project)
	}
	candidates, err := inv.candidates(ctx, node, true)
	if err != nil {
		return err
	}
	for _, id := range candidates {
		vms, err := inv.list(ctx, scope{id.Project, id.Zone, id.Name})
		if err != nil {
			return err
		}
		if _, found := vms[id]; found {
			return fmt.Errorf("%s exists; if that zone belongs to the cluster, set multizone in gce.conf", id)
		}
	}
	return nil
}

func (inv *Inventory) candidates(ctx context.Context, node *v1.Node, wholeRegion bool) ([]ID, error) {
	zones := []string{inv.cfg.Zone}
	if wholeRegion && node.Spec.ProviderID == "" {
		var err error
		zones, err = inv.regionZones(ctx)
		if err != nil {
			return nil, err
		}
	}
	return inv.candidatesIn(zones, node)
}

// candidatesIn returns the IDs that a Node's VM may have: its provider ID, or else its name in each zone.
func (inv *Inventory) candidatesIn(zones []string, node *v1.Node) ([]ID, error) {
	if node.Spec.ProviderID != "" {
		id, err := parseProviderID(node.Spec.ProviderID)
		if !inv.multiProject {
			id.Project = inv.cfg.Project
		}
		return []ID{id}, err
	}
	ids := make([]ID, len(zones))
	for i, zone := range zones {
		ids[i] = ID{Project: inv.cfg.Project, Zone: zone, Name: VMName(node)}
	}
	return ids, nil
}

// Zones returns the zones in which balancers may have members.
func (inv *Inventory) Zones(ctx context.Context) ([]string, error) {
	if !inv.cfg.MultiZone {
		return []string{inv.cfg.Zone}, nil
	}
	return inv.regionZones(ctx)
}

// regionZones falls back on the last answer, since zones come and go rarely.
func (inv *Inventory) regionZones(ctx context.Context) ([]string, error) {
	need := refresh.Need{MaxAge: MaxAge}
	if !inv.zoneList.Loaded().IsZero() {
		_ = inv.zoneList.Try(ctx, need)
	} else if err := inv.zoneList.Ensure(ctx, need); err != nil {
		return nil, err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.zones, nil
}

func (inv *Inventory) loadZones(ctx context.Context) error {
	zones, err := inv.api.Zones(ctx, inv.cfg.Project, inv.cfg.Region)
	if err != nil {
		return fmt.Errorf("find the zones of %s: %w", inv.cfg.Region, err)
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.zones = zones
	return nil
}

func (inv *Inventory) scopeOf(id ID) scope {
	within := scope{project: id.Project, zone: id.Zone}
	if strings.HasPrefix(id.Name, inv.cfg.NodeInstancePrefix) {
		within.prefix = inv.cfg.NodeInstancePrefix
	}
	return within
}

func (inv *Inventory) listing(within scope) *refresh.Loader {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.listingLocked(within)
}

func (inv *Inventory) listingLocked(within scope) *refresh.Loader {
	if inv.listings[within] == nil {
		inv.listings[within] = refresh.New(func(ctx context.Context) error { return inv.load(ctx, within) })
	}
	return inv.listings[within]
}

func (inv *Inventory) load(ctx context.Context, within scope) error {
	began := time.Now()
	vms, err := inv.list(apicall.WithRetryLimit(ctx, refresh.RetryLimit), within)
	if err != nil {
		klog.FromContext(ctx).Error(err, "The zone's nodes are left as they are")
		return err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.version++
	maps.DeleteFunc(inv.vms, func(id ID, known datedVM) bool {
		return inv.scopeOf(id) == within && !known.at.After(began)
	})
	for _, vm := range vms {
		inv.remember(vm, began)
	}
	return nil
}

func (inv *Inventory) list(ctx context.Context, within scope) (map[ID]VM, error) {
	call := inv.api.Compute.Instances.List(within.project, within.zone).
		Fields("nextPageToken", "warning", "items("+vmFields+")")
	if within.prefix != "" {
		call = call.Filter("name eq " + regexp.QuoteMeta(within.prefix) + ".*")
	}
	vms := map[ID]VM{}
	err := cloudapi.Pages(ctx, inv.api, call, func(page *compute.InstanceList) {
		for _, instance := range page.Items {
			vm := newVM(within.project, within.zone, instance)
			vms[vm.ID] = vm
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list the VMs of project %s in %s: %w", within.project, within.zone, err)
	}
	return vms, nil
}

// remember keeps the later of two reads, so that a slow listing cannot bring
// back the addresses of a VM that has since been recreated. It needs the lock.
func (inv *Inventory) remember(vm VM, at time.Time) {
	if !at.Before(inv.vms[vm.ID].at) {
		inv.vms[vm.ID] = datedVM{vm, at}
	}
}

func (inv *Inventory) recall(id ID) (VM, bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	known := inv.vms[id]
	return known.VM, time.Since(known.at) < recentAge
}
