# gce or metal. There is no default.
provider: ""

# Installs only one read-only pod, which says what the controller would do.
observeOnly: false

imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A ConfigMap of the release's namespace, with the key gce.conf or holdfast.yaml.
# It takes the place of gce.config and metal.config.
existingConfigMap: ""

controller:
  # No image is published. docs/guides/install.md says how to build both.
  image: localhost/holdfast-controller:dev
  # These replace the image's own tag and digest.
  imageTag: ""
  imageDigest: ""
  # On GCE each needs a node of its own.
  replicas: 2
  # Serves /healthz and /metrics over HTTPS. On GCE it is a port of the node.
  port: 10258
  # An observer has this one instead.
  observerPort: 10278
  # On GCE, empty means the control-plane nodes, whose VMs have the IAM role.
  nodeSelector: {}
  # Added to the tolerations that a cloud controller needs.
  extraTolerations: []
  # Unless it has a podAntiAffinity, the replicas prefer different nodes.
  affinity: {}
  # Empty means system-cluster-critical, and none for an observer.
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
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
  # Serves only Services with Holdfast's loadBalancerClass, beside another cloud
  # controller. serve-without-class = false in gce.config has the same effect.
  classOnly: false

metal:
  # The file that the controller and the agents share. It needs a pool.
  config:
    pools: []
  replication:
    # A Secret of the release's namespace, with tls.crt, tls.key and optionally ca.crt, by which
    # directors know each other. Empty makes one, which helm keeps across upgrades but helm template does not.
    existingSecret: ""
  directors:
    # Empty means the nodes with the label holdfast-lb.io/director=true.
    nodeSelector: {}
    # Every taint, because an evicted keepalived is a failover.
    tolerations:
      - operator: Exists
    # For the agent and keepalived alike, since each needs the other on its node.
    affinity: {}
    # Empty means system-node-critical.
    priorityClassName: ""
  agent:
    # keepalived runs from this image too.
    image: localhost/holdfast-agent:dev
    imageTag: ""
    imageDigest: ""
    # Serves /healthz, /readyz, /metrics and /status on the node's IP, to anyone.
    port: 10270
    resources:
      requests: {cpu: 50m, memory: 64Mi}
    extraArgs: []
    extraEnv: []
    podLabels: {}
    podAnnotations: {}
    serviceAccountAnnotations: {}
  keepalived:
    podLabels: {}
    podAnnotations: {}
    # Set no CPU limit: a throttled keepalived misses its adverts.
    resources:
      requests: {cpu: 50m, memory: 16Mi}
  # BIRD runs, from the agent's image, if metal.config has a section bgp.
  bird:
    # Runs it in any case, as for a file in existingConfigMap.
    enabled: false
    # A Secret of the release's namespace, with a key for each passwordKey. Empty means holdfast-bgp.
    passwordsSecret: ""
    podLabels: {}
    podAnnotations: {}
    # Set no CPU limit: a throttled BIRD misses its BFD packets.
    resources:
      requests: {cpu: 20m, memory: 16Mi}

# Both need the Prometheus operator's custom resources.
serviceMonitor:
  enabled: false
  # The labels by which your Prometheus selects it.
  labels: {}
  # Empty means Prometheus's own.
  interval: ""
prometheusRule:
  enabled: false
  labels: {}
