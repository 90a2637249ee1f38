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

// holding is a Service's assignment, and the terms on which it shares.
type holding struct {
	record.Assignment
	name, sharingKey string
	// former is what the Service's status may still show. It is not free yet.
	former []record.Assignment
	// assignedAt is when a status that was loaded first became ours. It is zero for any other.
	assignedAt time.Time
}

// book is who has what. It does no I/O and no locking.
type book struct {
	holdings map[types.UID]holding
	holders  map[netip.Addr][]types.UID
}

func newBook() *book {
	return &book{holdings: map[types.UID]holding{}, holders: map[netip.Addr][]types.UID{}}
}

func (h holding) assignments() []record.Assignment {
	return append(slices.Clone(h.former), h.Assignment)
}

// put replaces a Service's holding; a zero one frees all it had.
func (b *book) put(uid types.UID, h holding) {
	for _, old := range b.holdings[uid].assignments() {
		for _, addr := range old.Addresses {
			b.holders[addr] = slices.DeleteFunc(b.holders[addr], func(holder types.UID) bool { return holder == uid })
			if len(b.holders[addr]) == 0 {
				delete(b.holders, addr)
			}
		}
	}
	delete(b.holdings, uid)
	if len(h.Addresses) == 0 {
		return
	}
	b.holdings[uid] = h
	for _, a := range h.assignments() {
		for _, addr := range a.Addresses {
			if !slices.Contains(b.holders[addr], uid) {
				b.holders[addr] = append(b.holders[addr], uid)
			}
		}
	}
}

// dropNodeIPs takes from a Service what has turned out to be a node's address.
func (b *book) dropNodeIPs(o offer, uid types.UID) {
	h := b.holdings[uid]
	if slices.ContainsFunc(h.Addresses, o.isNodeIP) {
		h.Addresses = slices.DeleteFunc(slices.Clone(h.Addresses), o.isNodeIP)
		b.put(uid, h)
	}
}

// assign decides what a Service has from now on. A refusal leaves it what it had.
func (b *book) assign(o offer, r request) error {
	old := b.holdings[r.uid]
	next := holding{name: r.name, sharingKey: r.sharingKey, former: old.former, Assignment: record.Assignment{Ports: r.ports}}
	for i, family := range r.families {
		addr, err := b.choose(o, r, family, next.Addresses)
		if _, named := r.addresses[family]; err != nil && (named || i < r.required || b.kept(o, r, family).IsValid()) {
			return err
		} else if err == nil {
			next.Addresses = append(next.Addresses, addr)
		}
	}
	next.Pool = poolOf(o.cfg, next.Addresses[0]).Name
	if slices.Contains(old.Addresses, next.Addresses[0]) {
		// The name under which it was given stays, so that editing pools moves nothing.
		next.Pool = cmp.Or(r.pool, old.Pool, next.Pool)
	}
	if r.local {
		var found bool
		next.RouterID, found = b.routerID(o.cfg, r.uid)
		if !found {
			return loadbalancer.Refusef(loadbalancer.ReasonPoolExhausted,
				"every router ID in vrrp.localRouterIDs is taken: widen the range, or use externalTrafficPolicy Cluster")
		}
	}
	if len(old.Addresses) > 0 && (!slices.Equal(old.Addresses, next.Addresses) || old.RouterID != next.RouterID) {
		next.former = old.assignments()
	}
	b.put(r.uid, next)
	return nil
}

// kept returns the address of a family that the Service has and should keep.
func (b *book) kept(o offer, r request, family v1.IPFamily) netip.Addr {
	old := b.holdings[r.uid]
	for _, addr := range old.Addresses {
		named, isNamed := r.addresses[family]
		movesPool := r.pool != "" && r.pool != old.Pool && r.pool != poolOf(o.cfg, addr).Name
		if familyOf(addr) == family && (named == addr || !isNamed && !movesPool) {
			return addr
		}
	}
	return netip.Addr{}
}

func (b *book) choose(o offer, r request, family v1.IPFamily, chosen []netip.Addr) (netip.Addr, error) {
	if addr := b.kept(o, r, family); addr.IsValid() {
		return addr, b.objection(r, addr)
	}
	pools, err := poolsFor(o.cfg, r)
	if err != nil {
		return netip.Addr{}, err
	}
	if addr, named := r.addresses[family]; named {
		pool := poolOf(o.cfg, addr)
		if pool.Name == "" || !pool.Admits(r.namespace) || r.pool != "" && r.pool != pool.Name || o.hostIPs[addr] {
			return addr, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
				"%s is a node's own address, or in no pool that this Service may use: ask for another, or add it to a pool", addr)
		}
		if users := o.otherUsers(addr, r.uid); len(users) > 0 && len(b.holders[addr]) == 0 {
			return addr, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
				"Service %s/%s has %s, as an external IP, a cluster IP or from another class: ask for another", users[0].Namespace, users[0].Name, addr)
		}
		return addr, b.objection(r, addr)
	}
	// Both addresses of a Service come from one pool if they can.
	if len(chosen) > 0 {
		pools = append(slices.DeleteFunc(slices.Clone(pools), func(p config.Pool) bool { return !p.Contains(chosen[0]) }), pools...)
	}
	if addr, found := b.shareable(o, r, family, pools); found {
		return addr, nil
	}
	var names []string
	for _, pool := range pools {
		if addr, found := b.free(o, pool, family); found {
			return addr, nil
		}
		if !slices.Contains(names, pool.Name) {
			names = append(names, pool.Name)
		}
	}
	return netip.Addr{}, loadbalancer.Refusef(loadbalancer.ReasonPoolExhausted,
		"there is no free %s address in pool %s: the Service gets the next one that is freed or added", family, strings.Join(names, " or "))
}

