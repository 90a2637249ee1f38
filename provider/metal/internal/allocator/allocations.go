// Package allocator hands out addresses and router IDs to Services.
package allocator

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// allocation is a Service's assignment, with what is needed to decide whether it can share an address.
type allocation struct {
	record.Assignment
	name, sharingKey string
	// former holds earlier assignments that the Service's status may still
	// show. They stay reserved until the new status is published.
	former []record.Assignment
	// assignedAt is when this controller first assigned the addresses, if
	// they were loaded from a status that it wrote. Otherwise it is zero.
	assignedAt time.Time
	// placed is false for addresses from another controller's status, until they have been given a group.
	placed bool
	// contestedUntil holds a takeover at its stage.
	contestedUntil time.Time
}

// allocations records which Service has which addresses and router ID. It does no I/O and no locking.
type allocations struct {
	byService map[types.UID]allocation
	byAddress map[netip.Addr][]types.UID
	// runEnds maps the start of a run of held addresses to the first address after it.
	// Without it, each new Service would walk past the addresses of all the others.
	runEnds map[netip.Addr]netip.Addr
}

func newAllocations() *allocations {
	return &allocations{
		byService: map[types.UID]allocation{}, byAddress: map[netip.Addr][]types.UID{},
		runEnds: map[netip.Addr]netip.Addr{},
	}
}

func (alloc allocation) assignments() []record.Assignment {
	return append(slices.Clone(alloc.former), alloc.Assignment)
}

// put replaces a Service's allocation. A zero allocation frees all that the Service had.
func (as *allocations) put(uid types.UID, alloc allocation) {
	for _, old := range as.byService[uid].assignments() {
		for _, addr := range old.Addresses {
			as.byAddress[addr] = slices.DeleteFunc(as.byAddress[addr], func(holder types.UID) bool {
				return holder == uid
			})
			if len(as.byAddress[addr]) == 0 {
				delete(as.byAddress, addr)
			}
			if !slices.Contains(alloc.Addresses, addr) {
				clear(as.runEnds)
			}
		}
	}
	delete(as.byService, uid)
	if len(alloc.Addresses) == 0 {
		return
	}
	as.byService[uid] = alloc
	for _, a := range alloc.assignments() {
		for _, addr := range a.Addresses {
			if !slices.Contains(as.byAddress[addr], uid) {
				as.byAddress[addr] = append(as.byAddress[addr], uid)
			}
		}
	}
}

// dropNodeIPs removes from a Service's allocation any address that a node now reports as its own.
func (as *allocations) dropNodeIPs(pc poolConfig, uid types.UID) {
	alloc := as.byService[uid]
	if slices.ContainsFunc(alloc.Addresses, pc.isNodeIP) {
		alloc.Addresses = slices.DeleteFunc(slices.Clone(alloc.Addresses), pc.isNodeIP)
		as.put(uid, alloc)
	}
}

