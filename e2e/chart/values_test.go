package chart_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

const observer = "holdfast-observer"

func render(t *testing.T, args ...string) manifest.Manifest {
	t.Helper()
	objects, err := manifest.Parse(run(t, helm(t), append([]string{"template", chart}, args...)...))
	must(t, err)
	return objects
}

// podsOf returns the pod of each workload, by name.
func podsOf(objects manifest.Manifest) map[string]v1.PodTemplateSpec {
	pods := map[string]v1.PodTemplateSpec{}
	for _, d := range manifest.All[appsv1.Deployment](objects) {
		pods[d.Name] = d.Spec.Template
	}
	for _, d := range manifest.All[appsv1.DaemonSet](objects) {
		pods[d.Name] = d.Spec.Template
	}
	return pods
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestOperatorsValuesReachEachWorkload(t *testing.T) {
	objects := render(t, "--values=testdata/every-value.yaml")
	pods := podsOf(objects)
	for component, want := range map[string]struct{ place, image string }{
		"controller": {"core", "registry.example/holdfast-controller:v2@sha256:" + strings.Repeat("1", 64)},
		"agent":      {"edge", "registry.example/holdfast-agent:v3"},
		"keepalived": {"edge", "registry.example/holdfast-agent:v3"},
	} {
		pod := pods["holdfast-"+component]
		equal(t, "labels", pod.Labels, map[string]string{
			"app.kubernetes.io/name": "holdfast", "app.kubernetes.io/component": component, "of": component,
		})
		equal(t, "annotations", pod.Annotations, map[string]string{"of": component + ": {{ .Values }}"})
		equal(t, "priority class", pod.Spec.PriorityClassName, want.place)
		equal(t, "image", pod.Spec.Containers[0].Image, want.image)
		required := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		equal(t, "affinity", required.NodeSelectorTerms[0].MatchExpressions[0].Key, want.place)
	}
	for _, account := range manifest.All[v1.ServiceAccount](objects) {
		equal(t, account.Name, account.Annotations,
			map[string]string{"of": strings.TrimPrefix(account.Name, "holdfast-")})
	}
	if pods[manifest.Controller].Spec.Affinity.PodAntiAffinity == nil {
		t.Error("a node affinity has replaced the spreading of the replicas")
	}

	pod := podsOf(render(t, "--set=provider=gce", "--set-json=controller.affinity.podAntiAffinity={}",
		"--set=controller.podAnnotations.checksum/config=mine"))[manifest.Controller]
	equal(t, "the user's own anti-affinity", pod.Spec.Affinity.PodAntiAffinity, &v1.PodAntiAffinity{})
	if pod.Annotations["checksum/config"] == "mine" {
		t.Error("an annotation has replaced the checksum")
	}
}

func TestTagAndDigestReplaceTheImagesOwn(t *testing.T) {
	old, next := "@sha256:"+strings.Repeat("0", 64), "sha256:"+strings.Repeat("1", 64)
	for _, test := range []struct{ image, value, want string }{
		{"host:5000/ccm", "imageTag=v2", "host:5000/ccm:v2"},
		{"host:5000/ccm:v1" + old, "imageTag=v2", "host:5000/ccm:v2"},
		{"ccm" + old, "imageTag=v2", "ccm:v2"},
		{"host:5000/ccm:v1" + old, "imageDigest=" + next, "host:5000/ccm:v1@" + next},
	} {
		pods := podsOf(render(t, "--set=provider=gce,controller.image="+test.image+",controller."+test.value))
		equal(t, test.image+" with "+test.value, pods[manifest.Controller].Spec.Containers[0].Image, test.want)
	}
}

// withoutKeys blanks the values of Secrets, which each rendering makes anew.
func withoutKeys(objects manifest.Manifest) manifest.Manifest {
	for _, object := range objects {
		if secret, ok := object.(*v1.Secret); ok {
			for name := range secret.Data {
				secret.Data[name] = nil
			}
		}
	}
	return objects
}

// helm upgrade --reuse-values takes the old release's values in place of the new chart's defaults.
func TestChartNeedsNoValueThatVersion1Lacks(t *testing.T) {
	bare := filepath.Join(t.TempDir(), "chart")
	must(t, os.CopyFS(bare, os.DirFS(chart)))
	must(t, os.WriteFile(filepath.Join(bare, "values.yaml"), []byte(`gce: {config: "[global]\n"}`), 0o600))
	for _, provider := range []string{"gce", "metal"} {
		values := []string{"--values=testdata/version1/values.yaml", "--set=provider=" + provider, "--set=gce.config=#",
			"--set=controller.resources.requests=null,metal.agent.resources.requests=null",
			"--set=metal.keepalived.resources.requests=null"}
		objects, err := manifest.Parse(run(t, helm(t), append([]string{"template", bare}, values...)...))
		must(t, err)
		equal(t, provider, withoutKeys(objects), withoutKeys(render(t, values...)))
	}
}

func TestExistingConfigMapReplacesTheCharts(t *testing.T) {
	for provider, mounts := range map[string]int{"gce": 1, "metal": 2} {
		objects := render(t, "--set=provider="+provider, "--set-string=existingConfigMap=123", "--set=gce=null")
		equal(t, "ConfigMaps", len(manifest.All[v1.ConfigMap](objects)), 0)
		var mounted []string
		for _, pod := range podsOf(objects) {
			if source := pod.Spec.Volumes[0].ConfigMap; source != nil {
				mounted = append(mounted, source.Name)
			}
		}
		equal(t, "mounted ConfigMaps", mounted, slices.Repeat([]string{"123"}, mounts))
	}
}

// customResource has the fields of both of the Prometheus operator's kinds.
type customResource struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Spec     struct {
		Groups    []ruleGroup
		Selector  metav1.LabelSelector
		Endpoints []struct {
			Port, Scheme, Interval string
			Relabelings            []struct{ TargetLabel, Replacement string }
		}
	}
}

