package histories

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/fake"
)

// A connection is open on one of a Service's promised flows.
type connection struct {
	*fake.Connection

	flow fake.Flow
	// drainedAt is when the cloud will cut it, since its VM has left its group.
	drainedAt time.Time
}

// openConnections tries to have one to each VM that gets the Service's traffic.
func (h *history) openConnections(rec *record) {
	flows := filter(slices.SortedFunc(maps.Keys(rec.promises), compareFlows), func(flow fake.Flow) bool {
		return rec.promises[flow].stoppedAt.IsZero()
	})
	for i := 0; len(flows) > 0 && i < 2*(len(h.nodes)-len(rec.connections)); i++ {
		flow := flows[i%len(flows)]
		conn, err := h.cloud.Connect(flow)
		if err != nil {
			continue
		}
		if slices.ContainsFunc(rec.connections, func(c *connection) bool { return c.VM() == conn.VM() }) {
			conn.Close()
			continue
		}
		rec.connections = append(rec.connections, &connection{Connection: conn, flow: flow})
	}
}

// checkConnections judges the cuts that leave new connections possible. The others are broken promises.
func (h *history) checkConnections(rec *record, w *write) {
	rec.connections = slices.DeleteFunc(rec.connections, func(c *connection) bool {
		if c.Err() == nil && rec.promises[c.flow] != nil {
			h.noteDraining(rec, c, w)
			return false
		}
		if w != nil && rec.promises[c.flow] != nil && h.serves(rec, c.flow) != nil && !h.mayCut(rec, c, w) {
			h.failf("an open connection was cut", "%s: %s cut the one to %s: %v", rec, w, c.VM(), c.Err())
		}
		c.Close()
		return true
	})
}

// noteDraining judges the removal of a VM whose connections get time to end.
func (h *history) noteDraining(rec *record, c *connection, w *write) {
	isVM := func(link string) bool { return path.Base(link) == c.VM() }
	isIn := func(v view) bool { return slices.ContainsFunc(v.GroupMembers[w.Resource], isVM) }
	if w == nil || rec.promises[c.flow].rule.BackendService == "" || !isIn(w.before) || isIn(h.view) {
		return
	}
	c.drainedAt = time.Now().Add(h.draining)
	if !h.hasLeft(c.VM()) {
		h.failf("a node was drained without need", "%s: %s removed %s", rec, w, c.VM())
	}
}

func (h *history) hasLeft(vm string) bool {
	return !find(h.nodes, func(n *node) bool { return n.vm == vm }).leftAt.IsZero()
}

func (h *history) mayCut(rec *record, c *connection, w *write) bool {
	hasDrained := !c.drainedAt.IsZero() && !time.Now().Before(c.drainedAt)
	if hasDrained || time.Now().Before(rec.repairedBy) {
		return true
	}
	if w.Method == "forwardingRules.setTarget" && h.settings.cloud.SetTargetCutsConnections {
		return rec.changedAffinity || rec.tampered
	}
	if !h.hasLeft(c.VM()) {
		return false
	}
	// A member drains only if it leaves its group before the group leaves the backend service.
	backend := w.before.backend(rec.promises[c.flow].rule.BackendService)
	drains := backend != nil && backend.ConnectionDraining.DrainingTimeoutSec > 0
	return !drains || !strings.HasSuffix(backend.SelfLink, w.Resource)
}
