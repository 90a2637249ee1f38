package conntrack

import (
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/internal/metal/nlsock"
)

// From linux/netfilter/nfnetlink_conntrack.h, nf_conntrack_common.h and nf_conntrack_tcp.h.
const (
	messageNew    = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_NEW
	messageGet    = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_GET
	messageDelete = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_DELETE
	headerSize    = 4

	attributeSourceNAT      = 6
	attributeDestinationNAT = 13
	attributeStatusMask     = 26

	natIPv4      = 1
	natPorts     = 3
	natIPv6      = 4
	natFirstPort = 1

	statusSeenReply = 1 << 1
	statusAssured   = 1 << 2
	statusConfirmed = 1 << 3
	statusDNAT      = 1 << 5

	tcpSynSent     = 1
	tcpSynReceived = 2
	tcpEstablished = 3
	tcpFinWait     = 4
	tcpCloseWait   = 5
	tcpTimeWait    = 7
)

// Entry is a TCP or UDP entry.
type Entry struct {
	flow.ID
	// Backend is where replies come from, and Source where they go.
	Backend, Source netip.AddrPort
	Zone            uint16
	State           flow.State
	// DNAT says that netfilter translates the destination. In the entries of IPVS it does not.
	DNAT bool
	// Timeout is what is left of the entry's life.
	Timeout time.Duration
}

// decode reports false for an entry of another protocol.
func decode(message nlsock.Message) (e Entry, ok bool) {
	if len(message.Data) < headerSize {
		return e, false
	}
	var status uint32
	// An event leaves the state out unless that has changed.
	tcpState := uint8(tcpEstablished)
	for kind, value := range nlsock.Attributes(message.Data[headerSize:]) {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			e.Protocol, e.Client, e.Server = decodeTuple(value)
		case nl.CTA_TUPLE_REPLY:
			_, e.Backend, e.Source = decodeTuple(value)
		case nl.CTA_STATUS:
			status = nlsock.Number[uint32](value)
		case nl.CTA_ZONE:
			e.Zone = nlsock.Number[uint16](value)
		case nl.CTA_TIMEOUT:
			e.Timeout = time.Duration(nlsock.Number[uint32](value)) * time.Second
		case nl.CTA_PROTOINFO:
			tcpState = nlsock.Number[uint8](nlsock.Find(value, nl.CTA_PROTOINFO_TCP, nl.CTA_PROTOINFO_TCP_STATE))
		}
	}
	e.DNAT, e.State = status&statusDNAT != 0, stateOf(e.Protocol, status, tcpState)
	if message.Type == messageDelete {
		e.State = flow.Closed
	}
	return e, e.Protocol == flow.TCP || e.Protocol == flow.UDP
}

func stateOf(protocol flow.Protocol, status uint32, tcpState uint8) flow.State {
	switch isTCP := protocol == flow.TCP; {
	case isTCP && tcpState > tcpTimeWait:
		return flow.Closed
	case isTCP && tcpState > tcpCloseWait:
		return flow.TimeWait
	case status&statusSeenReply == 0 || isTCP && tcpState == tcpSynSent:
		return flow.Unanswered
	case isTCP && tcpState == tcpSynReceived, !isTCP && status&statusAssured == 0:
		return flow.Opening
	case isTCP && tcpState >= tcpFinWait:
		return flow.HalfClosed
	default:
		return flow.Open
	}
}

func decodeTuple(tuple []byte) (protocol flow.Protocol, from, to netip.AddrPort) {
	var fromAddr, toAddr netip.Addr
	for kind, value := range nlsock.Attributes(nlsock.Find(tuple, nl.CTA_TUPLE_IP)) {
		switch kind {
		case nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC:
			fromAddr, _ = netip.AddrFromSlice(value)
		case nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST:
			toAddr, _ = netip.AddrFromSlice(value)
		}
	}
	for kind, value := range nlsock.Attributes(nlsock.Find(tuple, nl.CTA_TUPLE_PROTO)) {
		switch kind {
		case nl.CTA_PROTO_NUM:
			protocol = flow.Protocol(nlsock.Number[uint8](value))
		case nl.CTA_PROTO_SRC_PORT:
			from = netip.AddrPortFrom(fromAddr, nlsock.Number[uint16](value))
		case nl.CTA_PROTO_DST_PORT:
			to = netip.AddrPortFrom(toAddr, nlsock.Number[uint16](value))
		}
	}
	return protocol, from, to
}

