package nft

import (
	"net/netip"
	"strings"

	"go4.org/netipx"
)

// Ranges returns the ranges of one family as an anonymous set, or "" if there is none.
// It merges them, because nft refuses ranges that overlap, and leaves invalid ones out.
func Ranges(ranges []netip.Prefix, inFamily func(netip.Addr) bool) string {
	var builder netipx.IPSetBuilder
	for _, prefix := range ranges {
		if inFamily(prefix.Addr()) {
			builder.AddPrefix(prefix.Masked())
		}
	}
	merged, _ := builder.IPSet() // It fails only for an invalid prefix.
	var elements []string
	for _, prefix := range merged.Prefixes() {
		elements = append(elements, prefix.String())
	}
	if len(elements) == 0 {
		return ""
	}
	return "{ " + strings.Join(elements, ", ") + " }"
}
