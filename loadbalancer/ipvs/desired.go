// Package ipvs makes a Linux host a director: it keeps the kernel's IPVS table,
// and the nftables rules and settings around it, as they are wanted.
package ipvs

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"
)

// Protocol is TCP or UDP.
type Protocol string

// The protocols that are balanced.
const (
	TCP Protocol = "TCP"
	UDP Protocol = "UDP"
)

// Scheduler is the kernel's name for a way to pick a destination.
type Scheduler string

// Maglev hashes a connection's source, so that directors agree on its destination.
const Maglev Scheduler = "mh"

// Schedulers lists the schedulers that may be used.
func Schedulers() []Scheduler {
	return []Scheduler{Maglev, "rr", "wrr", "lc", "wlc", "sh", "sed", "nq"}
}

// Key identifies a virtual server.
type Key struct {
	Protocol Protocol       `json:"protocol"`
	Address  netip.AddrPort `json:"address"`
}

func (k Key) String() string { return fmt.Sprintf("%s %s", k.Protocol, k.Address) }

// Compare orders keys by address, then protocol.
func (k Key) Compare(other Key) int {
	return cmp.Or(k.Address.Compare(other.Address), cmp.Compare(k.Protocol, other.Protocol))
}

// Server is a wanted virtual server. It forwards by NAT.
type Server struct {
	Key
	Scheduler Scheduler
	// Persistence pins a client address to a destination; 0 is off.
	Persistence time.Duration
	// Backends get new connections. Any other destination is drained.
	Backends []netip.AddrPort
	// Unreachable destinations are not drained: their connections are ended.
	Unreachable []netip.AddrPort
	// DrainTimeout ends a drain that connections would prolong; 0 is never.
	DrainTimeout time.Duration
	// Restricted admits only clients in Sources, which may then be empty.
	Restricted bool
	Sources    []netip.Prefix
	// OnlyWithBackends leaves the server out while it has no destination, so
	// that this host's own clients reach the director that has one.
	OnlyWithBackends bool
	// Undecided leaves the destinations of an existing server as they are.
	Undecided bool
}

// SNAT is the source address that a back end sees.
type SNAT string

// The choices of source address.
const (
	// ToVIP is the same on every director, so connections survive a failover.
	ToVIP SNAT = "vip"
	// ToNode is the director's own address.
	ToNode SNAT = "node"
	// KeepClient needs back ends whose replies pass the director anyway.
	KeepClient SNAT = "none"
)

// VIP is an address that this host has, or may get at any moment.
type VIP struct {
	Addr netip.Addr
	SNAT SNAT
	// Closed drops whatever no virtual server takes.
	Closed bool
}

// SyncGroup is the directors that tell each other of their connections.
type SyncGroup struct {
	Interface string `diff:"interface"`
	ID        uint8  `diff:"syncID"`
	IPv6      bool   `diff:"ipv6"`
}

// Desired is everything that a director should have.
type Desired struct {
	Servers []Server
	VIPs    []VIP
	// Sync is zero for no connection sync.
	Sync SyncGroup
}
