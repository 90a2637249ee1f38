package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
	discoveryfake "k8s.io/client-go/discovery/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"

	"github.com/holdfast-lb/holdfast/internal/checkup"
)

// findings holds the checks that must not pass. Each has its result, and then texts that its findings must hold.
type findings map[string][]string

// doctorsClient is a cluster that allows the controller everything. Package e2e tests roles on a real API server.
func doctorsClient(objects ...runtime.Object) *kubefake.Clientset {
	client := kubefake.NewClientset(objects...)
	client.PrependReactor("create", "subjectaccessreviews", func(kubetesting.Action) (bool, runtime.Object, error) {
		return true, &authorizationv1.SubjectAccessReview{
			Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true},
		}, nil
	})
	setVersion(client, "v1.34.1+k3s1")
	return client
}

func setVersion(client *kubefake.Clientset, release string) {
	if discovery, ok := client.Discovery().(*discoveryfake.FakeDiscovery); ok {
		discovery.FakedServerVersion = &version.Info{GitVersion: release}
	}
}

func forbid(client *kubefake.Clientset, resources ...string) {
	for _, resource := range resources {
		client.PrependReactor("*", resource, func(kubetesting.Action) (bool, runtime.Object, error) {
			return true, nil, errors.New(resource + " is forbidden")
		})
	}
}

// wantFindings runs doctor, and checks that every other check passes, that each finding
// has a cure, that the exit code agrees, and that nothing is written.
func wantFindings(t *testing.T, client *kubefake.Clientset, want findings, args ...string) {
	t.Helper()
	output, err := runWith(t, client, "", append([]string{"doctor", "-o", "json"}, args...)...)
	var report struct{ Checks []checkup.Check }
	if jsonErr := json.Unmarshal([]byte(output), &report); jsonErr != nil {
		t.Fatalf("%v, %v:\n%s", err, jsonErr, output)
	}
	gotResults, wantResults := map[string]string{}, map[string]string{}
	for name, texts := range want {
		wantResults[name] = texts[0]
	}
	for _, check := range report.Checks {
		if check.Result != checkup.Passed {
			gotResults[check.Name] = string(check.Result)
		}
		wantAll(t, fmt.Sprint(check), want[check.Name]...)
		if slices.ContainsFunc(check.Findings, func(f checkup.Finding) bool { return f.Cure == "" }) {
			t.Errorf("a finding has no cure: %v", check)
		}
	}
	if diff := cmp.Diff(wantResults, gotResults); diff != "" {
		t.Errorf("-want +got:\n%s%s", diff, output)
	}

	var wantErr error
	if results := slices.Collect(maps.Values(wantResults)); slices.Contains(results, "problem") {
		wantErr = errFindings
	} else if slices.Contains(results, "notChecked") {
		wantErr = errIncomplete
	}
	if !errors.Is(err, wantErr) {
		t.Errorf("got the error %v, want %v", err, wantErr)
	}
	for _, action := range client.Actions() {
		if verb := action.GetVerb(); verb != "get" && verb != "list" &&
			!action.Matches("create", "subjectaccessreviews") {
			t.Errorf("doctor did %v", action)
		}
	}
}

// pod returns a pod of kube-system with one container, whose fields are in YAML.
func pod(t *testing.T, name, container string, spec ...string) *v1.Pod {
	t.Helper()
	return object[v1.Pod](t, fmt.Sprintf(
		"{metadata: {namespace: kube-system, name: %s}, spec: {nodeName: node-0, containers: [{%s}], %s}}",
		name, container, strings.Join(spec, ", ")))
}

func TestDoctorsTextAndErrors(t *testing.T) {
	cluster, config := metalCluster(t)
	for want, args := range map[string][]string{
		"[ok] pools: 1 pool against 0 nodes":                     {},
		"[NOT CHECKED] kube-proxy not checked: no pod runs":      {},
		"problem: the agent of dead has stopped renewing its":    {},
		`reports: \x1b[2J cure: see`:                             {},
		"2 problems, 0 warnings, 2 not checked. there are findi": {},
		"[skipped] kernels 0 problems, 0 warnings, 0 not checked. <nil>": {
			"--skip", "kube-proxy,directors,kernels",
		},
		`--skip is "proxy": the checks are configuration, kube-proxy`: {"--skip", "proxy"},
		"the controller's flags go after --":                          {"web"},
		"checked only on GCE":                                         {"--", "--v=2"},
		`--directors is "a b"`:                                        {"--directors", "a b"},
		"no such file":                                                {"--cloud-config=missing.yaml"},
	} {
		output, err := runWith(t, doctorsClient(cluster...), "", append([]string{"doctor", config}, args...)...)
		wantAll(t, fmt.Sprint(output, err), want)
	}
}
