// Package observe runs a provider under --observe-only: it reports what it would do, and writes nothing.
package observe

import (
	"errors"
	"io"
	"net/http"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app/config"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/klog/v2"
)

const flagName = "observe-only"

// ErrReadOnly is a write that was not sent.
var ErrReadOnly = errors.New("--" + flagName + " sends no write")

// Flag adds --observe-only, unless another provider has, and returns what reads it.
func Flag(flags *cliflag.NamedFlagSets) (enabled func() bool) {
	set := flags.FlagSet("Holdfast")
	if set.Lookup(flagName) == nil {
		set.Bool(flagName, false, "On either provider, write nothing to the cloud or the cluster, and take no lease. "+
			"The log and the metrics say what the controller would do.")
	}
	return func() bool {
		on, _ := set.GetBool(flagName) // The flag exists, and is a bool.
		return on
	}
}

// ReadOnly keeps the manager out of the election, and makes every client that its controllers get refuse writes.
func (o *Observer) ReadOnly(manager *config.CompletedConfig) {
	manager.ComponentConfig.Generic.LeaderElection.LeaderElect = false
	manager.Kubeconfig.Wrap(o.wrap)
	manager.ClientBuilder = readOnlyClients{manager.ClientBuilder, o}
}

// RefuseCloudWrite is for the cloud client's BeforeWrite.
func (o *Observer) RefuseCloudWrite() error {
	o.withheld.WithLabelValues("cloud").Inc()
	return ErrReadOnly
}

func (o *Observer) wrap(next http.RoundTripper) http.RoundTripper { return readOnlyTransport{next, o} }

type readOnlyTransport struct {
	next     http.RoundTripper
	observer *Observer
}

// RoundTrip answers a write with 403, which clients give up on sooner than on an error of the transport.
func (t readOnlyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		return t.next.RoundTrip(r)
	}
	if r.Body != nil {
		_ = r.Body.Close() // A RoundTripper must, and nothing is sent.
	}
	parser := request.RequestInfoFactory{
		APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api"),
	}
	if write, err := parser.NewRequestInfo(r); err == nil && write.Resource != "events" {
		resource := path.Join(write.Resource, write.Subresource)
		t.observer.withheld.WithLabelValues(resource).Inc()
		klog.FromContext(r.Context()).Info("Would write to the cluster",
			"verb", write.Verb, "resource", resource, "object", klog.KRef(write.Namespace, write.Name))
	}
	return &http.Response{
		StatusCode: http.StatusForbidden, Header: http.Header{"Content-Type": {"text/plain"}}, Request: r,
		Body: io.NopCloser(strings.NewReader(ErrReadOnly.Error())),
	}, nil
}

// readOnlyClients also covers the clients of --use-service-account-credentials,
// which do not share the manager's transport.
type readOnlyClients struct {
	builder  cloudprovider.ControllerClientBuilder
	observer *Observer
}

var _ clientbuilder.ControllerClientBuilder = readOnlyClients{}

func (c readOnlyClients) Config(name string) (*rest.Config, error) {
	restConfig, err := c.builder.Config(name)
	if err == nil {
		restConfig.Wrap(c.observer.wrap)
	}
	return restConfig, err
}

func (c readOnlyClients) Client(name string) (kubernetes.Interface, error) {
	restConfig, err := c.Config(name)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(restConfig)
}

func (c readOnlyClients) DiscoveryClient(name string) (discovery.DiscoveryInterface, error) {
	restConfig, err := c.Config(name)
	if err != nil {
		return nil, err
	}
	return discovery.NewDiscoveryClientForConfig(restConfig)
}

func (c readOnlyClients) ConfigOrDie(name string) *rest.Config { return orDie(c.Config(name)) }

func (c readOnlyClients) ClientOrDie(name string) kubernetes.Interface { return orDie(c.Client(name)) }

func (c readOnlyClients) DiscoveryClientOrDie(name string) discovery.DiscoveryInterface {
	return orDie(c.DiscoveryClient(name))
}

func orDie[T any](value T, err error) T {
	if err != nil {
		klog.Background().Error(err, "Cannot create a client")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
	return value
}
