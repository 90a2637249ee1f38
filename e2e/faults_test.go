package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

// TestFaults runs its cases in one cluster, to save time. Each can run alone.
func TestFaults(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 3, Cloud: fake.Options{OperationLatency: operationLatency}})
	l := newLaptop(t, r)
	r.start(t, fastDrift)
	web, inside := r.serve(t, "web"), r.serve(t, "inside", internal())

	t.Run("status and plan work during a zone outage", func(t *testing.T) {
		// The next case must not begin until the controller has seen the zone come back.
		defer r.awaitDriftPass(t)
		defer r.Cloud.Break(fake.Outage{Zone: gce.NodeZone(1)})()
		l.run(t, "", "status", 0, "default/web", web.ip.String(), "default/inside", inside.ip.String())
		l.run(t, "", "plan --detailed-exitcode", 0)
		l.run(t, serviceManifest("web", "", "ports: [{port: 80}, {port: 443}]"), "plan -f - --detailed-exitcode", 2,
			"+ create forwarding rule")
	})
	t.Run("plan refuses mistyped node tags", func(t *testing.T) {
		good, err := os.ReadFile(r.ConfigFile)
		must(t, err)
		file := filepath.Join(t.TempDir(), "gce.conf")
		must(t, os.WriteFile(file, []byte(strings.Replace(string(good), gce.NodeTag, "mistyped", 1)), 0o600))
		for _, name := range []string{web.Name, inside.Name} {
			l.run(t, "", "plan "+name+" --cloud-config="+file, 1, "REFUSED (NoNodeTags)")
		}
	})
	t.Run("a dropped finalizer is put back", r.dropFinalizer)
	t.Run("a deletion without the finalizer leaks nothing", r.deleteWithoutFinalizer)
	t.Run("the type flips back during a deletion", r.flipTypeDuringDeletion)
	t.Run("a frozen leader writes nothing when it thaws", r.freezeLeader)
	// This comes last, because a wrong ID would break every later case.
	t.Run("a lost cluster ID is recovered", func(t *testing.T) { r.loseClusterID(t, web, inside) })
}

func withoutFinalizers(s *v1.Service) { s.Finalizers = nil }

func serviceType(kind v1.ServiceType) edit {
	return func(s *v1.Service) { s.Spec.Type = kind }
}

func (r *rig) dropFinalizer(t *testing.T) {
	b := r.serve(t, "replaced")
	before := len(r.writes())
	r.update(t, b.Name, withoutFinalizers)
	r.awaitFinalizer(t, b.Name)
	if made := r.writes()[before:]; len(made) > 0 {
		t.Errorf("cloud writes: %v", made)
	}
}

func (r *rig) deleteWithoutFinalizer(t *testing.T) {
	b := r.serve(t, "abandoned")
	// Frozen, the controller cannot put the finalizer back between the two requests.
	thaw := freeze(t, r.controller)
	r.abandon(t, b.Name)
	must(t, r.checkGone(t.Context(), b.Name))
	thaw()
	r.awaitNoResources(t, b)
}

func (r *rig) flipTypeDuringDeletion(t *testing.T) {
	b := r.serve(t, "flipped")
	release := r.holdOperationsOf(t, func() { r.update(t, b.Name, serviceType(v1.ServiceTypeClusterIP)) })
	r.update(t, b.Name, serviceType(v1.ServiceTypeLoadBalancer))
	release()

	r.awaitExternal(t, b.Name)
	r.awaitFinalizer(t, b.Name)
	r.delete(t, b.Name)
	r.awaitGone(t, b.Name)
	r.awaitNoResources(t, b)
}

func (r *rig) loseClusterID(t *testing.T, balancers ...balancer) {
	const name = "ingress-uid"
	configMaps := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	lost, err := configMaps.Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	r.controller.Kill()
	must(t, configMaps.Delete(t.Context(), name, metav1.DeleteOptions{}))
	before := len(r.writes())

	r.start(t, fastDrift)
	var stored *v1.ConfigMap
	r.eventually(t, func() (err error) {
		stored, err = configMaps.Get(t.Context(), name, metav1.GetOptions{})
		return err
	})
	if diff := cmp.Diff(lost.Data, stored.Data); diff != "" {
		t.Fatalf("the ConfigMap %s (-lost +stored):\n%s", name, diff)
	}
	for _, b := range balancers {
		r.awaitEvent(t, b.Name, anyEventType, "ClusterIDRecovered", "")
	}
	must(t, r.controller.AwaitCount(bounded(t), manager.Ensured(), len(balancers)))
	r.awaitDriftPass(t)
	if made := r.writes()[before:]; len(made) > 0 {
		t.Errorf("cloud writes: %v", made)
	}
}

