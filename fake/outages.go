package fake

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

// Outage is a lasting fault. It hits the calls that match all of Zone, Resource,
// Method and Kind; an empty one matches every call.
type Outage struct {
	// Zone matches the calls on a zone's resources and operations. If Resource,
	// Method and Kind are empty and calls fail or hang, aggregated lists also
	// report the zone as unreachable. The region goes on listing it.
	Zone string
	// Resource is a [path.Match] pattern for the last segments of Call.Resource,
	// such as "web", "addresses/web" or "*web*".
	Resource string
	// Method is a [path.Match] pattern for Call.Method, such as "addresses.delete" or "*.list".
	Method string
	// Kind matches reads, writes or waits.
	Kind CallKind

	// Fault is what happens to each call. The zero value answers 503.
	Fault Fault
	// Hang, instead of Fault, holds each call until the outage ends. A call whose
	// caller gives up first has no effect.
	Hang bool
	// UnknownZone, instead of Fault, answers as for a zone that does not exist.
	UnknownZone bool

	// For is how long the outage lasts. With zero, it lasts until it is ended by hand.
	For time.Duration
}

type outage struct {
	Outage

	began time.Time
	ended chan struct{}
}

// isOver spares a call at the very end of an outage the race with its timer.
func (o *outage) isOver() bool { return o.For > 0 && time.Since(o.began) >= o.For }

// Break starts an outage, and returns a function that ends it. When it ends, the
// calls and operations that it holds up go on. A call meets at most one fault:
// that of Intercept, or else that of the oldest outage that matches.
func (c *Cloud) Break(o Outage) (end func()) {
	started := &outage{Outage: o, began: time.Now(), ended: make(chan struct{})}
	end = sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.outages = slices.DeleteFunc(c.outages, func(other *outage) bool { return other == started })
		close(started.ended)
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outages = append(c.outages, started)
	if o.For > 0 && !c.isClosed() {
		c.workers.Go(func() {
			c.sleep(o.For, started.ended)
			end()
		})
	}
	return end
}

func (o *outage) hits(call Call) bool {
	segments := strings.Split(call.Resource, "/")
	tail := segments[max(len(segments)-1-strings.Count(o.Resource, "/"), 0):]
	return (o.Zone == "" || strings.Contains(call.Resource, "/"+zonal+"/"+o.Zone+"/")) &&
		(o.Kind == "" || o.Kind == call.Kind) &&
		matchesPattern(o.Method, call.Method) && matchesPattern(o.Resource, strings.Join(tail, "/"))
}

func matchesPattern(pattern, text string) bool {
	matched, _ := path.Match(pattern, text) // A malformed pattern matches nothing.
	return matched || pattern == ""
}

func (o *outage) hidesZone() bool {
	wholeZone := o.Zone != "" && o.Resource == "" && o.Method == "" && o.Kind == ""
	return wholeZone && (o.Hang || o.UnknownZone || (o.Fault.failure() != nil && !o.Fault.InOperation))
}

// unreachableZones returns the zones that aggregated lists leave out now.
func (c *Cloud) unreachableZones() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var zones []string
	for _, o := range c.outages {
		if o.hidesZone() && !o.isOver() {
			zones = append(zones, o.Zone)
		}
	}
	return zones
}

func (c *Cloud) outageFor(call Call) *outage {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.outages, func(o *outage) bool { return o.hits(call) && !o.isOver() }); i >= 0 {
		return c.outages[i]
	}
	return nil
}

// meetOutages returns the fault of the outage that hits a call, or nil. It blocks while the call hangs.
func (c *Cloud) meetOutages(r *request) *Fault {
	for {
		o := c.outageFor(r.call)
		switch {
		case o == nil:
			return nil
		case o.UnknownZone:
			return &Fault{Status: http.StatusBadRequest, Reason: reasonInvalid, Message: errUnknownZone(o.Zone).Error()}
		case !o.Hang:
			r.faultEnded = o.ended
			return &o.Fault
		}
		select {
		case <-o.ended:
		case <-r.gone:
			return &Fault{}
		case <-c.closed:
			return &Fault{}
		}
	}
}
