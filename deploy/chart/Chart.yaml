apiVersion: v2
name: holdfast
description: Load balancers for Services on GCE and bare metal, which a restart leaves as they are.
type: application
version: 0.1.0
appVersion: dev
# Older kube-proxies ignore ipMode, and would take the VIPs' traffic.
kubeVersion: ">=1.30.0-0"
keywords: [cloud-controller-manager, load-balancer, gce, bare-metal]
