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

// Common returns the items that two sorted sets both have.
func Common[T cmp.Ordered](set, other []T) []T { return Without(set, Without(set, other)) }

// Contains reports whether a sorted set has an item.
func Contains[T cmp.Ordered](set []T, item T) bool {
	_, found := slices.BinarySearch(set, item)
	return found
}

func compareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Name, b.Name))
}

// KeySet returns the keys sorted and without repeats.
func KeySet(parts ...[]Key) []Key {
	keys := slices.Concat(parts...)
	slices.SortFunc(keys, compareKeys)
	return slices.Compact(keys)
}

// PrefixSet returns the prefixes sorted and without repeats.
func PrefixSet(parts ...[]netip.Prefix) []netip.Prefix {
	prefixes := slices.Concat(parts...)
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes)
}

// CommonPrefixes returns the addresses that are in both sets of prefixes.
func CommonPrefixes(set, other []netip.Prefix) []netip.Prefix {
	within := func(inner, outer []netip.Prefix) []netip.Prefix {
		return slices.DeleteFunc(slices.Clone(inner), func(prefix netip.Prefix) bool {
			for bits := range prefix.Bits() + 1 {
				wider := netip.PrefixFrom(prefix.Addr(), bits).Masked()
				if _, found := slices.BinarySearchFunc(outer, wider, netip.Prefix.Compare); found {
					return false
				}
			}
			return true
		})
	}
	common := within(set, other)
	// Of the other set, take only what is not covered yet, so that equal sets give that set.
	rest := within(other, set)
	covered := within(rest, common)
	return PrefixSet(common, slices.DeleteFunc(rest, func(prefix netip.Prefix) bool {
		_, found := slices.BinarySearchFunc(covered, prefix, netip.Prefix.Compare)
		return found
	}))
}
