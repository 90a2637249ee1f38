package e2e

import (
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/fake"
)

func TestRestartTouchesNothing(t *testing.T) {
	r := newRig(t, gce.Options{
		Nodes: 3, Cloud: fake.Options{OperationLatency: operationLatency, OmitDefaultAffinity: true},
	})
	flags := electionFlags()
	r.start(t, flags...)

	plain := r.serve(t, "plain")
	if got := r.pool(t, plain).SessionAffinity; got != "" {
		t.Fatalf("the plain Service's pool reports the affinity %q, so its absence goes untested", got)
	}
	r.byHand(t)(r.Cloud.API.Addresses.Insert(gce.Project, gce.Region, &compute.Address{Name: "users-own"}).Do())
	reserved, err := r.Cloud.API.Addresses.Get(gce.Project, gce.Region, "users-own").Do()
	must(t, err)
	balancers := []balancer{
		plain,
		r.serve(t, "sticky", affinity(v1.ServiceAffinityClientIP), sources("192.0.2.0/24", "127.0.0.0/8")),
		r.serve(t, "local", policy(v1.ServiceExternalTrafficPolicyLocal), ports(tcp(443), tcp(80))),
		r.serve(t, "dns", ports(udp(53), tcp(53))),
		r.serve(t, "static", func(s *v1.Service) { s.Spec.LoadBalancerIP = reserved.Address }),
		r.serve(t, "standard", annotation("cloud.google.com/network-tier", "Standard")),
		r.serve(t, "internal", internal()),
	}

	t.Run("SIGKILL", func(t *testing.T) {
		r.wantUntouchedBy(t, balancers, func() {
			r.controller.Kill()
			r.start(t, flags...)
		})
	})
	t.Run("SIGTERM", func(t *testing.T) {
		r.wantUntouchedBy(t, balancers, func() {
			r.terminate(t)
			r.start(t, flags...)
		})
	})
	t.Run("failover", func(t *testing.T) {
		r.wantUntouchedBy(t, balancers, func() {
			leader := r.controller
			r.start(t, flags...)
			if leads, syncs := r.count(t, manager.Leading()), r.count(t, manager.Ensured()); leads > 0 || syncs > 0 {
				t.Errorf("the standby is at work beside the leader: leading %d, syncs %d", leads, syncs)
			}
			leader.Kill()
			must(t, r.controller.AwaitCount(bounded(t), manager.Leading(), 1))
		})
	})

	// This is what a restart must not do. If it went unseen, the tests above would prove nothing.
	t.Run("control: recreating the rule shows", func(t *testing.T) {
		r.controller.Kill()
		traffic, rule := probe(t, plain.targets()...), r.rule(t, plain)
		r.byHand(t)(r.Cloud.API.ForwardingRules.Delete(gce.Project, gce.Region, rule.Name).Do())
		must(t, traffic.AwaitRounds(bounded(t), 2))
		r.byHand(t)(r.Cloud.API.ForwardingRules.Insert(gce.Project, gce.Region, &compute.ForwardingRule{
			Name:       rule.Name,
			IPAddress:  rule.IPAddress,
			IPProtocol: rule.IPProtocol,
			PortRange:  rule.PortRange,
			Target:     rule.Target,
		}).Do())

		if report := traffic.Stop(); report.Cut == 0 || report.Unanswered == 0 {
			t.Errorf("the prober saw %d cut and %d unanswered connections, want some of each",
				report.Cut, report.Unanswered)
		}
		if r.rule(t, plain).Id == rule.Id {
			t.Error("the new rule has the old one's ID")
		}
		wantUnbroken(t, probe(t, plain.targets()...))
	})
}

// wantUntouchedBy runs restart under traffic, and checks that the new process changes nothing.
func (r *rig) wantUntouchedBy(t *testing.T, balancers []balancer, restart func()) {
	t.Helper()
	var targets []prober.Target
	for _, b := range balancers {
		targets = append(targets, b.targets()...)
	}
	traffic, resources, writes := probe(t, targets...), r.Cloud.Inventory(), len(r.writes())

	restart()
	must(t, r.controller.AwaitCount(bounded(t), manager.Ensured(), len(balancers)))
	r.awaitDriftPass(t)

	wantUnbroken(t, traffic)
	if made := r.writes()[writes:]; len(made) > 0 {
		t.Errorf("cloud writes: %v", made)
	}
	if diff := cmp.Diff(resources, r.Cloud.Inventory()); diff != "" {
		t.Errorf("resource IDs (-before +after):\n%s", diff)
	}
	for _, b := range balancers {
		// This covers the resourceVersion and the published IP.
		if diff := cmp.Diff(b.Service, r.get(t, b.Name)); diff != "" {
			t.Errorf("the Service %s (-before +after):\n%s", b.Name, diff)
		}
	}
}

// terminate sends SIGTERM, and checks that the controller ends well.
func (r *rig) terminate(t *testing.T) {
	t.Helper()
	code, err := r.controller.Stop(bounded(t), syscall.SIGTERM)
	must(t, err)
	if code != 0 {
		t.Errorf("the exit code after SIGTERM is %d", code)
	}
}
