package fake_test

import (
	"net/netip"
	"slices"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func (h *harness) weigh(weights map[string]int) {
	h.cloud.SetProbeWeight(func(vm string, _ int) (int, bool) {
		weight, sent := weights[vm]
		return weight, sent
	})
}

func (h *harness) passProbes(names ...string) {
	h.cloud.SetProbeAnswer(func(vm string, _ int) bool { return slices.Contains(names, vm) })
}

func (h *harness) shares(flow fake.Flow) map[string]float64 {
	h.t.Helper()
	shares, err := h.cloud.Shares(flow)
	h.must(err)
	return shares
}

func TestWeightsAndHealthChooseTheBackends(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.modern("EXTERNAL")
	even, both := map[string]float64{"a": 0.5, "b": 0.5}, []string{"a", "b"}
	h.weigh(map[string]int{"a": 3, "b": 1})
	equal(h, h.shares(flow), even)

	h.do(h.patchModern(&compute.BackendService{LocalityLbPolicy: "WEIGHTED_MAGLEV"}))
	for _, test := range []struct {
		weights map[string]int
		healthy []string
		want    map[string]float64
	}{
		{map[string]int{"a": 3, "b": 1}, both, map[string]float64{"a": 0.75, "b": 0.25}},
		{map[string]int{"a": 3, "b": 1}, nil, map[string]float64{"a": 0.75, "b": 0.25}},
		{map[string]int{"a": 3, "b": 1}, []string{"b"}, map[string]float64{"b": 1}},
		{map[string]int{"a": 3, "b": 0}, []string{"b"}, map[string]float64{"a": 1}},
		{map[string]int{"a": 0, "b": 0}, []string{"b"}, map[string]float64{"b": 1}},
		{map[string]int{"a": 0, "b": 0}, nil, even},
		{map[string]int{"a": 3, "b": 1001}, both, even},
		{map[string]int{"a": 3}, both, even},
	} {
		h.weigh(test.weights)
		h.passProbes(test.healthy...)
		equal(h, h.shares(flow), test.want)
	}
	statuses := h.health()
	equal(h, []string{statuses[0].Weight, statuses[1].WeightError}, []string{"3", "MISSING_WEIGHT"})
}

func TestConnectionsFollowTheWeights(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.modern("INTERNAL")
	h.do(h.patchModern(&compute.BackendService{LocalityLbPolicy: "WEIGHTED_GCP_RENDEZVOUS"}))
	h.weigh(map[string]int{"a": 3, "b": 1})
	counts := map[string]int{}
	for range 2000 {
		conn, err := h.cloud.Connect(flow)
		h.must(err)
		counts[conn.VM()]++
		conn.Close()
	}
	if counts["a"] < 1400 || counts["a"] > 1600 {
		t.Errorf("got %v, want about three of four connections on a", counts)
	}
}

func TestZonalAffinity(t *testing.T) {
	const farZone = "us-central1-b"
	h := start(t, fake.Options{})
	outside := h.modern("INTERNAL")
	h.cloud.AddInstance(farZone, "far", "node")
	farGroup := projectURL + "zones/" + farZone + "/networkEndpointGroups/nodes"
	h.do(
		h.NetworkEndpointGroups.Insert(project, farZone, endpointGroup("nodes")),
		h.NetworkEndpointGroups.AttachNetworkEndpoints(project, farZone, "nodes",
			&compute.NetworkEndpointGroupsAttachEndpointsRequest{NetworkEndpoints: endpoints("far")}),
		h.patchModern(&compute.BackendService{
			Backends: []*compute.Backend{{Group: endpointsURL + "nodes"}, {Group: farGroup}},
		}),
	)
	fromC := outside
	fromC.Source = netip.MustParseAddr(get(h, h.Instances.Get(project, zone, "c")).NetworkInterfaces[0].NetworkIP)
	for _, test := range []struct {
		spillover     string
		ratio         float64
		healthy, want []string
	}{
		{"DISABLED", 0, []string{"a", "far"}, []string{"a", "far"}},
		{"SPILL_CROSS_ZONE", 0, []string{"a", "far"}, []string{"a"}},
		{"SPILL_CROSS_ZONE", 0, []string{"far"}, []string{"far"}},
		{"SPILL_CROSS_ZONE", 0.6, []string{"a", "far"}, []string{"a", "far"}},
		{"STAY_WITHIN_ZONE", 0, []string{"a", "far"}, []string{"a"}},
		{"STAY_WITHIN_ZONE", 0, []string{"far"}, []string{"a", "b"}},
	} {
		policy := zonal(test.spillover, test.ratio)
		h.do(h.patchModern(&compute.BackendService{NetworkPassThroughLbTrafficPolicy: policy}))
		h.passProbes(test.healthy...)
		h.reaches(fromC, test.want...)
		h.reaches(outside, test.healthy...)
	}
}
