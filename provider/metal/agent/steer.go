package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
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
	for ctx.Err() == nil {
		cfg := a.file.Current()
		a.board.problem(topicConfig, a.file.Fault())
		// Pools that are gone from the file take no address from a Service.
		if len(cfg.Pools) > 0 || len(a.services.current().Services) > 0 {
			a.services.start(ctx, &a.workers)
		}
		a.controlPlane.follow(ctx, cfg.ControlPlane)

		want, err := a.desire(cfg)
		if a.board.problem(topicNetwork, err); err == nil {
			serving := a.syncTraffic(ctx, want.traffic)
			if serving {
				failingSince = time.Time{}
			} else if failingSince.IsZero() {
				failingSince = time.Now()
			}
			if unfit := !serving && time.Since(failingSince) >= unfitAfter; serving || unfit {
				a.offer(want.instances(unfit))
			}
		}
		select {
		case <-ctx.Done():
		case <-a.changed:
		case <-time.After(trafficPoll):
		}
	}
}

// syncTraffic reports whether the node can serve. One virtual server's failure
// does not count: it would be the same on every director, and take all VIPs down.
func (a *agent) syncTraffic(ctx context.Context, want ipvs.Desired) bool {
	if a.director == nil && len(want.Servers) == 0 {
		a.board.problem(topicTraffic, nil)
		return true
	}
	if a.director == nil {
		if err := a.openDirector(); err != nil {
			a.board.problem(topicTraffic, err)
			return false
		}
	}
	report, err := a.director.Sync(ctx, want)
	if ctx.Err() == nil {
		a.board.problem(topicTraffic, err)
		a.board.observedTraffic(report)
	}
	return report.Serving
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

func (a *agent) desire(cfg *config.Config) (desired, error) {
	in := inputs{cfg: cfg, services: a.services.current(), planeServers: a.controlPlane.servers(), held: vrrp.ConfiguredVIPs(a.opts.RunDir)}
	var errs []error
	if in.services.Known {
		link, err := a.link(cfg.VRRP)
		in.serviceLink, errs = link, append(errs, err)
	}
	for _, instance := range cfg.ControlPlane.Instances {
		link, err := a.link(instance.Router)
		if at := slices.IndexFunc(instance.VirtualIPs, link.Owns); at >= 0 {
			err = fmt.Errorf("the control plane's VIP %s is this node's own address", instance.VirtualIPs[at])
		}
		in.planeLinks, errs = append(in.planeLinks, link), append(errs, err)
	}
	return desire(in), errors.Join(errs...)
}

func (a *agent) link(router config.Router) (vrrp.Link, error) {
	key := fmt.Sprint(router.Interface, router.UnicastSource, router.UnicastPeers)
	if link, found := a.links[key]; found {
		return link, nil
	}
	link, err := vrrp.FindLink(router.Interface, router.UnicastSource, router.UnicastPeers)
	if err == nil {
		a.links[key] = link
	}
	return link, err
}

func sameFamily(a, b netip.Addr) bool { return a.Is4() == b.Is4() }
