package main

import (
	"net/netip"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

func TestATakeoverNamesWhatWouldLoseTraffic(t *testing.T) {
	const (
		inSync   = `{type: holdfast-lb.io/InSync, status: "True"}`
		assigned = `, {type: holdfast-lb.io/AssignedV2, status: "True", message: takeover=standby pool=`
	)
	prepared := metalinspect.Director{Node: "one", Standby: []netip.Addr{netip.MustParseAddr("192.0.2.10")}}
	elsewhere := metalinspect.Director{Node: "one", OffSegment: prepared.Standby}
	for _, c := range []struct {
		conditions, want string
		director         metalinspect.Director
	}{
		{inSync + assigned + "p}", "", prepared},
		{"", "has not been seen by Holdfast's controller", prepared},
		{`{type: holdfast-lb.io/InSync, status: "False", message: SCTP}` + assigned + "p}", "is refused: SCTP",
			prepared},
		{inSync + assigned + "p}", "has 192.0.2.10, on a segment that no director has", elsewhere},
		{inSync + assigned + "}", "has an address that is in none", prepared},
		{inSync + assigned + "p}", "has 192.0.2.10, for which two has no rules", metalinspect.Director{Node: "two"}},
	} {
		service := object[v1.Service](t, `{spec: {type: LoadBalancer},
status: {loadBalancer: {ingress: [{ip: 192.0.2.10}]}, conditions: [`+c.conditions+`]}}`)
		got := (&takeover{directors: []metalinspect.Director{elsewhere, c.director}}).problemOf(service)
		if !strings.HasPrefix(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("with %s the problem is %q, want %q", c.conditions, got, c.want)
		}
	}
}
