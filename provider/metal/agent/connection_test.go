package agent

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

func TestRefusedReadsAreReportedUntilTheKubeconfigIsRenewed(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer renewed" && strings.HasSuffix(r.URL.Path, "/services") {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	issue := func(token string) {
		text := fmt.Appendf(nil, `
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: %s}}]`, server.URL, token)
		if err := os.WriteFile(kubeconfig, text, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	outcomes := make(chan error, 1)
	var latest error
	issue("expired")
	running.Go(func() {
		runWithClient(ctx, kubeconfig, func(err error) { latest = err },
			func(ctx context.Context, client kubernetes.Interface) {
				// A read that works must not hide one that does not.
				_, _ = client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
				_, _ = client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
				outcomes <- latest
			})
	})
	expect := func(want string) {
		t.Helper()
		select {
		case err := <-outcomes:
			if fmt.Sprint(err) != want {
				t.Errorf("got %v, want %s", err, want)
			}
		case <-ctx.Done():
			t.Fatalf("no client came to give %s", want)
		}
	}
	expect("cannot read services, so the last state stays in force: 403 Forbidden")
	issue("renewed")
	expect("<nil>")
}
