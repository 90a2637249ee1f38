package fake_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

// takes checks how much virtual time something needs.
func (h *harness) takes(want time.Duration, f func()) {
	h.t.Helper()
	began := time.Now()
	f()
	equal(h, time.Since(began), want)
}

func TestZoneOutage(t *testing.T) {
	const otherZone = "us-central1-b"
	for want, outage := range map[string]fake.Outage{
		"503 backendError":  {},
		"deadline exceeded": {Hang: true},
		"400 invalid: Invalid value for field 'zone': 'us-central1-a'. Unknown zone.": {UnknownZone: true},
	} {
		inBubble(t, fake.Options{}, func(h *harness) {
			h.cloud.AddInstance(otherZone, "d")
			outage.Zone, outage.For = zone, time.Minute
			h.cloud.Break(outage)
			ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
			defer cancel()
			h.refuse(h.InstanceGroups.Insert(project, zone, &compute.InstanceGroup{Name: "nodes"}).Context(ctx), want)

			equal(h, len(get(h, h.Regions.Get(project, region)).Zones), 3)
			equal(h, len(get(h, h.Instances.List(project, otherZone)).Items), 1)
			all := get(h, h.Instances.AggregatedList(project))
			equal(h, all.Unreachables, []string{projectURL + "zones/" + zone})
			equal(h, len(all.Items["zones/"+zone].Instances), 0)
			equal(h, len(all.Items["zones/"+otherZone].Instances), 1)
			equal(h, get(h, h.GlobalOperations.AggregatedList(project)).Unreachables, all.Unreachables)
			equal(h, get(h, h.ForwardingRules.AggregatedList(project)).Unreachables, nil)

			time.Sleep(time.Minute)
			equal(h, len(get(h, h.InstanceGroups.List(project, zone)).Items), 0)
			equal(h, get(h, h.Instances.AggregatedList(project)).Unreachables, nil)
		})
	}
}

func TestHungCallGoesOnWhenTheOutageEnds(t *testing.T) {
	inBubble(t, fake.Options{}, func(h *harness) {
		h.cloud.Break(fake.Outage{Kind: fake.Write, Hang: true, For: time.Minute})
		h.takes(0, func() { get(h, h.TargetPools.List(project, region)) })
		h.takes(time.Minute, func() { h.do(h.insertPool("web")) })
	})
}

func TestOutageOfOneResource(t *testing.T) {
	h := start(t, fake.Options{})
	end := h.cloud.Break(fake.Outage{
		Resource: "targetPools/we*", Method: "*.delete", Fault: fake.Fault{Status: 403, Reason: "forbidden"},
	})
	h.do(h.insertPool("web"), h.insertPool("db"), h.insertAddress(&compute.Address{Name: "web"}))
	h.do(h.TargetPools.Delete(project, region, "db"), h.Addresses.Delete(project, region, "web"))
	h.refuse(h.TargetPools.Delete(project, region, "web"), "403 forbidden")
	end()
	end()
	h.do(h.TargetPools.Delete(project, region, "web"))
}

func TestSlowFaults(t *testing.T) {
	inBubble(t, fake.Options{OperationLatency: time.Second}, func(h *harness) {
		h.cloud.Intercept(func(fake.Call) *fake.Fault { return &fake.Fault{OperationLatency: time.Minute} })
		h.takes(time.Minute, func() { h.do(h.insertPool("intercepted")) })
		h.cloud.Intercept(nil)

		h.cloud.Break(fake.Outage{Method: "zones.list", Fault: fake.Fault{CallLatency: time.Minute}})
		h.takes(time.Minute, func() { get(h, h.Zones.List(project)) })

		h.cloud.Break(
			fake.Outage{Resource: "doomed", Fault: fake.Fault{OperationLatency: time.Minute, InOperation: true}})
		h.takes(time.Minute, func() { h.refuse(h.insertPool("doomed"), "operation 503") })

		h.cloud.Break(fake.Outage{Resource: "stuck", Fault: fake.Fault{OperationLatency: time.Hour}, For: time.Minute})
		h.takes(time.Minute, func() { h.do(h.insertPool("bystander"), h.insertPool("stuck")) })
	})
}
