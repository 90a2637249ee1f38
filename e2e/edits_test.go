package e2e

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// An effect checks that an edit has reached the cloud.
type effect func(*testing.T, balancer)

func TestEditsDropNothing(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 3, Cloud: fake.Options{
		OperationLatency: operationLatency, ProbeDelay: 200 * time.Millisecond, ProbeIdlePools: true,
	}})
	r.start(t)
	// Port 80 is kept throughout. Each edit starts from where the one before left off.
	external := r.serve(t, "external", ports(tcp(80), tcp(81)))
	inner := r.serve(t, "internal", ports(tcp(80), tcp(81)), internal())
	traffic := probe(t, slices.Concat(gce.Targets(external.ip, tcp(80)), gce.Targets(inner.ip, tcp(80)))...)

	for _, test := range []struct {
		balancer balancer
		name     string
		edit     edit
		effect   effect
	}{
		{external, "affinity on", affinity(v1.ServiceAffinityClientIP), r.hasAffinity("CLIENT_IP")},
		{external, "affinity off", affinity(v1.ServiceAffinityNone), r.hasAffinity("NONE")},
		{external, "policy Local", policy(v1.ServiceExternalTrafficPolicyLocal), r.hasOwnCheck(true)},
		{external, "policy Cluster", policy(v1.ServiceExternalTrafficPolicyCluster), r.hasOwnCheck(false)},
		{external, "port removed", ports(tcp(80)), r.closes(tcp(81))},
		{external, "port added", ports(tcp(80), tcp(443)), opens(tcp(443))},
		{external, "second protocol", ports(tcp(80), tcp(443), udp(53)), opens(udp(53))},
		{external, "source ranges narrowed", sources("127.0.0.0/8"), r.admitsOutsider(false)},
		{external, "source ranges widened", sources("127.0.0.0/8", "192.0.2.0/24"), r.admitsOutsider(true)},
		{inner, "affinity on", affinity(v1.ServiceAffinityClientIP), r.hasAffinity("CLIENT_IP")},
		{inner, "affinity off", affinity(v1.ServiceAffinityNone), r.hasAffinity("NONE")},
		{inner, "policy Local", policy(v1.ServiceExternalTrafficPolicyLocal), r.hasOwnCheck(true)},
		{inner, "policy Cluster", policy(v1.ServiceExternalTrafficPolicyCluster), r.hasOwnCheck(false)},
		{
			inner, "global access", annotation("networking.gke.io/internal-load-balancer-allow-global-access", "true"),
			r.isGlobal,
		},
		{inner, "port removed", ports(tcp(80)), r.closes(tcp(81))},
		{inner, "port added", ports(tcp(80), tcp(443)), opens(tcp(443))},
	} {
		t.Run(test.balancer.Name+"/"+test.name, func(t *testing.T) {
			b, edited := test.balancer, r.get(t, test.balancer.Name)
			before := edited.Spec.Ports
			test.edit(edited)
			kept := slices.DeleteFunc(before, func(old v1.ServicePort) bool {
				return !slices.ContainsFunc(edited.Spec.Ports, func(port v1.ServicePort) bool {
					return port.Name == old.Name
				})
			})
			traffic, rule := probe(t, gce.Targets(b.ip, kept...)...), r.rule(t, b)

			r.updateAndSync(t, b.Name, test.edit)

			test.effect(t, b)
			wantUnbroken(t, traffic)
			r.wantSameFront(t, b, rule.Id)
		})
	}
	r.awaitEvent(t, external.Name, v1.EventTypeNormal, loadbalancer.ReasonPortStillForwarded, "81")

	t.Run("nodes", func(t *testing.T) { r.addAndRemoveNode(t, traffic, external, inner) })
	// These connections were opened before the first edit.
	wantUnbroken(t, traffic)
}

