package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// Each test here starts the controller with the flags, gce.conf and roles of one distribution.
// Every rig fails its test if RBAC refuses the controller anything.

const homeZone = gce.Region + "-a"

func installed(t *testing.T, access controlplane.Access, config, flags string, env ...string) *rig {
	t.Helper()
	return newRig(t, gce.Options{Installation: &gce.Installation{
		Access: access, Config: config, Env: env,
		Flags: strings.Fields("--cloud-provider=gce --use-service-account-credentials " + flags),
	}})
}

func (r *rig) startElected(t *testing.T, flags ...string) {
	t.Helper()
	r.start(t, append([]string{"--leader-elect=true"}, flags...)...)
}

func TestKops(t *testing.T) {
	r := installed(t, gce.KopsAccess(), "[global]\nnode-tags = acme-node\nmultizone = true\n",
		`--allocate-node-cidrs=true --cidr-allocator-type=CloudAllocator --cluster-cidr=100.96.0.0/11
		--cluster-name=acme-k8s-local --controllers=*`)
	r.addVM(t, "node", gce.Region+"-b", "100.96.3.0/24", "")
	r.register(t, "node")
	r.startElected(t)
	r.wantPodCIDRs(t, "node", "100.96.3.0/24")
	r.wantBalancers(t, "node")
}

const gardenerConfig = `[Global]
project-id="acme"
network-name="default"
multizone=true
local-zone="us-central1-a"
token-url=nil
node-tags="acme-node"
`

const gardenerFlags = `--allocate-node-cidrs=true --cluster-name=shoot--acme--one --node-cidr-mask-size-ipv4=24
	--concurrent-service-syncs=10 --concurrent-node-syncs=10 `

func TestGardenerIPv4(t *testing.T) {
	key, tokens := keyFile(t)
	r := installed(t, gce.GardenerAccess(), gardenerConfig, gardenerFlags+`--cidr-allocator-type=RangeAllocator
		--cluster-cidr=100.96.0.0/11 --service-cluster-ip-range=100.64.0.0/13 --configure-cloud-routes=true`, key)
	r.addVM(t, "old", homeZone, "", "")
	r.addVM(t, "new", homeZone, "", "")
	r.register(t, "old", "100.96.0.0/24")
	r.register(t, "new")
	r.startElected(t, "--route-reconciliation-period=500ms")
	r.wantPodCIDRs(t, "old", "100.96.0.0/24")
	r.wantPodCIDRs(t, "new", "100.96.1.0/24")
	r.awaitRoutes(t, map[string]string{"100.96.0.0/24": "old", "100.96.1.0/24": "new"})
	r.wantBalancers(t, "new", "old")
	if tokens.Load() == 0 {
		t.Error("the key file was not used")
	}
}

func TestGardenerDualStack(t *testing.T) {
	key, _ := keyFile(t)
	r := installed(t, gce.GardenerAccess(), gardenerConfig, gardenerFlags+`--cidr-allocator-type=CloudAllocator
		--cluster-cidr=100.96.0.0/11,2001:db8:1::/64 --service-cluster-ip-range=100.64.0.0/13,2001:db8:2::/108
		--configure-cloud-routes=false`, key)
	r.addVM(t, "node", homeZone, "100.96.3.0/24", "2001:db8:1:0:0:5:0:0")
	r.register(t, "node")
	r.startElected(t)
	r.wantPodCIDRs(t, "node", "100.96.3.0/24", "2001:db8:1::5:0:0/112")
	r.wantBalancers(t, "node")
}

func TestClusterAPI(t *testing.T) {
	const config = "[Global]\nproject-id = acme\nnetwork-name = default\nmultizone = true\n"
	r := installed(t, gce.UpstreamAccess(), config,
		"--allocate-node-cidrs=true --cluster-cidr=192.168.0.0/16 --configure-cloud-routes=false")
	// Without node-tags, the firewalls take the tag with which a VM's name begins.
	const first, second = gce.NodeTag + "-0", gce.NodeTag + "-1"

	r.addVM(t, first, homeZone, "192.168.0.0/24", "")
	r.register(t, first)
	r.startElected(t, "--cidr-allocator-type=CloudAllocator")
	r.wantPodCIDRs(t, first, "192.168.0.0/24")
	r.wantBalancers(t, first)
	r.terminate(t)

	// Older templates have the other allocator.
	r.addVM(t, second, homeZone, "", "")
	r.register(t, second)
	r.startElected(t, "--cidr-allocator-type=RangeAllocator")
	r.wantPodCIDRs(t, second, "192.168.1.0/24")
}