// assign chooses a Service's addresses and router ID. If it refuses, the old allocation is unchanged.
func (as *allocations) assign(pc poolConfig, r request) error {
	plane := pc.cfg.Traffic.DataPlane
	if r.scheduler != "" && !slices.Contains(plane.Schedulers(), r.scheduler) {
		return invalid("annotation %s is %s, a scheduler that the data plane %s lacks: write one of %s",
			record.AnnotationScheduler, r.scheduler, plane, plane.Schedulers())
	}
	old := as.byService[r.uid]
	next := allocation{
		name: r.name, sharingKey: r.sharingKey, former: old.former, placed: true, contestedUntil: old.contestedUntil,
		Assignment: record.Assignment{Ports: r.ports, ForeignAnnotations: r.honoursForeign},
	}
	if as.staysInTakeover(pc, r) {
		// Another family's address waits, because the ingress list is not ours to change yet.
		next.Stage, r.families = old.Stage, nil
		for _, addr := range old.Addresses {
			r.families = append(r.families, familyOf(addr))
		}
	}
	var err error
	if next.Addresses, err = as.chooseAll(pc, r); err != nil {
		return err
	}
	next.Pool = pc.cfg.PoolOf(next.Addresses[0]).Name
	if slices.Contains(old.Addresses, next.Addresses[0]) {
		// Keep the pool name that the address was assigned under, so that renaming a pool moves no Service.
		next.Pool = cmp.Or(r.pool, old.Pool, next.Pool)
	}
	next.Policy = r.policy(pc.cfg)
	// A Service that got an instance under IPVS keeps it, because a VIP cannot change its instance without a gap.
	if next.Policy == record.PolicyLocal && !pc.cfg.ReservesRouterID(old.RouterID) &&
		slices.Equal(old.Addresses, next.Addresses) {
		next.RouterID = old.RouterID
	}
	if next.Policy == record.PolicyLocalOnDirector {
		var found bool
		next.RouterID, found = as.routerID(pc.cfg, r.uid)
		if !found {
			return loadbalancer.Refusef(loadbalancer.ReasonPoolExhausted,
				"every router ID in vrrp.localRouterIDs is taken: widen the range, "+
					"or use externalTrafficPolicy Cluster")
		}
	}
	if err := as.place(pc.cfg, old, &next.Assignment); err != nil {
		return err
	}
	if len(old.Addresses) > 0 && (!slices.Equal(old.Addresses, next.Addresses) || old.RouterID != next.RouterID) {
		next.former = old.assignments()
	}
	as.put(r.uid, next)
	return nil
}

func (as *allocations) chooseAll(pc poolConfig, r request) (addresses []netip.Addr, _ error) {
	for i, family := range r.families {
		addr, err := as.choose(pc, r, family, addresses)
		_, named := r.addresses[family]
		if err != nil && (named || i < r.required || as.kept(pc, r, family).IsValid()) {
			return nil, err
		} else if err == nil {
			addresses = append(addresses, addr)
		}
	}
	return addresses, nil
}

// kept returns the address of a family that the Service has and should keep.
func (as *allocations) kept(pc poolConfig, r request, family v1.IPFamily) netip.Addr {
	old := as.byService[r.uid]
	for _, addr := range old.Addresses {
		named, isNamed := r.addresses[family]
		movesPool := r.pool != "" && r.pool != old.Pool && r.pool != pc.cfg.PoolOf(addr).Name
		if familyOf(addr) == family && (named == addr || !isNamed && !movesPool) {
			return addr
		}
	}
	return netip.Addr{}
}

func (as *allocations) choose(pc poolConfig, r request, family v1.IPFamily, chosen []netip.Addr) (netip.Addr, error) {
	if addr := as.kept(pc, r, family); addr.IsValid() {
		return addr, as.checkSharing(pc.cfg, r, addr)
	}
	applicant, err := pc.applicantOf(r)
	if err != nil {
		return netip.Addr{}, err
	}
	pools, err := poolsFor(pc.cfg, r, applicant)
	if err != nil {
		return netip.Addr{}, err
	}
	if addr, named := r.addresses[family]; named {
		pool := pc.cfg.PoolOf(addr)
		if pool.Name == "" || !pool.Admits(applicant) || r.pool != "" && r.pool != pool.Name || pc.hostIPs[addr] {
			return addr, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
				"%s is a node's own address, or in no pool that this Service may use: ask for another, "+
					"or add it to a pool", addr)
		}
		if users := pc.otherUsers(addr, r.uid); len(users) > 0 && len(as.byAddress[addr]) == 0 {
			return addr, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
				"Service %s/%s has %s, as an external IP, a cluster IP or from another class: ask for another",
				users[0].Namespace, users[0].Name, addr)
		}
		return addr, as.checkSharing(pc.cfg, r, addr)
	}
	// Both addresses of a Service come from one pool if they can, and always from one segment.
	if len(chosen) > 0 {
		link := interfaceOf(pc.cfg, as.byService[r.uid], chosen[0])
		pools = slices.DeleteFunc(pools, func(p config.Pool) bool { return poolInterface(pc.cfg, p) != link })
		pools = append(slices.DeleteFunc(slices.Clone(pools), func(p config.Pool) bool {
			return !p.Contains(chosen[0])
		}), pools...)
	}
	if addr, found := as.shareable(pc, r, family, pools); found {
		return addr, nil
	}
	var names []string
	for _, pool := range pools {
		if addr, found := as.free(pc, pool, family); found {
			return addr, nil
		}
		if !slices.Contains(names, pool.Name) {
			names = append(names, pool.Name)
		}
	}
	return netip.Addr{}, loadbalancer.Refusef(loadbalancer.ReasonPoolExhausted,
		"there is no free %s address in pool %s: the Service gets the next one that is freed or added",
		family, strings.Join(names, " or "))
}

