package vrrp

import (
	"errors"
	"runtime"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-lb/holdfast/internal/metal/nlsock"
)

func dumpInterrupted(err error) bool { return errors.Is(err, netlink.ErrDumpInterrupted) }

// watchAddresses returns nil if the kernel cannot be listened to. A Keepalived
// has no Close, so the socket is closed once its owner is unreachable.
func watchAddresses(owner *Keepalived) (changed func() bool) {
	watch, err := nlsock.WatchAddresses()
	if err != nil {
		return nil
	}
	runtime.AddCleanup(owner, func(watch nlsock.AddressWatch) { _ = watch.Close() }, watch)
	return watch.Changed
}
