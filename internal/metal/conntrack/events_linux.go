package conntrack

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/internal/metal/nlsock"
)

// backlog has room for about 100,000 events. The kernel uses it only while they wait.
const backlog = 64 << 20

// Events are the changes of the entries in HolderZone. They are not safe for concurrent use.
type Events struct{ socket *nlsock.Socket }

// Subscribe starts to collect events.
func Subscribe() (*Events, error) {
	socket, err := nlsock.Open(unix.NETLINK_NETFILTER,
		unix.NFNLGRP_CONNTRACK_NEW, unix.NFNLGRP_CONNTRACK_UPDATE, unix.NFNLGRP_CONNTRACK_DESTROY)
	if err != nil {
		return nil, fmt.Errorf("subscribe to conntrack: %w", err)
	}
	if err := errors.Join(socket.SetBacklog(backlog), socket.SetFilter(zoneFilter())); err != nil {
		return nil, errors.Join(fmt.Errorf("subscribe to conntrack: %w", err), socket.Close())
	}
	return &Events{socket}, nil
}

// zoneFilter keeps the host's other connections from filling the backlog.
func zoneFilter() []unix.SockFilter {
	// SKF_AD_OFF + SKF_AD_NLATTR finds the attribute of type X, from offset A on.
	const findAttribute = 0xfffff000 + 12
	return []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_IMM, K: unix.NLMSG_HDRLEN + headerSize},
		{Code: unix.BPF_LDX | unix.BPF_IMM, K: nl.CTA_ZONE},
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: findAttribute},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: 0, Jt: 4},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_IND, K: unix.NLA_HDRLEN},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: HolderZone, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
}

// Drain visits the entries that have changed since the last call, in order. A deleted one is closed.
// It returns flow.ErrMissed if the backlog has overflowed.
func (e *Events) Drain(visit func(Entry)) error {
	overflowed, err := e.socket.Drain(func(message nlsock.Message) {
		if entry, ok := decode(message); ok {
			visit(entry)
		}
	})
	switch {
	case err != nil:
		return fmt.Errorf("read conntrack's events: %w", err)
	case overflowed:
		return flow.ErrMissed
	default:
		return nil
	}
}

// Close ends the subscription.
func (e *Events) Close() error { return e.socket.Close() }
