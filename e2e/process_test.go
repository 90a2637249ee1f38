package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

func TestProcess(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 1, Cloud: fake.Options{OperationLatency: time.Hour}})

	t.Run("a bad gce.conf stops it", func(t *testing.T) {
		good, err := os.ReadFile(r.ConfigFile)
		must(t, err)
		file := filepath.Join(t.TempDir(), "gce.conf")
		must(t, os.WriteFile(file, []byte(strings.Replace(string(good), gce.Region+"-a", gce.Region, 1)), 0o600))

		r.start(t, "--cloud-config="+file)
		code, err := r.controller.Wait(bounded(t))
		must(t, err)
		if code != 1 {
			t.Errorf("the exit code is %d, want 1", code)
		}
		wantText(t, r.controller.Output(), file, "local-zone", "is not a zone")
	})

	r.start(t)
	r.create(t, "slow")
	r.eventually(t, func() error {
		if len(r.Cloud.CallsOf(fake.Wait)) == 0 {
			return errors.New("the controller waits for no operation")
		}
		return nil
	})

	t.Run("it serves health and metrics", func(t *testing.T) {
		r.eventually(t, func() error {
			_, err := r.controller.Get(t.Context(), "/healthz")
			return err
		})
		inserts := manager.Series{
			Name:   "holdfast_cloud_calls_total",
			Labels: map[string]string{"method": "addresses.insert", "result": "success"},
		}
		must(t, r.controller.AwaitCount(bounded(t), inserts, 1))
		metrics, err := r.controller.Get(t.Context(), "/metrics")
		must(t, err)
		wantText(t, metrics, "holdfast_drift_passes_total", "rest_client_requests_total", "workqueue_depth")
	})

	t.Run("SIGTERM ends it during a long operation", r.terminate)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.4000s", part, text)
		}
	}
}