func (r *rig) freezeLeader(t *testing.T) {
	r.controller.Kill()
	r.start(t, electionFlags()...)
	b, old := r.serve(t, "contested"), r.controller
	release := r.holdOperationsOf(t, func() { r.update(t, b.Name, internal()) })
	thaw := freeze(t, old)
	release()

	r.start(t, electionFlags()...)
	must(t, r.controller.AwaitCount(bounded(t), manager.Leading(), 1))
	r.update(t, b.Name, func(s *v1.Service) { s.Annotations = nil })
	b = r.awaitExternal(t, b.Name)

	// The new leader has nothing left to do, so the first write from here on would be the old one's.
	traffic, before := probe(t, b.targets()...), len(r.writes())
	thaw()
	_, err := old.Wait(bounded(t))
	must(t, err)
	if made := r.writes()[before:]; len(made) > 0 {
		t.Errorf("cloud writes after the old leader thawed: %v", made)
	}
	wantUnbroken(t, traffic)
	if ip := r.awaitServed(t, b.Name).ip; ip != b.ip {
		t.Errorf("the IP went from %s to %s", b.ip, ip)
	}
}

// freeze stops a controller's process until thaw is called, or the test ends.
func freeze(t *testing.T, controller *manager.Manager) (thaw func()) {
	t.Helper()
	must(t, controller.Signal(syscall.SIGSTOP))
	t.Cleanup(func() { _ = controller.Signal(syscall.SIGCONT) }) // It may have ended.
	return func() { must(t, controller.Signal(syscall.SIGCONT)) }
}

// holdOperationsOf calls change, and keeps the operations that it causes from ending until release
// is called. It returns when the controller is in mid-plan, and only waits for those operations.
func (r *rig) holdOperationsOf(t *testing.T, change func()) (release func()) {
	t.Helper()
	// quiet lets the plan's other first steps arrive, so that no write is on its way afterwards.
	const quiet = 500 * time.Millisecond
	before := len(r.writes())
	release = r.Cloud.Break(fake.Outage{Kind: fake.Write, Fault: fake.Fault{OperationLatency: time.Hour}})
	t.Cleanup(release)
	change()
	r.eventually(t, func() error {
		made := r.writes()[before:]
		if len(made) == 0 || time.Since(made[len(made)-1].Time) < quiet {
			return errors.New("the controller is not waiting for an operation yet")
		}
		return nil
	})
	return release
}

// awaitExternal waits until a Service is served by an external rule, and a whole drift pass has written nothing.
func (r *rig) awaitExternal(t *testing.T, name string) (b balancer) {
	t.Helper()
	r.eventually(t, func() (err error) {
		before := len(r.writes())
		r.Cloud.Settle()
		r.awaitDriftPass(t)
		b.Service = r.get(t, name)
		b.ip, err = controlplane.ServedIP(b.Service)
		if err != nil {
			return err
		}
		if _, err := r.Cloud.Route(gce.Flow(b.ip, b.Spec.Ports[0])); err != nil {
			return err
		}
		if made := r.writes()[before:]; len(made) > 0 {
			return fmt.Errorf("the controller still writes: %v", made)
		}
		for _, rule := range r.Cloud.Dump().ForwardingRules {
			if rule.IPAddress == b.ip.String() && rule.LoadBalancingScheme != "EXTERNAL" {
				return fmt.Errorf("the rule %s is %s", rule.Name, rule.LoadBalancingScheme)
			}
		}
		return nil
	})
	return b
}

func (r *rig) awaitFinalizer(t *testing.T, name string) {
	t.Helper()
	r.eventually(t, func() error {
		if !servicehelpers.HasLBFinalizer(r.get(t, name)) {
			return fmt.Errorf("the Service %s lacks its finalizer", name)
		}
		return nil
	})
}

// awaitNoResources waits until the cloud has nothing that is named after a Service.
func (r *rig) awaitNoResources(t *testing.T, b balancer) {
	t.Helper()
	r.eventually(t, func() error {
		left := slices.DeleteFunc(r.resourceNames(), func(name string) bool {
			return !strings.Contains(name, base(b.Service))
		})
		if len(left) > 0 {
			return fmt.Errorf("the Service %s has left %q", b.Name, left)
		}
		return nil
	})
}
