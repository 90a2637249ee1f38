package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestClassesAndLabelsChooseTheServices(t *testing.T) {
	service := func(name, metadata, spec string) runtime.Object {
		return object[v1.Service](t, fmt.Sprintf(
			"{metadata: {name: %s, uid: %[1]s, namespace: default, %s}, spec: {ports: [{port: 80}], %s}}",
			name, metadata, spec))
	}
	cluster := []runtime.Object{
		service("classless", "labels: {app: web}", "type: LoadBalancer"),
		service("leaving", "finalizers: [holdfast-lb.io/load-balancer-cleanup]", "type: ClusterIP"),
		service("ours", "labels: {app: shop}", "type: LoadBalancer, loadBalancerClass: holdfast-lb.io/lb"),
		service("theirs", "labels: {app: web}", "type: LoadBalancer, loadBalancerClass: example.com/lb"),
	}
	file := func(services string) string {
		return "--cloud-config=" + writeFile(t, t.TempDir(), "holdfast.yaml", publicPool+services)
	}
	usual, onlyClassed := file(""), file("services: {withoutClass: false}")

	for _, test := range []struct{ args, want []string }{
		{[]string{usual}, []string{"classless", "leaving", "ours"}},
		{[]string{onlyClassed}, []string{"leaving", "ours"}},
		{[]string{file("services: {classes: [example.com/lb]}")}, []string{"classless", "leaving", "theirs"}},
		{[]string{usual, "-l", "app=web"}, []string{"classless"}},
		{[]string{usual, "-l", "app,app notin (web)"}, []string{"ours"}},
	} {
		for _, command := range []string{"plan", "status"} {
			output, err := runOn(t, cluster, "", append([]string{command, "-o", "json"}, test.args...)...)
			var result struct{ Services []struct{ Service string } }
			if err != nil || json.Unmarshal([]byte(output), &result) != nil {
				t.Fatalf("%s %v: %v\n%s", command, test.args, err, output)
			}
			var got []string
			for _, s := range result.Services {
				got = append(got, s.Service[len("default/"):])
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("%s %v covers %v, want %v", command, test.args, got, test.want)
			}
		}
	}

	for want, args := range map[string][]string{
		"+ create assignment default/ours":         {"plan", "ours", onlyClassed},
		"has the loadBalancerClass example.com/lb": {"plan", "theirs", usual},
		"default/new is left out: it has no":       {"plan", "-f", "-", onlyClassed},
		"has no loadBalancerClass":                 {"status", "classless", onlyClassed},
		"either a Service's name or --selector":    {"status", "ours", "-l", "app", usual},
		`--selector is "a b"`:                      {"status", "-l", "a b", usual},
	} {
		output, err := runOn(t, cluster, newService("new"), args...)
		wantAll(t, fmt.Sprint(output, err), want)
	}
}
