package histories

import (
	"slices"
	"time"
)

// disturbances are what may delay the controller, or keep news from it.
type disturbances struct {
	// calmAt is when nothing that concerns every Service can hold one up any more.
	calmAt time.Time
	// faultsEnd is when the last fault of any kind ends.
	faultsEnd time.Time
	// leaderAt is when the current leader has started, or the next will.
	leaderAt time.Time
	// zonesBack is when each zone's outage ends.
	zonesBack    map[string]time.Time
	lags         []lag
	nodesChanged time.Time
	draining     time.Duration
	everTampered bool
}

// A lag delays the changes that are made in a period on their way to the caches.
type lag struct {
	from, until time.Time
	delay       time.Duration
}

// lagAt returns how long a change made at t takes to arrive.
func (d *disturbances) lagAt(t time.Time) time.Duration {
	var longest time.Duration
	for _, l := range d.lags {
		if !t.Before(l.from) && t.Before(l.until) {
			longest = max(longest, l.delay)
		}
	}
	return longest
}

// cachedAt returns the oldest moment that a cache can show at t.
func (d *disturbances) cachedAt(t time.Time) time.Time {
	var longest time.Duration
	for _, l := range d.lags {
		if !t.Before(l.from) && !t.After(l.until.Add(l.delay)) {
			longest = max(longest, l.delay)
		}
	}
	return t.Add(-longest)
}

func (h *history) noLeaderFor(gap time.Duration) {
	h.leaderAt = time.Now().Add(gap)
	h.calmAt = latest(h.calmAt, h.leaderAt)
	for _, rec := range h.records {
		rec.mayBeOrphan = rec.mayBeOrphan || rec.unguarded
	}
}

// syncTime bounds the longest edit. That is one of affinity, which waits twice for health checks.
func (h *history) syncTime() time.Duration { return time.Minute + h.operations(20) + 2*h.draining }

// interruptionTime bounds the replacement of a Service's rules.
func (h *history) interruptionTime() time.Duration {
	return 5*time.Second + h.operations(10) + h.draining
}

// calmSince returns when the last thing that may hold a Service up ended, or will end.
func (h *history) calmSince(rec *record) time.Time {
	since := latest(h.calmAt, rec.calmAt, rec.wish().since)
	for _, other := range h.records {
		sharesIP := slices.ContainsFunc(other.ips, func(ip string) bool { return slices.Contains(rec.ips, ip) })
		if other != rec && (sharesIP || other.name == rec.name) {
			// It may wait for the other, and see only in a drift pass that the way is free.
			since = latest(since, latest(other.calmAt, other.wish().since).Add(driftInterval))
		}
	}
	return since
}

// dueAt returns when a Service must be as it asks, or be refused.
func (h *history) dueAt(rec *record) time.Time {
	return latest(h.calmSince(rec), h.nodesChanged).Add(h.syncTime())
}

// isUnreadable reports whether the controller may not know a zone's state yet.
func (h *history) isUnreadable(zone string) bool {
	back, broke := h.zonesBack[zone]
	return broke && time.Now().Before(back.Add(retryTime+h.syncTime()))
}
