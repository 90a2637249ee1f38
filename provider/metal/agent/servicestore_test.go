package agent

import (
	"context"
	"net/netip"
	"os"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func requireSaved(t *testing.T, dir string, want serviceState) {
	t.Helper()
	got, err := newServiceStore(dir).load()
	diff := cmp.Diff(want.Services, got.Services,
		cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}), cmpopts.EquateEmpty())
	if err != nil || diff != "" {
		t.Errorf("the next process loads other Services: %v (-want +got):\n%s", err, diff)
	}
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An agent may be killed as soon as the traffic loop has a change, and its successor must not undo that.
func TestAChangeIsSavedBeforeItIsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, applied := Options{RunDir: t.TempDir(), NodeName: "a"}, make(chan struct{}, 1)
		var w *serviceWatch
		w = newServiceWatch(opts, newAgentStatus(logr.Discard(), "a"), func() {
			requireSaved(t, opts.RunDir, w.current())
			applied <- struct{}{}
		})
		web := assigned(t, "web", "192.0.2.10", "pool=p", 80, 80)
		client := fake.NewClientset(web, assigned(t, "other", "192.0.2.11", "pool=p", 80, 80))
		ctx, cancel := context.WithCancel(t.Context())
		var watching sync.WaitGroup
		defer watching.Wait()
		defer cancel()
		watching.Go(func() {
			if err := w.watch(ctx, client); err != nil {
				t.Error(err)
			}
		})
		<-applied
		synctest.Wait()

		// These are enough for the log to outgrow the file several times.
		for range 10 {
			web.Spec.Ports[0].Port++
			_, err := client.CoreV1().Services("").Update(ctx, web, metav1.UpdateOptions{})
			mustSucceed(t, err)
			<-applied
		}
		mustSucceed(t, client.CoreV1().Services("").Delete(ctx, "web", metav1.DeleteOptions{}))
		<-applied
	})
}

func TestTheLogOfEdits(t *testing.T) {
	other := service{Name: "other", VIPs: []netip.Addr{vip(11)}}
	before := serviceState{Services: []service{{Name: "web", VIPs: []netip.Addr{vip(10)}, Group: 1}, other}}
	after := serviceState{Services: []service{{Name: "web", VIPs: []netip.Addr{vip(12)}, Group: 1}, other}}
	edit := serviceChange{edited: after.Services[:1]}
	edited := func(t *testing.T) (string, *serviceStore) {
		dir := t.TempDir()
		store := newServiceStore(dir)
		mustSucceed(t, store.saveAll(before))
		mustSucceed(t, store.save(after, edit))
		return dir, store
	}

	t.Run("an edit leaves the file alone", func(t *testing.T) {
		dir, store := edited(t)
		requireSaved(t, dir, after)
		mustSucceed(t, os.Remove(store.logPath))
		requireSaved(t, dir, before)
	})
	t.Run("a line that was cut short is ignored", func(t *testing.T) {
		dir, store := edited(t)
		whole := store.logSize
		mustSucceed(t, store.appendToLog(before.Services))
		mustSucceed(t, os.Truncate(store.logPath, int64(whole+store.logSize)/2))
		requireSaved(t, dir, after)
	})
	t.Run("an earlier release's file outdates it", func(t *testing.T) {
		dir, store := edited(t)
		newer := serviceState{Services: []service{{Name: "web", VIPs: []netip.Addr{vip(13)}}}}
		mustSucceed(t, store.file.save(newer))
		requireSaved(t, dir, newer)
	})
	t.Run("it stays about as small as the file", func(t *testing.T) {
		_, store := edited(t)
		for range 20 {
			mustSucceed(t, store.save(after, edit))
			if log, _ := os.ReadFile(store.logPath); len(log) > 2*len(store.file.saved) {
				t.Fatalf("the log has %d bytes, and the file %d", len(log), len(store.file.saved))
			}
		}
	})
}
