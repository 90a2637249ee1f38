package agent

import "github.com/prometheus/client_golang/prometheus"

type agentMetrics struct {
	registry    *prometheus.Registry
	steps       *prometheus.CounterVec
	transitions *prometheus.CounterVec
	master      *prometheus.GaugeVec
	draining    prometheus.Gauge
	restored    prometheus.Counter
	backends    *prometheus.GaugeVec
	ready       prometheus.Gauge
}

func newAgentMetrics() *agentMetrics {
	m := &agentMetrics{
		registry: prometheus.NewRegistry(),
		steps: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "holdfast_agent_steps_total",
			Help: "Changes to the kernel and keepalived, by kind, verb and whether they interrupt traffic.",
		}, []string{"kind", "verb", "interrupts"}),
		transitions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "holdfast_vrrp_transitions_total",
			Help: "Observed changes of state, by VRRP instance and new state.",
		}, []string{"router", "state"}),
		master: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "holdfast_vrrp_master",
			Help: "1 if this node is master of the VRRP instance, else 0.",
		}, []string{"router"}),
		draining: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_ipvs_draining_destinations",
			Help: "Destinations at weight 0 that wait for their connections to end.",
		}),
		restored: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "holdfast_ipvs_servers_vanished_total",
			Help: "Virtual servers of ours that something else deleted.",
		}),
		backends: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "holdfast_control_plane_backend_ready",
			Help: "1 if the API server passes /readyz, else 0.",
		}, []string{"server", "backend"}),
		ready: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_agent_ready",
			Help: "1 if the agent's /readyz passes, else 0.",
		}),
	}
	m.registry.MustRegister(m.steps, m.transitions, m.master, m.draining, m.restored, m.backends, m.ready)
	return m
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
