package histories

import (
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"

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
	isIn := func(v view) bool { return slices.Contains(v.groupMembers(w.Resource), c.VM()) }
	backend := h.view.backend(rec.promises[c.flow].rule.BackendService)
	if w == nil || backend == nil || !isIn(w.before) || isIn(h.view) {
		return
	}
	if !slices.ContainsFunc(backend.Backends, func(b *compute.Backend) bool {
		return strings.HasSuffix(b.Group, w.Resource)
	}) {
		return
	}
	c.drainedAt = time.Now().Add(time.Duration(backend.ConnectionDraining.DrainingTimeoutSec) * time.Second)
	if !h.isSpare(rec, c.VM(), w) {
		h.failf("a node was drained without need", "%s: %s removed %s", rec, w, c.VM())
	}
}

// isSpare reports whether a VM has left the cluster, or lacks a pod where the members follow those.
func (h *history) isSpare(rec *record, vm string, w *write) bool {
	n := find(h.nodes, func(n *node) bool { return n.vm == vm })
	// A refused edit leaves the balancer with an earlier wish's policy.
	followedPods := slices.ContainsFunc(rec.wishes, func(w *wish) bool { return w.membership(rec).podsOf != "" })
	return !n.leftAt.IsZero() || followedPods && n.lackedPodSince(rec.name, w.cachedAt)
}

func (h *history) mayCut(rec *record, c *connection, w *write) bool {
	hasDrained := !c.drainedAt.IsZero() && !time.Now().Before(c.drainedAt)
	if hasDrained || time.Now().Before(rec.repairedBy) {
		return true
	}
	// Nothing is promised for open connections in a move between backends.
	if rec.changedBackend && (w.Method == "forwardingRules.setTarget" || w.Method == "regionBackendServices.patch") {
		return true
	}
	if w.Method == "forwardingRules.setTarget" && h.settings.cloud.SetTargetCutsConnections {
		return rec.changedAffinity || rec.tampered
	}
	if !h.isSpare(rec, c.VM(), w) {
		return false
	}
	// A member drains only if it leaves its group before the group leaves the backend service.
	backend := w.before.backend(rec.promises[c.flow].rule.BackendService)
	drains := backend != nil && backend.ConnectionDraining.DrainingTimeoutSec > 0
	return !drains || !strings.HasSuffix(backend.SelfLink, w.Resource)
}
