// Package connect turns a gce.conf into a Compute client and the cluster's
// place in GCE. It needs no metadata server if the file sets project-id,
// local-zone and network-name, and selects Application Default Credentials.
package connect

import (
	"context"
	"net"
	"net/http"
	"time"

	"golang.org/x/oauth2"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

// idleConnections covers a burst of calls and waits. With net/http's default
// of two, most calls over HTTP/1 would pay for a new connection.
const idleConnections = 600

// Client returns a client with the file's endpoint and credentials, and the
// rest of opts. It makes no Compute call. Tokens are fetched until ctx ends.
func Client(ctx context.Context, file *config.File, opts cloudapi.Options) (*cloudapi.Client, error) {
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   true,
		// All calls share an HTTP/2 connection, so a dead one must be noticed.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
	tokens, err := tokenSource(ctx, file, transport)
	if err != nil {
		return nil, file.KeyError("token-url", err)
	}
	opts.HTTPClient = &http.Client{Transport: &oauth2.Transport{Source: tokens, Base: transport}}
	opts.Endpoint = file.Endpoint
	return cloudapi.New(ctx, opts)
}
