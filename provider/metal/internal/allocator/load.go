package allocator

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func byAge(a, b *v1.Service) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// loadBook returns who has what, by the Services' status. If two show one
// address, the one that we gave it to comes first, and then the older.
func loadBook(o offer, services []*v1.Service) *book {
	b := newBook()
	for _, assigned := range []bool{true, false} {
		for _, service := range slices.SortedFunc(slices.Values(services), byAge) {
			if loadbalancer.WantedBy(service) && record.IsAssigned(service) == assigned {
				b.load(o, service, true)
			}
		}
	}
	return b
}

// load enters the addresses in a Service's status that it has a right to,
// whatever the pools say now. A status can be copied, or be another
// controller's. existing says that the Service was there before this process.
func (b *book) load(o offer, service *v1.Service, existing bool) {
	r, _ := requestOf(service)
	h := holding{Assignment: record.Read(service), name: r.name, sharingKey: r.sharingKey}
	if len(h.Ports) == 0 {
		h.Ports = r.ports // Another controller wrote the status.
	}
	assigned := record.IsAssigned(service)
	if assigned {
		h.assignedAt = meta.FindStatusCondition(service.Status.Conditions, record.ConditionAssigned).LastTransitionTime.Time
	}
	// Services that shared an address go on doing so, even if their annotations now forbid it.
	sharedBefore := func(other holding) bool {
		predates := other.assignedAt.IsZero() || service.CreationTimestamp.Time.Before(other.assignedAt.Add(time.Second))
		clashes := slices.ContainsFunc(h.Ports, func(port record.Port) bool { return slices.Contains(other.Ports, port) })
		return existing && !clashes && (assigned || predates && !wasRefused(service))
	}
	h.Addresses = slices.DeleteFunc(h.Addresses, func(addr netip.Addr) bool {
		ofAnotherClass := slices.ContainsFunc(o.otherUsers(addr, r.uid), func(s *v1.Service) bool { return slices.Contains(record.Read(s).Addresses, addr) })
		if ours := existing && assigned; o.nodeIPs[addr] || !ours && (o.hostIPs[addr] || ofAnotherClass) {
			return true
		}
		for _, uid := range b.holders[addr] {
			if !sharedBefore(b.holdings[uid]) {
				return b.objection(r, addr) != nil
			}
		}
		return false
	})
	if b.routerIDTaken(h.RouterID) {
		h.RouterID = 0
	}
	b.put(service.UID, h)
}

func (b *book) routerIDTaken(id uint8) bool {
	if id == 0 {
		return false
	}
	for _, h := range b.holdings {
		if h.RouterID == id {
			return true
		}
	}
	return false
}
