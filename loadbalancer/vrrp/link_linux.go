package vrrp

import (
	"errors"

	"github.com/vishvananda/netlink"
)

func dumpInterrupted(err error) bool { return errors.Is(err, netlink.ErrDumpInterrupted) }
