package agent

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func vip(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }

func object[T any](t *testing.T, text string) *T {
	t.Helper()
	parsed := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

func shared(state vrrp.State, vips ...netip.Addr) []vrrp.Status {
	return []vrrp.Status{{Name: "services_100", State: state, VIPs: vips}}
}

func TestWhenADirectorWithdraws(t *testing.T) {
	const (
		annotated   = "metadata: {annotations: {holdfast-lb.io/handover: ' True'}}"
		forced      = "metadata: {annotations: {holdfast-lb.io/handover: force}}"
		unavailable = "status: {conditions: [{type: NetworkUnavailable, status: 'True'}]}"
		goes, keeps = "unfit=true []", "unfit=false [192.0.2.10]"
	)
	now := time.Now()
	peer := func(withdrawing string, instances []vrrp.Status) record.Report {
		return record.Report{
			Director: record.Director{Withdrawing: withdrawing, Instances: instances}, Expires: now.Add(time.Second),
		}
	}
	backup, silent := peer("", shared(vrrp.Backup, vip(10))), peer("", shared(vrrp.Backup, vip(10)))
	silent.Expires = now.Add(-time.Second)
	for name, c := range map[string]struct {
		node string
		own  vrrp.State
		peer record.Report
		want string
	}{
		"no cause": {
			"status: {conditions: [{type: NetworkUnavailable, status: 'False'}]}", vrrp.Master, backup,
			"unfit=false []",
		},
		"annotated":               {annotated, vrrp.Master, backup, goes},
		"without a network":       {unavailable, vrrp.Master, backup, goes},
		"the other is unfit":      {unavailable, vrrp.Master, peer("", shared(vrrp.Fault, vip(10))), keeps},
		"the other lacks the VIP": {annotated, vrrp.Master, peer("", shared(vrrp.Backup)), keeps},
		"the other is silent":     {annotated, vrrp.Master, silent, keeps},
		"the other withdraws too": {annotated, vrrp.Master, peer("why", shared(vrrp.Backup, vip(10))), keeps},
		"a backup, and the master too": {
			annotated, vrrp.Backup, peer("why", shared(vrrp.Master, vip(10))), "unfit=false []",
		},
		"forced":                    {forced, vrrp.Master, silent, goes},
		"out, and the other has to": {annotated, vrrp.Fault, peer("why", shared(vrrp.Master, vip(10))), goes},
		"out, and no one is left": {
			annotated, vrrp.Fault, peer("", shared(vrrp.Stopped, vip(10))), "unfit=false []",
		},
		"out, and the other lags a VIP": {annotated, vrrp.Fault, peer("", shared(vrrp.Master)), goes},
	} {
		w, err := withdrawalOf(object[v1.Node](t, c.node))
		view := clusterView{self: peer(w.cause, nil), peers: []record.Report{c.peer}}
		routers := []router{{Instance: vrrp.Instance{Name: "services_100"}}}
		kept := view.withdraw(w, routers, shared(c.own, vip(10)), now)
		got := fmt.Sprintf("unfit=%t %v", routers[0].Unfit || routers[0].Yielding, kept)
		if got != c.want || err != nil {
			t.Errorf("%s: %s, want %s: %v", name, got, c.want, err)
		}
	}

	// Until its own Lease tells of it, a director stays as it is. Without a Lease, it does not wait for ever.
	for _, recent := range []bool{true, false} {
		unannounced := clusterView{peers: []record.Report{backup}}
		routers := []router{{Instance: vrrp.Instance{Name: "services_100"}}}
		unannounced.withdraw(withdrawal{cause: "why", recent: recent}, routers, shared(vrrp.Master, vip(10)), now)
		if routers[0].Yielding || routers[0].Unconfirmed != recent {
			t.Errorf("recent: %t: the director goes to %+v", recent, routers[0])
		}
	}
	w, err := withdrawalOf(
		object[v1.Node](t, "metadata: {annotations: {holdfast-lb.io/handover: now}}"))
	if w.cause != "" || err == nil {
		t.Errorf("a bad value gives %+v: %v", w, err)
	}
}

func TestWhichUnicastDirectorStaysOut(t *testing.T) {
	now := time.Now()
	peer := func(expires time.Duration, source netip.Addr, peers ...netip.Addr) record.Report {
		return record.Report{
			Director: record.Director{UnicastSource: source, UnicastPeers: peers}, Expires: now.Add(expires),
		}
	}
	listed, unlisted := vrrp.Link{Source: vip(3), Peers: []netip.Addr{vip(1)}}, vrrp.Link{Peers: []netip.Addr{vip(1)}}
	for name, c := range map[string]struct {
		link vrrp.Link
		peer record.Report
		out  bool
	}{
		"both list each other":         {listed, peer(time.Second, vip(1), vip(3)), false},
		"the other's file is behind":   {listed, peer(time.Second, vip(1), vip(2)), true},
		"the shared list lacks it":     {unlisted, peer(time.Second, vip(1), vip(2)), true},
		"and the other's agent is off": {unlisted, peer(-time.Second, vip(1), vip(2)), true},
		"a former director's list":     {listed, peer(-time.Second, vip(1), vip(2)), false},
		"files that list only others":  {unlisted, peer(time.Second, netip.Addr{}, vip(3)), false},
		"an agent of version 1":        {unlisted, peer(time.Second, netip.Addr{}), false},
	} {
		if err := (clusterView{peers: []record.Report{c.peer}}).missingAdverts(c.link, now); (err != nil) != c.out {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhichAddressesAreNotRaised(t *testing.T) {
	cfg, err := config.Parse("file", "pools: [{name: p, addresses: [192.0.2.10-192.0.2.20]}]")
	if err != nil {
		t.Fatal(err)
	}
	services := []*v1.Service{
		assigned(t, "a", "192.0.2.10", "pool=p", 80, 80), assigned(t, "b", "192.0.2.11", "pool=p", 80, 80),
	}
	for name, in := range map[string]inputs{
		"a node's":                {nodeAddresses: map[netip.Addr]bool{vip(11): true}},
		"one that was only saved": {unconfirmed: true, held: []netip.Addr{vip(10)}},
	} {
		in.placement = placement{cfg: cfg, serviceLink: vrrp.Link{Name: "eth0"}}
		in.services = stateOf("a", services, podsOnNodeA, serviceState{})
		want := buildDesired(in)
		got := fmt.Sprint(want.routers[0].VIPs, want.traffic.VIPs, len(want.traffic.Servers))
		if got != "[192.0.2.10] [{192.0.2.10 vip true}] 1" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestWhenLostStateMakesTheAgentWait(t *testing.T) {
	for track, want := range map[string]bool{
		"services_100.track 0": true, "local_101.track 0": true,
		// Nothing of the Services' is served, so the control plane's VIP must not wait.
		"services_100.track 1":     false,
		"control_plane_51.track 0": false,
		"quiet_eth0.track 0":       false,
		"maintenance.track 0":      false,
	} {
		opts := Options{RunDir: t.TempDir()}
		name, value, _ := strings.Cut(track, " ")
		if err := os.WriteFile(filepath.Join(opts.RunDir, name), []byte(value+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		a := agent{opts: opts, services: newServiceWatch(opts, newAgentStatus(logr.Discard(), "a"), nil)}
		a.services.started = true
		if a.wouldDropServices() != want {
			t.Errorf("with %s, it waits: %t", track, !want)
		}
	}
}

func TestWhichStopsAreForGood(t *testing.T) {
	const director = "metadata: {labels: {director: 'true'}}\n"
	daemonSet := object[appsv1.DaemonSet](t,
		"spec: {template: {spec: {nodeSelector: {director: 'true'}, tolerations: [{key: ours, operator: Exists}]}}}")
	node := func(text string) func(*clusterView) {
		return func(v *clusterView) { v.setNode(object[v1.Node](t, text)) }
	}
	for name, c := range map[string]struct {
		change  func(*clusterView)
		leaving bool
	}{
		"a restart":         {func(*clusterView) {}, false},
		"nothing is known":  {func(v *clusterView) { *v = clusterView{} }, false},
		"no such DaemonSet": {func(v *clusterView) { v.daemonSet = nil; v.setDaemonSet(nil) }, false},
		"there is no Node":  {func(v *clusterView) { *v = clusterView{daemonSet: daemonSet}; v.setNode(nil) }, false},
		"a drain":           {node(director + "spec: {taints: [{key: any, effect: NoSchedule}]}"), false},
		"not ready": {
			node(director + "spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoExecute}]}"), false,
		},
		"a tolerated taint":  {node(director + "spec: {taints: [{key: ours, effect: NoExecute}]}"), false},
		"a new DaemonSet":    {func(v *clusterView) { v.setDaemonSet(nil); v.setDaemonSet(daemonSet) }, false},
		"another taint":      {node(director + "spec: {taints: [{key: any, effect: NoExecute}]}"), true},
		"the label is gone":  {node("{}"), true},
		"the Node is gone":   {func(v *clusterView) { v.setNode(nil); v.setNode(nil) }, true},
		"it was uninstalled": {func(v *clusterView) { v.setDaemonSet(nil) }, true},
	} {
		view := clusterView{daemonSet: daemonSet, node: object[v1.Node](t, director)}
		c.change(&view)
		if why := view.leaveReason(logr.Discard()); (why != "") != c.leaving {
			t.Errorf("%s: %q", name, why)
		}
	}
}
