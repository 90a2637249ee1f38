provider: metal
imagePullPolicy: Always
imagePullSecrets: [{name: registry}]
controller:
  image: registry.example/holdfast-controller:v1
  imageTag: v2
  imageDigest: sha256:1111111111111111111111111111111111111111111111111111111111111111
  replicas: 3
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: core, operator: Exists}]}]
  priorityClassName: core
  podLabels: {of: controller}
  podAnnotations: {of: "controller: {{ .Values }}"}
  serviceAccountAnnotations: {of: controller}
  port: 11258
  nodeSelector: {rack: core}
  extraTolerations: [{key: dedicated, operator: Exists}]
  resources: {limits: {memory: 1Gi}}
  extraArgs: [--v=2]
  extraEnv: [{name: GOMAXPROCS, value: "2"}]
  extraVolumes: [{name: key, secret: {secretName: key}}]
  extraVolumeMounts: [{name: key, mountPath: /etc/key}]
metal:
  config:
    pools: [{name: public, addresses: ["2001:db8::/120"], namespaces: [web], autoAssign: false}]
    vrrp: {routerID: 7}
    traffic: {snat: node, dataPlane: nftables}
    services: {classes: [example.com/lb], withoutClass: false}
  replication: {existingSecret: directors}
  directors:
    nodeSelector: {rack: edge}
    tolerations: []
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: edge, operator: Exists}]}]
    priorityClassName: edge
  agent:
    image: registry.example/holdfast-agent:v1
    imageTag: v3
    podLabels: {of: agent}
    podAnnotations: {of: "agent: {{ .Values }}"}
    serviceAccountAnnotations: {of: agent}
    port: 11270
    resources: {limits: {memory: 1Gi}}
    extraArgs: [--v=3]
    extraEnv: [{name: GOMAXPROCS, value: "2"}]
  keepalived:
    podLabels: {of: keepalived}
    podAnnotations: {of: "keepalived: {{ .Values }}"}
    resources: {limits: {memory: 64Mi}}
