package replication

import (
	"bytes"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

func sampleFrames() []frame {
	pin := flow.Flow{
		ID: flow.ID{
			Protocol: flow.UDP,
			Client:   netip.MustParseAddrPort("[2001:db8::7]:4000"),
			Server:   netip.MustParseAddrPort("[2001:db8::1]:53"),
		},
		Backend: netip.MustParseAddrPort("[2001:db8::4]:0"), State: flow.Open, Pin: true,
	}
	return []frame{
		{kind: frameBegin},
		{kind: frameVIPs, vips: []netip.Addr{vip(), pin.Server.Addr()}},
		{kind: frameFlows, flows: []flow.Flow{connection(1), pin}},
		{kind: frameEnd},
		{kind: frameFlows, flows: []flow.Flow{closed(connection(1))}},
		{kind: frameMark, mark: time.Hour}, {kind: frameAck, mark: time.Second}, {kind: frameResend},
	}
}

func TestFramesArriveAsTheyWereSent(t *testing.T) {
	for _, sent := range sampleFrames() {
		got, err := readFrame(bytes.NewReader(sent.appendTo(nil)))
		if err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("sent %+v, and got %+v: %v", sent, got, err)
		}
	}
	// IPv6 flows are the longest.
	long := slices.Repeat(sampleFrames()[2].flows[1:], 2*perFrame+1)
	var got []flow.Flow
	for in := bytes.NewReader(frame{kind: frameFlows, flows: long}.appendTo(nil)); in.Len() > 0; {
		part, err := readFrame(in)
		must(t, err)
		got = append(got, part.flows...)
	}
	if !slices.Equal(got, long) {
		t.Errorf("of %d flows, %d arrived", len(long), len(got))
	}
}

// Directors of different releases run side by side.
func TestTheFormatIsFixed(t *testing.T) {
	want := []byte{4, 0, 24, 4, 6, 2, 0, 198, 51, 100, 7, 0, 1, 192, 0, 2, 10, 0, 80, 10, 0, 0, 1, 31, 144, 3, 233}
	if got := (frame{kind: frameFlows, flows: []flow.Flow{connection(1)}}).appendTo(nil); !bytes.Equal(got, want) {
		t.Errorf("a flow is sent as %v", got)
	}
}

func TestBadFramesAreRefusedByCause(t *testing.T) {
	with := func(at int, value byte) []byte {
		out := frame{kind: frameFlows, flows: []flow.Flow{connection(1)}}.appendTo(nil)
		out[at] = value
		return out
	}
	for want, bad := range map[string][]byte{
		"that kind is unknown": with(0, 99), "unexpected EOF": with(2, 23), "no address has 5 bytes": with(3, 5),
		"the protocol 1": with(4, 1), "the state 0": with(5, 0), "the flags 0x2": with(6, 2),
		"it has a body": {byte(frameEnd), 0, 1, 0}, "it holds no time": {byte(frameMark), 0, 1, 0},
	} {
		if _, err := readFrame(bytes.NewReader(bad)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, want %q", bad, err, want)
		}
	}
}

// FuzzStream feeds a follower whatever a peer could send.
func FuzzStream(f *testing.F) {
	var whole []byte
	for _, sample := range sampleFrames() {
		whole = sample.appendTo(whole)
		f.Add(slices.Clone(whole))
		f.Add(sample.appendTo(nil))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		store := newFakeStore()
		copies := newReplica(store)
		for in := bytes.NewReader(stream); ; {
			start := len(stream) - in.Len()
			received, err := readFrame(in)
			if err != nil {
				break
			}
			// An empty list is not sent. Any other frame has only one encoding.
			raw := stream[start : len(stream)-in.Len()]
			if again := received.appendTo(nil); len(again) > 0 && len(received.flows)+len(received.vips) <= perFrame &&
				!bytes.Equal(again, raw) {
				t.Fatalf("%v is read as %+v, which is sent as %v", raw, received, again)
			}
			if _, err := copies.apply(received); err != nil {
				break
			}
		}
		for _, written := range store.flows {
			if written.Server != connection(1).Server || written.Backend != connection(1).Backend {
				t.Fatalf("the peer has inserted %+v", written)
			}
		}
	})
}
