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
	sessions    *prometheus.GaugeVec

	conntrackEntries, conntrackLimit, snatPorts prometheus.Gauge
	lag, peers, connectedPeers, refusedFlows    prometheus.Gauge
	snapshots                                   prometheus.Counter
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
			Help: "Destinations, on either data plane, that wait for their connections to end.",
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
		sessions: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "holdfast_bgp_session_established",
			Help: "1 if this director's BGP session to the peer is established, else 0.",
		}, []string{"peer"}),
		conntrackEntries: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_conntrack_entries",
			Help: "Entries in the node's conntrack table, copies and other programs' included. 0 with IPVS.",
		}),
		conntrackLimit: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_conntrack_entries_limit",
			Help: "The node's nf_conntrack_max. 0 with IPVS.",
		}),
		snatPorts: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_snat_ports_used_ratio",
			Help: "The largest share of a VIP's source ports that is in use towards one endpoint. 0 with IPVS.",
		}),
		lag: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_replication_lag_seconds",
			Help: "Age of the oldest change of a connection that a connected director may lack.",
		}),
		peers: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_replication_peers",
			Help: "Other directors whose connections this one should copy.",
		}),
		connectedPeers: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_replication_connected_peers",
			Help: "Other directors whose connections this one is copying.",
		}),
		refusedFlows: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "holdfast_replication_refused_connections",
			Help: "Other directors' connections that are not copied, because they lead to no known endpoint.",
		}),
		snapshots: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "holdfast_replication_snapshots_total",
			Help: "Bulk transfers sent: one a minute, and one after a new peer, a move of VIPs or an overflow.",
		}),
	}
	m.registry.MustRegister(m.steps, m.transitions, m.master, m.draining, m.restored, m.backends, m.ready, m.sessions,
		m.conntrackEntries, m.conntrackLimit, m.snatPorts,
		m.lag, m.peers, m.connectedPeers, m.refusedFlows, m.snapshots)
	return m
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