func poolOf(cfg *config.Config, addr netip.Addr) config.Pool {
	if at := slices.IndexFunc(cfg.Pools, func(p config.Pool) bool { return p.Contains(addr) }); at >= 0 {
		return cfg.Pools[at]
	}
	return config.Pool{}
}

// poolsFor returns the named pool, else the namespace's own, else those open to all.
func poolsFor(cfg *config.Config, r request) ([]config.Pool, error) {
	var own, open []config.Pool
	for _, pool := range cfg.Pools {
		switch {
		case !pool.Admits(r.namespace):
		case r.pool != "":
			if pool.Name == r.pool {
				return []config.Pool{pool}, nil
			}
		case pool.AutoAssign && len(pool.Namespaces) > 0:
			own = append(own, pool)
		case pool.AutoAssign:
			open = append(open, pool)
		}
	}
	switch {
	case len(own) > 0:
		return own, nil
	case r.pool != "":
		return nil, invalid("annotation %s is %q, but namespace %s may use no pool of that name", record.AnnotationPool, r.pool, r.namespace)
	case len(open) == 0 && len(r.addresses) == 0:
		return nil, invalid("no pool assigns addresses to namespace %s by itself: name one in annotation %s", r.namespace, record.AnnotationPool)
	default:
		return open, nil
	}
}

func (b *book) free(o offer, pool config.Pool, family v1.IPFamily) (netip.Addr, bool) {
	for _, addresses := range pool.Ranges {
		for addr := addresses.From(); familyOf(addr) == family && addresses.Contains(addr); addr = addr.Next() {
			if len(b.holders[addr]) == 0 && !o.hostIPs[addr] && len(o.otherUsers(addr, "")) == 0 {
				return addr, true
			}
		}
	}
	return netip.Addr{}, false
}

func (b *book) shareable(o offer, r request, family v1.IPFamily, pools []config.Pool) (netip.Addr, bool) {
	if r.sharingKey == "" {
		return netip.Addr{}, false
	}
	for _, addr := range slices.SortedFunc(maps.Keys(b.holders), netip.Addr.Compare) {
		inPool := slices.ContainsFunc(pools, func(p config.Pool) bool { return p.Contains(addr) })
		if familyOf(addr) == family && inPool && !o.hostIPs[addr] && b.objection(r, addr) == nil {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

// objection says why a Service cannot be on an address beside its holders. It
// objects only to what is new, so that one sharer's edit never troubles the other.
func (b *book) objection(r request, addr netip.Addr) error {
	own := b.holdings[r.uid]
	stays := slices.Contains(own.Addresses, addr)
	for _, uid := range b.holders[addr] {
		other := b.holdings[uid]
		if uid == r.uid {
			continue
		}
		refuse := func(reason loadbalancer.Reason, why string) error {
			return loadbalancer.Refusef(reason, "Service %s has %s, and %s", other.name, addr, why)
		}
		if (r.sharingKey == "" || r.sharingKey != other.sharingKey) && (!stays || r.sharingKey != own.sharingKey) {
			return refuse(loadbalancer.ReasonAddressUnavailable, "sharing needs the same annotation "+record.AnnotationSharingKey+" on both")
		}
		if r.local || other.RouterID != 0 {
			return refuse(loadbalancer.ReasonAddressUnavailable, "an address with externalTrafficPolicy Local cannot be shared")
		}
		for _, port := range r.ports {
			if slices.Contains(other.Ports, port) && (!stays || !slices.Contains(own.Ports, port)) {
				return refuse(loadbalancer.ReasonPortClash, fmt.Sprintf("already uses %s on it: choose another port or address", port))
			}
		}
	}
	return nil
}

// routerID keeps the Service's ID, or finds the lowest that is free.
func (b *book) routerID(cfg *config.Config, uid types.UID) (uint8, bool) {
	if id := b.holdings[uid].RouterID; id != 0 && !cfg.ReservesRouterID(id) {
		return id, true
	}
	taken := map[uint8]bool{}
	for _, h := range b.holdings {
		for _, a := range h.assignments() {
			taken[a.RouterID] = true
		}
	}
	for id := cfg.LocalRouterIDs.First; id != 0 && cfg.LocalRouterIDs.Contains(id); id++ {
		if !taken[id] {
			return id, true
		}
	}
	return 0, false
}
