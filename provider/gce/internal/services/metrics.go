package services

import (
	"strconv"

	"k8s.io/component-base/metrics"

	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
)

type instruments struct {
	services    *metrics.GaugeVec
	syncs       *metrics.CounterVec
	steps       *metrics.CounterVec
	convergence *metrics.HistogramVec
	repairs     *metrics.CounterVec
	driftPasses *metrics.Counter
	serving     *metrics.GaugeVec
}

func newInstruments(register func(...metrics.Registerable)) *instruments {
	m := &instruments{
		services: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "holdfast_services",
			Help: "Services that this process has synced, by the reason of their InSync condition.",
		}, []string{"reason"}),
		syncs: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "holdfast_syncs_total",
			Help: "Finished syncs of one Service, by trigger (ensure, nodes, drift, delete, retry) " +
				"and resulting reason.",
		}, []string{"trigger", "reason"}),
		steps: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "holdfast_plan_steps_total",
			Help: "Applied steps, by kind of resource, verb and whether they interrupt traffic.",
		}, []string{"kind", "verb", "interrupts"}),
		convergence: metrics.NewHistogramVec(&metrics.HistogramOpts{
			Name:    "holdfast_convergence_duration_seconds",
			Help:    "Duration of the successful syncs that applied at least one step, by trigger.",
			Buckets: metrics.ExponentialBuckets(0.5, 2, 12),
		}, []string{"trigger"}),
		repairs: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "holdfast_drift_repairs_total",
			Help: "Steps taken because the cloud had changed under an unchanged Service, by kind of resource.",
		}, []string{"kind"}),
		driftPasses: metrics.NewCounter(&metrics.CounterOpts{
			Name: "holdfast_drift_passes_total",
			Help: "Completed drift passes over all Services.",
		}),
		serving: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "holdfast_service_serving",
			Help: "1 if a node passes the health check of the Service's load balancer, and 0 if none does.",
		}, []string{"service_namespace", "service_name"}),
	}
	register(m.services, m.syncs, m.steps, m.convergence, m.repairs, m.driftPasses, m.serving)
	return m
}

func (m *instruments) countStep(step reconcile.Step) {
	m.steps.WithLabelValues(step.Kind, string(step.Verb), strconv.FormatBool(step.Interrupts)).Inc()
}
