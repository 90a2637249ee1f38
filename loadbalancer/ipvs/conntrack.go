package ipvs

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// syncLag is how long after a takeover synced connections can still arrive:
// the former master's kernel sends them in batches, about two seconds apart.
const syncLag = 3 * time.Second

// conntrackJob brings conntrack in line with the VIPs that this host holds. It
// runs beside the syncs, because it walks tables that can take a minute to read.
type conntrackJob struct {
	cancel context.CancelFunc
	result chan error
}

// followVIPs starts a job if one is due and none is running. It returns the
// error of the latest job that has ended.
func (d *Director) followVIPs(ctx context.Context, live observed, filtered bool) error {
	if d.job != nil {
		select {
		case d.jobErr = <-d.job.result:
			d.job = nil
		default:
			return d.jobErr
		}
	}
	held, holds := d.state.current().Held, live.holds
	if !filtered {
		// Entries in our zone are of no use before the filter sends packets there.
		holds = without(holds, without(holds, held))
	}
	record := func() error { return d.state.update(func(o *owned) { o.Held = holds }) }
	steps := planConntrack(without(held, holds), d.toTakeOver(live.now, held, holds), live.servers)
	if len(steps) == 0 {
		d.jobErr = nil
		return record()
	}

	// The job outlives this sync, and ends with Close.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	job := &conntrackJob{cancel: cancel, result: make(chan error, 1)}
	d.job = job
	go func() {
		defer cancel()
		err := steps.Apply(ctx, d.apply)
		if err == nil {
			err = record()
		}
		job.result <- err
	}()
	return d.jobErr
}

// toTakeOver returns the VIPs whose connections to take over now. Each
// VIP is returned when it arrives on this host, and again after syncLag.
func (d *Director) toTakeOver(now time.Time, held, holds []netip.Addr) []netip.Addr {
	var vips []netip.Addr
	retakeAt := map[netip.Addr]time.Time{}
	for _, vip := range holds {
		due, waiting := d.retakeAt[vip]
		switch {
		case !slices.Contains(held, vip):
			vips, retakeAt[vip] = append(vips, vip), now.Add(syncLag)
		case waiting && now.Before(due):
			retakeAt[vip] = due
		case waiting:
			vips = append(vips, vip)
		}
	}
	d.retakeAt = retakeAt
	return vips
}

func without(vips, others []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(vips), func(vip netip.Addr) bool { return slices.Contains(others, vip) })
}

func (d *Director) stopJob() {
	if d.job != nil {
		d.job.cancel()
		<-d.job.result
		d.job = nil
	}
}

// planConntrack plans the conntrack changes for VIPs that this host has lost or gained.
func planConntrack(lost, gained []netip.Addr, servers map[Key]liveServer) loadbalancer.Plan[Action] {
	var steps loadbalancer.Plan[Action]
	// Delete a lost VIP's entries, which would otherwise stay for days. If the VIP returned, SNAT would
	// avoid their ports, and a connection with a changed source port does not survive a failover.
	if len(lost) > 0 {
		steps.Add(Step{
			Verb:   loadbalancer.Delete,
			Kind:   "conntrack entries",
			Name:   fmt.Sprint(lost),
			Why:    "the VIPs have left this node",
			Action: Action{op: forgetVIPs, vips: lost},
		})
	}
	busy := map[netip.Addr]bool{}
	for key, server := range servers {
		for _, dest := range server.destinations {
			busy[key.Address.Addr()] = busy[key.Address.Addr()] || dest.connections > 0
		}
	}
	gained = slices.DeleteFunc(gained, func(vip netip.Addr) bool { return !busy[vip] })
	if len(gained) > 0 {
		steps.Add(Step{
			Verb:   loadbalancer.Create,
			Kind:   "conntrack entries",
			Name:   fmt.Sprint(gained),
			Why:    "the VIPs have come to this node",
			Action: Action{op: takeOverVIPs, vips: gained},
		})
	}
	return steps
}
