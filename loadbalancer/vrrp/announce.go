package vrrp

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"
)

// When keepalived announces its addresses, by gratuitous ARP and neighbour adverts.
const (
	// repeatAfter is the pause before it repeats the announcement of a new master, or of a reload.
	repeatAfter = time.Second
	// repeatAfterClash is that pause when it has met another master. It outlasts muteFor.
	repeatAfterClash = 3 * time.Second
	refreshInterval  = time.Minute
	// muteFor covers the announcement of a reload, and its repetition.
	muteFor = 2 * time.Second
)

// muter keeps a reload from announcing addresses that the host already has. keepalived announces
// all of an instance's addresses whenever it adds one, and cannot be told not to, so an nftables
// rule diverts the extra announcements. If that rule cannot be installed, they are harmless.
type muter struct {
	table string
	// addresses are muted until the kernel forgets them, muteFor after lastReload.
	addresses  []linkAddress
	lastReload time.Time
	// lastAnnounced is when all addresses were last sure to have been announced.
	lastAnnounced time.Time
}

func (m *muter) beforeReload(ctx context.Context, held []linkAddress) {
	if !m.mayMute(time.Now()) || len(held) == 0 {
		m.unmute(ctx)
		return
	}
	if err := muteAnnouncements(ctx, m.table, held); err != nil {
		klog.FromContext(ctx).V(1).Info("This reload announces every VIP", "cause", err)
		return
	}
	m.addresses, m.lastReload = held, time.Now()
}

// mayMute lets one reload through in each refresh interval. A reload restarts
// keepalived's timer, so a steady run of them would put the refresh off for ever.
func (m *muter) mayMute(now time.Time) bool {
	refreshedItself := now.Sub(m.lastReload) >= refreshInterval
	m.lastReload = now
	overdue := !refreshedItself && now.Sub(m.lastAnnounced) >= refreshInterval
	if refreshedItself || overdue {
		m.lastAnnounced = now
	}
	return !overdue
}

// follow removes the table once its time is up, or once an address has left:
// if that comes back, it must be announced.
func (m *muter) follow(ctx context.Context, present map[linkAddress]bool) {
	if time.Since(m.lastReload) >= muteFor ||
		slices.ContainsFunc(m.addresses, func(at linkAddress) bool { return !present[at] }) {
		m.unmute(ctx)
	}
}

func (m *muter) unmute(ctx context.Context) {
	if len(m.addresses) == 0 {
		return
	}
	m.addresses = nil
	if err := unmuteAnnouncements(m.table); err != nil {
		klog.FromContext(ctx).Error(err, "Left a table whose entries expire by themselves")
	}
}
