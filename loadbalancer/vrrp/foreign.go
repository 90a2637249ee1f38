package vrrp

import (
	"net/netip"
	"time"
)

const (
	foreignPoll = time.Second
	// foreignAfter outlasts an election, and a master that is late to learn of a VIP.
	foreignAfter = 10 * time.Second
)

// foreignWatch finds the instances whose master is not one of our directors. A
// backup stays one only while something advertises its router ID. If nothing on
// the segment then answers for its VIPs, that master does not know them.
type foreignWatch struct {
	lastPoll time.Time
	// unansweredSince has an entry for each such instance.
	unansweredSince map[string]time.Time
}

func (w *foreignWatch) check(live observed, report Report) (foreign []string) {
	now := time.Now()
	if now.Sub(w.lastPoll) >= foreignPoll {
		unanswered := map[string]time.Time{}
		for n, i := range live.instances {
			if report.Instances[n].State != Backup || live.daemon.state != running || len(i.vips) == 0 || i.routed() {
				continue
			}
			// A failed probe says nothing about the master.
			if answered, err := anyAnswers(i.link, i.sample()); !answered && err == nil {
				unanswered[i.name] = now
				if since, known := w.unansweredSince[i.name]; known {
					unanswered[i.name] = since
				}
			}
		}
		w.lastPoll, w.unansweredSince = now, unanswered
	}
	for _, i := range live.instances {
		if since, known := w.unansweredSince[i.name]; known && now.Sub(since) >= foreignAfter {
			foreign = append(foreign, i.name)
		}
	}
	return foreign
}

// sample returns a few of the VIPs, which all move together. Asking for every
// one could fill the kernel's table of neighbours.
func (i configured) sample() []netip.Addr {
	const size = 3
	return i.vips[:min(len(i.vips), size)]
}
