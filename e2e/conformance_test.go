package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-lb/holdfast/e2e/internal/conformance"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/fake"
)

func startConformance(t *testing.T, env []string, args ...string) *process.Process {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program(t, "conformance"),
		append([]string{"-controller=" + program(t, "cloud-controller-manager"), "-timeout=3m"}, args...)...)
	cmd.Env = slices.Concat(env, []string{"TMPDIR=" + t.TempDir(), "PATH=" + os.Getenv("PATH")})
	suite, err := process.Start(cmd, t.TempDir())
	must(t, err)
	t.Cleanup(suite.Kill)
	return suite
}

// wantExit waits for the suite to end, and returns its output.
func wantExit(t *testing.T, suite *process.Process, want int, texts ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	code, err := suite.Wait(ctx)
	output := suite.Output()
	missing := slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(output, text) })
	if err != nil || code != want || len(missing) > 0 {
		t.Errorf("exit code %d (%v), want %d; missing %q:\n%s", code, err, want, missing, output)
	}
	return output
}

// This is make conformance.
func TestConformanceOfTheFake(t *testing.T) {
	program(t, "conformance")
	t.Parallel()
	suite := startConformance(t, []string{"KUBEBUILDER_ASSETS=" + os.Getenv("KUBEBUILDER_ASSETS")})
	wantExit(t, suite, 0, "The target is the fake", "0 differ, 0 have no answer, and 1 were not run",
		"| rate-limits | not run |", "| restart: killed | agrees |", "| edit-internal: global access | agrees |",
		"| edit-groups-external: to endpoint groups | agrees | Flows |",
		"| edit-groups-external: IPv6 added | agrees |")
}

// A namedTarget is a fake that the suite is told about as it would be about a real project.
type namedTarget struct {
	*rig
	env, args []string
}

func newNamedTarget(t *testing.T, r *rig) namedTarget {
	t.Helper()
	conformance.PrepareFake(r.Cloud.Cloud)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if token := request.Header.Get("Authorization"); token != "Bearer users-token" {
			t.Errorf("%s was called with %q, not with the user's token", request.URL, token)
		}
		r.Cloud.ServeHTTP(w, request)
	}))
	t.Cleanup(api.Close)
	kubeconfig, err := clientcmd.LoadFromFile(r.Kubeconfig)
	must(t, err)
	return namedTarget{r, newLaptop(t, r).env, []string{
		"-project=" + gce.Project, "-region=" + gce.Region, "-kubeconfig=" + r.Kubeconfig,
		"-context=" + kubeconfig.CurrentContext, "-api-endpoint=" + api.URL + "/compute/v1/", "-settle-time=200ms",
	}}
}

func (n namedTarget) suite(t *testing.T, args ...string) *process.Process {
	t.Helper()
	return startConformance(t, n.env, slices.Concat(n.args, args)...)
}

// signalledAt runs the suite, and sends it a signal as a slow insert of a forwarding rule begins.
func (n namedTarget) signalledAt(t *testing.T, signal os.Signal, checks string) *process.Process {
	t.Helper()
	var suite atomic.Pointer[process.Process]
	var sent atomic.Bool
	n.Cloud.Intercept(func(call fake.Call) *fake.Fault {
		if call.Method != "forwardingRules.insert" || sent.Swap(true) {
			return nil
		}
		if err := suite.Load().Signal(signal); err != nil {
			t.Error(err)
		}
		return &fake.Fault{OperationLatency: time.Second}
	})
	t.Cleanup(func() { n.Cloud.Intercept(nil) })
	suite.Store(n.suite(t, "-yes", "-run="+checks))
	return suite.Load()
}

// state is all that a run must leave as it was.
func (n namedTarget) state(t *testing.T) []string {
	t.Helper()
	state := n.resourceNames()
	services, err := n.Client.CoreV1().Services("").List(t.Context(), metav1.ListOptions{})
	must(t, err)
	for _, service := range services.Items {
		state = append(state, fmt.Sprint(service.Namespace, service.Name, service.ResourceVersion))
	}
	namespaces, err := n.Client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	for _, namespace := range namespaces.Items {
		if namespace.DeletionTimestamp == nil {
			state = append(state, namespace.Name)
		}
	}
	return state
}

func TestConformanceOfANamedTarget(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 2, Cloud: fake.Options{
		OperationLatency: 10 * time.Millisecond, ProbeIdlePools: true, SetTargetCutsConnections: true,
	}})
	n := newNamedTarget(t, r)
	// The cluster has a controller and a Service of its own.
	r.start(t)
	web := r.serve(t, "web")
	r.byHand(t)(r.Cloud.API.Addresses.Insert(gce.Project, gce.Region, &compute.Address{Name: "hfconf-other"}).Do())
	before, writes := n.state(t), len(r.writes())
	step := func(name string, run func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			run(t)
			if diff := cmp.Diff(before, n.state(t)); diff != "" {
				t.Errorf("the target (-before +after):\n%s", diff)
			}
		})
	}

	step("without consent", func(t *testing.T) {
		wantExit(t, n.suite(t), 1, "The suite will create", "nothing was created")
		wantExit(t, n.suite(t, "-yes", "-project=other"), 1, "which is not in project other")
		wantExit(t, n.suite(t, "-clean=k8s"), 1, "is not the prefix of a run")
		if made := r.writes()[writes:]; len(made) > 0 {
			t.Errorf("cloud writes: %v", made)
		}
	})
	step("a cloud that differs", func(t *testing.T) {
		output := wantExit(t, n.suite(t, "-yes", "-run=after-set-target|edit-affinity|edit-unshared-ip"), 2,
			"| connection-after-set-target | DIFFERS | Kept | Cut |", "| traffic-after-set-target | agrees |",
			"| edit-affinity: affinity on | DIFFERS | Flows |", "| not run | Stops, then flows |  | It needs -internal")
		_, report, _ := strings.Cut(output, "## Holdfast conformance")
		if secret := regexp.MustCompile(`acme|127\.|node-0|users-token`).FindString(report); secret != "" {
			t.Errorf("the report has %q:\n%s", secret, report)
		}
	})
	step("Ctrl-C during a reading", func(t *testing.T) {
		wantExit(t, n.signalledAt(t, os.Interrupt, "delete-used"), 130, "Interrupted")
	})
	step("Ctrl-C while the controller works", func(t *testing.T) {
		wantExit(t, n.signalledAt(t, os.Interrupt, "edit-external"), 130, "Interrupted")
	})
	step("killed", func(t *testing.T) {
		output := wantExit(t, n.signalledAt(t, syscall.SIGKILL, "edit-external"), -1)
		if slices.Equal(before, n.state(t)) {
			t.Error("nothing was left to clean")
		}
		wantExit(t, n.suite(t, regexp.MustCompile(`-clean=[-\w]+`).FindString(output)), 0)
	})
	for _, write := range r.writes()[writes:] {
		if strings.Contains(write.Resource, base(web.Service)) {
			t.Errorf("%s on %s", write.Method, write.Resource)
		}
	}

	r.serve(t, "inside", internal())
	wantExit(t, n.suite(t, "-yes", "-internal"), 1, "a VM can be in only one load-balanced group")
}
