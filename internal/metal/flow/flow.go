// Package flow describes a client's connection as a director keeps it, and as directors tell each other of it.
package flow

import (
	"errors"
	"fmt"
	"net/netip"
)

// ErrMissed says that some changes of flows went unseen, so that only a new listing tells the truth.
var ErrMissed = errors.New("changes of connections were missed")

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols that are balanced.
const (
	TCP Protocol = 6
	UDP Protocol = 17
)

// State is how far a flow has got.
type State uint8

// The states. Open, HalfClosed and Closed are part of the replication protocol.
const (
	// Unanswered has seen no packet from its back end.
	Unanswered State = iota
	// Opening is in TCP's handshake, or is a UDP flow that may be a single exchange.
	Opening
	Open
	HalfClosed
	// Closed needs no more packets forwarded, or is gone.
	Closed
	// TimeWait has seen two FINs. It is closed, unless those were one FIN and its retransmission.
	TimeWait
)

// ID is a flow as its client sends it.
type ID struct {
	Protocol       Protocol
	Client, Server netip.AddrPort
}

func (id ID) String() string {
	return fmt.Sprintf("protocol %d from %s to %s", id.Protocol, id.Client, id.Server)
}

// Flow is a connection, and where it is sent.
type Flow struct {
	ID
	// Backend is a pod, or for a pin a node with port 0. A closed pin has none.
	Backend netip.AddrPort
	// SourcePort is the port that SNAT chose. Its address is always the VIP.
	SourcePort uint16
	State      State
	// Pin says that packets are forwarded unchanged, and that the flow is in an nftables map instead of conntrack.
	Pin bool
	// Expiring says that the kernel will soon forget the flow unless a packet renews it. It is not replicated.
	Expiring bool
}

// Lasting reports whether the flow is worth a copy on other directors.
func (f Flow) Lasting() bool { return f.State == Open || f.State == HalfClosed }
