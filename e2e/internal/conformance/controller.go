package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
)

const (
	configFormat = `[global]
project-id = %s
local-zone = %s
multizone = true
network-name = %s
subnetwork-name = %s
node-tags = %s
api-endpoint = %s/compute/v1/
load-balancer-classes = %s
serve-without-class = false
`
	kubeconfigFormat = `{"apiVersion": "v1", "kind": "Config", "current-context": "suite",
"clusters": [{"name": "suite", "cluster": {"server": "%s/cluster"}}],
"contexts": [{"name": "suite", "context": {"cluster": "suite"}}]}`
)

// A controller is cloud-controller-manager on this machine. It has no credentials:
// its calls go to a proxy on loopback, which passes them on through the guard.
type controller struct {
	*Suite
	dir   string
	proxy *httptest.Server
	// url has a secret in its path, since the proxy lends the user's credentials to whoever knows it.
	url        string
	deployment *manager.Deployment
	process    *manager.Manager
	// hiddenNode, unless nil, names a Node that the next process will not see.
	hiddenNode atomic.Pointer[string]
	extraTags  []string
}

// class is one that no other controller serves, not even the cluster's own Holdfast.
func (s *Suite) class() string { return "conformance.holdfast-lb.io/" + s.opts.Prefix }

// newController starts the proxy, but no process. Close it when done.
func (s *Suite) newController() (*controller, error) {
	endpoint, err := url.Parse(s.cloud.endpoint)
	if err != nil {
		return nil, fmt.Errorf("read the API's endpoint: %w", err)
	}
	c, secret := &controller{Suite: s}, "/"+rand.Text()
	c.dir, err = os.MkdirTemp("", s.opts.Prefix+"-")
	if err != nil {
		return nil, fmt.Errorf("create the controller's folder: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle(secret+"/compute/v1/",
		http.StripPrefix(secret+"/compute/v1", forward(endpoint, s.cloud.client.Transport, func(*url.URL) {})))
	mux.Handle(secret+"/cluster/", http.StripPrefix(secret+"/cluster", forward(s.server, s.cluster, c.confine)))
	mux.HandleFunc("/computeMetadata/v1/instance/service-accounts/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"access_token": "none", "expires_in": 3600, "token_type": "Bearer"}`)
	})
	c.proxy = httptest.NewServer(mux)
	c.url = c.proxy.URL + secret

	kubeconfig := filepath.Join(c.dir, "kubeconfig")
	err = os.WriteFile(kubeconfig, fmt.Appendf(nil, kubeconfigFormat, c.url), 0o600)
	if err == nil {
		c.deployment, err = manager.NewDeployment(manager.Options{
			Program: s.opts.Controller, Dir: c.dir,
			Env: []string{"GCE_METADATA_HOST=" + c.proxy.Listener.Addr().String()},
			Flags: []string{
				"--cloud-provider=gce", "--cloud-config=" + c.configFile(), "--kubeconfig=" + kubeconfig,
				"--controllers=service", "--leader-elect=false", "--cloud-settle-time=" + s.opts.Settle.String(),
				"--drift-interval=" + max(2*s.opts.Settle, 2*time.Second).String(),
			},
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("prepare the controller: %w", err), c.close())
	}
	return c, nil
}

func forward(to *url.URL, transport http.RoundTripper, rewrite func(*url.URL)) http.Handler {
	return &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Header.Del("Authorization")
			rewrite(r.Out.URL)
			r.SetURL(to)
		},
	}
}

// confine makes the suite's namespace the controller's whole cluster.
// It sees no other Service, and finds its own cluster ID in place of the cluster's.
func (c *controller) confine(request *url.URL) {
	own := "/api/v1/namespaces/" + c.opts.Prefix
	switch hidden := c.hiddenNode.Load(); {
	case request.Path == "/api/v1/services":
		request.Path = own + "/services"
	case request.Path == "/apis/discovery.k8s.io/v1/endpointslices":
		request.Path = "/apis/discovery.k8s.io/v1/namespaces/" + c.opts.Prefix + "/endpointslices"
	case request.Path == "/api/v1/namespaces/kube-system/configmaps":
		request.Path = own + "/configmaps"
	case request.Path == "/api/v1/nodes" && hidden != nil:
		query := request.Query()
		query.Set("fieldSelector", "metadata.name!="+*hidden)
		request.RawQuery = query.Encode()
	}
}

func (c *controller) configFile() string { return filepath.Join(c.dir, "gce.conf") }

// start starts a process, which runs until it is stopped or the controller is closed.
func (c *controller) start(ctx context.Context) error {
	tags := strings.Join(c.site.tags, ",") + "," + strings.Join(c.extraTags, ",")
	config := fmt.Appendf(nil, configFormat, c.site.project, c.site.nodes[0].zone, c.site.network, c.site.subnetwork,
		strings.TrimSuffix(tags, ","), c.url, c.class())
	if err := os.WriteFile(c.configFile(), config, 0o600); err != nil {
		return fmt.Errorf("write gce.conf: %w", err)
	}
	process, err := c.deployment.Start(context.WithoutCancel(ctx))
	if err == nil {
		c.process = process
	}
	return err
}

// restart ends the process with a signal, and starts another.
func (c *controller) restart(ctx context.Context, signal os.Signal) error {
	if _, err := c.process.Stop(ctx, signal); err != nil {
		return err
	}
	return c.start(ctx)
}

// close returns once no call of the controller's is under way.
func (c *controller) close() error {
	if c.deployment != nil {
		c.deployment.Close()
	}
	c.proxy.CloseClientConnections()
	c.proxy.Close()
	return os.RemoveAll(c.dir)
}
