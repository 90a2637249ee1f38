// Package providertest sets the provider's tests up on the Compute fake.
package providertest

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// The fake's defaults.
const (
	Project   = "acme"
	Region    = "us-central1"
	Zone      = "us-central1-a"
	OtherZone = "us-central1-b"
)

// Cloud is the fake, with the real client that reaches it in memory.
type Cloud struct {
	*fake.Cloud
	API *cloudapi.Client
	t   *testing.T
}

// NewCloud returns a Cloud that closes with the test.
func NewCloud(t *testing.T, opts fake.Options) *Cloud {
	cloud := fake.New(opts)
	t.Cleanup(cloud.Close)
	api, err := cloudapi.New(t.Context(), cloudapi.Options{HTTPClient: cloud.Client()})
	if err != nil {
		t.Fatal(err)
	}
	return &Cloud{Cloud: cloud, API: api, t: t}
}

// Serve runs handler on loopback as the metadata server, and returns its URL.
func Serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(server.URL, "http://"))
	return server.URL
}

// Cluster returns a cluster in Zone, on the fake's network.
func Cluster() gce.Config {
	return gce.Config{
		Project: Project, Region: Region, Zone: Zone,
		Network: cloudapi.Link{Project: Project, Scope: "global", Collection: "networks", Name: "default"},
	}
}

// Node returns the initialised Node of a VM in Zone.
func Node(name string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.NodeSpec{ProviderID: "gce://" + Project + "/" + Zone + "/" + name},
	}
}

// MustLoad adds or overwrites resources.
func (c *Cloud) MustLoad(state fake.State) {
	c.t.Helper()
	if err := c.Load(state); err != nil {
		c.t.Fatal(err)
	}
}

// EditVM changes the VM of that name.
func (c *Cloud) EditVM(name string, edit func(*compute.Instance)) {
	c.t.Helper()
	vms := c.Dump().Instances
	at := slices.IndexFunc(vms, func(vm *compute.Instance) bool { return vm.Name == name })
	if at < 0 {
		c.t.Fatalf("there is no VM %s", name)
	}
	edit(vms[at])
	c.MustLoad(fake.State{Instances: vms[at : at+1]})
}

// Fail answers every call of a method with fault.
func (c *Cloud) Fail(method string, fault fake.Fault) {
	c.Intercept(func(call fake.Call) *fake.Fault {
		if call.Method != method {
			return nil
		}
		return &fault
	})
}

// Methods returns the methods called so far, without waits for operations.
func (c *Cloud) Methods() []string {
	var methods []string
	for _, call := range c.Calls() {
		if call.Kind != fake.Wait {
			methods = append(methods, call.Method)
		}
	}
	return methods
}

// WantError fails the test unless err mentions every one of parts.
func WantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one that mentions %q", err, part)
		}
	}
}
