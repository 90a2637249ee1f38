package nftplane

import (
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/holdfast-lb/holdfast/internal/metal/nlsock"
)

// localAddresses lists the host's addresses again only after the kernel has announced a change.
type localAddresses struct {
	mu      sync.Mutex
	changes nlsock.AddressWatch
	// latest is nil if it is out of date. It is never changed in place.
	latest map[netip.Addr]bool
}

func watchAddresses() (*localAddresses, error) {
	changes, err := nlsock.WatchAddresses()
	return &localAddresses{changes: changes}, err
}

func (l *localAddresses) close() error { return l.changes.Close() }

func (l *localAddresses) current() (map[netip.Addr]bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.changes.Changed() && l.latest != nil {
		return l.latest, nil
	}
	l.latest = nil
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	l.latest = make(map[netip.Addr]bool, len(addresses))
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(network.IP)
			l.latest[addr.Unmap()] = true
		}
	}
	return l.latest, nil
}