func TestUpstreamManifests(t *testing.T) {
	// These come without flags, so this is a command line with parts from several releases.
	r := installed(t, gce.UpstreamAccess(), "[global]\nnode-tags = acme-node\n",
		`--controllers=*,-nodeipam,-gkenetworkparamset --enable-discrete-port-forwarding=true --allow-untagged-cloud
		--cloud-provider-gce-lb-src-cidrs=130.211.0.0/22,35.191.0.0/16 --feature-gates=CloudDualStackNodeIPs=true`)
	r.addVM(t, "node", homeZone, "", "")
	r.register(t, "node")
	r.startElected(t)
	r.wantPodCIDRs(t, "node")
	r.wantBalancers(t, "node")
	wantText(t, r.controller.Output(),
		"--enable-discrete-port-forwarding is ignored", "CloudDualStackNodeIPs=true is ignored")
}

func TestKubeadmAndTalos(t *testing.T) {
	r := installed(t, gce.UpstreamAccess(), "[global]\nnode-tags = acme-node\n",
		"--allocate-node-cidrs --cluster-cidr=10.244.0.0/16,fd00:10:244::/48 --configure-cloud-routes=false")
	r.addVM(t, "first", homeZone, "", "")
	r.register(t, "first")
	r.startElected(t)
	r.wantPodCIDRs(t, "first", "10.244.0.0/24", "fd00:10:244::/64")
	r.terminate(t)

	r.addVM(t, "second", homeZone, "", "")
	r.register(t, "second")
	r.startElected(t)
	r.wantPodCIDRs(t, "second", "10.244.1.0/24", "fd00:10:244:1::/64")
	r.wantPodCIDRs(t, "first", "10.244.0.0/24", "fd00:10:244::/64")
	r.wantBalancers(t, "first", "second")
}

const openShiftConfig = `[global]
project-id      = acme
regional        = true
multizone       = true
node-tags       = ocp-x7k2p-master
node-tags       = ocp-x7k2p-worker
node-instance-prefix = ocp-x7k2p
external-instance-groups-prefix = ocp-x7k2p
subnetwork-name = default
firewall-rules-management = Enabled
`

func TestOpenShift(t *testing.T) {
	const master, worker, masters = "ocp-x7k2p-master-0", "ocp-x7k2p-worker-a-1", "ocp-x7k2p-master-" + homeZone
	r := installed(t, gce.OpenShiftAccess(), openShiftConfig,
		`--controllers=*,-nodeipam --configure-cloud-routes=false --concurrent-service-syncs=10 --cluster-name=ocp-x7k2p
		--leader-elect-lease-duration=137s --leader-elect-renew-deadline=107s --leader-elect-retry-period=26s
		--leader-elect-resource-namespace=`+gce.OpenShiftNamespace)
	_, err := r.Client.CoreV1().Namespaces().Create(t.Context(),
		&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: gce.OpenShiftNamespace}}, metav1.CreateOptions{})
	must(t, err)
	r.Cloud.AddInstance(homeZone, master, "ocp-x7k2p-master")
	r.Cloud.AddInstance(homeZone, worker, "ocp-x7k2p-worker")
	r.register(t, master)
	r.register(t, worker)
	r.balanceAPIServer(t, masters, master)
	installerWrites := len(r.writes())

	r.startElected(t)
	r.wantPodCIDRs(t, master)
	r.wantPodCIDRs(t, worker)
	r.wantBalancers(t, master, worker)
	for _, write := range r.writes()[installerWrites:] {
		if strings.HasPrefix(path.Base(write.Resource), "ocp-") {
			t.Errorf("%s wrote to the installer's %s", write.Method, write.Resource)
		}
	}

	// The next process must lead long before this lease could expire, or the wait for its Service times out.
	r.terminate(t)
	config, err := os.ReadFile(r.ConfigFile)
	must(t, err)
	must(t, os.WriteFile(r.ConfigFile, []byte(strings.Replace(string(config), "Enabled", "Disabled", 1)), 0o600))
	r.byHand(t)(r.Cloud.API.Firewalls.Insert(gce.Project, &compute.Firewall{
		Name: "administrators", SourceRanges: []string{"0.0.0.0/0"},
		Allowed: []*compute.FirewallAllowed{{IPProtocol: "tcp"}},
	}).Do())
	earlierWrites := len(r.writes())
	r.startElected(t)
	r.wantReached(t, r.serve(t, "unmanaged-firewalls", internal()), master, worker)
	for _, write := range r.writes()[earlierWrites:] {
		if strings.HasPrefix(write.Method, "firewalls.") {
			t.Errorf("%s wrote to %s", write.Method, write.Resource)
		}
	}
}

