//go:build linux

package netlab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Tap records the netlink requests made on a host. It sees even a write that
// leaves things as they were, which no comparison of states can.
type Tap struct {
	host   *Host
	link   netlink.Link
	socket int
	ipvs   uint16
}

// Writes counts the requests that change something.
type Writes struct {
	IPVS, Nftables, Conntrack, Addresses int
}

// Tap starts recording. Close the tap when done.
func (h *Host) Tap() (*Tap, error) {
	t := &Tap{
		host:   h,
		socket: -1,
		link:   &netlink.GenericLink{LinkAttrs: netlink.LinkAttrs{Name: "tap", Flags: net.FlagUp}, LinkType: "nlmon"},
	}
	if err := h.links.LinkAdd(t.link); err != nil {
		return nil, fmt.Errorf("%s: add a netlink monitor: %w", h.Name, err)
	}
	if err := h.Do(t.open); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: open the netlink monitor: %w", h.Name, err), t.Close())
	}
	return t, nil
}

func (t *Tap) open() error {
	family, err := netlink.GenlFamilyGet("IPVS")
	if err != nil {
		return err
	}
	t.ipvs = family.ID
	t.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// The kernel holds the record until Writes reads it.
	if err := unix.SetsockoptInt(t.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 128<<20); err != nil {
		return err
	}
	return unix.Bind(t.socket, &unix.SockaddrLinklayer{
		Protocol: swapBytes(unix.ETH_P_ALL), Ifindex: t.link.Attrs().Index,
	})
}

// Writes returns the writes since the last call.
func (t *Tap) Writes() (Writes, error) {
	var writes Writes
	packet := make([]byte, 1<<20)
	for {
		size, from, err := unix.Recvfrom(t.socket, packet, 0)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if err != nil {
			return Writes{}, fmt.Errorf("read the netlink monitor: %w", err)
		}
		link, ok := from.(*unix.SockaddrLinklayer)
		if !ok {
			continue
		}
		for _, message := range splitMessages(packet[:size]) {
			t.count(&writes, swapBytes(link.Protocol), message)
		}
	}
	stats, err := unix.GetsockoptTpacketStats(t.socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err == nil && stats.Drops > 0 {
		err = fmt.Errorf("the netlink monitor missed %d messages", stats.Drops)
	}
	return writes, err
}

// splitMessages ignores whatever follows the last whole message, as the kernel does.
func splitMessages(packet []byte) []syscall.NetlinkMessage {
	var messages []syscall.NetlinkMessage
	for len(packet) >= unix.NLMSG_HDRLEN {
		size := int(binary.NativeEndian.Uint32(packet))
		if size < unix.NLMSG_HDRLEN || size > len(packet) {
			break
		}
		header := syscall.NlMsghdr{
			Type: binary.NativeEndian.Uint16(packet[4:]), Flags: binary.NativeEndian.Uint16(packet[6:]),
		}
		messages = append(messages, syscall.NetlinkMessage{Header: header, Data: packet[unix.NLMSG_HDRLEN:size]})
		packet = packet[min(len(packet), (size+3)&^3):]
	}
	return messages
}

func (t *Tap) count(writes *Writes, family uint16, message syscall.NetlinkMessage) {
	// The IPVS_CMD_GET_ commands of linux/ip_vs.h.
	const getService, getDestination, getDaemon, getConfig, getInfo = 4, 8, 11, 13, 15
	switch kind := message.Header.Type; {
	case message.Header.Flags&unix.NLM_F_REQUEST == 0:
	case family == unix.NETLINK_ROUTE && (kind == unix.RTM_NEWADDR || kind == unix.RTM_DELADDR):
		writes.Addresses++
	case family == unix.NETLINK_NETFILTER && kind == unix.NFNL_MSG_BATCH_END:
		writes.Nftables++
	case family == unix.NETLINK_NETFILTER && kind>>8 == unix.NFNL_SUBSYS_CTNETLINK && kind&0xff != nl.IPCTNL_MSG_CT_GET:
		writes.Conntrack++
	case family == unix.NETLINK_GENERIC && kind == t.ipvs:
		switch message.Data[0] {
		case getService, getDestination, getDaemon, getConfig, getInfo:
		default:
			writes.IPVS++
		}
	}
}

// Close stops recording.
func (t *Tap) Close() error {
	return errors.Join(unix.Close(t.socket), t.host.links.LinkDel(t.link))
}

// swapBytes converts between the host's and the network's byte order.
func swapBytes(n uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n))
}
