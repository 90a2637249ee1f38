package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/probe"
)

// A monitor probes one back end of one virtual server.
type monitor struct {
	cancel context.CancelFunc
	latest atomic.Pointer[probe.State]
}

func (m *monitor) state() probe.State {
	if m == nil || m.latest.Load() == nil {
		return probe.Unknown
	}
	return *m.latest.Load()
}

func (w *controlPlaneWatch) startMonitor(
	ctx context.Context, server config.VirtualServer, backend netip.AddrPort,
) *monitor {
	m := &monitor{}
	ctx, m.cancel = context.WithCancel(ctx)
	vip := server.Address.Addr()
	certificateComponent := component(fmt.Sprintf("certificate of %s for %s", backend, vip))
	w.workers.Go(func() {
		prober := probe.Prober{Backend: backend}
		defer prober.Close()
		defer w.status.forgetBackend(server.Address, backend, certificateComponent)
		for {
			result := prober.Probe(ctx, w.credentials.Load())
			if ctx.Err() != nil {
				return
			}
			if result.Certificate != nil {
				var lacking error
				if result.Certificate.VerifyHostname(vip.String()) != nil {
					lacking = fmt.Errorf("the certificate lacks the VIP %s, "+
						"so clients that use that address refuse it: add it to certSANs", vip)
				}
				w.status.setWarning(certificateComponent, lacking)
			}
			if result.State != m.state() {
				m.latest.Store(&result.State)
				w.status.probed(server.Address, backend, result)
				w.changed()
			}
			if !sleep.For(ctx, server.CheckInterval) {
				return
			}
		}
	})
	return m
}

// credentialFiles follows the CA and the kubeconfig, which kubeadm creates
// after the VIP is up, and renews later.
type credentialFiles struct {
	cfg     config.ControlPlane
	current *atomic.Pointer[probe.Credentials]
	loaded  []byte
}

func (f *credentialFiles) refresh() error {
	ca, err := os.ReadFile(f.cfg.CAFile)
	if err != nil {
		return fmt.Errorf("waiting for the CA, and until then only connecting to API servers: %w", err)
	}
	// Without a kubeconfig, probes are anonymous, which /readyz allows by default.
	identity := &rest.Config{}
	found, err := clientcmd.BuildConfigFromFlags("", f.cfg.Kubeconfig)
	if err == nil && rest.LoadTLSFiles(found) == nil {
		identity = found
	}
	contents := slices.Concat(ca, identity.CertData, []byte(identity.BearerToken))
	if bytes.Equal(contents, f.loaded) {
		return nil
	}
	credentials := &probe.Credentials{
		TLS: &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}, Token: identity.BearerToken,
	}
	if !credentials.TLS.RootCAs.AppendCertsFromPEM(ca) {
		return fmt.Errorf("%s holds no certificate", f.cfg.CAFile)
	}
	if certificate, err := tls.X509KeyPair(identity.CertData, identity.KeyData); err == nil {
		credentials.TLS.Certificates = []tls.Certificate{certificate}
	}
	f.loaded = contents
	f.current.Store(credentials)
	return nil
}
