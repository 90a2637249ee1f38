package allocator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// allocator guards the allocations with a lock, and keeps the refused Services to retry them.
type allocator struct {
	client     kubernetes.Interface
	poolConfig func() poolConfig
	pools      func() []config.Pool
	gauges     gauges
	// onAssigned is called when a refused Service gets its assignment on a retry.
	onAssigned func(*v1.Service)

	mu          sync.Mutex
	allocations *allocations
	waiting     map[types.UID]*v1.Service
	contests    map[types.UID]contest
}

// ensureLoaded loads the existing assignments on first use. It lists from the API server,
// because an informer could start from a replica that lacks the previous leader's last writes.
func (a *allocator) ensureLoaded(ctx context.Context) error {
	if a.allocations != nil {
		return nil
	}
	list, err := a.client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("load the existing assignments: %w", err)
	}
	var services []*v1.Service
	for i := range list.Items {
		services = append(services, &list.Items[i])
	}
	pc := a.poolConfig()
	a.allocations, a.waiting = loadAllocations(pc, services), map[types.UID]*v1.Service{}
	a.contests = map[types.UID]contest{}
	for _, service := range services {
		_, has := a.allocations.byService[service.UID]
		if !has && pc.cfg.Services.Wants(service) && wasRefused(service) {
			a.waiting[service.UID] = service
		}
	}
	a.assignWaiting()
	return nil
}

// decide reads a Service's request, and assigns it. The notices are of settings that have no effect.
func (as *allocations) decide(pc poolConfig, service *v1.Service) ([]loadbalancer.Notice, error) {
	as.advance(pc, service.UID)
	r, err := requestOf(service)
	if err == nil {
		r, err = as.honourForeign(pc, r)
	}
	if err == nil {
		err = as.assign(pc, r)
	}
	return r.notices, err
}

// assign returns the Service's assignment. With a refusal it returns the previous assignment.
func (a *allocator) assign(
	ctx context.Context, service *v1.Service,
) (record.Assignment, []loadbalancer.Notice, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.ensureLoaded(ctx); err != nil {
		return record.Assignment{}, nil, err
	}
	pc := a.poolConfig()
	before, known := a.allocations.byService[service.UID]
	if !known {
		// A Service that arrives with a status, as from a backup, keeps it if it can.
		a.allocations.load(pc, service, false)
	}
	a.allocations.dropNodeIPs(pc, service.UID)
	delete(a.waiting, service.UID)
	contested := a.yield(pc, service)
	notices, refusal := a.allocations.decide(pc, service)
	if contested {
		refusal = contestedRefusal(service)
	} else if refusal != nil {
		a.waiting[service.UID] = service
	}
	after := a.allocations.byService[service.UID]
	if known && (!slices.Equal(before.Ports, after.Ports) || before.sharingKey != after.sharingKey) {
		a.assignWaiting()
	}
	a.updateMetrics()
	after.Class = ptr.Deref(service.Spec.LoadBalancerClass, "")
	return after.Assignment, notices, refusal
}

// published frees a Service's former addresses and router ID, once its status no longer shows them.
func (a *allocator) published(uid types.UID, shown record.Assignment) {
	a.mu.Lock()
	defer a.mu.Unlock()
	alloc := a.allocations.byService[uid]
	if len(alloc.former) > 0 && slices.Equal(alloc.Addresses, shown.Addresses) && alloc.RouterID == shown.RouterID {
		alloc.former = nil
		a.allocations.put(uid, alloc)
		a.assignWaiting()
	}
}

func (a *allocator) release(uid types.UID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.allocations == nil {
		return
	}
	delete(a.waiting, uid)
	delete(a.contests, uid)
	a.allocations.put(uid, allocation{})
	a.assignWaiting()
}

// poolsChanged retries the refused Services after a change of the pools, or of what else uses their addresses.
func (a *allocator) poolsChanged() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.allocations != nil {
		a.gauges.size.Reset()
		a.gauges.used.Reset()
		a.assignWaiting()
	}
}

// assignWaiting retries the refused Services, oldest first. Callers run it before they
// unlock, so that a new Service cannot take an address that an older one is waiting for.
func (a *allocator) assignWaiting() {
	if len(a.waiting) > 0 {
		pc := a.poolConfig()
		for _, service := range slices.SortedFunc(maps.Values(a.waiting), byAge) {
			if _, err := a.allocations.decide(pc, service); err == nil {
				delete(a.waiting, service.UID)
				a.onAssigned(service)
			}
		}
	}
	a.updateMetrics()
}

func (a *allocator) updateMetrics() {
	a.gauges.set(UsageOf(a.pools(), maps.Keys(a.allocations.byAddress)), len(a.waiting))
}
