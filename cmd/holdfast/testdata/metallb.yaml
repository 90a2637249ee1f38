apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: office.lan
  namespace: metallb-system
spec:
  addresses:
    - 192.0.2.77/24
  avoidBuggyIPs: true
  serviceAllocation:
    priority: 50
    namespaces: [shop]
    serviceSelectors:
      - matchExpressions:
          - {key: tier, operator: In, values: [edge, web]}
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: public
  labels: {routed: "true"}
spec:
  addresses:
    - 203.0.113.10 - 203.0.113.20
    - 2001:db8:f00::/126
  autoAssign: false
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata:
  name: office
spec:
  ipAddressPools: [office.lan]
  interfaces: [eth1, eth2]
  nodeSelectors:
    - matchLabels: {rack: a}
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata:
  name: upstream
spec:
  ipAddressPoolSelectors:
    - matchLabels: {routed: "true"}
  aggregationLength: 24
  localPref: 200
  communities: [no-export, "large:1:2:3"]
---
apiVersion: metallb.io/v1beta1
kind: Community
metadata:
  name: known
spec:
  communities:
    - {name: no-export, value: "65535:65281"}
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata:
  name: tor
spec:
  myASN: 64512
  peerASN: 64500
  peerAddress: 198.51.100.1
  peerPort: 179
  holdTime: 1m30s
  password: swordfish
  bfdProfile: fast
  enableGracefulRestart: true
  vrf: red
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata:
  name: unnumbered
spec:
  myASN: 64512
  dynamicASN: external
  interface: eth3
---
apiVersion: metallb.io/v1beta1
kind: BFDProfile
metadata:
  name: fast
spec:
  receiveInterval: 150
  transmitInterval: 150
  echoMode: true
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: config
