package nlsock

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// AddressWatch says when the host's addresses need listing again, which is slow with many VIPs.
type AddressWatch struct{ *Socket }

// WatchAddresses starts to listen for changes.
func WatchAddresses() (AddressWatch, error) {
	socket, err := Open(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR)
	if err != nil {
		return AddressWatch{}, fmt.Errorf("watch the host's addresses: %w", err)
	}
	return AddressWatch{socket}, nil
}

// Changed reports whether an address may have changed since the last call.
func (w AddressWatch) Changed() (changed bool) {
	overflowed, err := w.Drain(func(Message) { changed = true })
	return changed || overflowed || err != nil
}
