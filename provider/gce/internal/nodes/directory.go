package nodes

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// maxAge bounds how late a deleted or stopped VM is noticed.
const maxAge = 30 * time.Second

// Directory finds the VMs of Nodes. The stock controllers ask about every Node
// every five minutes, and twice in five seconds about each that is not ready,
// so it answers them from one listing of each zone. It is safe for concurrent use.
type Directory struct {
	api          *cloudapi.Client
	cluster      gce.Config
	multiProject bool

	listing singleflight.Group

	mu       sync.Mutex
	vms      map[ID]dated[VM]
	listedAt map[scope]time.Time
	zones    dated[[]string]
}

// dated is a value with the time at which the read of it began.
type dated[T any] struct {
	value T
	at    time.Time
}

// scope is what one listing covers: the VMs of a zone whose names start alike.
type scope struct{ project, zone, prefix string }

// NewDirectory returns a Directory for the cluster's project. With
// multiProject it follows provider IDs into other projects.
func NewDirectory(api *cloudapi.Client, cluster gce.Config, multiProject bool) *Directory {
	return &Directory{
		api:          api,
		cluster:      cluster,
		multiProject: multiProject,
		vms:          map[ID]dated[VM]{},
		listedAt:     map[scope]time.Time{},
	}
}

// Fresh reads a Node's VM now. If there is none where it looked, the error
// wraps cloudprovider.InstanceNotFound.
func (d *Directory) Fresh(ctx context.Context, node *v1.Node) (VM, error) {
	candidates, err := d.candidates(ctx, node, d.cluster.MultiZone)
	if err != nil {
		return VM{}, err
	}
	for _, id := range candidates {
		began := time.Now()
		instance, err := cloudapi.Read(ctx, d.api, d.api.Compute.Instances.Get(id.Project, id.Zone, id.Name).Fields(vmFields))
		if cloudapi.ClassOf(err) == cloudapi.NotFound {
			continue
		} else if err != nil {
			return VM{}, fmt.Errorf("read VM %s: %w", id, err)
		}
		vm := newVM(id.Project, id.Zone, instance)
		d.remember(vm, began)
		return vm, nil
	}
	return VM{}, fmt.Errorf("%w: looked for %v", cloudprovider.InstanceNotFound, candidates)
}

// Recent is Fresh, except that a VM that it finds may be half a minute old.
func (d *Directory) Recent(ctx context.Context, node *v1.Node) (VM, error) {
	candidates, err := d.candidates(ctx, node, d.cluster.MultiZone)
	if err != nil {
		return VM{}, err
	}
	for _, id := range candidates {
		vm, ok := d.recall(id)
		if !ok {
			d.listAround(ctx, id)
			vm, ok = d.recall(id)
		}
		if ok {
			return vm, nil
		}
	}
	return d.Fresh(ctx, node)
}

// confirmAbsent returns nil only if a Node's VM is certainly gone. A 404 is no
// proof: it is also the answer for a wrong project or zone, where a listing fails.
func (d *Directory) confirmAbsent(ctx context.Context, node *v1.Node) error {
	if id, err := parseProviderID(node.Spec.ProviderID); err == nil && !d.multiProject && id.Project != d.cluster.Project {
		return fmt.Errorf("its provider ID names project %s, which only --enable-multi-project would search", id.Project)
	}
	if node.Spec.ProviderID == "" && d.multiProject {
		return fmt.Errorf("it has no provider ID, so it may be outside project %s", d.cluster.Project)
	}
	candidates, err := d.candidates(ctx, node, true)
	if err != nil {
		return err
	}
	for _, id := range candidates {
		found := false
		err := d.list(ctx, scope{id.Project, id.Zone, id.Name}, func(vm VM) { found = found || vm.ID == id })
		if err != nil {
			return err
		}
		if found {
			return fmt.Errorf("%s exists; if that zone belongs to the cluster, set multizone in gce.conf", id)
		}
	}
	return nil
}

// candidates returns the IDs that a Node's VM may have.
func (d *Directory) candidates(ctx context.Context, node *v1.Node, wholeRegion bool) ([]ID, error) {
	if node.Spec.ProviderID != "" {
		id, err := parseProviderID(node.Spec.ProviderID)
		if !d.multiProject {
			id.Project = d.cluster.Project
		}
		return []ID{id}, err
	}
	zones := []string{d.cluster.Zone}
	if wholeRegion {
		var err error
		if zones, err = d.regionZones(ctx); err != nil {
			return nil, err
		}
	}
	ids := make([]ID, len(zones))
	for i, zone := range zones {
		ids[i] = ID{Project: d.cluster.Project, Zone: zone, Name: VMName(node)}
	}
	return ids, nil
}

func (d *Directory) regionZones(ctx context.Context) ([]string, error) {
	d.mu.Lock()
	known := d.zones
	d.mu.Unlock()
	if recent(known.at) {
		return known.value, nil
	}
	began := time.Now()
	zones, err := d.api.Zones(ctx, d.cluster.Project, d.cluster.Region)
	if err != nil {
		return nil, fmt.Errorf("find the zones of %s: %w", d.cluster.Region, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.zones = dated[[]string]{zones, began}
	return zones, nil
}

// listAround remembers the VMs of id's zone, unless that was tried recently.
// A listing only saves reads, so its failure is not the caller's.
func (d *Directory) listAround(ctx context.Context, id ID) {
	around := scope{project: id.Project, zone: id.Zone}
	if strings.HasPrefix(id.Name, d.cluster.NodeInstancePrefix) {
		around.prefix = d.cluster.NodeInstancePrefix
	}
	_, err, _ := d.listing.Do(fmt.Sprint(around), func() (any, error) {
		began, due := d.beginListing(around)
		if !due {
			return nil, nil
		}
		return nil, d.list(ctx, around, func(vm VM) { d.remember(vm, began) })
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Reading VMs one by one")
	}
}

// beginListing reports whether a listing is due, and then drops what has expired.
func (d *Directory) beginListing(around scope) (began time.Time, due bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if recent(d.listedAt[around]) {
		return time.Time{}, false
	}
	maps.DeleteFunc(d.vms, func(_ ID, known dated[VM]) bool { return !recent(known.at) })
	maps.DeleteFunc(d.listedAt, func(_ scope, at time.Time) bool { return !recent(at) })
	d.listedAt[around] = time.Now()
	return d.listedAt[around], true
}

func (d *Directory) list(ctx context.Context, within scope, visit func(VM)) error {
	call := d.api.Compute.Instances.List(within.project, within.zone).Fields("nextPageToken", "warning", "items("+vmFields+")")
	if within.prefix != "" {
		call = call.Filter("name eq " + regexp.QuoteMeta(within.prefix) + ".*")
	}
	err := cloudapi.Pages(ctx, d.api, call, func(page *compute.InstanceList) {
		for _, instance := range page.Items {
			visit(newVM(within.project, within.zone, instance))
		}
	})
	if err != nil {
		return fmt.Errorf("list the VMs of project %s in %s: %w", within.project, within.zone, err)
	}
	return nil
}

// remember keeps the later of two reads, so that a slow listing cannot bring
// back the addresses of a VM that has since been recreated.
func (d *Directory) remember(vm VM, at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !at.Before(d.vms[vm.ID].at) {
		d.vms[vm.ID] = dated[VM]{vm, at}
	}
}

func (d *Directory) recall(id ID) (VM, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.vms[id]
	return known.value, recent(known.at)
}

func recent(at time.Time) bool { return time.Since(at) < maxAge }
