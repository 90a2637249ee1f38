package project

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// busyAfter is how long Services wait for another's write to an instance group before they plan without it.
	busyAfter = 2 * time.Second
	// failedFor outlasts the pause between two tries of the queue's.
	failedFor = 20 * time.Second
)

// ErrBusy is a step that was not taken, because its instance group has a long operation running.
var ErrBusy = errors.New("the instance group is busy")

// groupState is what is known of the instance groups besides their contents.
type groupState struct {
	mu sync.Mutex
	// lists holds the listing of each kind of group in each zone.
	lists map[model.Key]*refresh.Loader
	// busyFrom says when each write that is under way counts as long.
	busyFrom map[model.Key]time.Time
	// failed holds each zone's latest write, if it failed.
	failed map[string]failedWrite
}

type failedWrite struct {
	err error
	at  time.Time
}

// NoteGroupWrite records a lasting failure of a write in a zone, or nil for a
// success. It spares all other Services a try of their own.
func (p *Project) NoteGroupWrite(zone string, err error) {
	g := &p.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failed == nil {
		g.failed = map[string]failedWrite{}
	}
	g.failed[zone] = failedWrite{err, time.Now()}
}

// FailedGroupWrites returns, by zone, the failures that are recent.
func (p *Project) FailedGroupWrites() map[string]error {
	p.groups.mu.Lock()
	defer p.groups.mu.Unlock()
	failures := map[string]error{}
	for zone, write := range p.groups.failed {
		if write.err != nil && time.Since(write.at) < failedFor {
			failures[zone] = write.err
		}
	}
	return failures
}

// beginWrite counts a drain as long from the start.
func (g *groupState) beginWrite(key model.Key, drain bool) (end func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.busyFrom == nil {
		g.busyFrom = map[model.Key]time.Time{}
	}
	g.busyFrom[key] = time.Now().Add(busyAfter)
	if drain {
		g.busyFrom[key] = time.Now()
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.busyFrom, key)
	}
}

func (g *groupState) busy() map[model.Key]bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	busy := map[model.Key]bool{}
	for key, from := range g.busyFrom {
		if !time.Now().Before(from) {
			busy[key] = true
		}
	}
	return busy
}

// unlessBusy ends a wait for a group with ErrBusy once the group counts as busy.
// A step for a group that is busy already has no other way, and waits it out.
func (g *groupState) unlessBusy(ctx context.Context, key model.Key) (context.Context, context.CancelFunc) {
	if key.Kind != model.KindInstanceGroup || g.busy()[key] {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, busyAfter, ErrBusy)
}

func (p *Project) groupList(zone string) *refresh.Loader {
	return p.zoneList(model.KindInstanceGroup, zone)
}

func (p *Project) zoneList(kind model.Kind, zone string) *refresh.Loader {
	g, key, load := &p.groups, model.Key{Kind: kind, Zone: zone}, p.loadGroups
	if kind == model.KindEndpointGroup {
		load = p.loadEndpointGroups
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lists == nil {
		g.lists = map[model.Key]*refresh.Loader{}
	}
	if g.lists[key] == nil {
		g.lists[key] = refresh.New(func(ctx context.Context) error { return load(ctx, zone) })
	}
	return g.lists[key]
}

// unreadableZones returns the zones whose instance groups could not be listed the last time.
func (p *Project) unreadableZones() []string {
	return slices.Sorted(maps.Keys(p.zoneFailures(model.KindInstanceGroup)))
}

func (p *Project) zoneFailures(kind model.Kind) map[string]error {
	p.groups.mu.Lock()
	defer p.groups.mu.Unlock()
	failures := map[string]error{}
	for key, list := range p.groups.lists {
		if err := list.Err(); err != nil && key.Kind == kind {
			failures[key.Zone] = err
		}
	}
	return failures
}

// eachZone runs a way of loading on every zone's groups of a kind. It drops their errors, which zoneFailures has.
func (p *Project) eachZone(
	ctx context.Context, kind model.Kind, load func(context.Context, *refresh.Loader) error,
) error {
	zones, err := p.vms.Zones(ctx)
	var running sync.WaitGroup
	for _, zone := range zones {
		running.Go(func() { _ = load(ctx, p.zoneList(kind, zone)) })
	}
	running.Wait()
	return err
}

func reload(ctx context.Context, list *refresh.Loader) error { return list.Reload(ctx) }

func tryRecent(ctx context.Context, list *refresh.Loader) error {
	return list.Try(ctx, recently())
}

func tryFresh(ctx context.Context, list *refresh.Loader) error {
	return list.Try(ctx, refresh.Need{After: list.Now(), MaxAge: inventory.MaxAge})
}

func (p *Project) loadGroups(ctx context.Context, zone string) error {
	if err := p.findInheritedOperations(ctx); err != nil {
		return err
	}
	began := p.store.now()
	covered := slices.DeleteFunc(p.store.find(term{kind: model.KindInstanceGroup}).Keys(), func(key model.Key) bool {
		return key.Zone != zone
	})
	found, err := p.listGroups(apicall.WithRetryLimit(ctx, refresh.RetryLimit), zone)
	if err != nil {
		err = fmt.Errorf("list the instance groups of %s: %w", zone, err)
		klog.FromContext(ctx).Error(err, "The zone's groups are left as they are")
		return err
	}
	p.store.read(began, covered, found)
	return nil
}

// listGroups reads the cluster's instance groups in one zone, the external ones too, with their members.
func (p *Project) listGroups(ctx context.Context, zone string) (model.Resources, error) {
	api, n := p.api.Compute.InstanceGroups, newNormaliser(p.cfg)
	patterns := []string{literal(p.cfg.GroupName()) + ".*"}
	if prefix := p.cfg.ExternalGroupsPrefix; prefix != "" {
		patterns = append(patterns, literal(prefix)+".*")
	}
	groups, err := collect(ctx, p.api, api.List(p.cfg.Project, zone), groupFields, matching("name", patterns...),
		func(l *compute.InstanceGroupList) []*compute.InstanceGroup { return l.Items },
		func(g *compute.InstanceGroup) (model.Resource, error) { return n.group(zone, g), nil })
	if err != nil {
		return nil, err
	}
	for key, group := range groups {
		if p.cfg.UnmanagedGroups && !p.cfg.IsExternalGroup(key.Name) {
			continue
		}
		var links []string
		all := &compute.InstanceGroupsListInstancesRequest{InstanceState: "ALL"}
		call := api.ListInstances(p.cfg.Project, zone, key.Name, all).Fields(listMask("instance"))
		err := cloudapi.Pages(ctx, p.api, call, func(page *compute.InstanceGroupsListInstances) {
			for _, member := range page.Items {
				links = append(links, member.Instance)
			}
		})
		if cloudapi.ClassOf(err) == cloudapi.NotFound {
			delete(groups, key)
			continue
		}
		if err != nil {
			return nil, err
		}
		members, err := n.memberSet(links)
		if err != nil {
			return nil, fmt.Errorf("instance group %s: %w", key, err)
		}
		groups[key] = model.WithMembers(group, members)
	}
	return groups, nil
}

// UsersOf returns the backend services that use a group for a Service that exists.
// An orphan's is never given a new zone's group, and so must not hold up a drain.
func (p *Project) UsersOf(group model.Key) []model.BackendService {
	return model.All(p.store.find(term{uses: group}), func(backend model.BackendService) bool {
		service := p.cluster.Service(model.OwnerOf(backend).Service)
		return p.isShared(backend.Key()) || service != nil && model.BaseOf(service.UID) == backend.Key().Base()
	})
}
