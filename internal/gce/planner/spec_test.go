package planner

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const internal = "networking.gke.io/load-balancer-type: Internal"

func testConfig() model.Config {
	return model.Config{
		ClusterID: "cluster", Project: "acme", Region: "r", Zone: "r-a", MultiZone: true, NodeTags: []string{"node"},
		Network:    cloudapi.Link{Project: "acme", Scope: "global", Collection: "networks", Name: "default"},
		Subnetwork: cloudapi.Link{Project: "acme", Scope: "regions/r", Collection: "subnetworks", Name: "default"},
	}
}

// manifest is a Service with TCP port 80, unless its spec says otherwise. Both fields are in YAML's flow style.
type manifest struct{ annotations, spec string }

func (m manifest) service(t *testing.T) *v1.Service {
	t.Helper()
	if !strings.Contains(m.spec, "ports:") {
		m.spec = "ports: [{port: 80, protocol: TCP}], " + m.spec
	}
	text := fmt.Sprintf(
		"metadata: {namespace: default, name: web, uid: 11111111-2222-3333-4444-555555555555, annotations: {%s}}\n"+
			"spec: {type: LoadBalancer, %s}", m.annotations, m.spec)
	service := &v1.Service{}
	if err := yaml.UnmarshalStrict([]byte(text), service); err != nil {
		t.Fatal(err)
	}
	return service
}

func reasonOf(err error) loadbalancer.Reason {
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused {
		return refusal.Reason
	}
	return ""
}

func TestWhatAServiceAsksFor(t *testing.T) {
	sources := func(d Spec) string { return fmt.Sprint(d.Sources) }
	scheme := func(d Spec) string { return fmt.Sprint(d.IsInternal()) }
	const rangesAnnotation = "service.beta.kubernetes.io/load-balancer-source-ranges: '10.0.0.0/8, 192.0.2.0/24'"
	for _, c := range []struct {
		manifest
		field   func(Spec) string
		want    string
		notices int
	}{
		{manifest{}, sources, "[0.0.0.0/0]", 0},
		{manifest{rangesAnnotation, ""}, sources, "[10.0.0.0/8 192.0.2.0/24]", 0},
		{manifest{rangesAnnotation, "loadBalancerSourceRanges: [198.51.100.7/24]"}, sources, "[198.51.100.0/24]", 0},
		{manifest{"", "loadBalancerSourceRanges: [010.0.0.0/8, '2001:db8::/32']"}, sources, "[10.0.0.0/8]", 1},
		{manifest{internal, ""}, scheme, "true", 0},
		{manifest{"cloud.google.com/load-balancer-type: internal", ""}, scheme, "true", 0},
		{
			manifest{
				"networking.gke.io/load-balancer-type: External, cloud.google.com/load-balancer-type: Internal", "",
			},
			scheme,
			"false",
			0,
		},
		{manifest{"networking.gke.io/load-balancer-type: INTERNAL", ""}, scheme, "false", 1},
		{
			manifest{"holdfast-lb.io/pool: a", ""},
			func(d Spec) string { return string(d.Interruptions) },
			"unavoidable",
			1,
		},
		{
			manifest{"holdfast-lb.io/interruptions: ' Never'", ""},
			func(d Spec) string { return string(d.Interruptions) },
			"never",
			0,
		},
		{manifest{}, func(d Spec) string { return fmt.Sprint(d.CheckPort) }, "10256", 0},
		{
			manifest{"", "externalTrafficPolicy: Local, healthCheckNodePort: 30000"},
			func(d Spec) string { return fmt.Sprint(d.CheckPort) },
			"30000",
			0,
		},
		{manifest{internal, ""}, func(d Spec) string { return d.Subnetwork.Name }, "default", 0},
		{
			manifest{internal + ", networking.gke.io/internal-load-balancer-subnet: other", ""},
			func(d Spec) string { return d.Subnetwork.Name },
			"other",
			0,
		},
	} {
		want, err := Parse(testConfig(), c.service(t))
		if got := c.field(want); err != nil || got != c.want || len(want.Notices) != c.notices {
			t.Errorf("%v gives %s with the notices %v, want %s with %d: %v",
				c.manifest, got, want.Notices, c.want, c.notices, err)
		}
	}
}

func TestWhichServicesAreInvalid(t *testing.T) {
	for words, m := range map[string]manifest{
		"spec.ports is empty":         {"", "ports: []"},
		"protocol SCTP":               {"", "ports: [{port: 80, protocol: SCTP}]"},
		"healthCheckNodePort":         {"", "externalTrafficPolicy: Local"},
		"not an IPv4 address":         {"", "loadBalancerIP: my-address"},
		"not a CIDR":                  {"", "loadBalancerSourceRanges: [10.0.0.1]"},
		"would read that as everyone": {"", "loadBalancerSourceRanges: ['2001:db8::/32']"},
		"Premium or Standard":         {"cloud.google.com/network-tier: premium", ""},
		"unavoidable, never":          {"holdfast-lb.io/interruptions: sometimes", ""},
		"name of a subnetwork":        {internal + ", networking.gke.io/internal-load-balancer-subnet: 'a b'", ""},
	} {
		want, err := Parse(testConfig(), m.service(t))
		if reasonOf(err) != loadbalancer.ReasonInvalidService || !strings.Contains(err.Error(), words) ||
			want.Base == "" {
			t.Errorf("%v gives %v, want %q", m, err, words)
		}
	}
}
