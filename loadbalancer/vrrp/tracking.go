package vrrp

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	inotifyPoll = time.Second
	// ignoredAfter is ample for keepalived to act on a track file.
	ignoredAfter = 3 * time.Second

	inotifyAdvice = "raise the sysctls fs.inotify.max_user_instances and max_user_watches"
)

// trackingWatch notices when keepalived cannot follow its track files. keepalived
// asks for an inotify instance at every start and reload. If it gets none, it only
// logs that, and takes every track file for healthy.
type trackingWatch struct {
	lastPoll   time.Time
	inotifyErr error
	// ignoredSince is when an instance was first seen to stay master despite a raised track file, or zero.
	ignoredSince time.Time
	// inotifyExhausted says that inotify was used up, and that keepalived has not been reloaded since.
	inotifyExhausted bool
	// lastReload keeps a keepalived that is stuck from being signalled without pause.
	lastReload time.Time
}

// check reports whether a reload would fix the tracking, and returns an error that describes the fault.
func (w *trackingWatch) check(live observed) (reload bool, err error) {
	now := time.Now()
	if now.Sub(w.lastPoll) >= inotifyPoll {
		// The limits are for each user, and keepalived runs as the same one.
		w.lastPoll, w.inotifyErr = now, tryInotify(live.dir)
	}
	ignored := slices.ContainsFunc(live.instances, func(i configured) bool { return live.master(i) && live.raised(i) })
	if !ignored {
		w.ignoredSince = time.Time{}
	} else if w.ignoredSince.IsZero() {
		w.ignoredSince = now
	}

	if w.inotifyErr != nil {
		w.inotifyExhausted = true
		return false, fmt.Errorf("inotify is used up (%w), so keepalived may ignore handovers and faults: %s",
			w.inotifyErr, inotifyAdvice)
	}
	if ignored && now.Sub(w.ignoredSince) >= ignoredAfter {
		err = errors.New(
			"keepalived keeps VIPs that it was told to give up: it is stuck, or inotify was used up when it started")
	}
	if (w.inotifyExhausted || err != nil) && now.Sub(w.lastReload) >= reloadTimeout {
		w.inotifyExhausted, w.lastReload = false, now
		return true, err
	}
	return false, err
}
