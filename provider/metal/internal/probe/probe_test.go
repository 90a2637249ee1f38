package probe_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/probe"
)

func TestProbe(t *testing.T) {
	var stopping atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/readyz" || stopping.Load() {
			http.Error(w, "shutting down", http.StatusInternalServerError)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trusting := &probe.Credentials{TLS: &tls.Config{RootCAs: x509.NewCertPool()}}
	strange := &probe.Credentials{TLS: &tls.Config{RootCAs: x509.NewCertPool()}}
	trusting.TLS.RootCAs.AddCert(server.Certificate())
	prober := probe.Prober{Backend: netip.MustParseAddrPort(server.Listener.Addr().String())}
	defer prober.Close()

	for _, step := range []struct {
		name        string
		before      func()
		credentials *probe.Credentials
		want        probe.State
	}{
		{"before there is a CA", func() {}, nil, probe.Listening},
		{"another CA's certificate", func() {}, strange, probe.NotReady},
		{"ready", func() {}, trusting, probe.Ready},
		{"an idle connection was closed", server.CloseClientConnections, trusting, probe.Ready},
		{"shutting down", func() { stopping.Store(true) }, trusting, probe.NotReady},
		{"recovered", func() { stopping.Store(false) }, trusting, probe.Ready},
		{"refusing connections is no reason to cut the open ones", server.Close, trusting, probe.NotReady},
	} {
		step.before()
		got := prober.Probe(t.Context(), step.credentials)
		if got.State != step.want || got.State == probe.Ready && got.Certificate == nil {
			t.Errorf("%s: %+v, want %s", step.name, got, step.want)
		}
	}
}
