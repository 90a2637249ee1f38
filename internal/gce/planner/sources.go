package planner

import (
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

const maxSourceRanges = 5000

func (s *Spec) readSources(service *v1.Service) error {
	field, entries := "spec.loadBalancerSourceRanges", service.Spec.LoadBalancerSourceRanges
	annotation := strings.TrimSpace(service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey])
	if len(entries) == 0 && annotation != "" {
		field, entries = "annotation "+v1.AnnotationLoadBalancerSourceRangesKey, strings.Split(annotation, ",")
	}
	if len(entries) == 0 {
		s.Sources, s.IPv6.Sources = everyone(model.IPv4), everyone(model.IPv6)
		return nil
	}
	if len(entries) > maxSourceRanges {
		return invalid("%s has %d entries and a firewall holds %d: merge some", field, len(entries), maxSourceRanges)
	}
	sources := map[model.Family][]netip.Prefix{}
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		// The API server accepts leading zeros, and reads them as decimal.
		_, network, err := netutils.ParseCIDRSloppy(entry)
		if err != nil {
			return invalid("%s has %q, which is not a CIDR: write it like 192.0.2.0/24", field, entry)
		}
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			family := model.FamilyOfIP(prefix.Addr())
			sources[family] = append(sources[family], prefix)
		}
	}
	return s.setSources(field, sources)
}

// setSources closes a family that has no range.
func (s *Spec) setSources(field string, sources map[model.Family][]netip.Prefix) error {
	if !slices.ContainsFunc(s.Families, func(family model.Family) bool { return len(sources[family]) > 0 }) {
		return noRange(field, s.familyNames())
	}
	for _, family := range model.Families() {
		switch ranges := sources[family]; {
		case len(ranges) == 0:
			sources[family] = []netip.Prefix{family.Nobody()}
		case !s.Has(family):
			s.ignore("%s has %d %s ranges such as %s, which are ignored because the balancer is %s",
				field, len(ranges), family, ranges[0], s.familyNames())
		}
	}
	s.Sources, s.IPv6.Sources = model.PrefixSet(sources[model.IPv4]), model.PrefixSet(sources[model.IPv6])
	return nil
}

func noRange(field, family string) error {
	return invalid("%s has no %s range, and GCE would read that as everyone: add one, or remove the setting",
		field, family)
}

func everyone(family model.Family) []netip.Prefix { return []netip.Prefix{family.Everyone()} }
