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

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// A desk serialises the use of the book, and keeps the queue of refused Services.
type desk struct {
	client kubernetes.Interface
	offer  func() offer
	pools  func() []config.Pool
	gauges gauges
	// granted hears of a waiting Service that now has its assignment.
	granted func(*v1.Service)

	mu      sync.Mutex
	book    *book
	waiting map[types.UID]*v1.Service
}

// open loads every existing assignment, from the API server itself: an
// informer could start from a replica that lags behind the last leader.
func (d *desk) open(ctx context.Context) error {
	if d.book != nil {
		return nil
	}
	list, err := d.client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("load the existing assignments: %w", err)
	}
	var services []*v1.Service
	for i := range list.Items {
		services = append(services, &list.Items[i])
	}
	d.book, d.waiting = loadBook(d.offer(), services), map[types.UID]*v1.Service{}
	for _, service := range services {
		if _, has := d.book.holdings[service.UID]; !has && loadbalancer.WantedBy(service) && wasRefused(service) {
			d.waiting[service.UID] = service
		}
	}
	d.serveWaiting()
	return nil
}

// assign returns what the Service has now. With a refusal that is what it had.
func (d *desk) assign(ctx context.Context, service *v1.Service, r request, refusal error) (record.Assignment, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.open(ctx); err != nil {
		return record.Assignment{}, err
	}
	o := d.offer()
	before, known := d.book.holdings[r.uid]
	if !known {
		// A Service that arrives with a status, as from a backup, keeps it if it can.
		d.book.load(o, service, false)
	}
	d.book.dropNodeIPs(o, r.uid)
	delete(d.waiting, r.uid)
	if refusal == nil {
		refusal = d.book.assign(o, r)
	}
	if refusal != nil {
		d.waiting[r.uid] = service
	}
	after := d.book.holdings[r.uid]
	if known && (!slices.Equal(before.Ports, after.Ports) || before.sharingKey != after.sharingKey) {
		d.serveWaiting()
	}
	d.measure()
	return after.Assignment, refusal
}

// published frees what a Service has left, once its status no longer shows it.
func (d *desk) published(uid types.UID, shown record.Assignment) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h := d.book.holdings[uid]; len(h.former) > 0 && slices.Equal(h.Addresses, shown.Addresses) && h.RouterID == shown.RouterID {
		h.former = nil
		d.book.put(uid, h)
		d.serveWaiting()
	}
}

func (d *desk) release(uid types.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.book == nil {
		return
	}
	delete(d.waiting, uid)
	d.book.put(uid, holding{})
	d.serveWaiting()
}

// reconsider follows a change of the pools, or of what else uses their addresses.
func (d *desk) reconsider() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.book != nil {
		d.gauges.size.Reset()
		d.gauges.used.Reset()
		d.serveWaiting()
	}
}

// serveWaiting goes through the refused Services, oldest first. It runs before
// the lock is given up, so that no newcomer gets what they were waiting for.
func (d *desk) serveWaiting() {
	if len(d.waiting) > 0 {
		o := d.offer()
		for _, service := range slices.SortedFunc(maps.Values(d.waiting), byAge) {
			if r, err := requestOf(service); err == nil && d.book.assign(o, r) == nil {
				delete(d.waiting, service.UID)
				d.granted(service)
			}
		}
	}
	d.measure()
}

func (d *desk) measure() {
	d.gauges.set(UsageOf(d.pools(), maps.Keys(d.book.holders)), len(d.waiting))
}
