package model

import (
	"cmp"
	"net/netip"
	"slices"
)

// Set returns the items sorted and without repeats.
func Set[T cmp.Ordered](parts ...[]T) []T {
	items := slices.Concat(parts...)
	slices.Sort(items)
	return slices.Compact(items)
}

// Without returns the items of one sorted set that another lacks.
func Without[T cmp.Ordered](set, other []T) []T {
	var rest []T
	for _, item := range set {
		for len(other) > 0 && other[0] < item {
			other = other[1:]
		}
		if len(other) == 0 || other[0] != item {
			rest = append(rest, item)
		}
	}
	return rest
}

// KeySet returns the keys sorted and without repeats.
func KeySet(parts ...[]Key) []Key {
	keys := slices.Concat(parts...)
	slices.SortFunc(keys, func(a, b Key) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(keys)
}

// PrefixSet returns the prefixes sorted and without repeats.
func PrefixSet(parts ...[]netip.Prefix) []netip.Prefix {
	prefixes := slices.Concat(parts...)
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes)
}
