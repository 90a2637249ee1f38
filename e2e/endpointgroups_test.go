package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

func onEndpointGroups() edit { return annotation(gce.AnnotationBackend, gce.EndpointGroups) }

func families(families ...v1.IPFamily) edit {
	return func(s *v1.Service) {
		s.Spec.IPFamilies, s.Spec.IPFamilyPolicy = families, new(v1.IPFamilyPolicySingleStack)
		s.Spec.ClusterIPs = s.Spec.ClusterIPs[:min(len(s.Spec.ClusterIPs), len(families))]
		if len(families) > 1 {
			s.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack)
		}
	}
}

func dualStack() edit { return families(v1.IPv4Protocol, v1.IPv6Protocol) }

// frontEnd returns the IDs of a balancer's addresses and forwarding rules.
func (r *rig) frontEnd(b balancer) map[string]uint64 {
	ids := r.Cloud.Inventory()
	maps.DeleteFunc(ids, func(name string, _ uint64) bool {
		inFront := path.Dir(name) == "addresses" || path.Dir(name) == "forwardingRules"
		return !inFront || !strings.Contains(name, base(b.Service))
	})
	return ids
}

// wantQuietRestart kills the controller, and checks that the next one writes nothing.
func (r *rig) wantQuietRestart(t *testing.T, flags ...string) {
	t.Helper()
	r.controller.Kill()
	before := len(r.writes())
	r.start(t, append(flags, fastDrift)...)
	r.awaitDriftPass(t)
	if writes := r.writes()[before:]; len(writes) > 0 {
		t.Errorf("the restart wrote: %v", writes)
	}
}

func (r *rig) awaitMembers(t *testing.T, b balancer, want ...string) {
	t.Helper()
	r.eventually(t, func() error {
		if got := r.Cloud.Members(b.Service); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("the endpoint groups of %s hold %q, want %q", b.Name, got, want)
		}
		return nil
	})
}

func TestMoveToEndpointGroupsDropsNothing(t *testing.T) {
	// Google does not document the one write that moves an internal balancer. This cloud takes it.
	r := newRig(t, gce.Options{Nodes: 3, Cloud: fake.Options{
		OperationLatency: operationLatency, ProbeDelay: 200 * time.Millisecond, AllowBackendTypeChange: true,
	}})
	l := newLaptop(t, r)
	r.start(t)
	r.create(t, "external", ports(tcp(80), udp(53)))
	r.create(t, "internal", internal())
	external, inner := r.awaitServed(t, "external"), r.awaitServed(t, "internal")
	traffic := probe(t, slices.Concat(external.targets(), inner.targets())...)

	l.readOnly(t, func() {
		moved := serviceManifest("internal",
			"networking.gke.io/load-balancer-type: Internal, "+gce.AnnotationBackend+": "+gce.EndpointGroups,
			"ports: [{name: tcp-80, port: 80}]")
		l.run(t, moved, "plan -f - --detailed-exitcode", 2, "+ create endpoint group", "Google does not promise")
	})
	for _, b := range []balancer{external, inner} {
		before := r.frontEnd(b)
		r.updateAndSync(t, b.Name, onEndpointGroups())

		r.awaitMembers(t, b, "node-0", "node-1", "node-2")
		r.awaitEvent(t, b.Name, anyEventType, "Moving", "Google does not promise")
		if diff := cmp.Diff(before, r.frontEnd(b)); diff != "" {
			t.Errorf("the addresses and rules of %s (-before +after):\n%s", b.Name, diff)
		}
		if ip := r.awaitServed(t, b.Name).ip; ip != b.ip {
			t.Errorf("the IP of %s went from %s to %s", b.Name, b.ip, ip)
		}
	}
	r.eventually(t, func() error {
		state := r.Cloud.Dump()
		isGlobal := func(check *compute.HealthCheck) bool { return check.Region == "" }
		left := len(state.TargetPools) + len(state.InstanceGroups) + len(state.HTTPHealthChecks)
		if left > 0 || slices.ContainsFunc(state.HealthChecks, isGlobal) {
			return fmt.Errorf("the classic balancers are not gone: %q", r.resourceNames())
		}
		return nil
	})
	r.Cloud.Settle()
	r.wantQuietRestart(t)
	wantUnbroken(t, traffic)

	r.controller.Kill()
	l.readOnly(t, func() {
		l.run(t, "", "plan --detailed-exitcode", 0, "No changes in 2 Services")
		l.run(t, "", "status", 0, external.ip.String(), inner.ip.String(), "3/3")
		l.run(t, "", "status external", 0, "forwarding rule "+base(external.Service),
			"backend service "+base(external.Service)+"-ext", "node-1 (us-central1-b, healthy)")
		l.run(t, "", "plan --rollback --detailed-exitcode", 2, "default/external", "default/internal",
			gce.Classic, "Put 2 of 2 Services right")
		l.run(t, "", "orphans", 0, "0 orphans")
	})
}

