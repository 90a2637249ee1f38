package services

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

func (r *rig) patchBackendByHand(name string, patch compute.BackendService) {
	r.t.Helper()
	live := r.backendOf(name)
	patch.Fingerprint = live.Fingerprint
	byHand(r, r.api().RegionBackendServices.Patch(project, region, live.Name, &patch))
}

// groupSettings is what the annotations of a Service on endpoint groups decide.
type groupSettings struct {
	draining, interval, timeout, healthy, unhealthy int64
	sampleRate                                      float64
	logging                                         bool
}

func defaultSettings() groupSettings {
	return groupSettings{draining: 30, interval: 3, timeout: 1, healthy: 1, unhealthy: 2}
}

func (r *rig) expectSettings(name string, want groupSettings) {
	r.t.Helper()
	backend := r.backendOf(name)
	check := find(r.cloud.Dump().HealthChecks, func(c *compute.HealthCheck) bool {
		return c.SelfLink == backend.HealthChecks[0]
	})
	got := groupSettings{
		draining: backend.ConnectionDraining.DrainingTimeoutSec, interval: check.CheckIntervalSec,
		timeout: check.TimeoutSec, healthy: check.HealthyThreshold, unhealthy: check.UnhealthyThreshold,
	}
	if log := backend.LogConfig; log != nil && log.Enable {
		got.logging, got.sampleRate = true, log.SampleRate
	}
	if got != want {
		r.t.Fatalf("%s has %+v, want %+v", name, got, want)
	}
}

func TestAnnotationsSetTheBackendAndTheirRemovalRestoresTheDefaults(t *testing.T) {
	annotations := map[string]string{
		keyDraining: "0", keyInterval: "20s", keyLogging: "true", keySampleRate: "0.5",
		"holdfast-lb.io/health-check-timeout":             "5",
		"holdfast-lb.io/health-check-healthy-threshold":   "2",
		"holdfast-lb.io/health-check-unhealthy-threshold": "4",
	}
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", groups)
		r.expectSettings("web", defaultSettings())
		r.add("new", groups)
		for key, value := range annotations {
			r.edit("web", annotation(key, value))
			r.edit("new", annotation(key, value))
		}
		r.converge()
		for _, name := range r.serviceNames() {
			r.expectSettings(name, groupSettings{
				interval: 20, timeout: 5, healthy: 2, unhealthy: 4, logging: true, sampleRate: 0.5,
			})
		}
		r.expectAtRest()

		for key := range annotations {
			r.edit("web", annotation(key, ""))
		}
		r.converge()
		r.expectSettings("web", defaultSettings())
		r.expectAtRest()
	})
}

func TestALongTimeoutRaisesTheIntervalOnlyWhileItIsSet(t *testing.T) {
	const key = "holdfast-lb.io/health-check-timeout"
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", groups, annotation(key, "10"))
		want := defaultSettings()
		want.interval, want.timeout = 10, 10
		r.expectSettings("web", want)
		r.edit("web", annotation(key, ""))
		r.converge()
		r.expectSettings("web", defaultSettings())
	})
}

func TestStatusShowsAGroupWhoseZoneDoesNotAnswer(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", groups)
		r.cloud.Break(fake.Outage{Zone: region + "-b"})
		description, err := r.reader().Describe(r.ctx, r.service("web"), 100)
		text := fmt.Sprint(description)
		if description.Healthy != nil || !strings.Contains(text, "-b does not answer") {
			r.t.Errorf("the description is %s: %v", text, err)
		}
	})
}

func TestSettingsMadeByHandAreKept(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", groups)
		r.patchBackendByHand("web", compute.BackendService{
			ConnectionDraining:       &compute.ConnectionDraining{DrainingTimeoutSec: 20},
			LogConfig:                &compute.BackendServiceLogConfig{Enable: true, SampleRate: 0.1},
			ConnectionTrackingPolicy: &compute.BackendServiceConnectionTrackingPolicy{TrackingMode: "PER_SESSION"},
		})
		byHand(r, r.api().RegionHealthChecks.Patch(project, region, r.base("web"),
			&compute.HealthCheck{CheckIntervalSec: 9}))
		r.expectWrites(r.drift)

		r.edit("web", sticky, local(30000))
		r.converge()
		want := defaultSettings()
		want.draining, want.interval, want.logging, want.sampleRate = 20, 9, true, 0.1
		r.expectSettings("web", want)
		if policy := r.backendOf("web").ConnectionTrackingPolicy; policy == nil ||
			policy.TrackingMode != "PER_SESSION" {
			r.t.Errorf("the tracking policy has become %+v", policy)
		}
	})
}

