package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	kubefake "k8s.io/client-go/kubernetes/fake"

	"github.com/holdfast-lb/holdfast/fake"
)

const (
	acme       = "https://www.googleapis.com/compute/v1/projects/acme/"
	acmeRegion = acme + "regions/us-central1/"
	acmeZone   = acme + "zones/us-central1-a/"
	acmeGlobal = acme + "global/"
)

// A sharedProject holds the balancers of several clusters. Each cluster's one VM is named after its ID.
type sharedProject struct {
	*fake.Cloud
	t      *testing.T
	config string
	// client is nil while there is no API server.
	client kubernetes.Interface
}

func newSharedProject(t *testing.T) *sharedProject {
	p := &sharedProject{Cloud: fake.New(fake.Options{}), t: t, config: filepath.Join(t.TempDir(), "gce.conf")}
	server := httptest.NewServer(p.Cloud)
	t.Cleanup(server.Close)
	t.Cleanup(p.Close)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	// Any use of the kubeconfig fails.
	t.Setenv("KUBECONFIG", t.TempDir())
	config := "[global]\nproject-id = acme\nlocal-zone = us-central1-a\napi-endpoint = " + server.URL + "\n"
	if err := os.WriteFile(p.config, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return p
}

// withAPIServer gives the cluster "ours" an API server without Services.
func (p *sharedProject) withAPIServer() {
	p.client = kubefake.NewClientset(&v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "kube-system",
			Name:      "ingress-uid",
		},
		Data: map[string]string{"uid": "ours"},
	})
}

func (p *sharedProject) load(state fake.State) {
	p.t.Helper()
	if err := p.Load(state); err != nil {
		p.t.Fatal(err)
	}
}

// lb returns the name of the n-th balancer.
func lb(n int) string { return fmt.Sprintf("a%031d", n) }

func lbIP(n int) string { return fmt.Sprintf("203.0.113.%d", n) }

// describedAs is the n-th balancer's description: Holdfast's with a cluster ID, and upstream's without.
func describedAs(id string, n int) string {
	if id == "" {
		return fmt.Sprintf(`{"kubernetes.io/service-name":"shop/web-%d"}`, n)
	}
	return fmt.Sprintf(`{"kubernetes.io/service-name":"shop/web-%d","holdfast-lb.io/cluster-id":%q,`+
		`"holdfast-lb.io/service-uid":"%031d0"}`, n, id, n)
}

func (p *sharedProject) addAddress(id string, n int) {
	p.load(fake.State{Addresses: []*compute.Address{
		{SelfLink: acmeRegion + "addresses/" + lb(n), Address: lbIP(n), Description: describedAs(id, n)},
	}})
}

// addKeptAddress returns what the command must say about the address.
func (p *sharedProject) addKeptAddress(id string, n int) string {
	p.load(fake.State{Addresses: []*compute.Address{{
		SelfLink: acmeRegion + "addresses/" + lb(n), Address: lbIP(n), Description: describedAs(id, n),
		Labels: map[string]string{"holdfast-lb-kept-by": lb(n)},
	}}})
	return fmt.Sprintf(
		"address %s (%s, of Service shop/web-%d), which annotation holdfast-lb.io/keep-address has kept. "+
			"To release it: gcloud compute addresses delete %[1]s --project=acme --region=us-central1",
		lb(n), lbIP(n), n)
}

func (p *sharedProject) addRule(name, description, ip, pool string) {
	p.load(fake.State{ForwardingRules: []*compute.ForwardingRule{{
		SelfLink: acmeRegion + "forwardingRules/" + name, Description: description, IPAddress: ip, IPProtocol: "TCP",
		PortRange: "80-80", Target: acmeRegion + "targetPools/" + pool,
	}}})
}

func (p *sharedProject) addPool(name, description, vm string, checks ...string) {
	p.load(fake.State{TargetPools: []*compute.TargetPool{{
		SelfLink: acmeRegion + "targetPools/" + name, Description: description, HealthChecks: checks,
		Instances: []string{acmeZone + "instances/" + vm},
	}}})
}

func (p *sharedProject) addFirewall(name, description string) {
	p.load(
		fake.State{
			Firewalls: []*compute.Firewall{{SelfLink: acmeGlobal + "firewalls/" + name, Description: description}},
		},
	)
}

// addNodeCheck adds the check that a cluster's pools share, with its firewall.
func (p *sharedProject) addNodeCheck(id string) string {
	check := acmeGlobal + "httpHealthChecks/k8s-" + id + "-node"
	p.load(fake.State{HTTPHealthChecks: []*compute.HttpHealthCheck{{SelfLink: check}}})
	p.addFirewall("k8s-"+id+"-node-http-hc", "")
	return check
}

