package project

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/refresh"
)

// drains tracks the detaches that are under way. Such an operation can last
// as long as the draining, and the Service's next pod must not wait for that.
type drains struct {
	mu      sync.Mutex
	running map[model.Key][]drain
	// failed holds the groups whose last detach has left its VMs in place.
	failed map[model.Key]bool
}

type drain struct {
	operation string
	// vms is empty for an earlier process's detach.
	vms []model.VM
}

func newDrains() *drains {
	return &drains{running: map[model.Key][]drain{}, failed: map[model.Key]bool{}}
}

func (d *drains) add(group model.Key, next drain) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.ContainsFunc(d.running[group], func(known drain) bool { return known.operation == next.operation }) {
		d.running[group] = append(d.running[group], next)
	}
}

// detach returns once the write is accepted. After a failure it waits instead, so that the Service hears the cause.
func (d *drains) detach(ctx context.Context, group model.Key, vms []model.VM, write func(context.Context) error) error {
	d.mu.Lock()
	failed := d.failed[group]
	d.mu.Unlock()
	if !failed {
		return write(apicall.WithHandOver(ctx, func(operation string) { d.add(group, drain{operation, vms}) }))
	}
	err := write(ctx)
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.failed, group)
	}
	return err
}

func (d *drains) oldest(group model.Key) (drain, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.running[group]) == 0 {
		return drain{}, false
	}
	return d.running[group][0], true
}

func (d *drains) end(group model.Key, ended drain, failed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running[group] = slices.DeleteFunc(d.running[group], func(known drain) bool {
		return known.operation == ended.operation
	})
	if len(d.running[group]) == 0 {
		delete(d.running, group)
	}
	if failed {
		d.failed[group] = true
	}
}

// in returns the VMs that are being detached from each of the groups.
func (d *drains) in(groups []model.Key) map[model.Key][]model.VM {
	d.mu.Lock()
	defer d.mu.Unlock()
	found := map[model.Key][]model.VM{}
	for _, group := range groups {
		for _, running := range d.running[group] {
			found[group] = model.Set(found[group], running.vms)
		}
	}
	return found
}

// DrainingGroups returns the endpoint groups that have a detach under way.
func (p *Project) DrainingGroups() []model.Key {
	p.drains.mu.Lock()
	defer p.drains.mu.Unlock()
	return slices.Collect(maps.Keys(p.drains.running))
}

// AwaitDrain waits for a group's oldest detach and reads what it has done. It reports whether others are left.
func (p *Project) AwaitDrain(ctx context.Context, group model.Key) (more bool, err error) {
	oldest, found := p.drains.oldest(group)
	if !found {
		return false, nil
	}
	err = p.api.Await(apicall.WithRetryLimit(ctx, refresh.RetryLimit), &compute.Operation{SelfLink: oldest.operation})
	if err == nil {
		err = p.readEndpoints(ctx, group)
	}
	if ctx.Err() != nil {
		return true, fmt.Errorf("wait for endpoint group %s to drain: %w", group, context.Cause(ctx))
	}
	if err != nil {
		klog.FromContext(ctx).Info("Going on without the end of a detach", "group", group, "err", err)
	}
	p.drains.end(group, oldest, len(model.Common(model.MembersOf(p.store.get(group)), oldest.vms)) > 0)
	_, more = p.drains.oldest(group)
	return more, nil
}
