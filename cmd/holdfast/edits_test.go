package main

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// mergeInto merges a manifest into a live Service. Both are YAML, and so is what was last applied, if anything.
func mergeInto(t *testing.T, lastApplied, live, manifest string) (merged *v1.Service, warnings string, err error) {
	t.Helper()
	var out bytes.Buffer
	c := &cli{errOut: newPrinter(&out)}
	c.progress = newProgress(c.errOut)
	toJSON := func(text string) []byte {
		converted, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return converted
	}
	service := object[v1.Service](t, live)
	if lastApplied != "" {
		service.Annotations = overlay(service.Annotations,
			map[string]string{v1.LastAppliedConfigAnnotation: string(toJSON(lastApplied))})
	}
	merged, err = c.merge(service, edit{object[v1.Service](t, manifest), toJSON(manifest)})
	if err == nil {
		delete(merged.Annotations, v1.LastAppliedConfigAnnotation)
	}
	return merged, out.String(), err
}

func TestMergeFollowsKubectlApply(t *testing.T) {
	const http, dns = "spec: {ports: [{port: 80}]}", "spec: {ports: [{name: t, port: 53, protocol: TCP}]}"
	for name, test := range map[string]struct{ lastApplied, live, manifest, want, warning string }{
		"what was applied goes, and what was set by hand stays": {
			lastApplied: "{metadata: {annotations: {applied: a}}, spec: {loadBalancerIP: 192.0.2.1}}",
			live: "{metadata: {annotations: {applied: a, by-hand: b}}, " +
				"spec: {loadBalancerIP: 192.0.2.1, sessionAffinity: ClientIP}}",
			manifest: http,
			want:     "{metadata: {annotations: {by-hand: b}}, spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}}",
		},
		"a port that was added by hand stays": {
			lastApplied: http, live: "spec: {ports: [{port: 80}, {port: 8080}]}",
			manifest: "spec: {ports: [{port: 443}]}", want: "spec: {ports: [{port: 8080}, {port: 443}]}",
		},
		"a port keeps the protocol that was set by hand": {
			lastApplied: http, live: "spec: {ports: [{port: 80, protocol: UDP}]}",
			manifest: http, want: "spec: {ports: [{port: 80, protocol: UDP}]}",
		},
		"null and an empty list clear what was set by hand": {
			lastApplied: http, live: "spec: {loadBalancerIP: 192.0.2.1, loadBalancerSourceRanges: [10.0.0.0/8]}",
			manifest: "spec: {loadBalancerIP: null, loadBalancerSourceRanges: []}", want: "spec: {}",
		},
		"a second protocol on one port is lost": {
			lastApplied: dns, live: dns,
			manifest: "spec: {ports: [{name: t, port: 53, protocol: TCP}, {name: u, port: 53, protocol: UDP}]}",
			want:     dns, warning: "--server-side",
		},
		"the API server keeps the port of the health check": {
			live:     "spec: {type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 31000}",
			manifest: "spec: {type: LoadBalancer, externalTrafficPolicy: Local}",
			want:     "spec: {type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 31000}",
		},
		"a Service that was never applied gets the whole spec": {
			live:     "{metadata: {annotations: {a: b}}, spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}}",
			manifest: "spec: {ports: [{port: 53}, {port: 53, protocol: UDP}]}",
			want:     "{metadata: {annotations: {a: b}}, spec: {ports: [{port: 53}, {port: 53, protocol: UDP}]}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			merged, warnings, err := mergeInto(t, test.lastApplied, test.live, test.manifest)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(object[v1.Service](t, test.want), merged, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
			if !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
				t.Errorf("the warnings are %q, want %q", warnings, test.warning)
			}
		})
	}
}

func TestALongListOfPortsIsNotMerged(t *testing.T) {
	var ports []string
	for port := range maxMergedPorts + 1 {
		ports = append(ports, fmt.Sprintf("{port: %d}", port+1))
	}
	merged, warnings, err := mergeInto(t, "spec: {}", "spec: {}", "spec: {ports: ["+strings.Join(ports, ",")+"]}")
	if err != nil || len(merged.Spec.Ports) != len(ports) || !strings.Contains(warnings, "is not merged") {
		t.Errorf("the error is %v, and the warnings are %q", err, warnings)
	}
}

func TestAChangeOfClassIsRefused(t *testing.T) {
	_, _, err := mergeInto(t, "", "spec: {type: LoadBalancer}", "spec: {type: LoadBalancer, loadBalancerClass: a.b/c}")
	if err == nil || !strings.Contains(err.Error(), "refuses a change of loadBalancerClass") {
		t.Errorf("got %v", err)
	}
}

func newService(name string) string {
	return "kind: Service\nmetadata: {name: " + name + "}\nspec: {type: LoadBalancer, ports: [{port: 80}]}\n"
}

func TestPlanOfADirectory(t *testing.T) {
	cluster, config := metalCluster(t)
	dir := t.TempDir()
	writeFile(t, dir, "a.yaml", newService("a"))
	writeFile(t, dir, "b.json", `{"kind": "Service", "metadata": {"name": "b"}, "spec": {"type": "ClusterIP"}}`)
	writeFile(t, dir, "README.md", "Not a manifest: at: all")
	writeFile(t, dir, "below.yaml/c.yml", newService("c"))
	writeFile(t, dir, "empty/notes.txt", "")
	broken := writeFile(t, t.TempDir(), "broken.yaml", "kind: [")

	for want, args := range map[string][]string{
		"1 step in 1 of 1 Service.":        {"-f", dir},
		"2 steps in 2 of 2 Services.":      {"-f", dir, "-R"},
		"has no .yaml, .yml or .json file": {"-f", filepath.Join(dir, "empty")},
		"default/a is given twice":         {"-f", dir, "-f", filepath.Join(dir, "a.yaml")},
		"broken.yaml: document 1":          {"-f", filepath.Dir(broken)},
		"no such file":                     {"-f", filepath.Join(dir, "missing")},
	} {
		output, err := runOn(t, cluster, "", append([]string{"plan", config}, args...)...)
		wantAll(t, fmt.Sprint(output, err), want)
	}
}
