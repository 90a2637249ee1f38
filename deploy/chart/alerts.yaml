# Copied from deploy/alerts.yaml by make generate.
# Prometheus rules for one cluster. They expect job="holdfast", as in docs/guides/monitoring.md.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastNoLeader
        expr: absent(leader_election_master_status{job="holdfast"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads. Traffic flows, but no load balancer is made or changed.
      - alert: HoldfastTargetDown
        expr: up{job="holdfast"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} on {{ $labels.node }} cannot be scraped.

  - name: holdfast-gce
    rules:
      - alert: HoldfastServicesOutOfSync
        expr: sum by (reason) (holdfast_services{reason!~"InSync|Syncing|Paused"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services are not as they ask: {{ $labels.reason }}."
      - alert: HoldfastServiceNotServing
        expr: holdfast_service_serving == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node passes the health check of {{ $labels.service_namespace }}/{{ $labels.service_name }}.
      - alert: HoldfastTrafficInterrupted
        # A series begins with its first step, which increase does not see.
        expr: >-
          increase(holdfast_plan_steps_total{interrupts="true"}[15m]) > 0
          or (holdfast_plan_steps_total{interrupts="true"} unless holdfast_plan_steps_total offset 15m)
        labels: {severity: info}
        annotations:
          summary: A step on a {{ $labels.kind }} stopped wanted traffic.
      - alert: HoldfastCloudCallsFailing
        expr: >-
          sum(rate(holdfast_cloud_calls_total{result=~"throttled|transient|quota|forbidden"}[10m]))
          / sum(rate(holdfast_cloud_calls_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to the Compute API fail."
      - alert: HoldfastDriftKeepsReturning
        expr: sum by (kind) (increase(holdfast_drift_repairs_total[15m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Something else keeps editing resources of the kind {{ $labels.kind }}.
      - alert: HoldfastDriftCheckStalled
        # With --drift-interval=0 there never was a pass, and this stays silent.
        expr: sum(increase(holdfast_drift_passes_total[30m])) == 0 and sum(holdfast_drift_passes_total) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No drift pass has ended for half an hour.

  - name: holdfast-metal
    rules:
      - alert: HoldfastPoolNearlyFull
        expr: max by (pool, family) (holdfast_pool_addresses_used / holdfast_pool_addresses) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full in {{ $labels.family }}.
      - alert: HoldfastServicesRefused
        expr: max(holdfast_services_refused) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services lack the addresses or ports that they ask for."
      - alert: HoldfastNoMaster
        expr: sum by (router) (holdfast_vrrp_master) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No director reports holding the VIPs of {{ $labels.router }}.
      - alert: HoldfastSeveralMasters
        expr: sum by (router) (holdfast_vrrp_master) > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} directors hold the VIPs of {{ $labels.router }}."
      - alert: HoldfastVIPsFlapping
        expr: sum by (router) (increase(holdfast_vrrp_transitions_total{state="MASTER"}[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: The VIPs of {{ $labels.router }} keep moving.
      - alert: HoldfastAgentNotReady
        expr: holdfast_agent_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} is not ready.
      - alert: HoldfastIPVSKeepsVanishing
        expr: increase(holdfast_ipvs_servers_vanished_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.node }} keeps deleting Holdfast's virtual servers.
      - alert: HoldfastAPIServerNotReady
        expr: min by (backend) (holdfast_control_plane_backend_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server {{ $labels.backend }} fails its probe.
      - alert: HoldfastReplicationBroken
        expr: holdfast_replication_connected_peers < holdfast_replication_peers
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} does not copy the connections of every other director.
      - alert: HoldfastReplicationLagging
        expr: holdfast_replication_lag_seconds > 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Other directors are {{ $value | humanizeDuration }} behind the connections of {{ $labels.node }}.
      - alert: HoldfastConntrackNearlyFull
        expr: holdfast_conntrack_entries / holdfast_conntrack_entries_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The conntrack table of {{ $labels.node }} is {{ $value | humanizePercentage }} full.
      - alert: HoldfastSNATPortsNearlyUsedUp
        expr: holdfast_snat_ports_used_ratio > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: On {{ $labels.node }}, a VIP uses {{ $value | humanizePercentage }} of its ports towards one pod.
      - alert: HoldfastBGPSessionDown
        expr: holdfast_bgp_session_established == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The BGP session of {{ $labels.node }} to {{ $labels.peer }} is not established.
