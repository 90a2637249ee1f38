// Package manager runs the cloud-controller-manager program, for any provider,
// and reads its endpoints.
package manager

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/client-go/util/cert"

	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

const loopback = "127.0.0.1"

// Options is what every process of a Deployment has in common.
type Options struct {
	// Program is the binary's path, and Dir a folder for logs and certificates.
	Program, Dir string
	Flags        []string
	// Env is the whole environment, so that no proxy or credential of the user's gets in.
	Env []string
}

// Deployment starts managers and remembers them. It is safe for concurrent use.
type Deployment struct {
	opts   Options
	client *http.Client

	mu      sync.Mutex
	started []*Manager
}

// NewDeployment returns a Deployment without processes. Close it when done.
func NewDeployment(opts Options) (*Deployment, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey(loopback, nil, nil)
	if err != nil {
		return nil, fmt.Errorf("make the manager's certificate: %w", err)
	}
	pem := filepath.Join(opts.Dir, "manager.pem")
	if err := os.WriteFile(pem, slices.Concat(certificate, key), 0o600); err != nil {
		return nil, fmt.Errorf("save the manager's certificate: %w", err)
	}
	opts.Flags = slices.Concat(opts.Flags, []string{
		"--bind-address=" + loopback, "--tls-cert-file=" + pem, "--tls-private-key-file=" + pem,
		"--authorization-always-allow-paths=/healthz,/metrics",
	})
	opts.Env = slices.Concat(opts.Env, []string{"HOME=" + opts.Dir})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true}
	return &Deployment{opts: opts, client: &http.Client{Transport: transport}}, nil
}

// Start starts a process, which ctx kills. Its flags override the common ones.
func (d *Deployment) Start(ctx context.Context, flags ...string) (*Manager, error) {
	port, err := freePort(ctx)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, d.opts.Program,
		slices.Concat(d.opts.Flags, []string{"--secure-port=" + port}, flags)...)
	cmd.Env = d.opts.Env
	child, err := process.Start(cmd, d.opts.Dir)
	if err != nil {
		return nil, err
	}
	started := &Manager{Process: child, url: "https://" + net.JoinHostPort(loopback, port), client: d.client}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.started = append(d.started, started)
	return started, nil
}

// Started returns every process so far, oldest first.
func (d *Deployment) Started() []*Manager {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.started)
}

// Close kills the processes that still run.
func (d *Deployment) Close() {
	for _, started := range d.Started() {
		started.Kill()
	}
	d.client.CloseIdleConnections()
}

func freePort(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", loopback+":0")
	if err != nil {
		return "", fmt.Errorf("find a free port: %w", err)
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

// Manager is one cloud-controller-manager process.
type Manager struct {
	*process.Process

	url    string
	client *http.Client
}

// Get returns the body that a path is served with, if its status is 200.
func (m *Manager) Get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.url+path, nil)
	if err != nil {
		return "", fmt.Errorf("get %s: %w", path, err)
	}
	response, err := m.client.Do(request)
	if err != nil {
		return "", fmt.Errorf("get %s: %w", path, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("get %s: %s: %s", path, response.Status, body)
	}
	return string(body), nil
}

// ErrEnded says that a process ended while something was expected of it.
var ErrEnded = errors.New("the controller has ended")

// Await is poll.Until, but gives up with ErrEnded as soon as the process ends.
func (m *Manager) Await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-m.Done():
			cancel(ErrEnded)
		case <-ctx.Done():
		}
	}()
	return poll.Until(ctx, check)
}
