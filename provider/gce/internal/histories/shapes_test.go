package histories

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// The edits in this file move a Service between backends and IP families.

const (
	keyBackend    = "holdfast-lb.io/backend"
	keyIPv6Subnet = "holdfast-lb.io/ipv6-subnet"

	endpointGroups, classic = "endpoint-groups", "classic"
	ipv6Clients             = "2001:db8:1::/48"
)

func flipBackend(s *v1.Service) {
	if s.Annotations[keyBackend] == endpointGroups {
		annotate(s, keyBackend, classic)
		s.Spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol}
	} else {
		annotate(s, keyBackend, endpointGroups)
	}
}

func (h *history) editFamilies(s *v1.Service) {
	both := []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
	s.Spec.IPFamilies = pick(h, both, both, both[:1], both[1:])
	annotate(s, keyBackend, endpointGroups)
}

// editSettings changes what no traffic depends on.
func (h *history) editSettings(s *v1.Service) {
	annotate(s, "holdfast-lb.io/logging", pick(h, "", "true"))
	annotate(s, "holdfast-lb.io/forwarding-rule-labels", pick(h, "", "team=a", "team=b,env=c"))
}

// completeEdit adds what a careful user would, so that the wish alone says which shape is meant.
func completeEdit(old, next *v1.Service) {
	if old.Annotations[keyBackend] != "" && next.Annotations[keyBackend] == "" {
		annotate(next, keyBackend, classic)
	}
	hasIPv6 := slices.Contains(next.Spec.IPFamilies, v1.IPv6Protocol)
	annotate(next, keyIPv6Subnet, "")
	if hasIPv6 && next.Annotations[keyType] != "" {
		annotate(next, keyIPv6Subnet, "other")
	}
	if slices.Contains(next.Spec.IPFamilies, v1.IPv4Protocol) {
		return
	}
	next.Spec.LoadBalancerIP = ""
	if ranges := next.Spec.LoadBalancerSourceRanges; len(ranges) > 0 && !slices.Contains(ranges, ipv6Clients) {
		next.Spec.LoadBalancerSourceRanges = append(slices.Clip(ranges), ipv6Clients)
	}
}