// balanceAPIServer puts a VM behind a balancer of the installer's, which keeps it out of any other's groups.
func (r *rig) balanceAPIServer(t *testing.T, group, vm string) {
	api, zone := r.Cloud.API, "https://www.googleapis.com/compute/v1/projects/"+gce.Project+"/zones/"+homeZone
	r.byHand(t)(api.InstanceGroups.Insert(gce.Project, homeZone, &compute.InstanceGroup{Name: group}).Do())
	r.byHand(t)(api.InstanceGroups.AddInstances(gce.Project, homeZone, group,
		&compute.InstanceGroupsAddInstancesRequest{
			Instances: []*compute.InstanceReference{{Instance: zone + "/instances/" + vm}},
		}).Do())
	r.byHand(t)(api.HealthChecks.Insert(gce.Project, &compute.HealthCheck{
		Name: "ocp-api", Type: "TCP", TcpHealthCheck: &compute.TCPHealthCheck{Port: 6443},
	}).Do())
	r.byHand(t)(api.RegionBackendServices.Insert(gce.Project, gce.Region, &compute.BackendService{
		Name: "ocp-api", LoadBalancingScheme: "INTERNAL",
		HealthChecks: []string{"projects/" + gce.Project + "/global/healthChecks/ocp-api"},
		Backends:     []*compute.Backend{{Group: zone + "/instanceGroups/" + group}},
	}).Do())
}

// keyFile returns the variable that names a service account's key, and counts the tokens that are got with it.
func keyFile(t *testing.T) (variable string, tokens *atomic.Int32) {
	tokens = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tokens.Add(1)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token": "of-the-key", "token_type": "Bearer", "expires_in": 3600}`)
	}))
	t.Cleanup(server.Close)
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	contents, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "shoot@acme.example", "token_uri": server.URL,
		"private_key": string(pem.EncodeToMemory(
			&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	must(t, err)
	file := filepath.Join(t.TempDir(), "serviceaccount.json")
	must(t, os.WriteFile(file, contents, 0o600))
	return "GOOGLE_APPLICATION_CREDENTIALS=" + file, tokens
}

// addVM adds a VM, with an alias range and an IPv6 address unless those are empty.
func (r *rig) addVM(t *testing.T, name, zone, alias, ipv6 string) {
	r.Cloud.AddInstance(zone, name, gce.NodeTag)
	vm, err := r.Cloud.API.Instances.Get(gce.Project, zone, name).Do()
	must(t, err)
	vm.NetworkInterfaces[0].Ipv6Address = ipv6
	if alias != "" {
		vm.NetworkInterfaces[0].AliasIpRanges = []*compute.AliasIpRange{{IpCidrRange: alias}}
	}
	must(t, r.Cloud.Load(fake.State{Instances: []*compute.Instance{vm}}))
}

// register creates a Node as a kubelet with --cloud-provider=external does.
func (r *rig) register(t *testing.T, name string, podCIDRs ...string) {
	_, err := r.Client.CoreV1().Nodes().Create(t.Context(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.NodeSpec{PodCIDRs: podCIDRs, Taints: []v1.Taint{
			{Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule},
		}},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	must(t, err)
}

// wantPodCIDRs waits until a Node is initialised and has these pod CIDRs.
func (r *rig) wantPodCIDRs(t *testing.T, name string, want ...string) {
	t.Helper()
	r.awaitNode(t, name, func(node *v1.Node) bool {
		return node.Spec.ProviderID != "" && slices.Equal(node.Spec.PodCIDRs, want)
	})
}

func (r *rig) awaitRoutes(t *testing.T, want map[string]string) {
	t.Helper()
	r.eventually(t, func() error {
		got := map[string]string{}
		for _, route := range r.Cloud.Dump().Routes {
			got[route.DestRange] = path.Base(route.NextHopInstance)
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("the routes are %v, want %v", got, want)
		}
		return nil
	})
}

// wantBalancers takes an external and an internal Service through their whole life.
func (r *rig) wantBalancers(t *testing.T, nodes ...string) {
	t.Helper()
	before := r.resourceNames()
	r.create(t, "outside")
	r.create(t, "inside", internal())
	for _, name := range []string{"outside", "inside"} {
		r.wantReached(t, r.awaitServed(t, name), nodes...)
		r.awaitEvent(t, name, v1.EventTypeNormal, loadbalancer.ReasonCreated, "forwarding rule")
	}
	for _, name := range []string{"outside", "inside"} {
		r.delete(t, name)
		r.awaitGone(t, name)
	}
	r.eventually(t, func() error {
		if diff := cmp.Diff(before, r.resourceNames()); diff != "" {
			return fmt.Errorf("the cloud's resources (-before +after):\n%s", diff)
		}
		return nil
	})
}

// wantReached probes a balancer until each of the nodes has answered.
func (r *rig) wantReached(t *testing.T, b balancer, nodes ...string) {
	t.Helper()
	answered := map[string]int{}
	r.eventually(t, func() error {
		report := probe(t, b.targets()...).Stop()
		if report.Failed() > 0 {
			t.Fatalf("%d of %d probes of %s failed: %q", report.Failed(), report.Sent, b.Name, report.Failures)
		}
		maps.Copy(answered, report.Answers)
		if got := slices.Sorted(maps.Keys(answered)); !slices.Equal(got, nodes) {
			return fmt.Errorf("%s is answered by %v, want %v", b.Name, got, nodes)
		}
		return nil
	})
}
