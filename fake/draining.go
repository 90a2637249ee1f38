package fake

import (
	"slices"
	"time"
)

// drainingTimeout is the longest among the services that share the group.
func (w *world) drainingTimeout(group ref) time.Duration {
	var seconds int64
	for _, service := range w.services.rows {
		if service.ConnectionDraining != nil && hasBackend(service, group) {
			seconds = max(seconds, service.ConnectionDraining.DrainingTimeoutSec)
		}
	}
	return time.Duration(seconds) * time.Second
}

// startDraining lets VMs that have left a group of either kind keep their connections for a while.
func (c *Cloud) startDraining(group ref, vms []ref) {
	deadline := time.Now().Add(c.live.drainingTimeout(group))
	for _, vm := range vms {
		c.draining[membership{group: group, vm: vm}] = deadline
	}
}

// isDraining looks only at the groups that the target still has: removing a group drains nothing.
func (c *Cloud) isDraining(t *target, vm ref) bool {
	now := time.Now()
	return slices.ContainsFunc(t.groups, func(group ref) bool { return c.draining[membership{group, vm}].After(now) })
}

// waitsForDraining reports whether a write's operation lasts until the VMs that it removes have drained.
func (c *Cloud) waitsForDraining(r *request) bool {
	return r.call.Method == instanceGroups+".removeInstances" || (r.verb() == verbDetach && !c.opts.EarlyDetach)
}