func (p *sharedProject) addExternal(id string, n int) {
	p.addAddress(id, n)
	p.addPool(lb(n), describedAs(id, n), id, p.addNodeCheck(id))
	p.addRule(lb(n), describedAs(id, n), lbIP(n), lb(n))
	p.addFirewall("k8s-fw-"+lb(n), describedAs("", n))
}

func (p *sharedProject) addInternal(id string, n int) {
	check, group := acmeGlobal+"healthChecks/k8s-"+id+"-node", acmeZone+"instanceGroups/k8s-ig--"+id
	backend := acmeRegion + "backendServices/" + lb(n)
	p.load(fake.State{
		HealthChecks:   []*compute.HealthCheck{{SelfLink: check}},
		InstanceGroups: []*compute.InstanceGroup{{SelfLink: group}},
		BackendServices: []*compute.BackendService{{
			SelfLink: backend, Description: describedAs("", n), LoadBalancingScheme: "INTERNAL",
			HealthChecks: []string{check}, Backends: []*compute.Backend{{Group: group}},
		}},
		ForwardingRules: []*compute.ForwardingRule{{
			SelfLink: acmeRegion + "forwardingRules/" + lb(n), Description: describedAs("", n), Ports: []string{"80"},
			IPAddress: fmt.Sprint("10.0.0.", n), LoadBalancingScheme: "INTERNAL", BackendService: backend,
			Network: acmeGlobal + "networks/default",
		}},
	})
	p.addFirewall("k8s-"+id+"-node-hc", "")
}

// links returns the sorted links of the balancers' resources.
func (p *sharedProject) links() []string {
	state := p.Dump()
	state.Instances, state.Networks, state.Subnetworks, state.GroupMembers = nil, nil, nil, nil
	var kinds map[string][]struct{ SelfLink string }
	text, err := json.Marshal(state)
	if err == nil {
		err = json.Unmarshal(text, &kinds)
	}
	if err != nil {
		p.t.Fatal(err)
	}
	var links []string
	for _, resources := range kinds {
		for _, resource := range resources {
			links = append(links, resource.SelfLink)
		}
	}
	return slices.Sorted(slices.Values(links))
}

func (p *sharedProject) wantLinks(want []string) {
	p.t.Helper()
	if diff := cmp.Diff(want, p.links()); diff != "" {
		p.t.Errorf("the project (-want +got):\n%s", diff)
	}
}

// slowYes agrees to a question, after something has happened.
type slowYes func()

func (meanwhile slowYes) Read(answer []byte) (int, error) {
	meanwhile()
	return copy(answer, "y\n"), nil
}

// orphans runs the command and agrees to its question. It checks that whatever is deleted was listed.
func (p *sharedProject) orphans(meanwhile func(), args string) (listed string, err error) {
	p.t.Helper()
	var out, errOut bytes.Buffer
	c := &cli{
		kube: genericclioptions.NewConfigFlags(true), in: slowYes(meanwhile), client: p.client,
		out: newPrinter(&out), errOut: newPrinter(&errOut),
	}
	c.progress = newProgress(c.errOut)
	root := c.command("holdfast")
	root.SetArgs(append([]string{"orphans", "--cloud-config=" + p.config}, strings.Fields(args)...))
	calls := len(p.Calls())
	err = root.ExecuteContext(p.t.Context())
	kinds := map[string]string{
		"addresses": "address ", "forwardingRules": "forwarding rule ", "targetPools": "target pool ",
		"backendServices": "backend service ", "instanceGroups": "instance group us-central1-a/",
		"healthChecks": "health check ", "httpHealthChecks": "HTTP health check ", "firewalls": "firewall ",
	}
	for _, call := range p.Calls()[calls:] {
		line := "\n  " + kinds[path.Base(path.Dir(call.Resource))] + path.Base(call.Resource) + "\n"
		if call.Kind == fake.Write && !strings.Contains(out.String(), line) {
			p.t.Errorf("%s on %s, which was not listed:\n%s", call.Method, call.Resource, &out)
		}
	}
	return out.String() + errOut.String(), err
}

func (p *sharedProject) mustRun(args string, texts ...string) string {
	p.t.Helper()
	output, err := p.orphans(func() {}, args)
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", args, err, output)
	}
	wantAll(p.t, output, texts...)
	return output
}

func (p *sharedProject) mustFail(meanwhile func(), args string, texts ...string) {
	p.t.Helper()
	output, err := p.orphans(meanwhile, args)
	if err == nil {
		p.t.Fatalf("%s succeeded:\n%s", args, output)
	}
	wantAll(p.t, output+err.Error(), texts...)
}

