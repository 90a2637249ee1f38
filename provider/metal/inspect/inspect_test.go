package inspect

import (
	"fmt"
	"net/netip"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/allocator"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

func TestAPlanSaysWhatASwitchOfPlanesInterrupts(t *testing.T) {
	for _, c := range []struct {
		from, to                         dataplane.Kind
		protocol, policy, assigned, want string
	}{
		{"", "ipvs", "UDP", "Cluster", "", "no step"},
		{"", "nftables", "TCP", "Cluster", "", "false: "},
		{"ipvs", "nftables", "TCP", "Local", "routerID=101", "false: "},
		{"nftables", "ipvs", "UDP", "Cluster", "", "true: UDP flows are balanced anew, and may reach another pod"},
		{
			"nftables", "ipvs", "TCP", "Local", "routerID=101 policy=Local",
			"true: IPVS reaches only pods on directors, so open connections are lost",
		},
	} {
		service := &v1.Service{}
		if err := yaml.UnmarshalStrict(fmt.Appendf(nil, `
metadata: {name: web, uid: web}
spec: {type: LoadBalancer, ports: [{port: 80, protocol: %s}], externalTrafficPolicy: %s}
status:
  loadBalancer: {ingress: [{ip: 192.0.2.10, ports: [{port: 80, protocol: %[1]s}]}]}
  conditions: [{type: holdfast-lb.io/Assigned, status: "True", message: pool=p %[3]s}]`,
			c.protocol, c.policy, c.assigned), service); err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Parse("file",
			"pools: {name: p, addresses: 192.0.2.10}\ntraffic: {dataPlane: "+string(c.to)+"}")
		if err != nil {
			t.Fatal(err)
		}
		holds := []vrrp.Status{{State: vrrp.Master, VIPs: []netip.Addr{netip.MustParseAddr("192.0.2.10")}}}
		cluster := &Cluster{
			Directors: []Director{{DataPlane: c.from, Instances: holds}}, plane: c.to,
			dryRun: allocator.NewDryRun(cfg, []*v1.Service{service}, map[netip.Addr]bool{}, nil),
		}
		change, err := cluster.Preview(service)
		got := "no step"
		if change.Step != nil {
			got = fmt.Sprintf("%t: %s", change.Step.Interrupts, change.Step.Why)
		}
		if err != nil || got != c.want {
			t.Errorf("%+v gives %q: %v", c, got, err)
		}
	}
}
