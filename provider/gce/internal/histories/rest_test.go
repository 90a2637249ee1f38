package histories

import (
	"slices"
	"time"
)

// rest waits for every fault to end and every retry to be due, and checks where the controller has ended.
func (h *history) rest() {
	if h.hasFailed() {
		return
	}
	var end time.Time
	h.move(func() {
		h.logf("rest")
		end = latest(time.Now().Add(driftInterval), h.faultsEnd.Add(retryTime)).Add(h.syncTime())
		for _, rec := range h.records {
			end = latest(end, h.dueAt(rec))
		}
		for _, n := range h.nodes {
			end = latest(end, n.untaintedAt.Add(retryTime))
		}
	})
	h.sleep(time.Until(end))
	h.move(func() {
		h.checkDueServices()
		h.checkLeaks()
		for _, rec := range h.records {
			rec.unguarded = false
		}
	})
	h.checkProbes()
	h.checkRestart()
	if h.oneIn(8) {
		h.mistypeNodeTag()
	}
}

func (h *history) servedRecords() []*record {
	return filter(h.records, func(rec *record) bool {
		return rec.wish().wanted && conditionOf(rec.service) != nil && conditionOf(rec.service).Reason == inSync
	})
}

// checkProbes lets one VM answer. If the probes get through the firewalls, it gets all the traffic.
func (h *history) checkProbes() {
	var healthy *node
	h.move(func() { healthy = h.goodNodes()[0] })
	h.cloud.SetProbeAnswer(func(vm string, _ int) bool { return vm == healthy.vm })
	h.sleep(probeDelay)
	h.move(func() {
		for _, rec := range h.servedRecords() {
			if !h.mustServe(healthy, rec.wish().membership(rec)) {
				continue
			}
			for flow := range rec.promises {
				if vms, _ := h.cloud.Route(flow); !slices.Equal(vms, []string{healthy.vm}) {
					h.failf("probes do not get through", "%s: %s goes to %v", rec, describeFlow(flow), vms)
				}
			}
		}
	})
	h.cloud.SetProbeAnswer(nil)
	h.sleep(probeDelay)
}

// checkRestart checks that a new controller writes nothing, even if the cluster ID is lost.
func (h *history) checkRestart() {
	var patches int
	began := time.Now()
	h.move(func() {
		patches = h.api.patches
		if h.oneIn(4) && len(h.servedRecords()) > 0 {
			h.logf("the ConfigMap with the cluster ID is lost")
			h.api.clusterID = nil
		}
	})
	h.restart(nodeTag)
	h.move(func() {
		if !h.lastWrite.Before(began) && !slices.ContainsFunc(h.records, h.triesMoveAgain) {
			h.failf("a restart wrote to the cloud", "last at %.3f", h.clock(h.lastWrite))
		}
		if h.api.patches != patches {
			h.failf("a restart patched a Service", "%d times", h.api.patches-patches)
		}
	})
}

// triesMoveAgain reports whether a Service waits for a move that the API refuses.
// Only trying shows that to a new process.
func (h *history) triesMoveAgain(rec *record) bool {
	w := rec.wish()
	return w.never() && slices.ContainsFunc(h.view.rulesOf(rec), func(r *rule) bool {
		return h.cannotMove(h.view, w, r)
	})
}

// mistypeNodeTag runs a controller whose firewalls would match no VM. The promises still hold.
func (h *history) mistypeNodeTag() {
	h.restart("acme-nodes")
	h.restart(nodeTag)
}

// restart replaces the leader at once, and lets the new one make a drift pass.
func (h *history) restart(tag string) {
	h.leader.kill()
	h.startLeader(tag)
	h.sleep(driftInterval + 10*time.Second)
}
