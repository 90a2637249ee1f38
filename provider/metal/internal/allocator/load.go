package allocator

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func byAge(a, b *v1.Service) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace),
		cmp.Compare(a.Name, b.Name))
}

// loadAllocations rebuilds the allocations from the Services' statuses. If two show one address,
// a Service that this controller assigned it to wins, and after that the older Service.
func loadAllocations(pc poolConfig, services []*v1.Service) *allocations {
	as := newAllocations()
	for _, assigned := range []bool{true, false} {
		for _, service := range slices.SortedFunc(slices.Values(services), byAge) {
			// Agents go on serving an assigned Service whose class is no longer listed.
			if record.IsAssigned(service) == assigned && (assigned || pc.cfg.Services.Wants(service)) {
				as.load(pc, service, true)
			}
		}
	}
	return as
}

// load records the addresses in a Service's status, even if no pool has them any more. It
// skips those that belong to a node or another Service, because a status can be a copy or
// another controller's. existing is true if the Service existed before this process started.
func (as *allocations) load(pc poolConfig, service *v1.Service, existing bool) {
	r, _ := requestOf(service)
	alloc := allocation{Assignment: record.Read(service), name: r.name, sharingKey: r.sharingKey}
	if len(alloc.Ports) == 0 {
		alloc.Ports = r.ports // Another controller wrote the status.
	}
	assigned := record.IsAssigned(service)
	alloc.placed = assigned
	if assigned {
		alloc.assignedAt = record.Condition(service).LastTransitionTime.Time
	} else {
		alloc.Stage = record.StageStandby
	}
	// Services that shared an address go on doing so, even if their annotations now forbid it.
	sharedBefore := func(other allocation) bool {
		predates := other.assignedAt.IsZero() ||
			service.CreationTimestamp.Time.Before(other.assignedAt.Add(time.Second))
		clashes := slices.ContainsFunc(alloc.Ports, func(port record.Port) bool {
			return slices.Contains(other.Ports, port)
		})
		return existing && !clashes && (assigned || predates && !wasRefused(service))
	}
	alloc.Addresses = slices.DeleteFunc(alloc.Addresses, func(addr netip.Addr) bool {
		ofAnotherClass := slices.ContainsFunc(pc.otherUsers(addr, r.uid), func(s *v1.Service) bool {
			return slices.Contains(record.Read(s).Addresses, addr)
		})
		if ours := existing && assigned; pc.nodeIPs[addr] || !ours && (pc.hostIPs[addr] || ofAnotherClass) {
			return true
		}
		for _, uid := range as.byAddress[addr] {
			if !sharedBefore(as.byService[uid]) {
				return as.checkSharing(pc.cfg, r, addr) != nil
			}
		}
		return false
	})
	if as.routerIDTaken(alloc.RouterID) {
		alloc.RouterID = 0
		if alloc.Policy == record.PolicyLocalOnDirector {
			alloc.Policy = record.PolicyCluster
		}
	}
	as.put(service.UID, alloc)
}

func (as *allocations) routerIDTaken(id uint8) bool {
	if id == 0 {
		return false
	}
	for _, alloc := range as.byService {
		if alloc.RouterID == id {
			return true
		}
	}
	return false
}