// The fake's VMs answer even without a pod, so a rollout checks where new connections go as well.
type rollout struct {
	*rig

	balancers []balancer
}

// setPods writes the EndpointSlices, and answers health checks as kube-proxy would.
func (r rollout) setPods(t *testing.T, pods ...controlplane.Pod) {
	t.Helper()
	for _, b := range r.balancers {
		must(t, r.SetPods(t.Context(), b.Service, pods...))
	}
	r.Cloud.SetProbeAnswer(func(vm string, _ int) bool { return slices.Contains(pods, controlplane.Pod{Node: vm}) })
}

// await waits until the groups hold the members, and new connections go to one of them alone.
func (r rollout) await(t *testing.T, serving string, members ...string) {
	t.Helper()
	for _, b := range r.balancers {
		r.awaitMembers(t, b, members...)
		r.eventually(t, func() error { return r.checkRoute(b, serving) })
	}
}

func (r rollout) checkRoute(b balancer, allowed ...string) error {
	vms, err := r.Cloud.Route(gce.Flow(b.ip, tcp(80)))
	if slices.ContainsFunc(vms, func(vm string) bool { return !slices.Contains(allowed, vm) }) {
		return fmt.Errorf("%s sends to %q, want only %q", b.Name, vms, allowed)
	}
	return err
}

// step checks the routes after each write of a pod's move, and that it takes one attach and one detach.
func (r rollout) step(t *testing.T, from, to string, move func()) {
	t.Helper()
	r.Cloud.OnChange(func(call fake.Call) {
		for _, b := range r.balancers {
			if err := r.checkRoute(b, from, to); err != nil {
				t.Errorf("after %s on %s: %v", call.Method, call.Resource, err)
			}
		}
	})
	defer r.Cloud.OnChange(nil)
	before := len(r.writes())
	move()
	r.await(t, to, to)
	r.awaitDriftPass(t)
	for _, b := range r.balancers {
		var methods []string
		for _, write := range r.writes()[before:] {
			if strings.Contains(write.Resource, base(b.Service)) {
				methods = append(methods, strings.TrimPrefix(write.Method, "networkEndpointGroups."))
			}
		}
		if want := []string{"attachNetworkEndpoints", "detachNetworkEndpoints"}; !slices.Equal(methods, want) {
			t.Errorf("the move of a pod of %s from %s to %s took %q, want %q", b.Name, from, to, methods, want)
		}
	}
}

// surge replaces the only pod as a Deployment does.
func (r rollout) surge(t *testing.T, from, to string) {
	t.Helper()
	r.step(t, from, to, func() {
		r.setPods(t, controlplane.Pod{Node: from}, controlplane.Pod{Node: to, Phase: controlplane.Starting})
		r.await(t, from, from, to)
		r.setPods(t, controlplane.Pod{Node: from, Phase: controlplane.Terminating}, controlplane.Pod{Node: to})
		r.awaitDriftPass(t)
		r.await(t, to, from, to)
		r.setPods(t, controlplane.Pod{Node: to})
	})
}

func TestRolloutDropsNothing(t *testing.T) {
	r := rollout{rig: newRig(t, gce.Options{
		Nodes: 4, Settings: []string{"default-backend = " + gce.EndpointGroups},
		Cloud: fake.Options{OperationLatency: operationLatency, ProbeDelay: 200 * time.Millisecond},
	})}
	r.start(t, fastDrift)
	// The prober never closes its long-lived connections, so the first node must drain for the whole test.
	local := []edit{
		policy(v1.ServiceExternalTrafficPolicyLocal), annotation("holdfast-lb.io/connection-draining", "1h"),
		ports(tcp(80), udp(53)),
	}
	for name, edits := range map[string][]edit{"external": local, "internal": append(local, internal())} {
		must(t, r.SetPods(t.Context(), r.create(t, name, edits...), gce.PodsOn(0)...))
	}
	r.balancers = []balancer{r.awaitServed(t, "external"), r.awaitServed(t, "internal")}
	r.setPods(t, gce.PodsOn(0)...)
	r.await(t, "node-0", "node-0")
	traffic := probe(t, slices.Concat(r.balancers[0].targets(), r.balancers[1].targets())...)

	t.Run("within a zone", func(t *testing.T) { r.surge(t, "node-0", "node-3") })
	t.Run("to another zone", func(t *testing.T) { r.surge(t, "node-3", "node-1") })
	t.Run("in one update", func(t *testing.T) {
		r.step(t, "node-1", "node-2", func() { r.setPods(t, gce.PodsOn(2)...) })
	})
	r.wantQuietRestart(t)
	wantUnbroken(t, traffic)
	if answers := traffic.Report().Answers; len(answers) != 4 {
		t.Errorf("the probes were answered by %v, want each of the four nodes", answers)
	}
}

// awaitIPs waits until a Service is in sync with so many IPs.
func (r *rig) awaitIPs(t *testing.T, name string, count int) (ips []netip.Addr) {
	t.Helper()
	r.eventually(t, func() (err error) {
		ips, err = controlplane.PublishedIPs(r.awaitServed(t, name).Service)
		if err == nil && len(ips) != count {
			return fmt.Errorf("%s has the IPs %v, want %d", name, ips, count)
		}
		return err
	})
	return ips
}