func TestOrphansOfALiveClusterListAllThatGoesWithThem(t *testing.T) {
	p := newSharedProject(t)
	p.withAPIServer()
	p.addExternal("other", 9)
	others := p.links()
	p.addExternal("ours", 1)
	p.addExternal("ours", 2)
	p.addInternal("ours", 3)
	p.addInternal("ours", 4)
	// The second shares the first one's IP.
	p.addRule(lb(2)+"-1", describedAs("ours", 2), lbIP(1), lb(2))
	p.addAddress("ours", 5)

	p.mustRun("--network=default --delete", "5 orphans")
	p.wantLinks(others)
}

func TestOrphansLeaveKeptAddressesAndAPausedCluster(t *testing.T) {
	for _, mode := range []string{"--network=default", "--cluster-id=ours"} {
		t.Run(mode, func(t *testing.T) {
			p := newSharedProject(t)
			p.withAPIServer()
			p.addExternal("ours", 1)
			underRule, alone := p.addKeptAddress("ours", 1), p.addKeptAddress("ours", 2)
			all, config := p.links(), p.config

			text, err := os.ReadFile(config)
			p.config += ".paused"
			if err := errors.Join(err, os.WriteFile(p.config, append(text, "paused = true"...), 0o600)); err != nil {
				t.Fatal(err)
			}
			p.mustFail(func() {}, mode+" --delete", "paused")
			p.wantLinks(all)

			p.config = config
			p.mustRun(mode+" --delete", "1 orphan", underRule, alone)
			p.wantLinks([]string{acmeRegion + "addresses/" + lb(1), acmeRegion + "addresses/" + lb(2)})
			p.mustRun(mode+" -o json", `"orphans": [], "kept": [ "`+underRule)
		})
	}
}

func TestOrphansOfALiveClusterLeaveWhatWasInUseWhenListed(t *testing.T) {
	p := newSharedProject(t)
	p.withAPIServer()
	check := p.addNodeCheck("ours")
	shared := p.links()
	p.addExternal("ours", 1)
	p.addPool("by-hand", "", "ours", check)
	// The check loses its other user only as the deletion begins, after the second look.
	p.OnChange(func(call fake.Call) {
		if call.Method == "forwardingRules.delete" {
			p.addPool("by-hand", "", "ours")
		}
	})
	p.mustRun("--network=default --delete")
	p.wantLinks(append(shared, acmeRegion+"targetPools/by-hand"))
}

func TestOrphansLeaveWhatAppearsAfterTheList(t *testing.T) {
	further := func(p *sharedProject) { p.addRule(lb(1)+"-1", describedAs("ours", 1), lbIP(1), lb(1)) }
	for _, args := range []string{"--network=default --delete", "--cluster-id=ours --delete"} {
		t.Run(args, func(t *testing.T) {
			p := newSharedProject(t)
			p.withAPIServer()
			p.addExternal("ours", 1)
			var before []string
			p.mustFail(func() { further(p); before = p.links() }, args, "has changed since it was listed")
			p.wantLinks(before)
		})
	}
	t.Run("during the deletion", func(t *testing.T) {
		p := newSharedProject(t)
		p.withAPIServer()
		p.addExternal("ours", 1)
		p.OnChange(func(call fake.Call) {
			if strings.HasSuffix(call.Resource, "forwardingRules/"+lb(1)) {
				further(p)
			}
		})
		p.mustFail(func() {}, "--network=default --delete", "has changed since it was listed")
	})
}

func TestDeletedClusterLosesAllOfItsResourcesAndNoOthers(t *testing.T) {
	p := newSharedProject(t)
	// One ID begins with the other, and the third cluster runs upstream on a VM whose name the first had.
	p.addExternal("gone-too", 11)
	p.addInternal("gone-too", 12)
	p.addPool(lb(13), describedAs("", 13), "reused")
	p.AddInstance("us-central1-a", "reused")
	p.addPool(lb(14), describedAs("", 14), "gone")
	p.addFirewall("k8s-fw-"+lb(15), describedAs("", 15))
	// A person's rule has taken one of the cluster's addresses.
	p.addAddress("gone", 16)
	p.addPool("by-hand", "", "reused")
	p.addRule("by-hand", "", lbIP(16), "by-hand")
	others := p.links()

	p.addExternal("gone", 1)
	p.addInternal("gone", 2)
	// An adopted pool with a check of its own has no ID, but its further rule has.
	p.addPool(lb(3), describedAs("", 3), "gone")
	p.addRule(lb(3)+"-1", describedAs("gone", 3), lbIP(3), lb(3))
	p.addAddress("gone", 4)
	all := p.links()

	p.mustRun("--list-clusters", "gone 14 none shop/web-1, shop/web-2, shop/web-3 and 1 more", "gone-too 11 none")
	listed := p.mustRun("--cluster-id=gone", "5 orphans and 5 shared resources",
		"address "+lb(16)+", which forwarding rule by-hand uses", "shop/web-14 target pool "+lb(14)+" Not proven")
	for _, n := range []int{11, 12, 13, 15} {
		if strings.Contains(listed, lb(n)) {
			t.Errorf("%s is listed:\n%s", lb(n), listed)
		}
	}
	p.mustRun("--cluster-id=gone -o json", `"shared": [ "instance group us-central1-a/k8s-ig--gone",`)
	p.mustRun("--cluster-id=gon --delete", "has nothing of the cluster gon")
	p.wantLinks(all)

	// The network is gone too.
	p.mustRun("--cluster-id=gone --network=deleted --delete", "Is the cluster gone gone for good? Delete its 14")
	p.wantLinks(others)
}

