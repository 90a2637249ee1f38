package chart_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/deploy"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

func TestPlainManifestsAreFresh(t *testing.T) {
	for _, provider := range []string{"gce", "metal", "metal-bgp"} {
		rendered := run(t, "env", "HELM="+helm(t), root+"hack/manifest.sh", provider)
		committed, err := deploy.Manifest(provider)
		must(t, err)
		if diff := cmp.Diff(string(committed), string(rendered)); diff != "" {
			t.Errorf("deploy/%s.yaml is stale; run make generate:\n%s", provider, diff)
		}
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	const inFile = "provider=metal,existingConfigMap=mine,metal.config."
	for name, test := range map[string]struct{ values, want string }{
		"no provider":           {"controller.replicas=1", "provider"},
		"unknown provider":      {"provider=aws", "provider"},
		"no pool":               {"provider=metal", "pools"},
		"an empty pool":         {"provider=metal,metal.config.pools[0].name=public", "addresses"},
		"an unknown plane":      {inFile + "traffic.dataPlane=ebpf", "dataPlane"},
		"a key of k0s's":        {inFile + "vrrp.virtualRouterID=3", "virtualRouterID"},
		"a time without a unit": {inFile + "vrrp.advertInterval=1", "advertInterval"},
		"a misspelt key":        {"provider=gce,controller.replica=1", "replica"},
		"a bad port":            {"provider=gce,controller.port=70000", "port"},
		"a short digest":        {"provider=gce,controller.imageDigest=sha256:12", "imageDigest"},
		"a tag with a colon":    {"provider=gce,controller.imageTag=:v1", "imageTag"},
		"a selector's label":    {`provider=gce,controller.podLabels.app\.kubernetes\.io/name=mine`, "podLabels"},
		"a misplaced affinity":  {"provider=gce,controller.affinity.nodeSelector.a=b", "nodeSelector"},
		"GCE's mode on metal":   {"provider=metal,existingConfigMap=mine,gce.classOnly=true", "classOnly"},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := command(t, helm(t), "template", chart, "--set", test.values).CombinedOutput()
			if err == nil || !strings.Contains(string(output), "schema") ||
				!strings.Contains(string(output), test.want) {
				t.Errorf("got %v, want the schema to refuse %s:\n%.500s", err, test.want, output)
			}
		})
	}
}

// The schema refuses a value that the chart has dropped.
func TestValuesOfVersion1(t *testing.T) {
	for _, provider := range []string{"gce", "metal"} {
		text := run(t, helm(t), "template", chart, "--values=testdata/version1/values.yaml", "--set=provider="+provider)
		image := workload(t, text, manifest.Controller).Containers[0].Image
		if image != "registry.example/holdfast-controller:v1" {
			t.Errorf("the controller for %s has the image %s", provider, image)
		}
	}
}

func TestValuesReachThePods(t *testing.T) {
	text := run(t, helm(t), "template", chart, "--namespace=edge", "--values=testdata/every-value.yaml")
	controller := workload(t, text, manifest.Controller)
	agent := workload(t, text, manifest.Agent)
	keepalived := workload(t, text, manifest.Keepalived)
	for _, arg := range []string{
		"--leader-elect-resource-namespace=edge", "--secure-port=11258", "--director-lease-namespace=edge", "--v=2",
	} {
		if !slices.Contains(controller.Args(), arg) {
			t.Errorf("the controller lacks %s: %q", arg, controller.Args())
		}
	}
	for _, arg := range []string{
		"--lease-namespace=edge", "--daemon-set=edge/holdfast-agent", "--listen=[$(NODE_IP)]:11270", "--v=3",
	} {
		if !slices.Contains(agent.Args(), arg) {
			t.Errorf("the agent lacks %s: %q", arg, agent.Args())
		}
	}
	for _, director := range []manifest.Workload{agent, keepalived} {
		if diff := cmp.Diff(map[string]string{"rack": "edge"}, director.NodeSelector); diff != "" {
			t.Errorf("a selector must replace the default (-want +got):\n%s", diff)
		}
	}
}

func TestAnEditOfTheConfigurationRestartsOnlyWhatDoesNotRereadIt(t *testing.T) {
	pods := func(args ...string) (templates []v1.PodTemplateSpec) {
		objects, err := manifest.Parse(run(t, helm(t), append([]string{"template", chart}, args...)...))
		must(t, err)
		for _, d := range manifest.All[appsv1.Deployment](objects) {
			templates = append(templates, d.Spec.Template)
		}
		for _, d := range manifest.All[appsv1.DaemonSet](objects) {
			templates = append(templates, d.Spec.Template)
		}
		return templates
	}
	if cmp.Equal(pods("--set=provider=gce"), pods("--set=provider=gce,gce.config=# edited")) {
		t.Error("an edit of gce.conf does not restart the controller")
	}
	diff := cmp.Diff(pods("--set=provider=metal", onePool),
		pods("--set=provider=metal,metal.config.vrrp.routerID=7", onePool))
	if diff != "" {
		t.Errorf("an edit of holdfast.yaml restarts pods:\n%s", diff)
	}
}

func TestStaticPodsAreConfinedAsTheChartsAre(t *testing.T) {
	metal, err := deploy.Manifest("metal")
	must(t, err)
	for _, name := range []string{manifest.Agent, manifest.Keepalived} {
		text, err := os.ReadFile(root + "deploy/static-pods/" + name + ".yaml")
		must(t, err)
		objects, err := manifest.Parse(text)
		must(t, err)
		confinement := func(pod v1.PodSpec) []any {
			return []any{
				pod.HostNetwork, pod.HostPID, pod.SecurityContext, pod.Containers[0].SecurityContext,
				pod.Containers[0].Image,
			}
		}
		diff := cmp.Diff(confinement(workload(t, metal, name).PodSpec),
			confinement(manifest.All[v1.Pod](objects)[0].Spec))
		if diff != "" {
			t.Errorf("%s (-chart +static pod):\n%s", name, diff)
		}
	}
}
