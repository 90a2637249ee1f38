package replication

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func vip() netip.Addr { return netip.MustParseAddr("192.0.2.10") }

func connection(port uint16) flow.Flow {
	return flow.Flow{
		ID: flow.ID{
			Protocol: flow.TCP,
			Client:   netip.AddrPortFrom(netip.MustParseAddr("198.51.100.7"), port),
			Server:   netip.AddrPortFrom(vip(), 80),
		},
		Backend: netip.MustParseAddrPort("10.0.0.1:8080"), SourcePort: 1000 + port, State: flow.Open,
	}
}

func closed(f flow.Flow) flow.Flow {
	f.State = flow.Closed
	return f
}

// fakeStore is a kernel with one virtual server. Like the real one, it announces the writes of copies too.
type fakeStore struct {
	mu       sync.Mutex
	holds    bool
	backends []netip.AddrPort
	flows    map[flow.ID]flow.Flow
	events   []flow.Flow
	missed   bool
	writes   int
	full     bool
}

func newFakeStore() *fakeStore {
	return &fakeStore{flows: map[flow.ID]flow.Flow{}, backends: []netip.AddrPort{connection(1).Backend}}
}

func (s *fakeStore) with(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

func (s *fakeStore) put(f flow.Flow) {
	s.flows[f.ID], s.events = f, append(s.events, f)
	if !f.Lasting() {
		delete(s.flows, f.ID)
	}
}

// packet changes flows as traffic would.
func (s *fakeStore) packet(flows ...flow.Flow) {
	s.with(func() {
		for _, f := range flows {
			s.put(f)
		}
	})
}

func (s *fakeStore) Held() (vips []netip.Addr, _ error) {
	s.with(func() {
		if s.holds {
			vips = append(vips, vip())
		}
	})
	return vips, nil
}

func (s *fakeStore) List() (flows map[flow.ID]flow.Flow, _ error) {
	s.with(func() { flows = maps.Clone(s.flows) })
	return flows, nil
}

func (s *fakeStore) Changes(visit func(flow.Flow)) (err error) {
	s.with(func() {
		if s.missed {
			s.events, err = nil, flow.ErrMissed
		}
		for _, f := range s.events {
			visit(f)
		}
		s.events, s.missed = nil, false
	})
	return err
}

func (s *fakeStore) Admits(f flow.Flow) (admitted bool) {
	s.with(func() {
		admitted = f.Server == connection(1).Server && (!f.Lasting() || slices.Contains(s.backends, f.Backend))
	})
	return admitted
}

func (s *fakeStore) Write(flows []flow.Flow) (err error) {
	s.with(func() {
		if s.full {
			err = errors.New("the table is full")
			return
		}
		for _, f := range flows {
			s.writes++
			if _, exists := s.flows[f.ID]; !s.holds || !exists && f.Lasting() {
				s.put(f)
			}
		}
	})
	return err
}

func (*fakeStore) Close() error { return nil }

// pipes is a listener whose connections stay in the process, so that tests can run on virtual time.
type pipes struct {
	incoming chan net.Conn
	closed   chan struct{}
}

func newPipes() *pipes { return &pipes{incoming: make(chan net.Conn), closed: make(chan struct{})} }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.incoming:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error {
	close(p.closed)
	return nil
}

func (*pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p *pipes) dial(ctx context.Context) (net.Conn, error) {
	ours, theirs := net.Pipe()
	select {
	case p.incoming <- theirs:
		return ours, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// newCredentials returns a self-signed certificate, as the chart makes it.
func newCredentials(t *testing.T, name string) *Credentials {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		DNSNames: []string{name}, NotAfter: time.Now().Add(24 * time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	c := &Credentials{Dir: t.TempDir()}
	for file, block := range map[string]pem.Block{
		"tls.crt": {Type: "CERTIFICATE", Bytes: certificate}, "tls.key": {Type: "PRIVATE KEY", Bytes: key},
	} {
		must(t, os.WriteFile(filepath.Join(c.Dir, file), pem.EncodeToMemory(&block), 0o600))
	}
	return c
}
