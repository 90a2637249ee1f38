package main

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"
)

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	want, err := readManifest(strings.NewReader(ownManifest))
	if err != nil || len(want.services) != 1 || want.services[0].Name != "web" {
		t.Fatalf("the demo's own manifest gives %v, %v", want, err)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ownManifest)
	if err != nil {
		t.Fatal(err)
	}
	const (
		asJSON = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": ` +
			`"LoadBalancer", "ports": [{"port": 80}]}}`
		others = "kind: Deployment\nspec: {replicas: 2}\n---\napiVersion: serving.knative.dev/v1\nkind: Service\n" +
			"spec: {template: {}}\n---\n"
		inner   = "kind: Service\nmetadata: {name: inner}\n---\n"
		comment = "---\n# Source: chart/service.yaml\n---\n"
	)
	for name, text := range map[string]string{
		"byte order mark": "\ufeff" + ownManifest,
		"UTF-16":          utf16,
		"CRLF":            strings.ReplaceAll(others+ownManifest, "\n", "\r\n"),
		"other objects":   others + inner + ownManifest,
		"empty documents": comment + ownManifest + "---\n",
		"JSON":            asJSON,
		"JSON escapes": strings.Replace(asJSON, "web", `\u0077eb`,
			1) + "\n---\n" + `{"kind": "Pod", "metadata": {"name": "a\/b"}}`,
		"a list":           `{"kind": "List", "items": [` + asJSON + `]}`,
		"no last line end": strings.TrimSpace(ownManifest),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readManifest(strings.NewReader(text))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want.services, got.services); diff != "" {
				t.Errorf("Services (-want +got):\n%s", diff)
			}
		})
	}
}

func TestUnusableManifests(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "it is empty",
		"hello":                                  "document 1, from line 1: not a Kubernetes object",
		"replicas: 2":                            "it has no kind",
		"kind: Pod\nmetadata: {name: p}":         "no Service of type LoadBalancer, only Pod p",
		"kind: Pod\n---\nkind: [":                "document 2",
		ownManifest + "  sesionAffinity: None":   `unknown field "spec.sesionAffinity"`,
		ownManifest + "  loadBalancerClass: x/y": "another controller",
	} {
		if _, err := readManifest(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestAdaptService(t *testing.T) {
	saved := &v1.Service{
		Spec: v1.ServiceSpec{
			ClusterIP: "10.0.0.9", LoadBalancerIP: "192.0.2.1", LoadBalancerSourceRanges: []string{"192.0.2.0/24"},
		},
	}
	saved.ResourceVersion = "7"
	saved.Annotations = map[string]string{
		"networking.gke.io/internal-load-balancer-subnet": "db", "cloud.google.com/l4-rbs": "enabled", "team": "a",
		"networking.gke.io/load-balancer-ip-addresses": "web",
	}
	client := netip.MustParseAddr("127.0.0.1")

	got, changes := adaptService(saved, client)
	if got.ResourceVersion != "" || got.Spec.ClusterIP != "" || got.Spec.LoadBalancerIP != "" ||
		len(got.Annotations) != 1 || len(changes) != 5 {
		t.Errorf("got %v with the changes %q", got, changes)
	}
	if want := []string{"192.0.2.0/24", "127.0.0.1/32"}; !slices.Equal(got.Spec.LoadBalancerSourceRanges, want) {
		t.Errorf("source ranges are %q, want %q", got.Spec.LoadBalancerSourceRanges, want)
	}
	if _, changes := adaptService(&v1.Service{}, client); len(changes) > 0 {
		t.Errorf("a plain Service was changed: %q", changes)
	}
}

func TestAdaptServiceWithIPv6(t *testing.T) {
	saved := &v1.Service{Spec: v1.ServiceSpec{
		IPFamilyPolicy: new(v1.IPFamilyPolicyPreferDualStack), LoadBalancerSourceRanges: []string{"0.0.0.0/0"},
	}}
	saved.Annotations = map[string]string{"networking.gke.io/load-balancer-type": "Internal"}

	got, _ := adaptService(saved, netip.MustParseAddr("127.0.0.1"))
	if want := []string{"0.0.0.0/0", "2001:db8::7f00:1/128"}; !slices.Equal(got.Spec.LoadBalancerSourceRanges, want) {
		t.Errorf("source ranges are %q, want %q", got.Spec.LoadBalancerSourceRanges, want)
	}
	if subnetwork := got.Annotations["holdfast-lb.io/ipv6-subnet"]; subnetwork != "other" {
		t.Errorf("the subnetwork is %q, want the one with internal IPv6", subnetwork)
	}
}
