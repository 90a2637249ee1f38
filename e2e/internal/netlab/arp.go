//go:build linux

package netlab

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// ARP answers for addresses that its host does not have, from a packet socket, as MetalLB's speaker does.
type ARP struct {
	socket  *os.File
	own     net.HardwareAddr
	running sync.WaitGroup
}

// The offsets in an Ethernet frame that holds an ARP packet for IPv4.
const (
	arpOperation = 21
	arpSender    = 22
	arpTargetIP  = 38
	arpLength    = 42

	arpRequest, arpReply = 1, 2
)

// AnswerARP answers on the host's Interface for each address that has accepts, until Close.
func (h *Host) AnswerARP(has func(netip.Addr) bool) (*ARP, error) {
	a := &ARP{}
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))
	err := h.Do(func() error {
		device, err := net.InterfaceByName(Interface)
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		a.socket, a.own = os.NewFile(uintptr(fd), "arp"), device.HardwareAddr
		return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: device.Index})
	})
	if err != nil {
		return nil, fmt.Errorf("%s: listen for ARP: %w", h.Name, err)
	}
	a.running.Go(func() {
		frame := make([]byte, 128)
		for n, err := a.socket.Read(frame); err == nil; n, err = a.socket.Read(frame) {
			target := netip.AddrFrom4([4]byte(frame[arpTargetIP:arpLength]))
			if n >= arpLength && frame[arpOperation] == arpRequest && has(target) {
				a.send(arpReply, target, frame[arpSender:arpSender+6], frame[arpSender+6:arpSender+10])
			}
		}
	})
	return a, nil
}

// Announce sends a gratuitous ARP request.
func (a *ARP) Announce(addr netip.Addr) {
	a.send(arpRequest, addr, bytes.Repeat([]byte{0xff}, 6), addr.AsSlice())
}

func (a *ARP) send(operation byte, addr netip.Addr, toMAC, toIP []byte) {
	header := []byte{0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, operation}
	// A frame that is not sent shows as a client without an answer.
	_, _ = a.socket.Write(slices.Concat(toMAC, []byte(a.own), header, a.own, addr.AsSlice(), toMAC, toIP))
}

// Close stops the answers.
func (a *ARP) Close() {
	_ = a.socket.Close()
	a.running.Wait()
}