func (r *rig) addAndRemoveNode(t *testing.T, traffic *prober.Prober, balancers ...balancer) {
	const index = 3
	node, resources := gce.NodeName(index), r.Cloud.Inventory()
	awaitRoutes := func(toNode bool) {
		t.Helper()
		for _, b := range balancers {
			r.eventually(t, func() error {
				vms, err := r.Cloud.Route(gce.Flow(b.ip, tcp(80)))
				if err == nil && slices.Contains(vms, node) != toNode {
					return fmt.Errorf("%s sends to %q", b.Name, vms)
				}
				return err
			})
		}
	}

	must(t, r.AddNode(t.Context(), index))
	awaitRoutes(true)
	r.eventually(t, func() error {
		if traffic.Report().Answers[node] == 0 {
			return fmt.Errorf("%s has answered no probe", node)
		}
		return nil
	})

	// Removing a member cuts its own connections, so it is drained first, as kube-proxy would.
	r.Cloud.SetProbeAnswer(func(vm string, _ int) bool { return vm != node })
	awaitRoutes(false)
	must(t, traffic.AwaitRounds(bounded(t), 2))
	must(t, r.Client.CoreV1().Nodes().Delete(t.Context(), node, metav1.DeleteOptions{}))
	r.Cloud.Settle()
	r.eventually(t, func() error {
		state := r.Cloud.Dump()
		members := state.TargetPools[0].Instances
		for _, inGroup := range state.GroupMembers {
			members = append(members, inGroup...)
		}
		if slices.ContainsFunc(members, func(link string) bool { return path.Base(link) == node }) {
			return fmt.Errorf("%s is still a member", node)
		}
		return nil
	})
	if diff := cmp.Diff(resources, r.Cloud.Inventory()); diff != "" {
		t.Errorf("resource IDs (-before +after):\n%s", diff)
	}
}

// wantSameFront checks that a balancer still has its IP and its forwarding rule.
func (r *rig) wantSameFront(t *testing.T, b balancer, ruleID uint64) {
	t.Helper()
	if ip := r.awaitServed(t, b.Name).ip; ip != b.ip {
		t.Errorf("the IP went from %s to %s", b.ip, ip)
	}
	if id := r.rule(t, b).Id; id != ruleID {
		t.Errorf("the rule's ID went from %d to %d", ruleID, id)
	}
}

// target returns the settings of the pool or backend service that a balancer's
// rule points at, which must have its usual name.
func (r *rig) target(t *testing.T, b balancer) (affinity string, checks []string) {
	t.Helper()
	rule := r.rule(t, b)
	if name := path.Base(rule.Target + rule.BackendService); name != base(b.Service) {
		t.Fatalf("the rule points at %s, want %s", name, base(b.Service))
	}
	if rule.BackendService != "" {
		backend := r.backend(t, b)
		return backend.SessionAffinity, backend.HealthChecks
	}
	pool := r.pool(t, b)
	return pool.SessionAffinity, pool.HealthChecks
}

func (r *rig) hasAffinity(want string) effect {
	return func(t *testing.T, b balancer) {
		if got, _ := r.target(t, b); got != want {
			t.Errorf("the affinity is %q, want %q", got, want)
		}
	}
}

func (r *rig) hasOwnCheck(want bool) effect {
	return func(t *testing.T, b balancer) {
		if _, checks := r.target(t, b); len(checks) != 1 || (path.Base(checks[0]) == base(b.Service)) != want {
			t.Errorf("the health checks are %q; want one, which is the Service's own: %t", checks, want)
		}
	}
}

func (r *rig) isGlobal(t *testing.T, b balancer) {
	if !r.rule(t, b).AllowGlobalAccess {
		t.Error("the rule does not allow global access")
	}
}

func opens(port v1.ServicePort) effect {
	return func(t *testing.T, b balancer) { wantUnbroken(t, probe(t, gce.Targets(b.ip, port)...)) }
}

func (r *rig) closes(port v1.ServicePort) effect {
	return func(t *testing.T, b balancer) {
		if vms, err := r.Cloud.Route(gce.Flow(b.ip, port)); err == nil {
			t.Errorf("%s still reaches %q", port.Name, vms)
		}
	}
}

func (r *rig) admitsOutsider(want bool) effect {
	return func(t *testing.T, b balancer) {
		flow := gce.Flow(b.ip, tcp(80))
		flow.Source = netip.MustParseAddr("192.0.2.1")
		if _, err := r.Cloud.Route(flow); (err == nil) != want {
			t.Errorf("traffic from %s: %v; want it admitted: %t", flow.Source, err, want)
		}
	}
}
