package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

func TestSIGTERMHandsTheLeaseOver(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 1, ServiceAccounts: true})
	// The lease outlasts every wait here, so only its release lets a successor lead.
	longLease := []string{
		"--leader-elect-lease-duration=137s", "--leader-elect-renew-deadline=107s", "--leader-elect-retry-period=250ms",
	}

	t.Run("a standby leaves the lease alone, and another takes over", func(t *testing.T) {
		const lease = "cloud-controller-manager"
		r.startElected(t, longLease...)
		leader := r.controller
		first := r.serve(t, "first")
		traffic, holder := probe(t, first.targets()...), r.holder(t, lease)

		r.startStandby(t, longLease...)
		r.terminate(t)
		if got := r.holder(t, lease); got != holder {
			t.Errorf("the standby's exit changed the holder from %q to %q", holder, got)
		}

		r.startStandby(t, longLease...)
		standby := r.controller
		r.controller = leader
		r.terminate(t)
		r.controller = standby
		wantUnbroken(t, probe(t, r.serve(t, "second").targets()...))
		wantUnbroken(t, traffic)
	})

	t.Run("it waits for a write in flight, and sends no other", func(t *testing.T) {
		reply := r.holdWrites(t, "in-flight")
		writes, service := len(r.writes()), r.get(t, "in-flight")
		must(t, r.controller.Signal(syscall.SIGTERM))
		r.awaitLog(t, "Stopped writing")
		reply()
		if code, err := r.controller.Wait(bounded(t)); code != 0 || err != nil {
			t.Fatalf("the exit code is %d: %v", code, err)
		}
		if holder := r.holder(t, "cloud-controller-manager"); holder != "" {
			t.Errorf("%s still holds the lease", holder)
		}
		if later := r.writes()[writes:]; len(later) > 0 {
			t.Errorf("cloud writes after the signal: %v", later)
		}
		if r.get(t, service.Name).ResourceVersion != service.ResourceVersion {
			t.Error("the Service was written after the signal")
		}
		r.startElected(t, longLease...)
		wantUnbroken(t, probe(t, r.awaitServed(t, service.Name).targets()...))
	})

	t.Run("it keeps the lease while a write stays unanswered", func(t *testing.T) {
		r.holdWrites(t, "unanswered")
		r.terminate(t)
		if r.holder(t, "cloud-controller-manager") == "" {
			t.Error("the lease was released")
		}
		wantText(t, r.controller.Output(), "The lease is left to expire")
	})

	t.Run("on bare metal too", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "holdfast.yaml")
		must(t, os.WriteFile(file, []byte("pools: [{name: public, addresses: [192.0.2.0/28]}]"), 0o600))
		metal := append([]string{"--cloud-provider=metal", "--cloud-config=" + file, "--director-lease-namespace="},
			longLease...)
		r.startElected(t, metal...)
		must(t, r.controller.AwaitCount(bounded(t), manager.Leading(), 1))
		r.terminate(t)
		if holder := r.holder(t, "holdfast-metal"); holder != "" {
			t.Errorf("%s still holds the lease", holder)
		}
		r.startElected(t, metal...)
		r.create(t, "metal")
		r.eventually(t, func() error {
			_, err := controlplane.PublishedIP(r.get(t, "metal"))
			return err
		})
	})
}

// With the default flags a standby tries for the lease every 2 to 4.4 s, which is most of the time.
func TestASuccessorServesWithinSixSeconds(t *testing.T) {
	const limit = 6 * time.Second
	r := newRig(t, gce.Options{Nodes: 1})
	r.startElected(t)
	leader := r.controller
	r.serve(t, "first")
	r.startStandby(t)

	began := time.Now()
	must(t, leader.Signal(syscall.SIGTERM))
	<-leader.Done()
	r.serve(t, "second")
	took := time.Since(began)
	t.Logf("The successor served a new Service %.1f s after the signal", took.Seconds())
	if took > limit {
		t.Errorf("that is more than %s", limit)
	}
}

func (r *rig) startStandby(t *testing.T, flags ...string) {
	t.Helper()
	r.startElected(t, flags...)
	r.awaitLog(t, "Attempting to acquire leader lease")
}

func (r *rig) awaitLog(t *testing.T, text string) {
	t.Helper()
	r.eventually(t, func() error {
		if !strings.Contains(r.controller.Output(), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

func (r *rig) holder(t *testing.T, name string) string {
	t.Helper()
	lease, err := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return *lease.Spec.HolderIdentity
}

// holdWrites creates a Service, and holds back its first two writes, on which all others depend.
func (r *rig) holdWrites(t *testing.T, name string) (reply func()) {
	t.Helper()
	earlier := len(r.writes())
	reply = r.Cloud.Break(fake.Outage{Kind: fake.Write, Hang: true})
	t.Cleanup(reply)
	r.create(t, name)
	r.eventually(t, func() error {
		if held := r.writes()[earlier:]; len(held) < 2 {
			return fmt.Errorf("the writes are %v, want an address and a pool", held)
		}
		return nil
	})
	return reply
}
