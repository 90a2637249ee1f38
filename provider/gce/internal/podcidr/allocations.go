package podcidr

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	netutils "k8s.io/utils/net"
)

var errExhausted = errors.New("no pod CIDR is free")

// allocations records which Node has, or may have, which pod CIDRs. A Node is known by
// its UID, because a later one of the same name starts without any. It is safe for concurrent use.
type allocations struct {
	pools    []Pool
	services []netip.Prefix

	mu     sync.Mutex
	byNode map[types.UID]allocation
	// next is where each pool's search begins. It moves on, so that a deleted
	// Node's pods and route are long gone when its CIDR is used again.
	next []netip.Addr
}

type allocation struct {
	cidrs []netip.Prefix
	// confirmed says that the Node has been seen with the CIDRs. Until then they are only reserved for it.
	confirmed bool
}

func newAllocations(pools []Pool, services []netip.Prefix) *allocations {
	return &allocations{
		pools: pools, services: services, byNode: map[types.UID]allocation{}, next: make([]netip.Addr, len(pools)),
	}
}

// observe records a Node's pod CIDRs. They replace a reservation, since the API server never lets them change.
func (a *allocations) observe(node *v1.Node) {
	var cidrs []netip.Prefix
	for _, text := range node.Spec.PodCIDRs {
		// The API server has accepted leading zeros, host bits and IPv4 in IPv6 form.
		if _, network, err := netutils.ParseCIDRSloppy(text); err == nil {
			cidr, _ := netip.ParsePrefix(network.String()) // That form is canonical.
			cidrs = append(cidrs, cidr)
		}
	}
	if len(cidrs) == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.byNode[node.UID] = allocation{cidrs: cidrs, confirmed: true}
}

// release is for Nodes that are known to be deleted.
func (a *allocations) release(nodes ...types.UID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, node := range nodes {
		delete(a.byNode, node)
	}
}

func (a *allocations) nodes() []types.UID {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.byNode))
}

// reserve returns one CIDR from each pool, or none if the Node has its own already. A second call
// returns the same ones, because the first patch may yet take effect. The exception is a CIDR
// that another Node has turned up with meanwhile, and that therefore stays taken anyway.
func (a *allocations) reserve(node types.UID) ([]netip.Prefix, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	earlier := a.byNode[node]
	if earlier.confirmed {
		return nil, nil
	}
	taken := slices.Clone(a.services)
	for other, held := range a.byNode {
		if other != node {
			taken = append(taken, held.cidrs...)
		}
	}
	cidrs := make([]netip.Prefix, len(a.pools))
	copy(cidrs, earlier.cidrs)
	for i := range a.pools {
		if cidrs[i].IsValid() && !slices.ContainsFunc(taken, cidrs[i].Overlaps) {
			continue
		}
		var err error
		cidrs[i], err = a.nextFree(i, taken)
		if err != nil {
			return nil, err
		}
	}
	a.byNode[node] = allocation{cidrs: cidrs}
	return cidrs, nil
}

func (a *allocations) nextFree(i int, taken []netip.Prefix) (netip.Prefix, error) {
	pool := a.pools[i]
	for _, from := range []netip.Addr{a.next[i], pool.Range.Addr()} {
		if cidr, found := pool.firstFree(from, taken); found {
			a.next[i] = addrAfter(cidr)
			return cidr, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("%w: every /%d of --cluster-cidr %s is taken", errExhausted, pool.MaskSize,
		pool.Range)
}
