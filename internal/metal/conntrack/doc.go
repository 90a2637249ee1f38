// Package conntrack lists, follows and writes the kernel's connection tracking entries.
// The conntrack libraries cannot create an entry with NAT, which is what a director's copies need.
package conntrack

// HolderZone is the zone of the traffic that a VIP's holder SNATs to that VIP.
//
// A director that runs a pod sees a connection twice in its life: as the holder that translates it, and as the node
// that it is sent to. In one zone the two entries would clash after a failover, and conntrack would change the port.
// Both data planes use this zone, so that the connections of one outlast a switch to the other.
const HolderZone = 18502
