package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	// trafficPoll bounds how long a flush goes unnoticed.
	trafficPoll = 500 * time.Millisecond
	vrrpPoll    = 250 * time.Millisecond
	// unfitAfter keeps one failed sync from moving the VIPs.
	unfitAfter = 3 * time.Second
	// apiDelay is ample for a working API server to answer, or to show a Lease.
	apiDelay = 5 * time.Second
)

// steerTraffic keeps the kernel in step, and only then lets VRRP have the VIPs.
// The two loops are apart so that a slow reload never holds up a drain.
func (a *agent) steerTraffic(ctx context.Context, startWatches func()) {
	var inForce placement
	var failingSince time.Time
	for ctx.Err() == nil {
		held := vrrp.ConfiguredVIPs(a.opts.RunDir)
		inForce = a.configure(inForce, held, startWatches)
		if inForce.cfg != nil && !a.wouldDropServices() {
			routers, serving := a.pass(ctx, inForce, held)
			if serving {
				failingSince = time.Time{}
			} else if failingSince.IsZero() {
				failingSince = time.Now()
			}
			if serving || time.Since(failingSince) >= unfitAfter {
				a.offer(routers)
			}
		}
		select {
		case <-ctx.Done():
		case <-a.changed:
		case <-time.After(trafficPoll):
		}
	}
}

// configure returns the placement to work from. A file that does not fit this
// node is as bad as one with a fault: the last good one stays, or comes back.
func (a *agent) configure(inForce placement, held []netip.Addr, startWatches func()) placement {
	place := func(cfg *config.Config) (placement, error) {
		// Pools that are gone from the file take no address from a Service.
		if len(cfg.Pools) > 0 || len(a.services.current().Services) > 0 {
			startWatches()
		}
		return a.links.place(cfg, a.services.active(), held)
	}
	a.board.problem(topicConfig, a.file.Fault())
	placed, err := place(a.config())
	a.board.problem(topicNetwork, err)
	if err != nil && inForce.cfg == nil && a.lastGood != nil {
		placed, err = place(a.lastGood)
	}
	if err != nil {
		return inForce
	}
	if current, text := a.file.CurrentText(); placed.cfg == current && (current != a.lastGood || !a.lastGoodSaved) {
		err := a.lastGoodFile.save(text)
		a.lastGood, a.lastGoodSaved = current, err == nil
		a.board.note(topicSaving, err)
	}
	return placed
}

// wouldDropServices reports whether the node serves Services that the agent
// knows nothing of, as when their file was lost. It then waits for the API server.
func (a *agent) wouldDropServices() bool {
	if !a.services.active() || a.services.current().Known {
		return false
	}
	return slices.ContainsFunc(vrrp.EligibleInstances(a.opts.RunDir), func(name string) bool { return !strings.HasPrefix(name, kindControlPlane) })
}

// pass syncs the kernel once, and returns the routers that may follow.
func (a *agent) pass(ctx context.Context, placed placement, held []netip.Addr) (routers []router, serving bool) {
	now, view, services, own := time.Now(), a.cluster.current(), a.services.current(), a.board.instances()
	unheard := view.unheard(placed.serviceLink, now)
	a.board.problem(topicUnicast, unheard)
	a.controlPlane.follow(ctx, placed.cfg.ControlPlane)
	unconfirmed := !services.Listed || !view.nodesSettled || !view.leasesSettled
	want := desire(inputs{
		placement: placed, services: services, planeServers: a.controlPlane.servers(), held: held,
		nodeAddresses: view.nodeAddresses, unconfirmed: unconfirmed, unheard: unheard != nil,
	})
	kernel := a.syncTraffic(ctx, want.traffic)
	a.board.note(topicBackends, unansweredError(want.traffic, kernel))

	routers = want.allowedBy(kernel, held)
	// After a restart, the control plane's instances too wait to hear whether the Node
	// withdraws. But not for long, since the API server may be behind their VIPs.
	if unconfirmed && services.Known && now.Sub(a.started) < apiDelay {
		for i := range routers {
			routers[i].Unconfirmed = true
		}
	}
	cause, handoverErr := a.withdraw(view, routers, own, now)
	a.board.note(topicHandover, errors.Join(handoverErr, a.strandedFile.save(view.stranded(own, now))))
	a.board.edit(func(status *record.Director) {
		status.Withdrawing = cause
		status.WithoutBackends = namesOf(services.Services, func(s service) bool { return s.withoutBackends(kernel) })
		status.Unanswered = namesOf(services.Services, func(s service) bool { return s.unanswered(kernel) })
		status.UnicastSource, status.UnicastPeers = placed.serviceLink.Source, placed.serviceLink.Peers
	})
	return routers, kernel.Serving
}

// withdraw applies the Node's withdrawal to the routers. It returns its cause, and what keeps it from being whole.
func (a *agent) withdraw(view clusterView, routers []router, own []vrrp.Status, now time.Time) (cause string, err error) {
	w, err := withdrawalOf(view.node)
	if w.cause == "" {
		a.withdrawingSince = time.Time{}
		return "", err
	}
	a.withdrawingSince = cmp.Or(a.withdrawingSince, now)
	w.recent = now.Sub(a.withdrawingSince) < apiDelay
	switch kept := view.withdraw(w, routers, own, now); {
	case len(kept) == 0:
	case view.self.Withdrawing != "":
		err = errors.Join(err, fmt.Errorf("this node keeps %s, which no other director can serve", listOf(kept)))
	case !w.recent:
		err = errors.Join(err, fmt.Errorf("this node keeps %s: without the directors' Leases, it cannot tell who else can serve", listOf(kept)))
	}
	return w.cause, err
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
func (a *agent) offer(routers []router) {
	select {
	case <-a.routers:
	default:
	}
	a.routers <- routers
}

func (a *agent) steerVRRP(ctx context.Context) {
	var wanted []router
	var poll <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case wanted = <-a.routers:
		case <-poll:
		}
		instances := make([]vrrp.Instance, len(wanted))
		for i, r := range wanted {
			instances[i] = r.Instance
		}
		report, err := a.keepalived.Sync(ctx, instances)
		if ctx.Err() == nil {
			a.board.problem(topicVRRP, err)
			a.board.problem(topicRouterID, foreignMasters(wanted, report.Foreign))
			a.board.note(topicTakenBack, errorIf(len(report.TakenBack) > 0,
				fmt.Sprintf("this node serves %s again, because no other director did", strings.Join(report.TakenBack, ", "))))
			a.board.observedVRRP(report)
		}
		poll = time.After(vrrpPoll)
	}
}

func foreignMasters(routers []router, foreign []string) error {
	var errs []error
	for _, r := range routers {
		if slices.Contains(foreign, r.Name) {
			errs = append(errs, fmt.Errorf("router ID %d on %s has a foreign master, which does not serve %s: if another cluster or a router uses that ID, change %s",
				r.RouterID, r.Link.Name, listOf(r.VIPs), r.setting))
		}
	}
	return errors.Join(errs...)
}
