package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
)

// A laptop runs the command line with a user's credentials and no metadata server.
type laptop struct {
	*rig
	env []string
}

func newLaptop(t *testing.T, r *rig) laptop {
	t.Helper()
	var probes atomic.Int64
	google := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/token" {
			probes.Add(1)
			http.NotFound(w, request)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"access_token": "users-token", "expires_in": 3600}`)
	}))
	t.Cleanup(func() {
		google.Close()
		if probes.Load() > 0 {
			t.Errorf("the metadata server was asked %d times", probes.Load())
		}
	})
	home := t.TempDir()
	credentials := filepath.Join(home, "credentials.json")
	must(t, os.WriteFile(credentials, fmt.Appendf(nil,
		`{"type": "authorized_user", "client_id": "id", "client_secret": "secret", "refresh_token": "refresh", `+
			`"token_uri": "%s/token"}`, google.URL), 0o600))
	return laptop{r, []string{
		"HOME=" + home, "KUBECONFIG=" + r.Kubeconfig, "GOOGLE_APPLICATION_CREDENTIALS=" + credentials,
		"GCE_METADATA_HOST=" + strings.TrimPrefix(google.URL, "http://"),
	}}
}

// run checks the exit code and that the output has each text, and returns standard output.
func (l laptop) run(t *testing.T, input, args string, code int, texts ...string) string {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(bounded(t), filepath.Join(programDir, "holdfast"),
		append([]string{"--cloud-config=" + l.ConfigFile}, strings.Fields(args)...)...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = l.env, strings.NewReader(input), &out, &errOut
	_ = cmd.Run() // The exit code says how it went.
	all := out.String() + errOut.String()
	missing := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return strings.Contains(all, text) })
	if cmd.ProcessState.ExitCode() != code || len(missing) > 0 || strings.ContainsRune(all, '\x1b') {
		t.Errorf("holdfast %s: exit code %d, want %d; missing %q:\n%s",
			args, cmd.ProcessState.ExitCode(), code, missing, all)
	}
	return out.String()
}

// readOnly checks that nothing in the cloud, and no Service, is written while look runs.
func (l laptop) readOnly(t *testing.T, look func()) {
	t.Helper()
	versions := func() (all []string) {
		list, err := l.Client.CoreV1().Services("").List(t.Context(), metav1.ListOptions{})
		must(t, err)
		for _, service := range list.Items {
			all = append(all, service.ResourceVersion)
		}
		return all
	}
	writes, before := len(l.writes()), versions()
	look()
	if len(l.writes()) != writes || !slices.Equal(before, versions()) {
		t.Errorf("the command line wrote: %v", l.writes()[writes:])
	}
}

func serviceManifest(name, annotations, spec string) string {
	return fmt.Sprintf(
		"apiVersion: v1\nkind: Service\nmetadata: {name: %s, annotations: {%s}}\nspec: {type: LoadBalancer, %s}\n",
		name, annotations, spec)
}

func TestPlanAndStatus(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 2})
	l := newLaptop(t, r)
	r.Cloud.SetProbeAnswer(func(vm string, _ int) bool { return vm == gce.NodeName(0) })
	r.start(t)
	web := r.serve(t, "web")
	r.serve(t, "inside", internal())
	r.serve(t, "further")
	r.updateAndSync(t, "further", ports(tcp(80), tcp(443)))
	r.serve(t, "wider", ports(tcp(80), tcp(443)))
	r.updateAndSync(t, "wider", ports(tcp(80)))
	r.controller.Kill()

	l.readOnly(t, func() {
		l.run(t, "", "plan --detailed-exitcode", 0, "No changes in 4 Services")
		l.run(t, "", "plan nothing --detailed-exitcode", 1, "there is no Service default/nothing")
		l.run(t, "", "status", 0, "SERVICE", "default/web", web.ip.String(), "1/2", "yes")
		l.run(t, "", "status web", 0, "└── IP "+web.ip.String(), "forwarding rule "+base(web.Service),
			"target pool", "port 10256", "node-1 (us-central1-b, unhealthy)")
		l.run(t, "", "status svc/inside", 0, "backend service", "node-0 (us-central1-a, healthy)")
		l.run(t, "", "__complete plan w", 0, "web\n")
		l.run(t, "",
			"doctor --skip permissions --controller-user system:serviceaccount:holdfast-system:holdfast-controller"+
				" -- --cloud-provider=gce --allocate-node-cidrs --cluster-cidr=10.0.0.0/16",
			0, "[ok] roles", "[ok] groups")
		rollback := l.run(t, "", "plan --rollback --detailed-exitcode", 2, "default/further", "[STAYS DOWN]",
			"default/wider", "interruptions to allowed")
		if strings.Contains(rollback, "default/web") || strings.Contains(rollback, "default/inside") {
			t.Errorf("upstream would leave these alone:\n%s", rollback)
		}

		plain := serviceManifest("web", "", "ports: [{port: 80}]")
		l.run(t, "\ufeffkind: Pod\r\n---\r\n"+strings.ReplaceAll(plain, "\n", "\r\n"), "plan -f - --detailed-exitcode",
			0, "No changes in 1 Service")
		l.run(t, serviceManifest("web", "", "ports: [{port: 80}, {port: 443}]"), "plan -f - --detailed-exitcode", 2,
			"+ create forwarding rule "+base(web.Service)+"-1", "allowed: TCP:80 -> TCP:80,443",
			"None interrupts traffic")
		l.run(t, serviceManifest("web", "cloud.google.com/network-tier: Standard", "ports: [{port: 80}]"),
			"plan -f -", 0,
			"[INTERRUPTS TRAFFIC]", "[CHANGES THE IP]", "networkTier PREMIUM -> STANDARD")
		l.run(t, strings.Replace(plain, "LoadBalancer", "ClusterIP", 1), "plan -f -", 0,
			"- delete forwarding rule "+base(web.Service)+"  [INTERRUPTS TRAFFIC]  [CHANGES THE IP]",
			"Traffic is interrupted in 1")
		paused := `holdfast-lb.io/paused: "true"`
		l.run(t, serviceManifest("web", paused, "ports: [{port: 80}]"), "plan -f - --detailed-exitcode", 0,
			"skipped: annotation holdfast-lb.io/paused")
		l.run(t, serviceManifest("web", paused, "ports: [{port: 443}]"), "plan -f - --detailed-exitcode", 2,
			"these steps wait", "+ create forwarding rule")
		sharing := func(name, port string) string {
			return serviceManifest(name, "", "loadBalancerIP: "+web.ip.String()+", ports: [{port: "+port+"}]") + "---\n"
		}
		l.run(t, sharing("one", "7000")+sharing("two", "7001"), "plan -f -", 0, "in 2 of 2 Services")
		l.run(t, sharing("one", "7000")+sharing("two", "7000"), "plan -f -", 1,
			"REFUSED (PortClash): Service default/one")
		l.run(t, "# nothing\n", "plan -f -", 1, "there is no object in standard input")
		l.run(t, "kind: Pod\n", "plan -f -", 1, "there is no Service in", "only 1 other object")
		l.run(t, serviceManifest("new", "", "externalTrafficPolicy: Local, ports: [{port: 53, protocol: UDP}]"),
			"plan -f -", 0, "+ create target pool", "healthCheckNodePort")
		l.run(t, serviceManifest("web", `holdfast-lb.io/interruptions: "\e[2J"`, "ports: [{port: 80}]"), "plan -f -", 1,
			"REFUSED (InvalidService)")
		l.run(t, plain+"---\n"+serviceManifest("b", "", "prots: []"), "plan -f -", 1, "document 2, from line 6",
			`unknown field "spec.prots"`)
	})

	// What the plan shows is what the controller then does.
	r.update(t, "web", sources("192.0.2.0/24"))
	var plan struct {
		Services []struct{ Steps []struct{ Verb, Name string } }
	}
	must(t, json.Unmarshal([]byte(l.run(t, "", "plan web -o json", 0, `"old": "[0.0.0.0/0]"`)), &plan))
	l.run(t, "", "status", 0, "no: 1 step to take")
	before := len(r.writes())
	r.start(t, fastDrift)
	r.awaitDriftPass(t)
	if steps, writes := plan.Services[0].Steps, r.writes()[before:]; len(steps) != 1 || len(writes) != 1 ||
		filepath.Base(writes[0].Resource) != steps[0].Name {
		t.Errorf("the plan was %v, and the writes %v", steps, writes)
	}

	r.controller.Kill()
	l.wantPlansOfKubectl(t,
		"ports: [{name: a, port: 80}]",
		"ports: [{name: b, port: 53}]",
		"ports: [{name: b, port: 53}, {name: c, port: 53, protocol: UDP}], loadBalancerSourceRanges: []")
}

// wantPlansOfKubectl checks, for each spec in turn, that plan -f foresees what plan shows once kubectl has applied it.
func (l laptop) wantPlansOfKubectl(t *testing.T, specs ...string) {
	t.Helper()
	assets, err := controlplane.Assets()
	must(t, err)
	for i, spec := range specs {
		manifest := serviceManifest("applied", "", spec)
		foreseen := l.run(t, manifest, "plan -f -", 0)
		kubectl := exec.CommandContext(bounded(t), filepath.Join(assets, "kubectl"), "apply", "--validate=false", "-f",
			"-")
		kubectl.Env, kubectl.Stdin = l.env, strings.NewReader(manifest)
		if output, err := kubectl.CombinedOutput(); err != nil {
			t.Fatalf("kubectl apply: %v\n%s", err, output)
		}
		if i == 0 {
			// Only now does the Service have the UID in its resources' names. Edit it by hand, too.
			l.update(t, "applied", sources("192.0.2.0/24"))
			l.update(t, "applied", func(s *v1.Service) { s.Spec.Ports = append(s.Spec.Ports, tcp(8080)) })
		} else if actual := l.run(t, "", "plan applied", 0); actual != foreseen {
			t.Errorf("for %s, plan -f showed:\n%s\nand after kubectl apply, plan shows:\n%s", spec, foreseen, actual)
		}
	}
}

func TestPlanOnAClusterThatUpstreamRuns(t *testing.T) {
	r := newRig(t, gce.Options{})
	upstream := r.loadUpstream(t)
	l := newLaptop(t, r)
	l.readOnly(t, func() {
		l.run(t, "", "plan --detailed-exitcode", 2, "1 step in 1 of 11 Services",
			"destinationRanges: [198.18.0.4/32] -> (none)")
		l.run(t, "", "plan --rollback --detailed-exitcode", 0, "take over 11 Services")
		l.run(t, "", "orphans", 0, "0 orphans")
	})
	// Upstream's resources carry no cluster ID, but what they refer to does.
	for _, service := range upstream.Services {
		r.abandon(t, service.Name)
	}
	l.run(t, "", "orphans --delete --yes", 0, "11 orphans", "uses this cluster's health check",
		"sends to this cluster's nodes", "instance groups")
	r.wantOnly(t, "addresses/users-own")
}

// abandon deletes a Service without its balancer.
func (r *rig) abandon(t *testing.T, name string) {
	t.Helper()
	r.update(t, name, withoutFinalizers)
	r.delete(t, name)
}

func TestOrphans(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 1})
	l := newLaptop(t, r)
	r.start(t)
	r.serve(t, "stays")
	kept := r.resourceNames()
	gone := r.serve(t, "gone")
	r.controller.Kill()
	r.abandon(t, "gone")

	const pools = "https://www.googleapis.com/compute/v1/projects/acme/regions/us-central1/targetPools/"
	theirs, persons, unknown := "a"+strings.Repeat("1", 31), "a"+strings.Repeat("2", 31), "a"+strings.Repeat("3", 31)
	ourPool := r.Cloud.Dump().TargetPools[0]
	must(t, r.Cloud.Load(fake.State{TargetPools: []*compute.TargetPool{
		{
			SelfLink:    pools + theirs,
			Description: `{"kubernetes.io/service-name":"a/b","holdfast-lb.io/cluster-id":"other"}`,
			Instances:   ourPool.Instances,
		},
		{SelfLink: pools + persons, Description: "by hand", HealthChecks: ourPool.HealthChecks},
		{SelfLink: pools + unknown, Description: `{"kubernetes.io/service-name":"a/\u001b[2J\u009b"}`},
		{SelfLink: pools + base(gone.Service) + "-copy", Description: ourPool.Description},
	}}))

	l.readOnly(t, func() {
		listed := l.run(t, "", "orphans", 0, "of Service default/gone", "names this cluster's ID", "3 orphans",
			"has no controller's description", `\x1b[2J\u009b`)
		if strings.Contains(listed, theirs) {
			t.Errorf("another cluster's pool is listed:\n%s", listed)
		}
		l.run(t, "", "orphans -o json", 0, `\u001b[2J\u009b`)
		l.run(t, "", "orphans --delete", 1, "Delete 1 proven orphan", "nothing was deleted")
		l.run(t, "no\n", "orphans --delete", 1, "nothing was deleted")
	})
	l.run(t, "y\n", "orphans --delete", 0, "deleted forwarding rule "+base(gone.Service))
	for _, name := range []string{theirs, persons, unknown, base(gone.Service) + "-copy"} {
		kept = append(kept, "targetPools/"+name)
	}
	r.wantOnly(t, slices.Sorted(slices.Values(kept))...)
}
