package fake_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func (h *harness) drainFor(seconds int64, affinity string) {
	h.t.Helper()
	h.do(h.patchModern(&compute.BackendService{
		ConnectionDraining: &compute.ConnectionDraining{DrainingTimeoutSec: seconds}, SessionAffinity: affinity,
	}))
}

func TestADetachedEndpointDrains(t *testing.T) {
	inBothSchemes(t, func(t *testing.T, scheme string) {
		inBubble(t, fake.Options{OperationLatency: time.Second}, func(h *harness) {
			flow := h.modern(scheme)
			h.drainFor(30, "NONE")
			conn := h.connectToA(flow)

			op := get(h, h.detach("a"))
			synctest.Wait()
			h.reaches(flow, "b")
			h.refuse(h.attach("nodes", "a"), "400 resourceNotReady")
			h.takes(time.Second, func() { h.do(h.attach("nodes", "c")) })
			time.Sleep(28 * time.Second)
			equal(h, conn.Err(), nil)
			h.takes(time.Second, func() { h.wait(op) })
			synctest.Wait()
			h.contains(fmt.Sprint(conn.Err()), "its VM left")
			equal(h, h.attached(), []string{"b", "c"})
		})
	})
}

func TestRemovingAGroupEndsItsDraining(t *testing.T) {
	inBubble(t, fake.Options{EarlyDetach: true}, func(h *harness) {
		flow := h.modern("EXTERNAL")
		h.drainFor(30, "NONE")
		conn := h.connectToA(flow)
		h.takes(0, func() { h.do(h.detach("a")) })
		equal(h, conn.Err(), nil)
		h.do(h.patchModern(&compute.BackendService{NullFields: []string{"Backends"}}))
		h.contains(fmt.Sprint(conn.Err()), "its VM left")
	})
}

func TestOnlyTrackedUDPDrains(t *testing.T) {
	for _, test := range []struct{ scheme, affinity, want string }{
		{"EXTERNAL", "NONE", "b"},
		{"EXTERNAL", "CLIENT_IP", "a"},
		{"INTERNAL", "NONE", "a"},
	} {
		t.Run(test.scheme+" "+test.affinity, func(t *testing.T) {
			h := listen(t, fake.Options{EarlyDetach: true})
			h.modern(test.scheme)
			flow := h.modernUDP(test.scheme)
			h.drainFor(3600, test.affinity)
			simulated, socket := h.connectToA(flow), h.dialA(flow)
			h.do(h.detach("a"))
			equal(h, simulated.Err() == nil, test.want == "a")
			equal(h, []string{socket.vm(), h.dial(flow).vm()}, []string{test.want, "b"})
		})
	}
}

func TestEndpointsLagOperations(t *testing.T) {
	inBubble(t, fake.Options{TrafficDelay: time.Minute, ProbeDelay: 2 * time.Minute}, func(h *harness) {
		flow := h.modern("EXTERNAL")
		h.drops(flow, "no forwarding rule")
		time.Sleep(2 * time.Minute)
		h.do(h.attach("nodes", "c"), h.detach("a"))
		h.reaches(flow, "a", "b")
		time.Sleep(time.Minute)
		h.reaches(flow, "b")
		time.Sleep(time.Minute)
		h.reaches(flow, "b", "c")
	})
}
