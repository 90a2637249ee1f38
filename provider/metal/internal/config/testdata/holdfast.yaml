pools:
  - name: public
    addresses: [192.0.2.10-192.0.2.20, "2001:db8::/120"]
  - name: shop
    addresses:
      - 198.51.100.0/24
      - 203.0.113.8/30
      - 203.0.113.99
    namespaces: [shop]
    autoAssign: false
traffic:
  tcpDrainTimeout: 5m
controlPlane:
  vrrpInstances:
    - virtualIPs: [192.0.2.5/24]
    - virtualIPs: ["2001:db8:1::5"]
      interface: eth1
  virtualServers:
    - address: 192.0.2.5
      checkInterval: 0
      persistenceTimeout: 0
      forwarding: NAT
  backends: [192.0.2.1, "192.0.2.2:7443"]
