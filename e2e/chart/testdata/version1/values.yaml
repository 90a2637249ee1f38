provider: metal
imagePullPolicy: Always
imagePullSecrets: [{name: registry}]
controller:
  image: registry.example/holdfast-controller:v1
  replicas: 3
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
    traffic: {snat: node}
  directors:
    nodeSelector: {rack: edge}
    tolerations: []
  agent:
    image: registry.example/holdfast-agent:v1
    port: 11270
    resources: {limits: {memory: 1Gi}}
    extraArgs: [--v=3]
    extraEnv: [{name: GOMAXPROCS, value: "2"}]
  keepalived:
    resources: {limits: {memory: 64Mi}}
gce:
  config: "[global]"