func (e Entry) message(kind, flags uint16, attributes ...[]byte) nlsock.Message {
	header := []byte{unix.AF_INET6, unix.NFNETLINK_V0, 0, 0}
	if e.Server.Addr().Is4() {
		header[0] = unix.AF_INET
	}
	data := slices.Concat(header, nlsock.Uint16(nl.CTA_ZONE, e.Zone), slices.Concat(attributes...))
	return nlsock.Message{Type: kind, Flags: flags, Data: data}
}

func (e Entry) tuple(kind uint16, from, to netip.AddrPort) []byte {
	source, destination := uint16(nl.CTA_IP_V6_SRC), uint16(nl.CTA_IP_V6_DST)
	if from.Addr().Is4() {
		source, destination = nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	return nlsock.Nested(kind,
		nlsock.Nested(nl.CTA_TUPLE_IP,
			nlsock.Attribute(source, from.Addr().AsSlice()...), nlsock.Attribute(destination, to.Addr().AsSlice()...)),
		nlsock.Nested(nl.CTA_TUPLE_PROTO, nlsock.Attribute(nl.CTA_PROTO_NUM, byte(e.Protocol)),
			nlsock.Uint16(nl.CTA_PROTO_SRC_PORT, from.Port()), nlsock.Uint16(nl.CTA_PROTO_DST_PORT, to.Port())))
}

func nat(kind uint16, to netip.AddrPort) []byte {
	address := uint16(natIPv6)
	if to.Addr().Is4() {
		address = natIPv4
	}
	return nlsock.Nested(kind, nlsock.Attribute(address, to.Addr().AsSlice()...),
		nlsock.Nested(natPorts, nlsock.Uint16(natFirstPort, to.Port())))
}

// creation gives the plain inverse as the reply, because the kernel sets NAT up only if it changes that tuple itself.
func (e Entry) creation() nlsock.Message {
	attributes := [][]byte{
		e.tuple(nl.CTA_TUPLE_ORIG, e.Client, e.Server), e.tuple(nl.CTA_TUPLE_REPLY, e.Server, e.Client),
		nat(attributeDestinationNAT, e.Backend), nat(attributeSourceNAT, e.Source),
		nlsock.Uint32(nl.CTA_STATUS, statusConfirmed|statusSeenReply|statusAssured),
		nlsock.Uint32(nl.CTA_TIMEOUT, uint32(e.Timeout.Seconds())),
	}
	if e.Protocol == flow.TCP {
		state := byte(tcpEstablished)
		if e.State == flow.HalfClosed {
			state = tcpCloseWait
		}
		attributes = append(attributes, nlsock.Nested(nl.CTA_PROTOINFO,
			nlsock.Nested(nl.CTA_PROTOINFO_TCP, nlsock.Attribute(nl.CTA_PROTOINFO_TCP_STATE, state))))
	}
	return e.message(messageNew, unix.NLM_F_CREATE|unix.NLM_F_EXCL, attributes...)
}

func (e Entry) deletion() nlsock.Message {
	return e.message(messageDelete, 0, e.tuple(nl.CTA_TUPLE_ORIG, e.Client, e.Server))
}

// deletionByReply deletes whichever entry has this one's SNAT port.
func (e Entry) deletionByReply() nlsock.Message {
	return e.message(messageDelete, 0, e.tuple(nl.CTA_TUPLE_REPLY, e.Backend, e.Source))
}
