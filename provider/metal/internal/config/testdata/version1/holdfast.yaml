# Every key of the first release, and none at its default.
pools:
  - {name: shop, addresses: [192.0.2.10-192.0.2.20], namespaces: [shop], autoAssign: false}
vrrp:
  interface: eth1
  routerID: 7
  localRouterIDs: 10-20
  advertInterval: 1s
  ipFamily: IPv6
  unicastSource: "2001:db8::1"
  unicastPeers: ["2001:db8::2"]
traffic: {snat: node, scheduler: rr, tcpDrainTimeout: 1m, udpDrainTimeout: 2s, connectionSync: false}
controlPlane:
  vrrpInstances:
    - {virtualIPs: [192.0.2.5], interface: eth2, routerID: 8, advertInterval: 2s, ipFamily: IPv4, unicastSource: 192.0.2.1, unicastPeers: [192.0.2.2]}
  virtualServers:
    - {address: 192.0.2.5, port: 443, scheduler: lc, persistenceTimeout: 1m, checkInterval: 1s, forwarding: NAT}
  backends: [192.0.2.1]
  caFile: /ca.crt
  kubeconfig: /agent.conf
