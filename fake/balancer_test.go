package fake_test

import (
	"net/netip"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func (h *harness) healthy(pool, vm string) bool {
	h.t.Helper()
	return get(h, h.TargetPools.GetHealth(project, region, pool, vms(vm)[0])).HealthStatus[0].HealthState == "HEALTHY"
}

func only(name string) func(string, int) bool {
	return func(vm string, port int) bool { return vm == name && port == probePort }
}

func TestRouteExplainsDrops(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.external()
	h.reaches(flow, "a", "b")
	h.drops(fake.Flow{Source: flow.Source, IP: flow.IP, Protocol: "UDP", Port: 80}, "no forwarding rule")

	h.do(h.Firewalls.Delete(project, "web-probes"))
	h.reaches(flow, "a", "b")
	tags := get(h, h.Instances.Get(project, zone, "b")).Tags
	h.refuse(h.Instances.SetTags(project, zone, "b", &compute.Tags{}), "412")
	h.do(h.Instances.SetTags(project, zone, "b", &compute.Tags{Fingerprint: tags.Fingerprint}))
	h.drops(flow, "no firewall admits it on b")

	h.cloud.RemoveInstance(zone, "b")
	h.reaches(flow, "a")
	h.do(h.removeFromPool("web", "a"))
	h.drops(flow, "is empty")
}

func TestFirewallEvaluation(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.external()
	for name, test := range map[string]struct {
		deny    compute.Firewall
		applies bool
	}{
		"tie":               {compute.Firewall{Priority: 1000}, true},
		"lower priority":    {compute.Firewall{Priority: 1001}, false},
		"disabled":          {compute.Firewall{Disabled: true}, false},
		"egress":            {compute.Firewall{Direction: "EGRESS"}, false},
		"other network":     {compute.Firewall{Network: projectURL + "global/networks/other"}, false},
		"other tag":         {compute.Firewall{TargetTags: []string{"db"}}, false},
		"other source":      {compute.Firewall{SourceRanges: []string{"10.0.0.0/8"}}, false},
		"this source":       {compute.Firewall{SourceRanges: []string{"203.0.113.0/24"}}, true},
		"source tag":        {compute.Firewall{SourceTags: []string{"node"}}, false},
		"other destination": {compute.Firewall{DestinationRanges: []string{"127.9.9.9"}}, false},
		"this destination":  {compute.Firewall{DestinationRanges: []string{flow.IP.String()}}, true},
	} {
		test.deny.SelfLink = projectURL + "global/firewalls/zz"
		test.deny.Denied = []*compute.FirewallDenied{{IPProtocol: "all"}}
		h.load(fake.State{Firewalls: []*compute.Firewall{&test.deny}})
		if _, err := h.cloud.Route(flow); (err != nil) != test.applies {
			t.Errorf("%s: got %v, want denied = %t", name, err, test.applies)
		}
	}
}

func TestProbesTakeTime(t *testing.T) {
	const delay = 10 * time.Second
	inBubble(t, fake.Options{ProbeDelay: delay}, func(h *harness) {
		flow := h.external()
		equal(h, h.healthy("web", "a"), false)
		h.reaches(flow, "a", "b")
		time.Sleep(delay)
		equal(h, h.healthy("web", "a"), true)

		h.do(h.addToPool("web", "c"), h.removeFromPool("web", "b"), h.addToPool("web", "b"))
		h.reaches(flow, "a")
		time.Sleep(delay)
		h.cloud.SetProbeAnswer(only("b"))
		h.reaches(flow, "a", "b", "c")
		time.Sleep(delay)
		h.reaches(flow, "b")

		h.do(h.Firewalls.Patch(project, "web-probes", &compute.Firewall{DestinationRanges: []string{"127.9.9.9"}}))
		equal(h, h.healthy("web", "b"), true)
		time.Sleep(delay)
		equal(h, h.healthy("web", "b"), false)
	})
}

func TestIdlePools(t *testing.T) {
	for _, probed := range []bool{false, true} {
		inBubble(t, fake.Options{ProbeIdlePools: probed, ProbeDelay: time.Second}, func(h *harness) {
			h.external()
			h.do(h.insertPool("next", "a"), h.addCheck("next", "check"))
			time.Sleep(time.Second)
			equal(h, h.healthy("next", "a"), probed)
			h.do(h.setTarget("targetPools/next"))
			equal(h, h.healthy("next", "a"), probed)
			time.Sleep(time.Second)
			equal(h, h.healthy("next", "a"), true)
		})
	}
}

func TestInternalBalancerHealth(t *testing.T) {
	inBubble(t, fake.Options{ProbeDelay: time.Second}, func(h *harness) {
		flow := h.internal()
		time.Sleep(time.Second)
		h.do(h.addToGroup("nodes", "c"))
		h.reaches(flow, "a", "b")
		h.cloud.SetProbeAnswer(only("c"))
		time.Sleep(time.Second)
		h.reaches(flow, "c")
		states := map[string]int{}
		group := &compute.ResourceGroupReference{Group: zoneURL + "instanceGroups/nodes"}
		for _, status := range get(h, h.RegionBackendServices.GetHealth(project, region, "ilb", group)).HealthStatus {
			states[status.HealthState]++
		}
		equal(h, states, map[string]int{"HEALTHY": 1, "UNHEALTHY": 2})
	})
}

func TestLoadedLegacyRuleCarriesTraffic(t *testing.T) {
	inBubble(t, fake.Options{ProbeDelay: time.Hour}, func(h *harness) {
		flow := h.external()
		flow.IP = netip.MustParseAddr("198.18.0.1")
		h.load(fake.State{ForwardingRules: []*compute.ForwardingRule{
			{
				SelfLink:  regionURL + "forwardingRules/old",
				IPAddress: "198.18.0.1",
				Ports:     []string{"80", "443"},
				Target:    regionURL + "targetPools/web",
			},
		}})
		h.reaches(flow, "a", "b")
		equal(h, h.healthy("web", "a"), true)
		h.do(h.insertAddress(&compute.Address{Name: "held", Address: "198.18.0.1"}))
	})
}
