package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"

	"github.com/holdfast-lb/holdfast/fake"
)

const testZone = "us-central1-a"

// A project is the fake Compute API on loopback, with a cluster of one node.
type project struct {
	*fake.Cloud

	url     string
	objects []runtime.Object
}

// newProject also points the Application Default Credentials at the fake, as those of a person.
func newProject(tb testing.TB, opts fake.Options) *project {
	tb.Helper()
	p, mux := &project{Cloud: fake.New(opts)}, http.NewServeMux()
	mux.Handle("/", p.Cloud)
	mux.HandleFunc("/token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token": "token", "expires_in": 3600}`)
	})
	mux.HandleFunc("/serviceAccounts/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"accessToken": "token", "expireTime": "2100-01-01T00:00:00Z"}`)
	})
	server := httptest.NewServer(mux)
	tb.Cleanup(server.Close)
	tb.Cleanup(p.Close)
	p.url = server.URL
	tb.Setenv("KUBECONFIG", os.DevNull)
	tb.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(p.url, "http://"))
	tb.Setenv("GOOGLE_APPLICATION_CREDENTIALS", writeFile(tb, tb.TempDir(), "user.json", p.userCredentials()))
	p.addNode("node-0", "node")
	return p
}

func (p *project) userCredentials() string {
	return `{"type": "authorized_user", "refresh_token": "refresh", "token_uri": "` + p.url + `/token"}`
}

func nodeOf(name string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.NodeSpec{ProviderID: "gce://acme/" + testZone + "/" + name},
	}
}

func (p *project) addNode(name string, tags ...string) {
	p.AddInstance(testZone, name, tags...)
	p.objects = append(p.objects, nodeOf(name))
}

// config returns the flag for a gce.conf like that of kops, which names neither project nor network.
func (p *project) config(tb testing.TB, lines ...string) string {
	tb.Helper()
	return "--cloud-config=" + writeFile(tb, tb.TempDir(), "gce.conf",
		"[global]\nmultizone = true\napi-endpoint = "+p.url+"\n"+strings.Join(lines, "\n"))
}

func TestTheNetworkComesFromANodesVM(t *testing.T) {
	p := newProject(t, fake.Options{NetworkProject: "host"})
	objects := append(slices.Clip(p.objects), nodeOf("a-vm-that-is-gone"))
	config := p.config(t, "network-project-id = host")
	output, err := runOn(t, objects, newService("web"), "plan", config, "-f", "-")
	wantAll(t, fmt.Sprint(output, err), "+ create firewall", "Run holdfast doctor before you switch. <nil>")

	// The controller would look in the cluster's project too, and fail.
	_, err = runOn(t, objects, "", "plan", p.config(t))
	wantAll(t, fmt.Sprint(err), "read network default of project acme")

	p.RemoveInstance(testZone, "node-0")
	_, err = runOn(t, objects, "", "plan", config)
	wantAll(t, fmt.Sprint(err), "no node's VM was found to take the network from; give --network")
}

func TestClassesAndServingOnGCE(t *testing.T) {
	p := newProject(t, fake.Options{})
	objects := append(slices.Clip(p.objects), object[v1.Service](t, `
metadata: {name: classless, namespace: default, uid: 11111111-1111-1111-1111-111111111111}
spec: {type: LoadBalancer, ports: [{port: 80}]}`), object[v1.Service](t, `
metadata: {name: ours, namespace: default, uid: 22222222-2222-2222-2222-222222222222}
spec: {type: LoadBalancer, loadBalancerClass: holdfast-lb.io/lb, ports: [{port: 80}]}
status: {conditions: [{type: holdfast-lb.io/Serving, status: "False", reason: NoBackends, message: why}]}`))
	usual, onlyClassed := p.config(t), p.config(t, "serve-without-class = false")
	otherClass := p.config(t, "load-balancer-classes = a.b/c", "serve-without-class = false")
	for want, args := range map[string][]string{
		"in 2 of 2 Services":                             {"plan", usual},
		"in 1 of 1 Service.":                             {"plan", onlyClassed},
		"+ create forwarding rule a222":                  {"plan", onlyClassed},
		"No changes in 0 Services":                       {"plan", otherClass},
		"these steps wait":                               {"plan", p.config(t, "paused = true")},
		"IN SYNC SERVING default/ours - - no:":           {"status", onlyClassed},
		"to take no: NoBackends":                         {"status", onlyClassed},
		"Serving: no: NoBackends: why":                   {"status", "ours", usual},
		"the upstream provider does not serve the class": {"plan", "--rollback", "ours", usual},
	} {
		output, err := runOn(t, objects, "", args...)
		wantAll(t, fmt.Sprint(output, err), want)
	}
}

// BenchmarkPlanOfAFile shows that the time for each Service does not grow with their number.
func BenchmarkPlanOfAFile(b *testing.B) {
	p := newProject(b, fake.Options{})
	pool := writeFile(b, b.TempDir(), "holdfast.yaml", "pools: [{name: all, addresses: [10.0.0.0/16]}]")
	for provider, config := range map[string]string{"gce": p.config(b), "metal": "--cloud-config=" + pool} {
		for _, services := range []int{1000, 4000, 16000} {
			b.Run(fmt.Sprintf("%s/%d", provider, services), func(b *testing.B) {
				var manifest strings.Builder
				for i := range services {
					manifest.WriteString(newService(fmt.Sprintf("web-%d", i)) + "---\n")
				}
				client := kubefake.NewClientset(p.objects...)
				for b.Loop() {
					if _, err := runWith(b, client, manifest.String(), "plan", config, "-f", "-"); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*services), "µs/Service")
			})
		}
	}
}
