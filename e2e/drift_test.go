package e2e

import (
	"path"
	"slices"
	"testing"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

func TestTroubleStaysWithItsService(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 3, Cloud: fake.Options{ProbeIdlePools: true}})
	r.start(t, fastDrift)
	api, bystander := r.Cloud.API, r.serve(t, "bystander")
	traffic := probe(t, bystander.targets()...)

	for _, test := range []struct {
		name   string
		damage func(*testing.T, balancer) (*compute.Operation, error)
		repair string
	}{
		{"firewall-deleted", func(_ *testing.T, b balancer) (*compute.Operation, error) {
			return api.Firewalls.Delete(gce.Project, firewallName(b)).Do()
		}, "firewalls.insert"},
		{"firewall-edited", func(_ *testing.T, b balancer) (*compute.Operation, error) {
			return api.Firewalls.Patch(gce.Project, firewallName(b),
				&compute.Firewall{SourceRanges: []string{"192.0.2.0/24"}}).Do()
		}, "firewalls.patch"},
		{"rule-deleted", func(_ *testing.T, b balancer) (*compute.Operation, error) {
			return api.ForwardingRules.Delete(gce.Project, gce.Region, base(b.Service)).Do()
		}, "forwardingRules.insert"},
		{"member-removed", func(t *testing.T, b balancer) (*compute.Operation, error) {
			member := []*compute.InstanceReference{{Instance: r.pool(t, b).Instances[0]}}
			return api.TargetPools.RemoveInstance(gce.Project, gce.Region, base(b.Service),
				&compute.TargetPoolsRemoveInstanceRequest{Instances: member}).Do()
		}, "targetPools.addInstance"},
	} {
		t.Run("drift/"+test.name, func(t *testing.T) {
			b := r.serve(t, test.name)
			before := len(r.writes())
			r.byHand(t)(test.damage(t, b))

			r.awaitEvent(t, b.Name, v1.EventTypeNormal, loadbalancer.ReasonDriftRepaired, base(b.Service))
			r.awaitDriftPass(t)
			r.awaitCondition(t, b.Name, metav1.ConditionTrue, loadbalancer.ReasonInSync)
			// The first write is the damage.
			if repairs := r.writes()[before+1:]; len(repairs) != 1 || repairs[0].Method != test.repair {
				t.Errorf("the repair took %v, want one %s", repairs, test.repair)
			}
			if ip := r.awaitServed(t, b.Name).ip; ip != b.ip {
				t.Errorf("the IP went from %s to %s", b.ip, ip)
			}
			wantUnbroken(t, probe(t, b.targets()...))
		})
	}

	t.Run("paused", func(t *testing.T) {
		const paused = "holdfast-lb.io/paused"
		b := r.serve(t, "paused")
		r.update(t, b.Name, annotation(paused, "true"))
		r.awaitCondition(t, b.Name, metav1.ConditionFalse, loadbalancer.ReasonPaused)

		before := len(r.writes())
		r.byHand(t)(api.Firewalls.Delete(gce.Project, firewallName(b)).Do())
		r.update(t, b.Name, ports(tcp(80), tcp(443)))
		r.awaitDriftPass(t)
		if made := r.writes()[before+1:]; len(made) > 0 {
			t.Errorf("cloud writes while paused: %v", made)
		}
		ingress := r.get(t, b.Name).Status.LoadBalancer.Ingress
		if len(ingress) != 1 || ingress[0].IP != b.ip.String() {
			t.Errorf("the paused Service publishes %v, want %s", ingress, b.ip)
		}

		r.update(t, b.Name, func(s *v1.Service) { delete(s.Annotations, paused) })
		r.awaitCondition(t, b.Name, metav1.ConditionTrue, loadbalancer.ReasonInSync)
		wantUnbroken(t, probe(t, gce.Targets(b.ip, tcp(80), tcp(443))...))
	})

	t.Run("bad Service", func(t *testing.T) {
		before := len(r.writes())
		bad := r.create(t, "bad", sources("2001:db8::/32"))
		r.awaitEvent(t, bad.Name, v1.EventTypeWarning, loadbalancer.ReasonInvalidService, "IPv4")
		r.awaitCondition(t, bad.Name, metav1.ConditionFalse, loadbalancer.ReasonInvalidService)
		if made := r.writes()[before:]; len(made) > 0 {
			t.Errorf("cloud writes for a refused Service: %v", made)
		}
		wantUnbroken(t, probe(t, r.serve(t, "after-bad").targets()...))

		r.update(t, bad.Name, sources("127.0.0.0/8"))
		wantUnbroken(t, probe(t, r.awaitServed(t, bad.Name).targets()...))
	})

	wantUnbroken(t, traffic)
	if version := r.get(t, bystander.Name).ResourceVersion; version != bystander.ResourceVersion {
		t.Errorf("the bystander's resourceVersion went from %s to %s", bystander.ResourceVersion, version)
	}
	rewritten := slices.DeleteFunc(r.writes(), func(call fake.Call) bool {
		return path.Base(call.Resource) != base(bystander.Service) || path.Ext(call.Method) == ".insert"
	})
	if len(rewritten) > 0 {
		t.Errorf("the bystander's resources were written: %v", rewritten)
	}
}
