package record_test

import (
	"fmt"
	"net/netip"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func TestBackends(t *testing.T) {
	var endpointSlices []*discoveryv1.EndpointSlice
	if err := yaml.UnmarshalStrict([]byte(`
- ports: [{name: http, port: 8080}, {name: dns, port: 53}]
  endpoints:
    - {addresses: [10.0.0.1, 10.9.9.9], nodeName: a}
    - {addresses: [10.0.0.2], nodeName: b, conditions: {ready: false, serving: true, terminating: true}}
    - {addresses: [10.0.0.3], nodeName: c, conditions: {ready: false, serving: false, terminating: true}}
    - {addresses: [10.0.0.4], nodeName: c, conditions: {ready: false}}
    - {addresses: [10.0.0.5], nodeName: d, conditions: {ready: true, terminating: true}}
- ports: [{name: http, port: 8080}]
  endpoints: [{addresses: [10.0.0.1]}, {addresses: ["fd00::1"]}, {addresses: [example.com]}]
`), &endpointSlices); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ vip, port, node, want string }{
		{"192.0.2.1", "http", "", "[10.0.0.1:8080]"},
		{"192.0.2.1", "dns", "a", "[10.0.0.1:53]"},
		{"192.0.2.1", "http", "b", "[10.0.0.2:8080]"},
		{"192.0.2.1", "http", "c", "[]"},
		{"192.0.2.1", "http", "d", "[10.0.0.5:8080]"},
		{"192.0.2.1", "other", "", "[]"},
		{"2001:db8::1", "http", "", "[[fd00::1]:8080]"},
	} {
		got := fmt.Sprint(record.Backends(endpointSlices, netip.MustParseAddr(c.vip), c.port, c.node))
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
