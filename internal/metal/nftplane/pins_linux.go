package nftplane

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

// portSize is the room that a port takes in a key, whose fields are aligned to four bytes.
const portSize = 4

func pinKey(id flow.ID) []byte {
	var key []byte
	for _, end := range []netip.AddrPort{id.Client, id.Server} {
		key = append(binary.BigEndian.AppendUint16(append(key, end.Addr().AsSlice()...), end.Port()), 0, 0)
	}
	return key
}

func decodePin(protocol flow.Protocol, e liveElement) flow.Flow {
	end := func(field []byte) netip.AddrPort {
		size := len(field) - portSize
		addr, _ := netip.AddrFromSlice(field[:size])
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(field[size:]))
	}
	node, _ := netip.AddrFromSlice(e.value)
	half := len(e.key) / 2
	return flow.Flow{
		ID:      flow.ID{Protocol: protocol, Client: end(e.key[:half]), Server: end(e.key[half:])},
		Backend: netip.AddrPortFrom(node, 0), State: flow.Open, Pin: true,
	}
}

// pins visits the pins of both families, each with the time since its last packet. The kernel resumes a
// listing by position, so it skips a run of pins whenever it has collected expired ones meanwhile.
func (c *client) pins(visit func(pin flow.Flow, idle time.Duration)) error {
	var errs []error
	for _, f := range families() {
		for _, protocol := range []flow.Protocol{flow.TCP, flow.UDP} {
			errs = append(errs, c.elements(f, pinMap(protocol), func(e liveElement) {
				pin := decodePin(protocol, e)
				if pin.Backend.Addr() == pin.Server.Addr() {
					return // It was made by renewing a connection that this node served before there were pins.
				}
				if protocol == flow.TCP && e.expires <= briefTimeout {
					pin.State = flow.Closed // Or it is in its handshake, which is too brief to matter.
				}
				pin.Expiring = e.expires < lifetime(pin)/2
				if protocol == flow.TCP {
					visit(pin, openTimeout-e.expires)
				} else {
					visit(pin, briefTimeout-e.expires)
				}
			}))
		}
	}
	return errors.Join(errs...)
}

// maxListings bounds the attempts at a whole list of pins.
const maxListings = 8

// addLastingPins lists the pins until a listing shows none that the earlier ones should have had.
// A pin that a snapshot lacked would be deleted on every other director.
func addLastingPins(flows map[flow.ID]flow.Flow, list func(func(flow.Flow, time.Duration)) error) error {
	start := time.Now()
	for n, skipped := 0, true; n < 2 || skipped && n < maxListings; n++ {
		skipped = false
		if err := list(func(pin flow.Flow, idle time.Duration) {
			if _, known := flows[pin.ID]; pin.Lasting() && !known {
				flows[pin.ID], skipped = pin, skipped || idle > time.Since(start)
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// journal returns the pins that were made or closed within journalTimeout.
func (c *client) journal() (map[flow.ID]flow.Flow, error) {
	recent := map[flow.ID]flow.Flow{}
	var errs []error
	read := func(f family, set string, protocol flow.Protocol, state flow.State) {
		errs = append(errs, c.elements(f, set, func(e liveElement) {
			pin := decodePin(protocol, e)
			pin.State = state
			recent[pin.ID] = pin
		}))
	}
	for _, f := range families() {
		read(f, journalMap(flow.UDP), flow.UDP, flow.Open)
		read(f, journalMap(flow.TCP), flow.TCP, flow.Open)
		read(f, setJustClosed, flow.TCP, flow.Closed)
	}
	return recent, errors.Join(errs...)
}
