package agent

import (
	"context"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

const (
	// trafficPoll bounds how long a flush goes unnoticed.
	trafficPoll = 500 * time.Millisecond
	vrrpPoll    = 250 * time.Millisecond
	// unfitAfter keeps one failed sync from moving the VIPs.
	unfitAfter = 3 * time.Second
)

// steerTraffic keeps the kernel in step, and only then lets VRRP have the VIPs.
// The two loops are apart so that a slow reload never holds up a drain.
func (a *agent) steerTraffic(ctx context.Context) {
	var failingSince time.Time
	var inForce placement
	for ctx.Err() == nil {
		a.board.problem(topicConfig, a.file.Fault())
		cfg := a.file.Current()
		// Pools that are gone from the file take no address from a Service.
		if len(cfg.Pools) > 0 || len(a.services.current().Services) > 0 {
			a.services.start(ctx, &a.workers)
		}
		// A file that does not fit this node is as bad as one with a fault.
		held := vrrp.ConfiguredVIPs(a.opts.RunDir)
		placed, err := a.links.place(cfg, a.services.active(), held)
		if a.board.problem(topicNetwork, err); err == nil {
			inForce = placed
		}

		if inForce.cfg != nil {
			a.controlPlane.follow(ctx, inForce.cfg.ControlPlane)
			want := desire(inputs{placement: inForce, services: a.services.current(), planeServers: a.controlPlane.servers(), held: held})
			report := a.syncTraffic(ctx, want.traffic)
			if report.Serving {
				failingSince = time.Time{}
			} else if failingSince.IsZero() {
				failingSince = time.Now()
			}
			if report.Serving || time.Since(failingSince) >= unfitAfter {
				a.offer(want.instances(report, held))
			}
		}
		select {
		case <-ctx.Done():
		case <-a.changed:
		case <-time.After(trafficPoll):
		}
	}
}

func (a *agent) syncTraffic(ctx context.Context, want ipvs.Desired) ipvs.Report {
	if a.director == nil && len(want.Servers)+len(want.VIPs) == 0 {
		a.board.problem(topicTraffic, nil)
		return ipvs.Report{Serving: true, Filtered: true}
	}
	if a.director == nil {
		if err := a.openDirector(); err != nil {
			a.board.problem(topicTraffic, err)
			return ipvs.Report{}
		}
	}
	report, err := a.director.Sync(ctx, want)
	if ctx.Err() == nil {
		a.board.problem(topicTraffic, err)
		a.board.observedTraffic(report)
	}
	return report
}

// offer replaces whatever the VRRP loop has not picked up yet.
func (a *agent) offer(instances []vrrp.Instance) {
	select {
	case <-a.instances:
	default:
	}
	a.instances <- instances
}

func (a *agent) steerVRRP(ctx context.Context) {
	var wanted []vrrp.Instance
	var poll <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case wanted = <-a.instances:
		case <-poll:
		}
		report, err := a.keepalived.Sync(ctx, wanted)
		if ctx.Err() == nil {
			a.board.problem(topicVRRP, err)
			a.board.observedVRRP(report)
		}
		poll = time.After(vrrpPoll)
	}
}
