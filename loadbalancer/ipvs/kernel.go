package ipvs

import (
	"context"
	"io"
	"net/netip"
	"time"
)

// servingWeight is the weight of every destination that is not draining.
const servingWeight = 1

// settings are the fields of a virtual server that we manage.
type settings struct {
	Scheduler   Scheduler     `diff:"scheduler"`
	Persistence time.Duration `diff:"persistence"`
	// Flags are the scheduler's options.
	Flags uint32 `diff:"flags"`
}

type destination struct {
	Weight uint32 `diff:"weight"`
	NAT    bool   `diff:"nat"`
	// connections counts inactive ones too: a half-closed connection is
	// inactive while its server still sends.
	connections int
	counters    counters
}

type liveServer struct {
	settings
	destinations map[netip.AddrPort]destination
}

type destinationKey struct {
	server  Key
	address netip.AddrPort
}

// role is the direction of a sync daemon.
type role uint32

const (
	sending   role = 1
	receiving role = 2
)

// kernel is the host's network namespace. Only unit tests replace it.
type kernel interface {
	// servers reads the virtual servers that match, with their destinations.
	servers(match func(Key) bool) (map[Key]liveServer, error)
	putServer(key Key, s settings, exists bool) error
	removeServer(key Key) error
	putDestination(key destinationKey, weight uint32, exists bool) error
	removeDestination(key destinationKey) error
	// forgetFlows deletes the conntrack entries of a destination, in every zone.
	forgetFlows(key destinationKey) error
	// forgetVIPs deletes the conntrack entries that we made as their holder.
	forgetVIPs(vips []netip.Addr) error
	// connectionTable opens IPVS's list of connections.
	connectionTable() (io.ReadCloser, error)
	// track makes the conntrack entries that we would have as their VIP's holder.
	track(ctx context.Context, connections []connection) error
	localAddresses() (map[netip.Addr]bool, error)

	syncDaemons() (map[role]SyncGroup, error)
	startSyncDaemon(r role, group SyncGroup) error
	stopSyncDaemon(r role) error

	sysctl(name string) (string, error)
	setSysctl(name, value string) error

	// filterRevision returns the revision of our nftables table, or "" if any part of the table is gone.
	filterRevision() (string, error)
	// replaceFilter replaces the table in one transaction; an empty filter deletes it.
	replaceFilter(ctx context.Context, f filter) error
	removeFilter() error

	hasLink(name string) bool
	close() error
}
