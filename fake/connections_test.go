package fake_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

// connectToA opens a simulated connection that a serves.
func (h *harness) connectToA(flow fake.Flow) *fake.Connection {
	h.t.Helper()
	h.cloud.SetProbeAnswer(only("a"))
	defer h.cloud.SetProbeAnswer(nil)
	conn, err := h.cloud.Connect(flow)
	if err != nil {
		h.t.Fatal(err)
	}
	equal(h, conn.VM(), "a")
	return conn
}

func TestSetTargetAndSimulatedConnections(t *testing.T) {
	for cuts, want := range map[bool]string{false: "<nil>", true: "the target of its forwarding rule changed"} {
		h := start(t, fake.Options{SetTargetCutsConnections: cuts})
		conn := h.connectToA(h.external())
		h.do(h.insertPool("next", "a"), h.setTarget("targetPools/next"), h.setTarget("targetPools/web"))
		equal(h, fmt.Sprint(conn.Err()), want)
	}
}

func TestConnectNeedsAPath(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.external()
	closed, cut := h.connectToA(flow), h.connectToA(flow)
	closed.Close()
	h.do(h.Firewalls.Delete(project, "web"))
	h.contains(fmt.Sprint(closed.Err()), "closed")
	h.contains(fmt.Sprint(cut.Err()), "no firewall admits it")
	_, err := h.cloud.Connect(flow)
	h.contains(fmt.Sprint(err), "no firewall admits it")
}

func TestRemovalLastsAsLongAsDraining(t *testing.T) {
	inBubble(t, fake.Options{OperationLatency: time.Second}, func(h *harness) {
		flow := h.internal()
		draining := &compute.ConnectionDraining{DrainingTimeoutSec: 60}
		h.do(h.patchService(&compute.BackendService{ConnectionDraining: draining}))
		conn := h.connectToA(flow)

		op := get(h, h.removeFromGroup("nodes", "a"))
		synctest.Wait()
		h.reaches(flow, "b")
		equal(h, get(h, h.InstanceGroups.Get(project, zone, "nodes")).Size, 1)
		h.refuse(h.addToGroup("nodes", "c"), "400 resourceNotReady")
		time.Sleep(59 * time.Second)
		equal(h, conn.Err(), nil)
		h.takes(time.Second, func() { equal(h, h.wait(op).Status, "DONE") })
		synctest.Wait()
		h.contains(fmt.Sprint(conn.Err()), "its VM left")
	})
}

func TestTrafficLagsOperations(t *testing.T) {
	inBubble(t, fake.Options{TrafficDelay: time.Minute}, func(h *harness) {
		flow := h.internal()
		h.drops(flow, "no forwarding rule")
		time.Sleep(time.Minute)
		conn := h.connectToA(flow)

		h.do(h.removeFromGroup("nodes", "a"))
		h.reaches(flow, "a", "b")
		equal(h, conn.Err(), nil)
		time.Sleep(time.Minute)
		synctest.Wait()
		h.reaches(flow, "b")
		h.contains(fmt.Sprint(conn.Err()), "its VM left")
	})
}

func TestRemovalsCanOvertakeTheLag(t *testing.T) {
	inBubble(t, fake.Options{TrafficDelay: time.Minute, RemovalsAtOnce: true}, func(h *harness) {
		flow := h.internal()
		time.Sleep(time.Minute)
		conn := h.connectToA(flow)
		h.do(h.removeFromGroup("nodes", "a"))
		h.reaches(flow, "b")
		h.contains(fmt.Sprint(conn.Err()), "its VM left")
	})
}