type ruleGroup struct {
	Name  string
	Rules []struct {
		Alert, Expr, For    string
		Labels, Annotations map[string]string
	}
}

// renderMonitoring returns the built-in objects, and the custom resources by kind.
func renderMonitoring(t *testing.T, args ...string) (manifest.Manifest, map[string][]customResource) {
	t.Helper()
	text := run(t, helm(t), append([]string{"template", chart,
		"--set=serviceMonitor.enabled=true,serviceMonitor.interval=15s,serviceMonitor.labels.release=mine",
		"--set=prometheusRule.enabled=true,prometheusRule.labels.release=mine"}, args...)...)
	var builtIn []string
	custom := map[string][]customResource{}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		if !strings.Contains(document, "apiVersion: monitoring.coreos.com/v1\n") {
			builtIn = append(builtIn, document)
			continue
		}
		var resource customResource
		must(t, yaml.Unmarshal([]byte(document), &resource))
		equal(t, "the label for Prometheus", resource.Metadata.Labels["release"], "mine")
		custom[resource.Kind] = append(custom[resource.Kind], resource)
	}
	objects, err := manifest.Parse([]byte(strings.Join(builtIn, "\n---\n")))
	must(t, err)
	return objects, custom
}

func TestPrometheusRuleHasTheAlerts(t *testing.T) {
	text, err := os.ReadFile(root + "deploy/alerts.yaml")
	must(t, err)
	var alerts struct{ Groups []ruleGroup }
	must(t, yaml.UnmarshalStrict(text, &alerts))
	_, custom := renderMonitoring(t, "--set=provider=gce")
	equal(t, "the alerts, which make generate copies", custom["PrometheusRule"][0].Spec.Groups, alerts.Groups)

	_, custom = renderMonitoring(t, "--set=provider=gce,observeOnly=true")
	equal(t, "an observer's rules", len(custom["PrometheusRule"]), 0)
}

func TestServiceMonitorsLeadToThePodsPorts(t *testing.T) {
	for values, want := range map[string][]string{
		"provider=gce":                  {"holdfast https://holdfast-controller"},
		"provider=metal":                {"holdfast http://holdfast-agent", "holdfast https://holdfast-controller"},
		"provider=gce,observeOnly=true": {"holdfast-observer https://holdfast-observer"},
	} {
		objects, custom := renderMonitoring(t, "--set="+values, onePool)
		var scraped []string
		for _, monitor := range custom["ServiceMonitor"] {
			endpoint := monitor.Spec.Endpoints[0]
			equal(t, "the interval", endpoint.Interval, "15s")
			for _, service := range manifest.All[v1.Service](objects) {
				port := service.Spec.Ports[0]
				if port.Name != endpoint.Port || !selects(monitor.Spec.Selector.MatchLabels, service.Labels) {
					continue
				}
				for name, pod := range podsOf(objects) {
					if selects(service.Spec.Selector, pod.Labels) &&
						pod.Spec.Containers[0].Ports[0].Name == port.TargetPort.StrVal {
						scraped = append(scraped, endpoint.Relabelings[0].Replacement+" "+endpoint.Scheme+"://"+name)
					}
				}
			}
		}
		equal(t, values, scraped, want)
	}
}

