package allocator

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// A status that is overwritten maxOverwrites times within contestWindow is left alone for backOff.
// The window outlasts the back-off, so that one more overwrite starts the next.
const (
	maxOverwrites = 3
	contestWindow = 15 * time.Minute
	backOff       = 5 * time.Minute
)

// contest records that something else keeps rewriting a Service's status.
type contest struct {
	name       string
	overwrites []time.Time
	// until is zero unless the controller is backing off.
	until time.Time
}

// statusChanged counts a change that replaced the ingress list which we want with another.
func (a *allocator) statusChanged(before, after *v1.Service) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.allocations == nil {
		return
	}
	alloc := a.allocations.byService[after.UID]
	if !record.IsAssigned(before) || len(alloc.Addresses) == 0 || !alloc.ShownBy(before) || alloc.ShownBy(after) {
		return
	}
	now, c := time.Now(), a.contests[after.UID]
	c.name = alloc.name
	c.overwrites = append(slices.DeleteFunc(c.overwrites, func(at time.Time) bool {
		return now.Sub(at) > contestWindow
	}), now)
	if len(c.overwrites) >= maxOverwrites {
		c.until = now.Add(backOff)
	}
	a.contests[after.UID] = c
}

// yield makes the allocation follow a contested status, as in a takeover. It reports whether the status is contested.
func (a *allocator) yield(pc poolConfig, service *v1.Service) bool {
	until := a.contests[service.UID].until
	if until.IsZero() {
		return false
	}
	alloc, shown := a.allocations.byService[service.UID], record.Read(service).Addresses
	switch {
	case len(shown) > 0 && !slices.Equal(shown, alloc.Addresses):
		theirs := service.DeepCopy()
		theirs.Status.Conditions = nil
		a.allocations.load(pc, theirs, false)
		alloc = a.allocations.byService[service.UID]
	case alloc.Stage == record.StageDone:
		alloc.Stage = record.StageAnnouncing
	}
	alloc.contestedUntil = until
	a.allocations.put(service.UID, alloc)
	return true
}

// contestedRefusal names the last writer of the ingress list, if the API server has recorded it.
func contestedRefusal(service *v1.Service) error {
	writer := "another controller"
	for _, entry := range service.ManagedFields {
		if entry.Subresource == "status" && entry.FieldsV1 != nil &&
			strings.Contains(entry.FieldsV1.String(), `"f:ingress"`) {
			writer = fmt.Sprintf("another controller, the field manager %.60q,", entry.Manager)
		}
	}
	return loadbalancer.Refusef(loadbalancer.ReasonStatusContested, "%s keeps rewriting status.loadBalancer, so "+
		"Holdfast leaves it alone for %.0f minutes: stop that controller, or give the two different classes",
		writer, backOff.Minutes())
}