func TestDeletedClusterCanBeFinishedAfterAnyFailure(t *testing.T) {
	// An external and an internal balancer have eleven resources.
	for failing := range 11 {
		p := newSharedProject(t)
		p.addExternal("gone", 1)
		p.addInternal("gone", 2)
		writes := make(chan int, 1)
		writes <- 0
		p.Intercept(func(call fake.Call) *fake.Fault {
			if call.Kind != fake.Write {
				return nil
			}
			n := <-writes
			if writes <- n + 1; n == failing {
				return &fake.Fault{Status: http.StatusForbidden, Reason: "forbidden", Message: "not now"}
			}
			return nil
		})
		p.mustFail(func() {}, "--cluster-id=gone --delete", "not now")
		p.mustRun("--cluster-id=gone --delete")
		p.wantLinks(nil)
	}
}

func TestClusterThatMayRunIsNotDeleted(t *testing.T) {
	const deletion, refusal = "--cluster-id=alive --delete", "VMs of the cluster's load balancers exist"
	boot := func(p *sharedProject) { p.AddInstance("us-central1-a", "alive") }
	t.Run("a pool's member exists", func(t *testing.T) {
		p := newSharedProject(t)
		p.addExternal("alive", 1)
		all := p.links()
		p.mustFail(func() { boot(p) }, deletion, refusal)
		p.mustFail(func() { t.Error("it asked") }, deletion, refusal, "may still run", "us-central1-a/alive")
		p.mustRun("--list-clusters", "alive 6 us-central1-a/alive")
		p.wantLinks(all)
		p.mustRun(deletion + " --ignore-vms")
		p.wantLinks(nil)
	})
	t.Run("a group has a member", func(t *testing.T) {
		p := newSharedProject(t)
		p.addInternal("alive", 1)
		boot(p)
		p.load(fake.State{GroupMembers: map[string][]string{
			"projects/acme/zones/us-central1-a/instanceGroups/k8s-ig--alive": {acmeZone + "instances/alive"},
		}})
		p.mustFail(func() {}, deletion+" --yes", refusal)
	})
	t.Run("a zone cannot be read", func(t *testing.T) {
		p := newSharedProject(t)
		p.addExternal("alive", 1)
		p.Break(fake.Outage{Zone: "us-central1-b", UnknownZone: true})
		p.mustFail(func() { t.Error("it asked") }, deletion, "Unknown zone")
	})
	t.Run("it is in another region", func(t *testing.T) {
		p := newSharedProject(t)
		p.addNodeCheck("alive")
		all := p.links()
		p.Break(fake.Outage{Method: "httpHealthChecks.delete", Fault: fake.Fault{
			Status: http.StatusBadRequest, Reason: "resourceInUseByAnotherResource", Message: "used in europe-west1",
		}})
		p.mustFail(func() {}, deletion, "used in europe-west1")
		p.wantLinks(all)
	})
}

func TestOrphansRefuseFlagsThatContradictEachOther(t *testing.T) {
	p := newSharedProject(t)
	for args, want := range map[string]string{
		"--cluster-id= --delete":                "is not a cluster ID",
		"--cluster-id=Prod_1":                   "is not a cluster ID",
		"--cluster-id=a -n shop":                "--namespace",
		"--cluster-id=a --cloud-provider=metal": "only a cluster on GCE",
		"--cluster-id=a --cloud-config=":        "give --project and --zone",
		"--list-clusters --delete":              "--list-clusters goes with neither",
		"--ignore-vms --delete":                 "--ignore-vms needs",
	} {
		p.mustFail(func() {}, args, want)
	}
}