func selects(selector, set map[string]string) bool {
	return labels.SelectorFromSet(selector).Matches(labels.Set(set))
}

func TestObserverOnlyReadsAndCollidesWithNothing(t *testing.T) {
	for _, provider := range []string{"gce", "metal"} {
		values := []string{"--values=testdata/every-value.yaml", "--set=provider=" + provider}
		usual, _ := renderMonitoring(t, values...)
		observing, _ := renderMonitoring(t, append(values, "--set=observeOnly=true")...)
		for _, object := range observing {
			named, err := meta.Accessor(object)
			must(t, err)
			if !strings.HasPrefix(named.GetName(), observer) {
				t.Errorf("the observer has an object named %s", named.GetName())
			}
		}
		for _, role := range manifest.All[rbacv1.ClusterRole](observing) {
			wantOnlyReads(t, role.Rules)
		}
		for _, role := range manifest.All[rbacv1.Role](observing) {
			wantOnlyReads(t, role.Rules)
		}

		pod, controller := podsOf(observing)[observer].Spec, podsOf(usual)[manifest.Controller].Spec
		equal(t, "the port", pod.Containers[0].Ports[0].ContainerPort, 10278)
		identity := func(pod v1.PodSpec) v1.PodSpec {
			return v1.PodSpec{
				HostNetwork: pod.HostNetwork, NodeSelector: pod.NodeSelector, Volumes: pod.Volumes[1:],
				Containers: []v1.Container{{Env: pod.Containers[0].Env, VolumeMounts: pod.Containers[0].VolumeMounts}},
			}
		}
		equal(t, "the cloud identity", identity(pod), identity(controller))
		equal(t, "the account", manifest.All[v1.ServiceAccount](observing)[0].Annotations["of"], "controller")
	}
}

func wantOnlyReads(t *testing.T, rules []rbacv1.PolicyRule) {
	t.Helper()
	for _, rule := range rules {
		isReview := slices.Equal(rule.Resources, []string{"tokenreviews"}) ||
			slices.Equal(rule.Resources, []string{"subjectaccessreviews"})
		writes := slices.ContainsFunc(rule.Verbs, func(verb string) bool {
			return verb != "get" && verb != "list" && verb != "watch"
		})
		if writes && !isReview || slices.Contains(rule.Resources, "leases") {
			t.Errorf("the observer may %q %q", rule.Verbs, rule.Resources)
		}
	}
}

func TestClassOnlyModeFollowsGCEConf(t *testing.T) {
	for config, classOnly := range map[string]bool{
		"serve-without-class = false":                               true,
		"\tServe-Without-Class=\"Off\" ; upstream has the rest\r\n": true,
		"serve-without-class = true\nserve-without-class = 0":       true,
		"serve-without-class = no\nserve-without-class":             false,
		"; serve-without-class = false":                             false,
		"serve-without-class = true # = false":                      false,
	} {
		file := filepath.Join(t.TempDir(), "gce.conf")
		must(t, os.WriteFile(file, []byte("[global]\n"+config), 0o600))
		objects := render(t, "--set=provider=gce", "--set-file=gce.config="+file)
		container := podsOf(objects)[manifest.Controller].Spec.Containers[0]
		equal(t, config, []bool{
			slices.Contains(container.Args, "--controllers=service"),
			!slices.Contains(container.Args, "--leader-elect-resource-name=cloud-controller-manager"),
			container.Ports[0].ContainerPort == 10268,
			slices.Equal(manifest.All[rbacv1.Role](objects)[0].Rules[1].ResourceNames, []string{"holdfast"}),
		}, slices.Repeat([]bool{classOnly}, 4))
	}
}
