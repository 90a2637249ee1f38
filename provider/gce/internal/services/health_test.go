package services

import (
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// watchHealth restarts the controller with that budget, and returns its metrics.
func (r *rig) watchHealth(readsPerMinute int) metrics.KubeRegistry {
	registry := metrics.NewKubeRegistry()
	r.opts.HealthReadsPerMinute, r.opts.Register = readsPerMinute, registry.MustRegister
	r.restart()
	return registry
}

func (r *rig) expectServing(name string, want metav1.ConditionStatus) {
	r.t.Helper()
	got := meta.FindStatusCondition(r.service(name).Status.Conditions, loadbalancer.ConditionServing)
	if got == nil || got.Status != want {
		r.t.Fatalf("%s has the condition %+v, want %s", name, got, want)
	}
}

func (r *rig) expectGauge(registry metrics.KubeRegistry, want ...float64) {
	r.t.Helper()
	families, err := registry.Gather()
	r.must(err)
	var got []float64
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			if family.GetName() == "holdfast_service_serving" &&
				testutil.LabelsMatch(sample, map[string]string{"service_namespace": "default", "service_name": "web"}) {
				got = append(got, sample.GetGauge().GetValue())
			}
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the metric is %v, want %v", got, want)
	}
}

func (r *rig) healthReadsWithin(d time.Duration) int {
	reads := methods(r.calls(fake.Read, func() { time.Sleep(d) }))
	return len(slices.DeleteFunc(reads, func(method string) bool { return !strings.HasSuffix(method, ".getHealth") }))
}

func TestServingFollowsTheHealthChecks(t *testing.T) {
	for name, scheme := range schemes() {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				podOn := func(node string) { r.cloud.SetProbeAnswer(func(vm string, _ int) bool { return vm == node }) }
				podOn("node-2")
				registry := r.watchHealth(120)
				r.serve("web", scheme, local(30000))
				r.dropGuards()
				time.Sleep(firstHealthPass)
				r.expectServing("web", metav1.ConditionTrue)
				r.expectGauge(registry, 1)
				if reads := r.healthReadsWithin(healthInterval); reads != 1 {
					r.t.Errorf("a pass took %d reads, although the healthy node was known", reads)
				}

				podOn("")
				time.Sleep(3 * healthInterval)
				r.expectServing("web", metav1.ConditionFalse)
				r.expectGauge(registry, 0)
				patches := r.patchCount()
				registry = r.watchHealth(120)
				r.converge()
				time.Sleep(firstHealthPass + 2*healthInterval)
				r.expectGauge(registry, 0)
				if warnings := r.said(loadbalancer.ReasonNoBackends, "ready pod"); len(warnings) != 1 ||
					r.patchCount() != patches {
					r.t.Errorf("%d Warnings, and %d patches after a restart", len(warnings), r.patchCount()-patches)
				}

				podOn("node-0")
				time.Sleep(2 * healthInterval)
				r.expectServing("web", metav1.ConditionTrue)
				r.expectEvent(loadbalancer.ReasonServing)

				end := r.cloud.Break(fake.Outage{Method: "*.getHealth", Fault: forbidden()})
				time.Sleep(2 * healthInterval)
				r.expectServing("web", metav1.ConditionUnknown)
				r.expectGauge(registry)
				end()
				time.Sleep(healthInterval)
				r.expectGauge(registry, 1)

				r.edit("web", clusterIP)
				r.converge()
				time.Sleep(healthInterval)
				r.expectGauge(registry)
				if conditions := r.service("web").Status.Conditions; len(conditions) > 0 {
					r.t.Errorf("a Service of another type has the conditions %v", conditions)
				}
			})
		})
	}
}

func TestHealthReadsKeepToTheirBudgetAndReachEveryService(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.addNodes(57)
		r.cloud.SetProbeAnswer(func(_ string, port int) bool { return port != 30000 })
		r.add("dark", local(30000))
		r.add("theirs", annotation("cloud.google.com/l4-rbs", "enabled"))
		healthy := []string{"a", "b", "c", "d", "e"}
		for _, name := range healthy {
			r.add(name)
		}
		const budget = 40
		r.watchHealth(budget)
		began := time.Now()
		r.reconcileAll()
		if reads := r.healthReadsWithin(firstHealthPass - time.Since(began) - time.Second); reads > 0 {
			r.t.Errorf("%d reads of health during the start", reads)
		}
		for minute := range 6 {
			if reads := r.healthReadsWithin(time.Minute); reads > budget {
				r.t.Errorf("%d reads in minute %d", reads, minute)
			}
			for _, name := range healthy {
				r.expectServing(name, metav1.ConditionTrue)
			}
		}
		r.expectServing("dark", metav1.ConditionFalse)
		if conditions := r.service("theirs").Status.Conditions; len(conditions) > 0 {
			r.t.Errorf("ingress-gce's Service has the conditions %v", conditions)
		}
	})
}
