package fake_test

import (
	"fmt"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

type (
	logConfig = compute.BackendServiceLogConfig
	tracking  = compute.BackendServiceConnectionTrackingPolicy
)

func zonal(spillover string, ratio float64) *compute.BackendServiceNetworkPassThroughLbTrafficPolicy {
	return &compute.BackendServiceNetworkPassThroughLbTrafficPolicy{
		ZonalAffinity: &compute.BackendServiceNetworkPassThroughLbTrafficPolicyZonalAffinity{
			Spillover: "ZONAL_AFFINITY_" + spillover, SpilloverRatio: ratio,
		},
	}
}

func TestBackendServiceValidation(t *testing.T) {
	const ok = "DONE"
	type spec = compute.BackendService
	nodes, tcpCheck := endpointsURL+"nodes", []string{regionURL + "healthChecks/tcp"}
	tests := []struct {
		external, internal string // the outcomes; an empty internal is the same as external
		patch              spec
	}{
		{"regional health check", ok, spec{HealthChecks: []string{"global/healthChecks/check"}}},
		{"between 1 and 1", "", spec{HealthChecks: append(tcpCheck, tcpCheck...)}},
		{"must be omitted", "", spec{Port: 80}},
		{"must be omitted", "", spec{PortName: "http"}},
		{"takes a network", "cannot be changed", spec{Network: networkURL}},
		{"Must match the protocol", "", spec{Protocol: "UDP"}},
		{"Must be one of", ok, spec{SessionAffinity: "CLIENT_IP_NO_DESTINATION"}},
		{"between 0 and 3600", "", spec{ConnectionDraining: &compute.ConnectionDraining{DrainingTimeoutSec: 3601}}},

		{"must be CONNECTION", "", spec{Backends: []*compute.Backend{{Group: nodes, BalancingMode: "RATE"}}}},
		{"no capacity", "", spec{Backends: []*compute.Backend{{Group: nodes, MaxConnectionsPerEndpoint: 1}}}},
		{"no capacity", "", spec{Backends: []*compute.Backend{{Group: nodes, CapacityScaler: 1}}}},
		{"Duplicate", "", spec{Backends: []*compute.Backend{{Group: nodes}, {Group: nodes}}}},
		{"both", "", spec{Backends: []*compute.Backend{{Group: nodes}, {Group: zoneURL + "instanceGroups/nodes"}}}},
		{"type GCE_VM_IP", "", spec{Backends: []*compute.Backend{{Group: endpointsURL + "pods"}}}},
		{ok, "one network", spec{Backends: []*compute.Backend{{Group: nodes}, {Group: endpointsURL + "foreign"}}}},

		{"Must be one of", "", spec{ConnectionTrackingPolicy: &tracking{TrackingMode: "PER_PACKET"}}},
		{"with tracking mode", "", spec{ConnectionTrackingPolicy: &tracking{
			TrackingMode: "PER_SESSION", ConnectionPersistenceOnUnhealthyBackends: "ALWAYS_PERSIST",
		}}},
		{"is not supported", "", spec{ConnectionTrackingPolicy: &tracking{EnableStrongAffinity: true}}},
		{"between 60 and 60", ok, spec{ConnectionTrackingPolicy: &tracking{IdleTimeoutSec: 600}}},
		{"between 60 and 60", "and 600", spec{ConnectionTrackingPolicy: &tracking{IdleTimeoutSec: 601}}},
		{"between 60 and 60", ok, spec{
			SessionAffinity:          "CLIENT_IP",
			ConnectionTrackingPolicy: &tracking{TrackingMode: "PER_SESSION", IdleTimeoutSec: 57600},
		}},

		{"logging is enabled", "", spec{LogConfig: &logConfig{SampleRate: 0.5}}},
		{"logging is enabled", "", spec{LogConfig: &logConfig{OptionalMode: "CUSTOM"}}},
		{"between 0.0 and 1.0", "", spec{LogConfig: &logConfig{Enable: true, SampleRate: 2}}},
		{"is CUSTOM", "", spec{LogConfig: &logConfig{Enable: true, OptionalFields: []string{"serverInstance"}}}},

		{ok, "Must be one of", spec{LocalityLbPolicy: "WEIGHTED_MAGLEV"}},
		{"Must be one of", ok, spec{LocalityLbPolicy: "WEIGHTED_GCP_RENDEZVOUS"}},
		{"an HTTP health check", "", spec{LocalityLbPolicy: "WEIGHTED_MAGLEV", HealthChecks: tcpCheck}},

		{ok, "", spec{NetworkPassThroughLbTrafficPolicy: zonal("DISABLED", 0)}},
		{"only for INTERNAL", ok, spec{NetworkPassThroughLbTrafficPolicy: zonal("STAY_WITHIN_ZONE", 0)}},
		{"only for INTERNAL", "and 1.0", spec{NetworkPassThroughLbTrafficPolicy: zonal("SPILL_CROSS_ZONE", 2)}},
		{"only for INTERNAL", "with subsetting", spec{
			NetworkPassThroughLbTrafficPolicy: zonal("SPILL_CROSS_ZONE", 0),
			Subsetting:                        &compute.Subsetting{Policy: "CONSISTENT_HASH_SUBSETTING"},
		}},
	}
	inBothSchemes(t, func(t *testing.T, scheme string) {
		for _, test := range tests {
			h := start(t, fake.Options{})
			h.internal()
			h.modern(scheme)
			h.load(fake.State{
				HealthChecks: []*compute.HealthCheck{{SelfLink: tcpCheck[0], Type: "TCP"}},
				NetworkEndpointGroups: []*compute.NetworkEndpointGroup{
					{SelfLink: endpointsURL + "pods", NetworkEndpointType: "GCE_VM_IP_PORT"},
					{SelfLink: endpointsURL + "foreign", NetworkEndpointType: "GCE_VM_IP", Network: networkURL + "2"},
				},
			})
			want := test.external
			if scheme == "INTERNAL" && test.internal != "" {
				want = test.internal
			}
			h.contains(h.outcome(h.patchModern(&test.patch)), want)
		}
	})
}

func TestStrongAffinityCanBeAllowed(t *testing.T) {
	h := start(t, fake.Options{AllowStrongAffinity: true})
	h.modern("EXTERNAL")
	h.do(h.patchModern(&compute.BackendService{
		SessionAffinity: "CLIENT_IP",
		ConnectionTrackingPolicy: &tracking{
			EnableStrongAffinity: true, TrackingMode: "PER_SESSION", IdleTimeoutSec: 10800,
		},
	}))
}

func TestLoggingDefaultsAndPatches(t *testing.T) {
	h := start(t, fake.Options{})
	h.modern("EXTERNAL")
	logging := func(config logConfig) write { return h.patchModern(&compute.BackendService{LogConfig: &config}) }
	h.do(logging(logConfig{Enable: true}))
	equal(h, h.modernService().LogConfig, &logConfig{Enable: true, SampleRate: 1, OptionalMode: "EXCLUDE_ALL_OPTIONAL"})

	h.do(logging(logConfig{ForceSendFields: []string{"SampleRate"}}))
	h.do(h.patchModern(&compute.BackendService{SessionAffinity: "CLIENT_IP"}))
	equal(h, h.modernService().LogConfig.SampleRate, 0)

	off := logConfig{ForceSendFields: []string{"Enable"}}
	h.refuse(logging(off), "logging is enabled")
	off.NullFields = []string{"SampleRate", "OptionalMode"}
	h.do(logging(off))
	equal(h, h.modernService().LogConfig, &logConfig{})
}

func TestRegionalHealthChecks(t *testing.T) {
	h := start(t, fake.Options{})
	h.modern("EXTERNAL")
	h.refuse(h.RegionHealthChecks.Delete(project, region, "check"), "400 resourceInUseByAnotherResource")
	h.refuse(h.RegionHealthChecks.Patch(project, region, "check", &compute.HealthCheck{TimeoutSec: 6}), "timeoutSec")
	equal(h, h.health()[0].HealthState, "HEALTHY")

	check := get(h, h.RegionHealthChecks.Get(project, region, "check"))
	check.HttpHealthCheck.Port++
	h.do(h.RegionHealthChecks.Update(project, region, "check", check))
	equal(h, h.health()[0].HealthState, "UNHEALTHY")
}

func TestRuleLabels(t *testing.T) {
	h := start(t, fake.Options{})
	h.external()
	label := func(fingerprint, key string) write {
		return h.ForwardingRules.SetLabels(project, region, "web",
			&compute.RegionSetLabelsRequest{LabelFingerprint: fingerprint, Labels: map[string]string{key: "web"}})
	}
	fingerprint := h.rule("web").LabelFingerprint
	h.refuse(label("", "team"), "412")
	h.refuse(label(fingerprint, "Team"), "400 invalid")
	h.do(label(fingerprint, "team"))
	h.refuse(label(fingerprint, "team"), "412")
	equal(h, h.rule("web").Labels, map[string]string{"team": "web"})
}

func TestMoveFromAPoolAndBack(t *testing.T) {
	for allowed, want := range map[bool]string{false: "400 invalid", true: "DONE"} {
		h := start(t, fake.Options{AllowSetTargetFromService: allowed})
		flow := h.external()
		h.modern("EXTERNAL")
		conn := h.connectToA(flow)
		h.do(h.attach("nodes", "c"), h.setTarget("backendServices/modern"))
		h.reaches(flow, "a", "b", "c")
		equal(h, conn.Err(), nil)

		h.do(h.insertService(endpointService("next", "EXTERNAL", "nodes")))
		h.contains(h.outcome(h.setTarget("backendServices/next")), want)
		h.contains(h.outcome(h.setTarget("targetPools/web")), want)
		equal(h, h.rule("web").BackendService == "", allowed)

		// A rule with a list of ports cannot have a pool in any case.
		toPool := &compute.TargetReference{Target: regionURL + "targetPools/web"}
		h.refuse(h.ForwardingRules.SetTarget(project, region, "modern", toPool), "400 invalid")
	}
}

func TestChangeOfBackendType(t *testing.T) {
	for allowed, want := range map[bool]string{false: "400 invalid", true: "DONE"} {
		h := start(t, fake.Options{AllowBackendTypeChange: allowed})
		conn := h.connectToA(h.internal())
		h.modern("INTERNAL")
		toEndpoints := &compute.BackendService{Backends: []*compute.Backend{{Group: endpointsURL + "nodes"}}}
		toGroups := &compute.BackendService{Backends: []*compute.Backend{{Group: zoneURL + "instanceGroups/nodes"}}}
		h.contains(h.outcome(h.patchService(toEndpoints)), want)
		h.contains(h.outcome(h.patchModern(toGroups)), want)
		equal(h, conn.Err(), nil)

		h.do(h.patchService(&compute.BackendService{NullFields: []string{"Backends"}}))
		h.do(h.patchService(toEndpoints))
		h.contains(fmt.Sprint(conn.Err()), "its VM left")
	}
}

func l3Rule(name, ip string) *compute.ForwardingRule {
	rule := modernRule(name, "EXTERNAL")
	rule.IPAddress, rule.IPProtocol, rule.Ports, rule.AllPorts = ip, "L3_DEFAULT", nil, true
	return rule
}

func TestL3DefaultBesideAPool(t *testing.T) {
	for allowed, want := range map[bool]string{false: "cannot share an IP", true: "DONE"} {
		h := start(t, fake.Options{AllowL3DefaultBesidePool: allowed, AllowSetTargetFromService: true})
		ip := h.external().IP.String()
		h.modern("EXTERNAL")
		h.do(h.insertAddress(&compute.Address{Name: "web", Address: ip}))
		h.contains(h.outcome(h.insertRule(l3Rule("bridge", ip))), want)
		if !allowed {
			h.do(h.setTarget("backendServices/modern"), h.insertRule(l3Rule("bridge", ip)))
		}
		h.contains(h.outcome(h.insertRule(poolRule("dns", ip, "UDP", "53"))), want)
		h.contains(h.outcome(h.setTarget("targetPools/web")), want)
	}
}

func TestL3DefaultTakesWhatNoOtherRuleMatches(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.modern("EXTERNAL")
	bridge := l3Rule("bridge", "vip")
	bridge.BackendService = regionURL + "backendServices/rest"
	h.do(
		h.insertAddress(&compute.Address{Name: "vip", Address: flow.IP.String()}),
		h.insertEndpointGroup(endpointGroup("rest")),
		h.attach("rest", "c"),
		h.insertService(endpointService("rest", "EXTERNAL", "rest")),
		h.insertRule(bridge),
		h.Firewalls.Insert(project, allow("dns", "udp", "53")),
	)
	h.refuse(h.insertRule(l3Rule("second", "vip")), "conflict")
	h.reaches(flow, "a", "b")
	h.reaches(fake.Flow{Source: flow.Source, IP: flow.IP, Protocol: "UDP", Port: 53}, "c")
	h.drops(fake.Flow{Source: flow.Source, IP: flow.IP, Protocol: "TCP", Port: 22}, "no firewall")
	h.do(h.ForwardingRules.Delete(project, region, "modern"))
	h.reaches(flow, "c")

	h.do(h.patchModern(&compute.BackendService{Protocol: "TCP"}))
	h.refuse(h.insertRule(l3Rule("second", "")), "protocol TCP for forwarding rule with protocol L3_DEFAULT")
}
