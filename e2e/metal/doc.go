// Package metal proves the bare-metal balancer against real keepalived,
// IPVS and API servers. Run it with make e2e-metal or make e2e-control-plane.
package metal
