# gce or metal. There is no default.
provider: ""

imagePullPolicy: IfNotPresent
imagePullSecrets: []

controller:
  # No image is published. docs/install.md says how to build both.
  image: localhost/holdfast-controller:dev
  # On GCE each needs a node of its own.
  replicas: 2
  # Serves /healthz and /metrics over HTTPS. On GCE it is a port of the node.
  port: 10258
  # On GCE, empty means the control-plane nodes, whose VMs have the IAM role.
  nodeSelector: {}
  # Added to the tolerations that a cloud controller needs.
  extraTolerations: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

gce:
  # The text of gce.conf. What it omits comes from the metadata server.
  config: |
    [global]

metal:
  # The file that the controller and the agents share. It needs a pool.
  config:
    pools: []
  directors:
    # Empty means the nodes with the label holdfast-lb.io/director=true.
    nodeSelector: {}
    # Every taint, because an evicted keepalived is a failover.
    tolerations:
      - operator: Exists
  agent:
    # keepalived runs from this image too.
    image: localhost/holdfast-agent:dev
    # Serves /healthz, /readyz, /metrics and /status on the node's IP, to anyone.
    port: 10270
    resources:
      requests: {cpu: 50m, memory: 64Mi}
    extraArgs: []
    extraEnv: []
  keepalived:
    # Set no CPU limit: a throttled keepalived misses its adverts.
    resources:
      requests: {cpu: 50m, memory: 16Mi}
