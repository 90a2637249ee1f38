//go:build linux

package netlab

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Monitor counts the changes that the kernel announces on a host. Unlike a Tap it needs no
// nlmon device, and does not see IPVS. Of conntrack it counts the entries that programs create.
type Monitor struct{ sockets map[int]int }

// Monitor starts counting. Close the monitor when done.
func (h *Host) Monitor() (*Monitor, error) {
	m := &Monitor{sockets: map[int]int{}}
	err := h.Do(func() error {
		return errors.Join(m.join(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR),
			m.join(unix.NETLINK_NETFILTER, unix.NFNLGRP_NFTABLES, unix.NFNLGRP_CONNTRACK_NEW))
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: listen to netlink: %w", h.Name, err), m.Close())
	}
	return m, nil
}

func (m *Monitor) join(protocol int, groups ...int) error {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	m.sockets[protocol] = socket
	var mask uint32
	for _, group := range groups {
		mask |= 1 << (group - 1)
	}
	return errors.Join(unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20),
		unix.Bind(socket, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: mask}))
}

// Writes returns the changes since the last call.
func (m *Monitor) Writes() (Writes, error) {
	var writes Writes
	packet := make([]byte, 1<<16)
	for protocol, socket := range m.sockets {
		size, err := unix.Read(socket, packet)
		for ; err == nil; size, err = unix.Read(socket, packet) {
			// A message names the socket that caused it. One that a packet caused names none.
			byProgram := binary.NativeEndian.Uint32(packet[12:]) != 0
			for _, message := range splitMessages(packet[:size]) {
				switch kind := message.Header.Type; {
				case protocol == unix.NETLINK_ROUTE:
					writes.Addresses++
				case kind == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWGEN:
					writes.Nftables++
				case kind == unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_NEW && byProgram:
					writes.Conntrack++
				}
			}
		}
		if !errors.Is(err, unix.EAGAIN) {
			return Writes{}, fmt.Errorf("read netlink's notifications: %w", err)
		}
	}
	return writes, nil
}

// Close stops counting.
func (m *Monitor) Close() error {
	var errs []error
	for _, socket := range m.sockets {
		errs = append(errs, unix.Close(socket))
	}
	return errors.Join(errs...)
}
