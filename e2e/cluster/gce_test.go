//go:build linux && cluster

package cluster_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	fakeAddress = lanAddress + ":8480"
	gceConfig   = "[global]\nnode-tags = node\napi-endpoint = http://" + fakeAddress + "/compute/v1/\n"
)

// gce installs the other provider. Its VMs, its metadata server and its load balancers are the fake's.
func (c *install) gce(t *testing.T) {
	cloud := fake.New(fake.Options{})
	defer cloud.Close()
	cloud.Listen()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fakeAddress)
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: cloud}}
	server.Start()
	defer server.Close()
	for _, n := range c.nodes {
		cloud.AddInstance("us-central1-a", n.name, "node")
		c.kubectl(t, "patch node "+n.name,
			fmt.Sprintf(`--patch={"spec": {"providerID": "gce://acme/us-central1-a/%s"}}`, n.name))
	}
	c.kubectl(t, "label node node-1 node-role.kubernetes.io/control-plane=")
	c.helm(t, "install holdfast", chart, "--set=provider=gce,controller.replicas=1",
		"--set-literal=gce.config="+gceConfig,
		`--set-json=controller.extraEnv=[{"name": "GCE_METADATA_HOST", "value": "`+fakeAddress+`"}]`)
	c.kubectl(t, "create service loadbalancer cloud --tcp=80")
	address := c.address(t, "cloud")

	writes := func() int {
		return len(slices.DeleteFunc(cloud.Calls(), func(call fake.Call) bool { return call.Kind != fake.Write }))
	}
	before := writes()
	probes := prober.Start(t.Context(), prober.Target{
		Protocol: v1.ProtocolTCP, Address: fake.Endpoint(address.Addr(), address.Port()),
	})
	c.noRestarts(t)
	c.kubectl(t, "delete events --field-selector=involvedObject.name=cloud")
	c.kubectl(t, "delete pods --all "+namespace)
	c.awaitOutput(t,
		"get events --field-selector=involvedObject.name=cloud,reason=EnsuredLoadBalancer -o "+
			"jsonpath={.items[*].type}", "Normal")
	time.Sleep(2 * time.Second)
	if report := probes.Stop(); report.Sent == 0 || report.Failed() > 0 {
		t.Errorf("%d of %d probes failed: %v", report.Failed(), report.Sent, report.Failures)
	}
	if after := writes(); before == 0 || after != before {
		t.Errorf("the load balancer took %d writes, and a restart %d more", before, after-before)
	}
	c.noRestarts(t)
	c.helm(t, "uninstall holdfast")
}