func TestIPv6(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 2, DualStack: true, Cloud: fake.Options{OperationLatency: operationLatency}})
	l := newLaptop(t, r)
	r.start(t)
	elsewhere := annotation(gce.AnnotationIPv6Subnet, gce.InternalIPv6Subnetwork)
	r.create(t, "external", onEndpointGroups())
	r.create(t, "internal", onEndpointGroups(), internal(), elsewhere)
	r.create(t, "six", families(v1.IPv6Protocol), ports(tcp(80), udp(53)))
	r.create(t, "classic", internal(), annotation("holdfast-lb.io/interruptions", "never"))
	balancers := []balancer{r.awaitServed(t, "external"), r.awaitServed(t, "internal")}
	six, classic := r.awaitServed(t, "six"), r.awaitServed(t, "classic")
	if !six.ip.Is6() {
		t.Errorf("a Service with only IPv6 has the IP %s", six.ip)
	}
	var targets []prober.Target
	for _, b := range append(balancers, six, classic) {
		targets = append(targets, b.targets()...)
	}
	traffic, resources := probe(t, targets...), r.Cloud.Inventory()

	for _, b := range balancers {
		t.Run(b.Name, func(t *testing.T) { l.addAndDropIPv6(t, b) })
	}
	t.Run("a classic balancer is told how to opt in", func(t *testing.T) {
		r.update(t, "classic", dualStack())
		r.awaitEvent(t, "classic", v1.EventTypeWarning, loadbalancer.ReasonSettingIgnored, gce.AnnotationBackend)
		r.update(t, "classic", families(v1.IPv4Protocol))
	})
	r.Cloud.Settle()
	if diff := cmp.Diff(resources, r.Cloud.Inventory()); diff != "" {
		t.Errorf("resource IDs (-before +after):\n%s", diff)
	}
	t.Run("a subnetwork without that kind of IPv6", func(t *testing.T) {
		r.create(t, "refused", internal(), families(v1.IPv6Protocol))
		r.awaitEvent(t, "refused", v1.EventTypeWarning, loadbalancer.ReasonAddressUnavailable, gce.AnnotationIPv6Subnet)
		r.delete(t, "refused")
		r.awaitGone(t, "refused")
	})
	t.Run("a move that this cloud refuses", func(t *testing.T) {
		r.update(t, "classic", onEndpointGroups())
		r.awaitCondition(t, "classic", metav1.ConditionFalse, loadbalancer.ReasonInterruptionRefused)
	})
	wantUnbroken(t, traffic)

	r.updateAndSync(t, "internal", dualStack())
	r.awaitIPs(t, "internal", 2)
	r.delete(t, "classic")
	r.awaitGone(t, "classic")
	r.controller.Kill()
	for _, name := range []string{"external", "internal", "six"} {
		r.abandon(t, name)
	}
	l.readOnly(t, func() { l.run(t, "", "orphans", 0, "3 orphans", "endpoint group", base(six.Service)+"-v6") })
	l.run(t, "", "orphans --delete --yes", 0, "deleted endpoint group", "deleted address "+base(six.Service)+"-v6")
	r.wantOnly(t)
}

func (l laptop) addAndDropIPv6(t *testing.T, b balancer) {
	rule := l.rule(t, b)
	l.updateAndSync(t, b.Name, dualStack())
	ip := l.awaitIPs(t, b.Name, 2)[1]
	traffic := probe(t, gce.Targets(ip, b.Spec.Ports...)...)
	l.wantSameFront(t, b, rule.Id)
	if _, reserved := l.Cloud.Inventory()["addresses/"+base(b.Service)+"-v6"]; !reserved {
		t.Errorf("%s is not reserved: %q", ip, l.resourceNames())
	}
	l.wantQuietRestart(t)
	l.run(t, "", "plan --detailed-exitcode "+b.Name, 0, "No changes")
	l.run(t, "", "status", 0, b.ip.String()+","+ip.String())
	l.run(t, "", "status "+b.Name, 0, "IP "+b.ip.String(), "IP "+ip.String(), "forwarding rule "+base(b.Service)+"-v6")
	l.run(t, "", "plan --rollback --detailed-exitcode "+b.Name, 2, "IPv6")
	wantUnbroken(t, traffic)

	l.updateAndSync(t, b.Name, sources("127.0.0.0/8"))
	l.eventually(t, func() error {
		if vms, err := l.Cloud.Route(gce.Flow(ip, tcp(80))); err == nil {
			return fmt.Errorf("with only IPv4 source ranges, IPv6 still reaches %q", vms)
		}
		return nil
	})

	l.updateAndSync(t, b.Name, families(v1.IPv4Protocol))
	l.awaitIPs(t, b.Name, 1)
	l.wantSameFront(t, b, rule.Id)
}
