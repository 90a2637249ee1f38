package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/internal/buildinfo"
)

func object[T any](t *testing.T, text string) *T {
	t.Helper()
	parsed := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

func wantAll(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), text) {
			t.Errorf("no %q in:\n%s", text, output)
		}
	}
}

// runOn runs the command on a cluster of these objects, and checks that it only reads.
func runOn(t *testing.T, objects []runtime.Object, input string, args ...string) (string, error) {
	t.Helper()
	client := kubefake.NewClientset(objects...)
	t.Setenv("KUBECONFIG", os.DevNull)
	output, err := runWith(t, client, input, args...)
	for _, action := range client.Actions() {
		if action.GetVerb() != "list" && action.GetVerb() != "get" {
			t.Errorf("the command did %v", action)
		}
	}
	return output, err
}

func runWith(tb testing.TB, client *kubefake.Clientset, input string, args ...string) (string, error) {
	tb.Helper()
	var out bytes.Buffer
	err := runInto(tb.Context(), &out, client, input, args...)
	return out.String(), err
}

func runInto(ctx context.Context, out io.Writer, client *kubefake.Clientset, input string, args ...string) error {
	c := &cli{
		kube:   genericclioptions.NewConfigFlags(true),
		in:     strings.NewReader(input),
		out:    newPrinter(out),
		errOut: newPrinter(out),
		client: client,
	}
	c.progress = newProgress(c.errOut)
	root := c.command("holdfast")
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}

const publicPool = "pools: [{name: public, addresses: [192.0.2.10-192.0.2.13]}]\n"

func writeFile(tb testing.TB, dir, name, text string) string {
	tb.Helper()
	path := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		tb.Fatal(err)
	}
	return path
}

func metalCluster(t *testing.T) (objects []runtime.Object, configFlag string) {
	t.Helper()
	lease := func(node, status string, age time.Duration) *coordinationv1.Lease {
		return &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{
				Name:        node,
				Labels:      map[string]string{"holdfast-lb.io/director": "true"},
				Annotations: map[string]string{"holdfast-lb.io/status": status},
			},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity:       &node,
				LeaseDurationSeconds: new(int32(60)),
				RenewTime:            &metav1.MicroTime{Time: time.Now().Add(-age)},
			},
		}
	}
	const master = `"instances": [{"name": "services_100", "state": "MASTER", "vips": ["192.0.2.10"]}]`
	file := writeFile(t, t.TempDir(), "holdfast.yaml", publicPool)
	return []runtime.Object{
		object[v1.Service](t, `
metadata:
  name: web
  namespace: default
  uid: web
  labels: {app: web}
  finalizers: [service.kubernetes.io/load-balancer-cleanup]
spec: {type: LoadBalancer, ports: [{port: 80, protocol: TCP}]}
status:
  loadBalancer: {ingress: [{ip: 192.0.2.10, ports: [{port: 80, protocol: TCP}]}]}
  conditions:
    - {type: holdfast-lb.io/InSync, status: "True"}
    - {type: holdfast-lb.io/Assigned, status: "True", message: pool=public}
    - {type: holdfast-lb.io/Serving, status: "False", reason: NoAnswer, message: why}`),
		object[discoveryv1.EndpointSlice](t, `
metadata: {name: web-1, namespace: default, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{port: 8080}]
endpoints: [{addresses: [10.0.0.1]}, {addresses: [10.0.0.2], conditions: {ready: false, terminating: true}}]`),
		lease("one", `{"node": "one", `+master+`, "problems": ["\u001b[2J"],
			"draining": [{"server": {"protocol": "TCP", "address": "192.0.2.10:80"}, `+
			`"destination": "10.0.0.2:8080", "connections": 3}]}`, 0),
		lease("dead", `{"node": "dead", `+master+`}`, time.Hour),
	}, "--cloud-config=" + file
}

func TestStatusOnBareMetal(t *testing.T) {
	cluster, config := metalCluster(t)
	for want, args := range map[string][]string{
		"default/web 192.0.2.10 1/2 one yes":                   {"status"},
		"one yes no: NoAnswer":                                 {"status"},
		"Serving: no: NoAnswer: why":                           {"status", "web"},
		`"serving": { "status": false, "reason": "NoAnswer"`:   {"status", "-o", "json"},
		"POOL FAMILY USED SIZE public IPv4 1 4":                {"status", config},
		"default/web 192.0.2.10":                               {"status", "-n", "other", "-A"},
		"dead 0 its agent has been silent":                     {"status"},
		`one 1 \x1b[2J`:                                        {"status"},
		"10.0.0.2:8080 TCP 192.0.2.10:80 one 3":                {"status"},
		"IP 192.0.2.10 (pool public, held by one)":             {"status", "web"},
		"└── endpoint 10.0.0.2:8080 (draining, 3 connections)": {"status", "default/web"},
		`"holders": [ "one" ]`:                                 {"status", "-o", "json"},
	} {
		output, err := runOn(t, cluster, "", args...)
		wantAll(t, output, want)
		if err != nil {
			t.Error(err)
		}
	}
}

func TestPlanOnBareMetal(t *testing.T) {
	cluster, config := metalCluster(t)
	manifest := func(name, spec string) string {
		return "kind: Service\nmetadata: {name: " + name + "}\nspec: {type: LoadBalancer, ports: [{port: 80}], " +
			spec + "}"
	}
	for want, input := range map[string]string{
		"No changes":                            manifest("web", ""),
		"addresses: [192.0.2.11]":               manifest("new", ""),
		"[INTERRUPTS TRAFFIC] [CHANGES THE IP]": manifest("web", "loadBalancerIP: 192.0.2.13"),
		"default/web [INTERRUPTS TRAFFIC] [CHANGES THE IP] addresses: [192.0.2.10] -> (none)": "kind: Service\n" +
			"metadata: {name: web}\nspec: {ports: [{port: 80}]}",
		"routerID: 0 -> 101":                     manifest("web", "externalTrafficPolicy: Local"),
		"Service default/web has 192.0.2.10, an": manifest("new", "loadBalancerIP: 192.0.2.10"),
	} {
		output, _ := runOn(t, cluster, input, "plan", config, "-f", "-")
		wantAll(t, output, want)
	}
}

func TestNoControlCodeReachesTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\x7f\u009b\u202e\xffé"
	var out bytes.Buffer
	p := &printer{writer: &out, colour: true}
	p.line(good, "%s", hostile)
	if want := "\x1b[32m" + `a\x1b[2J\r\n\x7f\u009b\u202e` + "\ufffdé\x1b[0m\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
	out.Reset()
	if err := printJSON(p, hostile); err != nil || strings.ContainsAny(out.String(), "\x1b\r\x7f\u009b\u202e") {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestAsAKubectlPlugin(t *testing.T) {
	var out bytes.Buffer
	for _, args := range [][]string{{"plan", "--help"}, {"completion", "bash"}, {"--version"}, {"-v"}} {
		if code := run(t.Context(), append([]string{"/bin/kubectl-holdfast"}, args...), nil, &out, &out); code != 0 {
			t.Errorf("%v: exit code %d", args, code)
		}
	}
	wantAll(t, out.String(), "kubectl holdfast plan [SERVICE]",
		"kubectl holdfast plan --cloud-config gce.conf -f service.yaml", "--context", "bash completion")
	if strings.Count(out.String(), "holdfast version "+buildinfo.Version()) != 2 ||
		strings.Contains(out.String(), "--version=raw") {
		t.Errorf("--version is not the command's own:\n%.4000s", &out)
	}
}