func (as *allocations) free(pc poolConfig, pool config.Pool, family v1.IPFamily) (netip.Addr, bool) {
	for _, addresses := range pool.Ranges {
		addr := as.unheldFrom(addresses.From())
		for ; familyOf(addr) == family && addresses.Contains(addr); addr = as.unheldFrom(addr.Next()) {
			if pool.Contains(addr) && !pc.hostIPs[addr] && len(pc.otherUsers(addr, "")) == 0 {
				return addr, true
			}
		}
	}
	return netip.Addr{}, false
}

// unheldFrom returns the first address, from start on, that no Service has.
func (as *allocations) unheldFrom(start netip.Addr) netip.Addr {
	addr := cmp.Or(as.runEnds[start], start)
	for len(as.byAddress[addr]) > 0 {
		addr = addr.Next()
	}
	if addr != start {
		as.runEnds[start] = addr
	}
	return addr
}

func (as *allocations) shareable(pc poolConfig, r request, family v1.IPFamily, pools []config.Pool) (netip.Addr, bool) {
	if r.sharingKey == "" {
		return netip.Addr{}, false
	}
	for _, addr := range slices.SortedFunc(maps.Keys(as.byAddress), netip.Addr.Compare) {
		inPool := slices.ContainsFunc(pools, func(p config.Pool) bool { return p.Contains(addr) })
		if familyOf(addr) == family && inPool && !pc.hostIPs[addr] && as.checkSharing(pc.cfg, r, addr) == nil {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

// checkSharing returns a refusal if a Service may not share an address with the Services that have it.
// It checks only what the request changes, so that editing one Service never gets the other refused.
func (as *allocations) checkSharing(cfg *config.Config, r request, addr netip.Addr) error {
	own := as.byService[r.uid]
	stays := slices.Contains(own.Addresses, addr)
	for _, uid := range as.byAddress[addr] {
		other := as.byService[uid]
		if uid == r.uid {
			continue
		}
		refuse := func(reason loadbalancer.Reason, why string) error {
			return loadbalancer.Refusef(reason, "Service %s has %s, and %s", other.name, addr, why)
		}
		if (r.sharingKey == "" || r.sharingKey != other.sharingKey) && (!stays || r.sharingKey != own.sharingKey) {
			return refuse(loadbalancer.ReasonAddressUnavailable,
				"sharing needs the same annotation "+record.AnnotationSharingKey+" on both")
		}
		if r.policy(cfg) == record.PolicyLocalOnDirector || other.RouterID != 0 {
			return refuse(loadbalancer.ReasonAddressUnavailable, "an address with externalTrafficPolicy Local "+
				"cannot be shared if it was assigned under the data plane IPVS")
		}
		for _, port := range r.ports {
			if slices.Contains(other.Ports, port) && (!stays || !slices.Contains(own.Ports, port)) {
				return refuse(loadbalancer.ReasonPortClash,
					fmt.Sprintf("already uses %s on it: choose another port or address", port))
			}
		}
	}
	return nil
}

// routerID keeps the Service's ID, or finds the lowest that is free.
func (as *allocations) routerID(cfg *config.Config, uid types.UID) (uint8, bool) {
	if id := as.byService[uid].RouterID; id != 0 && !cfg.ReservesRouterID(id) {
		return id, true
	}
	taken := map[uint8]bool{}
	for _, alloc := range as.byService {
		for _, a := range alloc.assignments() {
			taken[a.RouterID], taken[a.Group] = true, true
		}
	}
	for id := cfg.LocalRouterIDs.First; id != 0 && cfg.LocalRouterIDs.Contains(id); id++ {
		if !taken[id] {
			return id, true
		}
	}
	return 0, false
}
