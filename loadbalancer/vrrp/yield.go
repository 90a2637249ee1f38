package vrrp

import (
	"cmp"
	"slices"
	"time"
)

const yieldPoll = 500 * time.Millisecond

// yieldWatch checks that someone serves the VIPs of the instances that yield. A
// director that the caller counted on may have died since it last reported.
type yieldWatch struct {
	lastPoll time.Time
	// answered says when each instance's VIPs were last known to be served.
	answered map[string]time.Time
	// takenBack holds the instances that took their VIPs back. They keep them until Yielding is cleared.
	takenBack map[string]bool
}

// resolve returns the instances with Yielding turned into Unfit, and the names of those taken back.
func (w *yieldWatch) resolve(wanted []Instance, live observed) (resolved []Instance, takenBack []string) {
	now := time.Now()
	poll := now.Sub(w.lastPoll) >= yieldPoll
	answered, stayIn := map[string]time.Time{}, map[string]bool{}
	resolved = slices.Clone(wanted)
	for n, i := range resolved {
		if !i.Yielding || i.Unfit {
			continue
		}
		answered[i.Name] = cmp.Or(w.answered[i.Name], now)
		if poll && !w.takenBack[i.Name] {
			if isServed(i, live) {
				answered[i.Name] = now
			}
			// Wait longer than a failover between the other directors takes.
			stayIn[i.Name] = now.Sub(answered[i.Name]) > 2*yieldPoll+4*i.AdvertInterval
		}
		stayIn[i.Name] = stayIn[i.Name] || w.takenBack[i.Name]
		if stayIn[i.Name] {
			takenBack = append(takenBack, i.Name)
		}
		resolved[n].Unfit = !stayIn[i.Name]
	}
	if poll {
		w.lastPoll = now
	}
	w.answered, w.takenBack = answered, stayIn
	return resolved, takenBack
}

// isServed reports whether another host answered the neighbour probes
// that the previous call started. If it cannot tell, it returns true.
func isServed(wanted Instance, live observed) bool {
	at := slices.IndexFunc(live.instances, func(i configured) bool { return i.name == wanted.Name })
	if at < 0 || len(live.instances[at].vips) == 0 || live.master(live.instances[at]) {
		return true
	}
	i := live.instances[at]
	if i.routed() {
		return wanted.ServedElsewhere
	}
	answered, err := anyAnswers(i.link, i.sample())
	return resetNeighbours(i) != nil || answered || err != nil
}

// resetNeighbours drops cached neighbour entries, so that the next anyAnswers sees only new answers.
func resetNeighbours(i configured) error {
	if err := forgetNeighbours(i.link, i.sample()); err != nil {
		return err
	}
	_, err := anyAnswers(i.link, i.sample())
	return err
}
