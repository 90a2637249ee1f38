package ipvs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"strings"
	"sync"
)

// fakeKernel refuses what the kernel refuses: duplicates, and what is missing.
type fakeKernel struct {
	mu       sync.Mutex
	table    map[Key]liveServer
	daemons  map[role]SyncGroup
	sysctls  map[string]string
	revision string
	links    map[string]bool
	// ended holds the destinations that were removed while the kernel ends orphaned connections.
	ended []netip.AddrPort
	// forgotten holds those whose conntrack entries were deleted.
	forgotten  []netip.AddrPort
	failFilter error
	// missing is a scheduler whose module is absent.
	missing       Scheduler
	local         map[netip.Addr]bool
	forgottenVIPs []netip.Addr
	// connections is the text of the connection table.
	connections string
	// slowTable is read instead, if it is set.
	slowTable io.ReadCloser
	tracked   []connection
	// afterRemoval is called when a destination has been removed.
	afterRemoval func()
}

func newFakeKernel() *fakeKernel {
	return &fakeKernel{
		table:   map[Key]liveServer{},
		daemons: map[role]SyncGroup{},
		sysctls: map[string]string{expireOrphans: "0"},
		links:   map[string]bool{},
	}
}

func (k *fakeKernel) lock() func() {
	k.mu.Lock()
	return k.mu.Unlock
}

func presence(found, expected bool) error {
	if found != expected {
		return fmt.Errorf("exists: %t", found)
	}
	return nil
}

func (k *fakeKernel) servers(match func(Key) bool) (map[Key]liveServer, error) {
	defer k.lock()()
	found := map[Key]liveServer{}
	for key, server := range k.table {
		if match(key) {
			found[key] = liveServer{settings: server.settings, destinations: maps.Clone(server.destinations)}
		}
	}
	return found, nil
}

func (k *fakeKernel) putServer(key Key, s settings, exists bool) error {
	defer k.lock()()
	if s.Scheduler == k.missing {
		return errors.New("no such scheduler")
	}
	server, found := k.table[key]
	if !found {
		server.destinations = map[netip.AddrPort]destination{}
	}
	server.settings = s
	k.table[key] = server
	return presence(found, exists)
}

func (k *fakeKernel) removeServer(key Key) error {
	defer k.lock()()
	_, found := k.table[key]
	delete(k.table, key)
	return presence(found, true)
}

func (k *fakeKernel) putDestination(key destinationKey, weight uint32, exists bool) error {
	defer k.lock()()
	server, found := k.table[key.server]
	if !found {
		return errors.New("no such server")
	}
	old, found := server.destinations[key.address]
	old.Weight, old.NAT = weight, true
	server.destinations[key.address] = old
	return presence(found, exists)
}

func (k *fakeKernel) forgetFlows(key destinationKey) error {
	defer k.lock()()
	k.forgotten = append(k.forgotten, key.address)
	return nil
}

func (k *fakeKernel) removeDestination(key destinationKey) error {
	defer k.lock()()
	_, found := k.table[key.server].destinations[key.address]
	delete(k.table[key.server].destinations, key.address)
	if k.sysctls[expireOrphans] == "1" {
		k.ended = append(k.ended, key.address)
	}
	if k.afterRemoval != nil {
		k.afterRemoval()
	}
	return presence(found, true)
}

func (k *fakeKernel) syncDaemons() (map[role]SyncGroup, error) {
	defer k.lock()()
	return maps.Clone(k.daemons), nil
}

func (k *fakeKernel) startSyncDaemon(r role, group SyncGroup) error {
	defer k.lock()()
	_, found := k.daemons[r]
	k.daemons[r] = group
	return presence(found, false)
}

func (k *fakeKernel) stopSyncDaemon(r role) error {
	defer k.lock()()
	_, found := k.daemons[r]
	delete(k.daemons, r)
	return presence(found, true)
}

func (k *fakeKernel) sysctl(name string) (string, error) {
	defer k.lock()()
	return k.sysctls[name], nil
}

func (k *fakeKernel) setSysctl(name, value string) error {
	defer k.lock()()
	k.sysctls[name] = value
	return nil
}

func (k *fakeKernel) filterRevision() (string, error) { return k.revision, nil }

func (k *fakeKernel) replaceFilter(_ context.Context, f filter) error {
	if k.failFilter == nil {
		k.revision = f.revision()
	}
	return k.failFilter
}

func (k *fakeKernel) removeFilter() error {
	k.revision = ""
	return nil
}

func (k *fakeKernel) hasLink(name string) bool { return k.links[name] }
func (*fakeKernel) close() error               { return nil }

func (k *fakeKernel) localAddresses() (map[netip.Addr]bool, error) { return k.local, nil }

func (k *fakeKernel) forgetVIPs(vips []netip.Addr) error {
	k.forgottenVIPs = append(k.forgottenVIPs, vips...)
	return nil
}

func (k *fakeKernel) connectionTable() (io.ReadCloser, error) {
	if k.slowTable != nil {
		return k.slowTable, nil
	}
	return io.NopCloser(strings.NewReader(k.connections)), nil
}

func (k *fakeKernel) track(_ context.Context, connections []connection) error {
	k.tracked = append(k.tracked, connections...)
	return nil
}