func TestLabelsGoOnEveryRuleBesideTheUsersOwn(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		expect := func(want map[string]string) {
			r.t.Helper()
			r.converge()
			for _, rule := range r.rulesOf("web") {
				if !maps.Equal(rule.Labels, want) {
					r.t.Fatalf("rule %s has labels %v, want %v", rule.Name, rule.Labels, want)
				}
			}
			r.expectAtRest()
		}
		r.add("web", dualStack, ports("53", "53/UDP"), annotation(keyLabels, "team=web, env=prod"))
		expect(map[string]string{"team": "web", "env": "prod"})

		for _, rule := range r.rulesOf("web") {
			rule.Labels["cost-centre"] = "7"
			byHand(r, r.api().ForwardingRules.SetLabels(project, region, rule.Name,
				&compute.RegionSetLabelsRequest{Labels: rule.Labels, LabelFingerprint: rule.LabelFingerprint}))
		}
		r.edit("web", annotation(keyLabels, "team=shop"))
		expect(map[string]string{"team": "shop", "cost-centre": "7"})
		r.edit("web", annotation(keyLabels, ""))
		expect(map[string]string{"cost-centre": "7"})
	})
}

func TestWeightsGiveEachNodeItsPodsShare(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.cloud.SetProbeWeight(func(vm string, _ int) (int, bool) {
			return map[string]int{"node-0": 3, "node-1": 1}[vm], true
		})
		r.placePods("web", "node-0", "node-1")
		r.serve("web", groups, local(30000))
		for _, c := range []struct {
			value string
			share float64
		}{{"pods-per-node", 0.75}, {"", 0.5}} {
			r.edit("web", annotation(keyWeighted, c.value))
			r.expectWrites(r.converge, patchBackend)
			shares, err := r.cloud.Shares(fake.Flow{Source: clients()[0], IP: r.ip("web"), Protocol: "TCP", Port: 80})
			if shares["node-0"] != c.share {
				r.t.Errorf("with %q the shares are %v, want %v for node-0: %v", c.value, shares, c.share, err)
			}
		}
	})
}

func TestTrafficDistributionKeepsAClientInItsZone(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("db", groups, internal)
		r.edit("db", preferZone)
		r.expectWrites(r.converge, patchBackend)
		client := find(r.cloud.Dump().Instances, func(vm *compute.Instance) bool { return vm.Name == "node-1" })
		flow := fake.Flow{
			Source:   ipIn(client.NetworkInterfaces[0].NetworkIP),
			IP:       r.ip("db"),
			Protocol: "TCP",
			Port:     80,
		}
		if vms, err := r.cloud.Route(flow); len(vms) != 1 || vms[0] != "node-1" {
			r.t.Errorf("a client on node-1 reaches %v: %v", vms, err)
		}
		r.expectAtRest()
	})
}

func TestAnInvalidSettingChangesNoneAndAClassicBalancerSaysThatItIgnoresThem(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", groups, annotation(keyDraining, "10"))
		r.edit("web", annotation(keyDraining, "ten"))
		r.refused("web", loadbalancer.ReasonInvalidService, keyDraining, "0 to 3600")
		r.edit("web", annotation(keyDraining, "10"), annotation(keyBackend, "neg"))
		r.refused("web", loadbalancer.ReasonInvalidService, keyBackend, "endpoint-groups or classic")
		r.edit("web", groups)

		r.serve("old", annotation(keyDraining, "10"))
		r.expectEvent(loadbalancer.ReasonSettingIgnored, keyDraining, keyBackend)
	})
}
