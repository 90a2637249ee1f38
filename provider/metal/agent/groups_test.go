package agent

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func groupedInputs(t *testing.T, assignments ...string) inputs {
	cfg, err := config.Parse("file", `traffic: {dataPlane: nftables}
vrrp: {groupRouterIDs: 201}
pools: [{name: p, addresses: 192.0.2.10-192.0.2.20}, {name: q, addresses: 198.51.100.1, interface: eth1}]`)
	if err != nil {
		t.Fatal(err)
	}
	var services []*v1.Service
	for i, assignment := range assignments {
		services = append(services, assigned(t, fmt.Sprint("s", i), fmt.Sprint("192.0.2.1", i), assignment, 80, 80))
	}
	return inputs{
		placement:   placement{cfg: cfg, serviceLink: vrrp.Link{Name: "eth0"}},
		services:    stateOf("a", services, podsOnNodeA, serviceState{}),
		findSegment: func(name string) (vrrp.Link, bool) { return vrrp.Link{Name: name}, name == "eth1" },
	}
}

func TestWhichGroupEachVIPIsIn(t *testing.T) {
	in := groupedInputs(t, "pool=p", "pool=p group=201", "pool=p group=209", "pool=p interface=eth1 group=201",
		"pool=p interface=eth2", "pool=p takeover=standby")
	for takesOver, first := range map[bool]string{false: "[192.0.2.10]", true: "[192.0.2.10 192.0.2.15]"} {
		in.takesOver = takesOver
		var got []string
		want := buildDesired(in)
		for _, r := range want.routers {
			got = append(got, fmt.Sprint(r.Name, r.VIPs))
		}
		wanted := []string{
			"services_100" + first, "services_201[192.0.2.11]", "services_eth1_100[]", "services_eth1_201[192.0.2.13]",
			"services_209[192.0.2.12]",
		}
		if !slices.Equal(got, wanted) || len(want.traffic.Servers) != 6 {
			t.Errorf("there are %d servers, and the groups %q, want %q", len(want.traffic.Servers), got, wanted)
		}
	}
}

// An earlier agent that starts from this file reads only the key vips.
func TestTheSavedStateHidesFromAnOldAgentWhatItWouldHoldWrongly(t *testing.T) {
	state := groupedInputs(t, "pool=p", "pool=p group=201", "pool=p interface=eth1", "pool=p takeover=standby").services
	saved := state.forFile()
	for i, s := range saved.Services {
		if (len(s.VIPs) > 0) != (i == 0) {
			t.Errorf("%s is saved with the VIPs %v", s.Name, s.VIPs)
		}
	}
	if saved.fromFile(); !reflect.DeepEqual(saved, state) {
		t.Errorf("%+v is read back as %+v", state, saved)
	}
}

func TestAGroupGoesToItsFavouriteOnlyIfThatLosesNothing(t *testing.T) {
	now, vips := time.Now(), []netip.Addr{vip(10)}
	asking := &v1.Node{ObjectMeta: metav1.ObjectMeta{
		Annotations: map[string]string{record.AnnotationRebalance: "true"},
	}}
	for name, c := range map[string]struct {
		node                *v1.Node
		vips                []netip.Addr
		favourite           vrrp.State
		masqueraded, copied bool
		moves               bool
	}{
		"asked":                  {node: asking, vips: vips, favourite: vrrp.Backup, copied: true, moves: true},
		"empty":                  {favourite: vrrp.Backup, moves: true},
		"not asked":              {vips: vips, favourite: vrrp.Backup, copied: true},
		"the favourite is out":   {node: asking, vips: vips, favourite: vrrp.Fault, copied: true},
		"a director has no copy": {node: asking, vips: vips, favourite: vrrp.Backup},
		"snat: node":             {node: asking, vips: vips, favourite: vrrp.Backup, copied: true, masqueraded: true},
	} {
		favourite := record.Director{
			Favoured: []string{"g"}, Instances: []vrrp.Status{{Name: "g", State: c.favourite, VIPs: c.vips}},
		}
		view := clusterView{node: c.node, peers: []record.Report{{Expires: now.Add(time.Minute), Director: favourite}}}
		routers := []router{
			{Instance: vrrp.Instance{Name: "g", VIPs: c.vips, Preference: vrrp.Reserve}, masqueraded: c.masqueraded},
		}
		own := []vrrp.Status{{Name: "g", State: vrrp.Master, VIPs: c.vips}}
		if err := new(regrouper).yield(view, routers, own, c.copied, now); routers[0].Yielding != c.moves {
			t.Errorf("%s: it moves: %t: %v", name, routers[0].Yielding, err)
		}
	}
}

func TestAnAddressIsVacantOnlyAfterSecondsWithoutAnAnswer(t *testing.T) {
	watch := vacancyWatch{probe: func(link string, _ []netip.Addr) ([]netip.Addr, error) {
		return []netip.Addr{vip(1)}, errorIf(link == "broken", "no such interface")
	}}
	vips := []standbyVIP{
		{vip(1), "eth0", true}, {vip(2), "eth0", true}, {vip(3), "eth0", false}, {vip(4), "broken", true},
	}
	start := time.Now()
	for elapsed := time.Duration(0); elapsed < 2*vacantAfter; elapsed += vacancyPoll {
		want := map[bool]string{false: "[]", true: "[192.0.2.2]"}[elapsed >= vacantAfter]
		if got := fmt.Sprint(watch.vacant(vips, start.Add(elapsed))); got != want {
			t.Errorf("after %s, %s is vacant, want %s", elapsed, got, want)
		}
	}
}
