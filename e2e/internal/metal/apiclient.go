//go:build linux

package metal

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

// APIClient is a client-go client that goes through the control plane's VIP.
type APIClient struct {
	kubernetes.Interface

	Host   *netlab.Host
	http   *http.Client
	server atomic.Pointer[string]
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// NewAPIClient returns a client with connections of its own. Close it when done.
func (l *Lab) NewAPIClient(from *netlab.Host) (*APIClient, error) {
	config, err := l.AdminConfig(from, ControlPlaneAddress())
	if err != nil {
		return nil, err
	}
	c := &APIClient{Host: from}
	c.http, err = rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("create a client: %w", err)
	}
	noting := &http.Client{Transport: roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := c.http.Transport.RoundTrip(request)
		if err == nil {
			c.server.Store(&response.TLS.PeerCertificates[0].Subject.CommonName)
		}
		return response, err
	})}
	c.Interface, err = kubernetes.NewForConfigAndClient(config, noting)
	if err != nil {
		return nil, fmt.Errorf("create a client: %w", err)
	}
	return c, nil
}

// List makes a request, and returns the name of the machine that answered it.
func (c *APIClient) List(ctx context.Context) (string, error) {
	if _, err := c.CoreV1().ConfigMaps(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{}); err != nil {
		return "", fmt.Errorf("list from %s: %w", c.Host.Name, err)
	}
	return *c.server.Load(), nil
}

// ListAfresh is List on a new connection, as a command-line client makes it.
func (l *Lab) ListAfresh(ctx context.Context, from *netlab.Host) (string, error) {
	client, err := l.NewAPIClient(from)
	if err != nil {
		return "", err
	}
	defer client.Close()
	return client.List(ctx)
}

// Close closes the connections that no watch uses.
func (c *APIClient) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }
