package project

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	listOperationsTimeout = 15 * time.Second
	// uncertainFor is how long an insert whose outcome is unknown may yet make a resource appear.
	uncertainFor = 10 * time.Minute
	// confirmPatience bounds the reads that stand in for an operation which cannot be waited for.
	confirmPatience = time.Minute
)

// operations tracks the operations that no step is waiting for. A list does not
// show what such an operation is about to do, so a deletion could miss a resource for good.
//
// Listing operations is costly, since GCE keeps finished ones for two weeks. So they
// are listed once at the start, and again only for a deletion after an uncertain insert.
type operations struct {
	inherited *refresh.Loader

	mu        sync.Mutex
	running   map[model.Key]*compute.Operation
	uncertain map[model.Base]time.Time
}

func (o *operations) noteFailure(action model.Action, err error) {
	mayHaveArrived := errors.Is(err, cloudapi.ErrUnconfirmed) || cloudapi.ClassOf(err) == cloudapi.Transient
	if action.Op != model.Insert || !mayHaveArrived {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.uncertain == nil {
		o.uncertain = map[model.Base]time.Time{}
	}
	maps.DeleteFunc(o.uncertain, func(_ model.Base, at time.Time) bool { return time.Since(at) > uncertainFor })
	o.uncertain[action.Resource.Key().Base()] = time.Now()
}

func (o *operations) takeUncertain(base model.Base) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	at := o.uncertain[base]
	delete(o.uncertain, base)
	return time.Since(at) <= uncertainFor
}

func (o *operations) matching(match func(model.Key) bool) map[model.Key]*compute.Operation {
	o.mu.Lock()
	defer o.mu.Unlock()
	found := maps.Clone(o.running)
	maps.DeleteFunc(found, func(key model.Key, _ *compute.Operation) bool { return !match(key) })
	return found
}

// deletions returns the resources that an earlier process is deleting.
func (o *operations) deletions() []model.Key {
	found := o.matching(func(model.Key) bool { return true })
	maps.DeleteFunc(found, func(_ model.Key, op *compute.Operation) bool { return op.OperationType != "delete" })
	return slices.Collect(maps.Keys(found))
}

// InheritedGroups returns the instance groups on which an earlier process has left an operation running.
func (p *Project) InheritedGroups() []model.Key {
	found := p.operations.matching(func(key model.Key) bool { return key.Kind == model.KindInstanceGroup })
	return slices.Collect(maps.Keys(found))
}

func (p *Project) findInheritedOperations(ctx context.Context) error {
	return p.operations.inherited.Ensure(ctx, refresh.Need{MaxAge: math.MaxInt64})
}

func (p *Project) loadInheritedOperations(ctx context.Context) error {
	return p.findOperations(ctx, func(key model.Key) bool { return p.isShared(key) || key.Base() != "" })
}

// findOperations fails only with its context. A missing permission or a failing zone must not stop all work.
func (p *Project) findOperations(ctx context.Context, match func(model.Key) bool) error {
	listCtx, cancel := context.WithTimeout(apicall.WithRetryLimit(ctx, refresh.RetryLimit), listOperationsTimeout)
	defer cancel()
	for _, project := range model.Set([]string{p.cfg.Project, p.cfg.Network.Project}) {
		call := p.api.Compute.GlobalOperations.AggregatedList(project).Filter("status ne DONE")
		// Pages would refuse a list that lacks one zone, and the other zones' operations are still worth knowing.
		for {
			page, err := cloudapi.Read(listCtx, p.api, call)
			if err != nil {
				klog.FromContext(ctx).
					Info("Going on without the list of running operations", "project", project, "err", err)
				break
			}
			p.rememberOperations(page, match)
			if page.NextPageToken == "" {
				break
			}
			call = call.PageToken(page.NextPageToken)
		}
	}
	return context.Cause(ctx)
}

func (p *Project) rememberOperations(page *compute.OperationAggregatedList, match func(model.Key) bool) {
	o := &p.operations
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running == nil {
		o.running = map[model.Key]*compute.Operation{}
	}
	for _, scope := range page.Items {
		for _, op := range scope.Operations {
			link, _ := cloudapi.ParseLink(op.TargetLink)
			switch key := p.cfg.KeyOf(link); {
			case !match(key):
			case key.Kind == model.KindEndpointGroup && strings.Contains(strings.ToLower(op.OperationType), "detach"):
				p.drains.add(key, drain{operation: op.SelfLink})
			default:
				o.running[key] = op
			}
		}
	}
}

// awaitInherited waits for the matching operations, and reads what they have done. It reports whether there were any.
func (p *Project) awaitInherited(ctx context.Context, match func(model.Key) bool) (bool, error) {
	found := p.operations.matching(match)
	for key, op := range found {
		waitCtx := ctx
		if key.Zone != "" {
			waitCtx = apicall.WithRetryLimit(ctx, refresh.RetryLimit)
		}
		if err := p.api.Await(waitCtx, op); ctx.Err() != nil {
			return true, fmt.Errorf("wait for a running operation on %s %s: %w", key.Kind, key, context.Cause(ctx))
		} else if err != nil {
			klog.FromContext(ctx).Info("Going on without the end of an operation", "resource", key, "err", err)
		}
		// A zone that fails is left alone by the plan.
		if err := p.readOne(ctx, key); err != nil && key.Zone == "" {
			return true, fmt.Errorf("read %s %s: %w", key.Kind, key, err)
		}
		p.operations.mu.Lock()
		delete(p.operations.running, key)
		p.operations.mu.Unlock()
	}
	return len(found) > 0, nil
}

// confirmByReading watches for a firewall write to take effect. The usual role
// on a Shared VPC's host project allows the write, but not the wait for its operation.
func (p *Project) confirmByReading(ctx context.Context, action model.Action) bool {
	key := action.Resource.Key()
	if key.Kind != model.KindFirewall || !p.cfg.SharedVPC() {
		return false
	}
	deadline := time.Now().Add(confirmPatience)
	for delay := time.Second; time.Now().Before(deadline); delay += time.Second {
		if sleep.OrErr(ctx, delay) != nil || p.readOne(ctx, key) != nil {
			return false
		}
		if probe := action; !stillNeeded(&probe, p.store.get(key)) {
			return true
		}
	}
	return false
}
