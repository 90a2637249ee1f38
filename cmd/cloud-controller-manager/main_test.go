package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubefake "k8s.io/client-go/kubernetes/fake"
)

// asProgram makes the test binary run main, so that tests see real exit codes.
const asProgram = "HOLDFAST_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	m.Run()
}

// program prepares a run in which one silent server stands for the API server
// and the metadata server. The context ends when that is first asked, with the
// request's path as its cause.
func program(t *testing.T, args ...string) (*exec.Cmd, context.Context) {
	asked, wasAsked := context.WithCancelCause(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		wasAsked(errors.New(r.URL.Path))
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	context.AfterFunc(ctx, func() { wasAsked(ctx.Err()) })

	command := exec.CommandContext(ctx, os.Args[0],
		append([]string{"--master=" + server.URL, "--secure-port=0"}, args...)...)
	command.Env = append(os.Environ(), asProgram+"=1", "GCE_METADATA_HOST="+strings.TrimPrefix(server.URL, "http://"))
	return command, asked
}

func TestBadStartsExitWithTheCause(t *testing.T) {
	for commandLine, want := range map[string]string{
		"--cloud-provider=aws":                              "the providers are: gce",
		"--cloud-provider=gce --concurrent-service-syncs=0": "at least 1",
		"--cloud-provider=gce --cloud-config=missing.conf":  "missing.conf: no such file",
		"--cloud-provider=gce --controllers=typo":           `"typo" is not in the list`,
		"--cloud-provider=gce --allocate-node-cidrs":        "needs --cluster-cidr",
		"--cloud-provider=gce --feature-gates=Gone=maybe":   "Gone=maybe",
	} {
		t.Run(commandLine, func(t *testing.T) {
			command, _ := program(t, strings.Fields(commandLine)...)
			output, _ := command.CombinedOutput()
			if code := command.ProcessState.ExitCode(); code != 1 || !strings.Contains(string(output), want) {
				t.Errorf("exit code %d, want 1 and %q in:\n%s", code, want, output)
			}
		})
	}
}

func TestSignalsEndAStalledStartCleanly(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		command, asked := program(t, "--cloud-provider=gce")
		var output strings.Builder
		command.Stderr = &output
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		<-asked.Done()
		if err := command.Process.Signal(signal); err != nil {
			t.Error(err)
		}
		if err := command.Wait(); err != nil {
			t.Errorf("%v: %v, want exit code 0; it logged:\n%s", signal, err, &output)
		}
	}
}

func TestBareMetalHasALeaseOfItsOwn(t *testing.T) {
	file := filepath.Join(t.TempDir(), "holdfast.yaml")
	if err := os.WriteFile(file, []byte("pools: [{name: public, addresses: [192.0.2.10]}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	for lease, flag := range map[string]string{
		"holdfast-metal": "--leader-elect", "chosen": "--leader-elect-resource-name=chosen",
	} {
		command, asked := program(t, "--cloud-provider=metal", "--cloud-config="+file, flag)
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		<-asked.Done()
		if err := errors.Join(command.Process.Signal(syscall.SIGTERM), command.Wait()); err != nil {
			t.Error(err)
		}
		if path := context.Cause(asked).Error(); !strings.HasSuffix(path, "/kube-system/leases/"+lease) {
			t.Errorf("with %s, the first request is for %s", flag, path)
		}
	}
}

func TestFeatureGatesOfOtherReleasesAreIgnored(t *testing.T) {
	command, _ := program(t, "--cloud-provider=aws", "--v=1", "--feature-gates=CloudDualStackNodeIPs=true,"+
		"CloudControllerManagerWebhook=true, DeclarativeValidation = false,StableLoadBalancerNodeSet=true")
	output, _ := command.CombinedOutput()
	for _, want := range []string{
		"CloudDualStackNodeIPs=true is ignored", "StableLoadBalancerNodeSet=true is ignored",
		"DeclarativeValidation=false is ignored", `--feature-gates="CloudControllerManagerWebhook=true"`,
		"the providers are",
	} {
		if !strings.Contains(string(output), want) {
			t.Errorf("%q is missing from:\n%s", want, output)
		}
	}
}

func TestJSONLogging(t *testing.T) {
	command, _ := program(t, "--cloud-provider=aws", "--logging-format=json")
	output, _ := command.CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	var last struct{ Err string }
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil || !strings.Contains(last.Err, "aws") {
		t.Errorf("want the cause as JSON at the end of:\n%s", output)
	}
}

// Most of these are the framework's, which a newer version of it could drop.
func TestFlagsOfVersion1(t *testing.T) {
	released, err := os.ReadFile("testdata/version1/flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	command, _ := program(t, "--help")
	help, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	for flag := range strings.FieldsSeq(string(released)) {
		if !regexp.MustCompile(`(?m)^ +(-\w, )?` + flag + `[\s[]`).Match(help) {
			t.Errorf("a release had the flag %s", flag)
		}
	}
}

func TestRaisedDefaults(t *testing.T) {
	command, err := newCommand(t.Context(), nil, new(shutdown))
	if err != nil {
		t.Fatal(err)
	}
	for flag, want := range map[string]string{
		"concurrent-service-syncs": "2000", "kube-api-qps": "500", "kube-api-burst": "1000", "webhook-secure-port": "0",
	} {
		if got := command.Flag(flag).DefValue; got != want {
			t.Errorf("--%s defaults to %s, want %s", flag, got, want)
		}
	}
}

func TestInformersDropBulkyFields(t *testing.T) {
	want := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "vm"}, Spec: v1.NodeSpec{ProviderID: "gce://p/z/vm"}}
	stored := want.DeepCopy()
	stored.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet"}}
	stored.Status.Images = []v1.ContainerImage{{Names: []string{"pause"}}}

	factory := leanInformers(kubefake.NewSimpleClientset(stored), 0)
	t.Cleanup(factory.Shutdown)
	nodes := factory.Core().V1().Nodes().Lister()
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	got, err := nodes.Get("vm")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
