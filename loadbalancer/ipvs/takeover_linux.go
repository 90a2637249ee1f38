package ipvs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h. The conntrack library cannot ask for NAT.
const (
	attributeSourceNAT = 6

	natIPv4  = 1
	natPorts = 3
	natIPv6  = 4

	natFirstPort = 1
)

func (*linuxKernel) connectionTable() (io.ReadCloser, error) { return os.Open("/proc/net/ip_vs_conn") }

func (*linuxKernel) track(ctx context.Context, connections []connection) error {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return fmt.Errorf("connect to conntrack: %w", err)
	}
	defer socket.Close()
	for _, c := range connections {
		message, err := c.conntrackEntry()
		err = errors.Join(err, ctx.Err())
		if err == nil {
			_, err = socket.Execute(message)
		}
		// The entry already exists if the client has sent a packet meanwhile.
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("track the connection from %s to %s: %w", c.client, c.server, err)
		}
	}
	return nil
}

// conntrackEntry returns the request for the entry that IPVS and our
// SNAT rule would create for the client's packet.
func (c connection) conntrackEntry() (netlink.Message, error) {
	family := byte(unix.AF_INET)
	source := uint16(nl.CTA_IP_V4_SRC)
	destination := uint16(nl.CTA_IP_V4_DST)
	nat := uint16(natIPv4)
	if c.server.Addr().Is6() {
		family, source, destination, nat = unix.AF_INET6, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST, natIPv6
	}
	entry := netlink.NewAttributeEncoder()
	entry.ByteOrder = binary.BigEndian
	tuple := func(kind uint16, from, to netip.AddrPort) {
		nest(entry, kind, func(tuple *netlink.AttributeEncoder) {
			nest(tuple, nl.CTA_TUPLE_IP, func(ip *netlink.AttributeEncoder) {
				ip.Bytes(source, from.Addr().AsSlice())
				ip.Bytes(destination, to.Addr().AsSlice())
			})
			nest(tuple, nl.CTA_TUPLE_PROTO, func(protocol *netlink.AttributeEncoder) {
				protocol.Uint8(nl.CTA_PROTO_NUM, unix.IPPROTO_TCP)
				protocol.Uint16(nl.CTA_PROTO_SRC_PORT, from.Port())
				protocol.Uint16(nl.CTA_PROTO_DST_PORT, to.Port())
			})
		})
	}
	tuple(nl.CTA_TUPLE_ORIG, c.client, c.server)
	tuple(nl.CTA_TUPLE_REPLY, c.backend, c.client)
	nest(entry, attributeSourceNAT, func(to *netlink.AttributeEncoder) {
		to.Bytes(nat, c.translated().Addr().AsSlice())
		nest(to, natPorts, func(ports *netlink.AttributeEncoder) { ports.Uint16(natFirstPort, c.translated().Port()) })
	})
	nest(entry, nl.CTA_PROTOINFO, func(info *netlink.AttributeEncoder) {
		nest(info, nl.CTA_PROTOINFO_TCP, func(tcp *netlink.AttributeEncoder) {
			tcp.Uint8(nl.CTA_PROTOINFO_TCP_STATE, nl.TCP_CONNTRACK_ESTABLISHED)
		})
	})
	entry.Uint16(nl.CTA_ZONE, holderZone)
	entry.Uint32(nl.CTA_TIMEOUT, uint32(c.expires.Seconds())+1)

	attributes, err := entry.Encode()
	return netlink.Message{
		Header: netlink.Header{
			Type:  unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_NEW,
			Flags: netlink.Request | netlink.Acknowledge | netlink.Create | netlink.Excl,
		},
		Data: append([]byte{family, unix.NFNETLINK_V0, 0, 0}, attributes...),
	}, err
}

func nest(outer *netlink.AttributeEncoder, kind uint16, fill func(*netlink.AttributeEncoder)) {
	outer.Nested(kind, func(inner *netlink.AttributeEncoder) error {
		fill(inner)
		return nil
	})
}
