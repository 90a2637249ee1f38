package model

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestWhichNamesAreAServices(t *testing.T) {
	const base = "a0123456789abcdef0123456789abcde"
	for _, c := range []struct {
		kind         Kind
		ours, theirs string
	}{
		{KindAddress, "B B-1 B-20", "B-0 B-01 B- B-x B1 xB B-swap"},
		{KindTargetPool, "B B-swap", "B-1 B-swap-copy"},
		{KindBackendService, "B B-tcp B-udp", "B-sctp"},
		{KindFirewall, "B B-hc k8s-fw-B k8s-fw-B-deny k8s-B-http-hc", "k8s-B k8s-fw-B-copy"},
		{KindInstanceGroup, "", "B"},
		{KindHealthCheck, "B", "a0123 g0123456789abcdef0123456789abcde a0123456789abcdefx123456789abcde"},
	} {
		for want, names := range map[Base]string{base: c.ours, "": c.theirs} {
			for name := range strings.FieldsSeq(strings.ReplaceAll(names, "B", base)) {
				if got := (Key{Kind: c.kind, Name: name}).Base(); got != want {
					t.Errorf("%s %s has Base %q, want %q", c.kind, name, got, want)
				}
			}
		}
	}
}

func TestTrafficAsASet(t *testing.T) {
	a := Traffic{TCP: {{80, 443}, {65535, 65535}}, UDP: Singles(53)}
	b := Traffic{TCP: {{1, 80}, {100, 100}, {443, 65535}}}
	if got, want := a.Intersect(b).String(), "TCP:80,100,443,65535"; got != want {
		t.Errorf("the intersection is %s, want %s", got, want)
	}
	if got, want := a.Without(b).String(), "TCP:81-99,101-442 UDP:53"; got != want {
		t.Errorf("the difference is %s, want %s", got, want)
	}
}

func TestCommonPrefixes(t *testing.T) {
	parse := func(text string) (prefixes []netip.Prefix) {
		for cidr := range strings.FieldsSeq(text) {
			prefixes = append(prefixes, netip.MustParsePrefix(cidr))
		}
		return PrefixSet(prefixes)
	}
	for _, c := range [][3]string{
		{"10.0.0.0/8", "0.0.0.0/0", "[10.0.0.0/8]"},
		{"0.0.0.0/0", "10.0.0.0/8", "[10.0.0.0/8]"},
		{"10.0.0.0/8", "192.0.2.0/24", "[]"},
		{"10.0.0.0/8 192.0.2.0/25", "10.1.0.0/16 192.0.2.0/24", "[10.1.0.0/16 192.0.2.0/25]"},
		{"10.0.0.0/8 10.1.0.0/16", "10.0.0.0/8 10.1.0.0/16", "[10.0.0.0/8 10.1.0.0/16]"},
	} {
		if got := fmt.Sprint(CommonPrefixes(parse(c[0]), parse(c[1]))); got != c[2] {
			t.Errorf("%s and %s have %s in common, want %s", c[0], c[1], got, c[2])
		}
	}
}
