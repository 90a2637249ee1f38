package podcidr

import (
	"net/netip"
	"slices"
)

// Pool is one range of --cluster-cidr, cut into pod CIDRs of one size. They are
// never enumerated, since an IPv6 range can hold more than fit in memory.
type Pool struct {
	Range    netip.Prefix
	MaskSize int
}

// firstFree returns the first pod CIDR, from the one that holds an address on,
// that overlaps none of the taken ranges. Those may have any size and family.
func (p Pool) firstFree(from netip.Addr, taken []netip.Prefix) (netip.Prefix, bool) {
	inOrder := slices.SortedFunc(slices.Values(taken), func(a, b netip.Prefix) int {
		return a.Addr().Compare(b.Addr())
	})
	candidate := netip.PrefixFrom(from, p.MaskSize).Masked()
	for _, other := range inOrder {
		if !other.Overlaps(candidate) {
			continue
		}
		// Of two prefixes that overlap, the shorter holds the other.
		wider := netip.PrefixFrom(other.Addr(), min(other.Bits(), p.MaskSize)).Masked()
		candidate = netip.PrefixFrom(addrAfter(wider), p.MaskSize)
	}
	return candidate, p.Range.Contains(candidate.Addr())
}

// addrAfter returns the first address beyond a prefix. It is invalid at the end of the address space.
func addrAfter(prefix netip.Prefix) netip.Addr {
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(last) // The length is an address's.
	return addr.Next()
}
