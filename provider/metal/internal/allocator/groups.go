package allocator

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// place chooses the segment and the group of an assignment's addresses. An address keeps its
// group for as long as any Service has it, because it cannot change its VRRP instance without a gap.
func (as *allocations) place(cfg *config.Config, old allocation, next *record.Assignment) error {

	next.Interface = interfaceOf(cfg, old, next.Addresses[0])
	keeps := false
	for _, addr := range next.Addresses {
		if other := interfaceOf(cfg, old, addr); other != next.Interface {
			return loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
				"%s and %s are in pools with different interfaces: take both from one segment", next.Addresses[0], addr)
		}
		for _, uid := range as.byAddress[addr] {
			holder := as.byService[uid]
			switch {
			case !slices.Contains(holder.Addresses, addr) || !holder.placed:
			case keeps && holder.Group != next.Group:
				return loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
					"Service %s has %s in another group than %s: share both addresses with one Service, or neither",
					holder.name, addr, next.Addresses[0])
			default:
				next.Group, keeps = holder.Group, true
			}
		}
	}
	switch {
	case next.RouterID != 0:
		next.Group, next.Interface = 0, ""
	case !keeps:
		next.Group = as.emptiestGroup(cfg, next.Interface)
	}
	return nil
}

// interfaceOf returns the interface of an address's pool. One that is in no pool stays where it is.
func interfaceOf(cfg *config.Config, old allocation, addr netip.Addr) string {
	pool := cfg.PoolOf(addr)
	if pool.Name == "" && slices.Contains(old.Addresses, addr) {
		return old.Interface
	}
	return poolInterface(cfg, pool)
}

// poolInterface is empty for vrrp.interface, also where the pool names that.
func poolInterface(cfg *config.Config, pool config.Pool) string {
	if pool.Segment.Interface == cfg.VRRP.Interface {
		return ""
	}
	return pool.Segment.Interface
}

func (as *allocations) emptiestGroup(cfg *config.Config, link string) uint8 {
	groups := cfg.Groups()
	if len(groups) == 1 {
		return groups[0]
	}
	sizes := map[uint8]int{}
	for _, holders := range as.byAddress {
		if holder := as.byService[holders[0]]; holder.placed && holder.Interface == link && holder.RouterID == 0 {
			sizes[holder.Group]++
		}
	}
	return slices.MinFunc(groups, func(a, b uint8) int { return cmp.Compare(sizes[a], sizes[b]) })
}
