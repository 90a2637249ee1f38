package nftplane

import (
	"net/netip"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

func TestPinsAreListedUntilNoneWasSkipped(t *testing.T) {
	// Each listing skips a run of ten pins. The first three runs overlap.
	runs, listings := []uint16{0, 3, 6, 50, 70, 90}, 0
	flows, node := map[flow.ID]flow.Flow{}, netip.MustParseAddrPort("192.0.2.4:0")
	err := addLastingPins(flows, func(visit func(flow.Flow, time.Duration)) error {
		for port := range uint16(100) {
			if port < runs[listings] || port >= runs[listings]+10 {
				visit(flowTo(server(1), node, port, flow.Open), time.Hour)
			}
		}
		// A pin that has just been made is no sign of a skip.
		visit(flowTo(server(1), node, 1000+runs[listings], flow.Open), 0)
		listings++
		return nil
	})
	if err != nil || listings != 5 || len(flows) != 100+listings {
		t.Errorf("%d listings found %d pins: %v", listings, len(flows), err)
	}
}

func TestACopiedPinIsNoLongerClosing(t *testing.T) {
	pin := flow.Flow{
		ID:      flow.ID{Protocol: flow.TCP, Client: pod(1), Server: pod(2)},
		Backend: pod(3), State: flow.Open, Pin: true,
	}
	for _, held := range []bool{false, true} {
		w := writes{elements: edits{}}
		w.add(pin, map[netip.Addr]bool{pin.Server.Addr(): held})
		reopened := false
		for id, byKey := range w.elements {
			for _, change := range byKey {
				reopened = reopened || id.name == setClosing && change.intent == remove
			}
		}
		// The holder sees the packets, and so knows better than a peer.
		if reopened == held {
			t.Errorf("with the VIP held: %t, the pin left the set of closing flows: %t", held, reopened)
		}
	}
}
