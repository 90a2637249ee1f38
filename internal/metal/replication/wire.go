package replication

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

// protocolName is agreed on in the TLS handshake. A change of the format needs another.
const protocolName = "holdfast-replication/1"

// A frame is one byte for its kind, two for the length of its body, and the body. Numbers are big-endian.
type frameKind byte

const (
	// frameBegin starts a snapshot, and frameEnd ends it. They have no body.
	frameBegin frameKind = iota + 1
	frameEnd
	// frameVIPs lists VIPs that the snapshot covers: for each, the size of its address, and the address.
	frameVIPs
	// frameFlows lists flows of the snapshot, or outside one, changes.
	frameFlows
	// frameMark has a time on the sender's clock, in eight bytes. All changes before that time have been sent.
	frameMark
	// frameAck returns the latest mark that the follower has applied.
	frameAck
	// frameResend asks for a snapshot. It has no body.
	frameResend
)

const (
	frameHeader = 3
	// perFrame keeps the body of a list within what its length can say.
	perFrame = 1000
	// A flow has one byte each for its address size, protocol, state and flags. Then come the
	// address and port of the client, the server and the back end, and the port that SNAT chose.
	flowHeader = 4
	flagPin    = 1
)

type frame struct {
	kind  frameKind
	vips  []netip.Addr
	flows []flow.Flow
	mark  time.Duration
}

// appendTo encodes a frame, as several if its list is long.
func (f frame) appendTo(out []byte) []byte {
	put := func(body []byte) {
		out = append(binary.BigEndian.AppendUint16(append(out, byte(f.kind)), uint16(len(body)&0xffff)), body...)
	}
	switch f.kind {
	case frameVIPs:
		for vips := range slices.Chunk(f.vips, perFrame) {
			var body []byte
			for _, vip := range vips {
				body = append(append(body, sizeOf(vip)), vip.AsSlice()...)
			}
			put(body)
		}
	case frameFlows:
		for flows := range slices.Chunk(f.flows, perFrame) {
			var body []byte
			for _, one := range flows {
				body = appendFlow(body, one)
			}
			put(body)
		}
	case frameMark, frameAck:
		put(binary.BigEndian.AppendUint64(nil, uint64(max(f.mark, 0))))
	default:
		put(nil)
	}
	return out
}

func sizeOf(addr netip.Addr) byte {
	if addr.Is4() {
		return 4
	}
	return 16
}

func appendFlow(out []byte, f flow.Flow) []byte {
	var flags byte
	if f.Pin {
		flags = flagPin
	}
	if !f.Backend.Addr().IsValid() {
		f.Backend = netip.AddrPortFrom(f.Server.Addr(), 0) // A closed pin has none.
	}
	out = append(out, sizeOf(f.Server.Addr()), byte(f.Protocol), byte(f.State), flags)
	for _, end := range []netip.AddrPort{f.Client, f.Server, f.Backend} {
		out = binary.BigEndian.AppendUint16(append(out, end.Addr().AsSlice()...), end.Port())
	}
	return binary.BigEndian.AppendUint16(out, f.SourcePort)
}

// readFrame reads and checks one frame.
func readFrame(in io.Reader) (frame, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return frame{}, err
	}
	body := make([]byte, binary.BigEndian.Uint16(header[1:]))
	if _, err := io.ReadFull(in, body); err != nil {
		return frame{}, err
	}
	f := frame{kind: frameKind(header[0])}
	if err := f.parse(body); err != nil {
		return frame{}, fmt.Errorf("the peer sent a bad frame of kind %d: %w", f.kind, err)
	}
	return f, nil
}

func (f *frame) parse(body []byte) (err error) {
	switch f.kind {
	case frameBegin, frameEnd, frameResend:
		if len(body) > 0 {
			return errors.New("it has a body")
		}
	case frameMark, frameAck:
		if size, _ := binary.Decode(body, binary.BigEndian, &f.mark); size == 0 || size != len(body) || f.mark < 0 {
			return errors.New("it holds no time")
		}
	case frameVIPs:
		f.vips, err = parseList(body, parseVIP)
	case frameFlows:
		f.flows, err = parseList(body, parseFlow)
	default:
		return errors.New("that kind is unknown")
	}
	return err
}

// parseList calls parse with the address size that an item starts with, and the rest of the body.
func parseList[T any](body []byte, parse func(size int, body []byte) (T, int, error)) ([]T, error) {
	var items []T
	for len(body) > 0 {
		size := int(body[0])
		if size != 4 && size != 16 {
			return nil, fmt.Errorf("no address has %d bytes", size)
		}
		item, length, err := parse(size, body)
		if err != nil {
			return nil, err
		}
		items, body = append(items, item), body[length:]
	}
	return items, nil
}

func parseVIP(size int, body []byte) (netip.Addr, int, error) {
	if len(body) < 1+size {
		return netip.Addr{}, 0, io.ErrUnexpectedEOF
	}
	vip, _ := netip.AddrFromSlice(body[1 : 1+size])
	return vip, 1 + size, nil
}

func parseFlow(size int, body []byte) (f flow.Flow, length int, err error) {
	length = flowHeader + 3*(size+2) + 2
	if len(body) < length {
		return f, 0, io.ErrUnexpectedEOF
	}
	f.Protocol, f.State, f.Pin = flow.Protocol(body[1]), flow.State(body[2]), body[3] == flagPin
	switch {
	case f.Protocol != flow.TCP && f.Protocol != flow.UDP:
		return f, 0, fmt.Errorf("a flow has the protocol %d", f.Protocol)
	case !f.Lasting() && f.State != flow.Closed:
		return f, 0, fmt.Errorf("a flow has the state %d", f.State)
	case body[3] > flagPin:
		return f, 0, fmt.Errorf("a flow has the flags %#x", body[3])
	}
	rest := body[flowHeader:]
	for _, end := range []*netip.AddrPort{&f.Client, &f.Server, &f.Backend} {
		addr, _ := netip.AddrFromSlice(rest[:size])
		*end, rest = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(rest[size:])), rest[size+2:]
	}
	f.SourcePort = binary.BigEndian.Uint16(rest)
	return f, length, nil
}
