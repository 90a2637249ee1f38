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

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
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

// runTrafficLoop syncs the kernel, and only then passes the VIPs to the VRRP loop.
// The two loops are separate so that a slow keepalived reload never delays a drain.
func (a *agent) runTrafficLoop(ctx context.Context, startWatches func()) {
	var active placement
	var failingSince time.Time
	for ctx.Err() == nil {
		held := vrrp.ConfiguredVIPs(a.opts.RunDir)
		active = a.configure(active, held, startWatches)
		if active.cfg != nil && !a.wouldDropServices() {
			routers, serving := a.syncOnce(ctx, active, held)
			if serving {
				failingSince = time.Time{}
			} else if failingSince.IsZero() {
				failingSince = time.Now()
			}
			if serving || time.Since(failingSince) >= unfitAfter {
				a.sendRouters(routers)
			}
		}
		select {
		case <-ctx.Done():
		case <-a.changed:
		case <-time.After(trafficPoll):
		}
	}
}

// configure returns the placement to work from. If the file is invalid, or
// does not fit this node's interfaces, the last good configuration is used.
func (a *agent) configure(active placement, held []netip.Addr, startWatches func()) placement {
	place := func(cfg *config.Config) (placement, error) {
		// Services keep their addresses when their pool is removed, so watch them even if no pool is left.
		if len(cfg.Pools) > 0 || len(a.services.current().Services) > 0 {
			startWatches()
		}
		return a.links.place(cfg, a.services.active(), held)
	}
	a.status.setProblem(componentConfig, a.file.Fault())
	placed, err := place(a.config())
	a.status.setProblem(componentNetwork, err)
	if err != nil && active.cfg == nil && a.lastGood != nil {
		placed, err = place(a.lastGood)
	}
	if err != nil {
		return active
	}
	if current, text := a.file.CurrentText(); placed.cfg == current && (current != a.lastGood || !a.lastGoodSaved) {
		err := a.lastGoodFile.save(text)
		a.lastGood, a.lastGoodSaved = current, err == nil
		a.status.setWarning(componentSaving, err)
	}
	return placed
}

// wouldDropServices reports whether the node serves Services that the agent
// knows nothing of, as when their file was lost. It then waits for the API server.
func (a *agent) wouldDropServices() bool {
	if !a.services.active() || a.services.current().Known {
		return false
	}
	return slices.ContainsFunc(vrrp.EligibleInstances(a.opts.RunDir), func(name string) bool {
		return !strings.HasPrefix(name, kindControlPlane)
	})
}

// syncOnce syncs the kernel, and returns the routers that keepalived may now run.
func (a *agent) syncOnce(ctx context.Context, placed placement, held []netip.Addr) (routers []router, serving bool) {
	now, view, services, own := time.Now(), a.cluster.current(), a.services.current(), a.status.instances()
	missingAdverts := view.missingAdverts(placed.serviceLink, now)
	a.status.setProblem(componentUnicast, missingAdverts)
	a.controlPlane.follow(ctx, placed.cfg.ControlPlane)
	unconfirmed := !services.Listed || !view.nodesSynced || !view.leasesSynced
	a.neighbours.follow(view, placed, now)
	known := a.neighbours.known
	a.segments.follow(placed, known.Labels, held, now)
	want := a.desired.get(inputs{
		placement: placed, services: services, controlPlaneServers: a.controlPlane.servers(), held: held,
		nodeAddresses: view.nodeAddresses, findNode: a.neighbours.find,
		unconfirmed: unconfirmed, missingAdverts: missingAdverts != nil,
		findSegment: a.segments.find, marks: a.segments.marks, favoured: known.Favoured,
		takesOver: view.annotated(record.AnnotationTakeOver),
	})
	a.status.setWarning(componentSegments, a.segments.missingError())
	kernel := a.syncTraffic(ctx, placed.cfg.Traffic.DataPlane, want.traffic)
	a.status.setWarning(componentBackends, unansweredError(want.traffic, kernel))
	a.status.setWarning(componentForwarding, a.neighbours.unreachableError())
	a.replicas.follow(ctx, a.planes.Plane(dataplane.Nftables), placed, a.neighbours.peers())

	routers = want.allowedBy(kernel, held)
	// After a restart, hold back the control plane's instances too until we know whether the Node
	// is withdrawing. Wait only for apiDelay, because the API server may be behind their VIPs.
	if unconfirmed && services.Known && now.Sub(a.started) < apiDelay {
		for i := range routers {
			routers[i].Unconfirmed = true
		}
	}
	cause, handoverErr := a.withdraw(view, routers, own, now)
	a.status.setWarning(componentRebalance, a.regrouper.yield(view, routers, own, a.replicas.copiesAll, now))
	announcing := speakerInput{placement: placed, node: known.Labels, vips: want.announced}
	// The saved state stands in for the cluster, so that BIRD is watched while the API server is away.
	if services.Known && placed.serviceLink.Name != "" && (!unconfirmed || known.Labels != nil) {
		a.speaker.wanted.Store(&announcing)
	}
	unannounced := a.speaker.yield(view, announcing, routers, now)
	for i := range routers {
		// A dead master's Lease lasts for a minute, but its stream of connections ends within seconds.
		routers[i].ServedElsewhere = view.servedElsewhere(routers[i].Name, now) && a.replicas.hearsFrom(routers[i].VIPs)
	}
	vacant := a.vacancy.vacant(want.standby, now)
	handoverErr = errors.Join(handoverErr, a.replicas.delayHandover(ctx, routers, own))
	a.status.setProblem(componentCatchUp, a.replicas.keepOutUntilCaughtUp(routers))
	a.status.setWarning(componentHandover, errors.Join(handoverErr, a.strandedFile.save(view.stranded(own, now))))
	a.status.edit(func(status *record.Director) {
		status.Withdrawing, status.Favoured, status.Unannounced = cause, known.Favoured, unannounced
		status.Standby, status.Vacant, status.OffSegment = nil, nil, want.offSegment
		if kernel.Serving && kernel.Filtered {
			for _, vip := range want.standby {
				status.Standby = append(status.Standby, vip.addr)
			}
			status.Vacant = vacant
		}
		status.WithoutBackends = namesOf(services.Services, func(s service) bool { return s.withoutBackends(kernel) })
		status.Unanswered = nil
		if len(kernel.Unanswered) > 0 {
			status.Unanswered = namesOf(services.Services, func(s service) bool { return s.unanswered(kernel) })
		}
		status.DataPlane, status.LeavingPlane = a.planes.Planes()
		status.Replication = a.replicas.address()
		status.UnreachableNodes = a.neighbours.unreachableNodes(services.Services, placed.cfg.Traffic.DataPlane, kernel)
		status.UnicastSource, status.UnicastPeers = placed.serviceLink.Source, placed.serviceLink.Peers
	})
	return routers, kernel.Serving
}

// withdraw applies the Node's withdrawal to the routers. It returns the
// cause, and an error that names any VIPs that the node has to keep.
func (a *agent) withdraw(
	view clusterView, routers []router, own []vrrp.Status, now time.Time,
) (cause string, err error) {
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
		err = errors.Join(err,
			fmt.Errorf("this node keeps %s: without the directors' Leases, it cannot tell who else can serve",
				listOf(kept)))
	}
	return w.cause, err
}

func (a *agent) syncTraffic(ctx context.Context, plane dataplane.Kind, want dataplane.Desired) ipvs.Report {
	report, err := a.planes.Sync(ctx, plane, want)
	if ctx.Err() == nil {
		a.status.setProblem(componentTraffic, err)
		a.status.observedTraffic(report)
	}
	return report.Report
}

// sendRouters replaces whatever the VRRP loop has not picked up yet.
func (a *agent) sendRouters(routers []router) {
	select {
	case <-a.routers:
	default:
	}
	a.routers <- routers
}

func (a *agent) runVRRPLoop(ctx context.Context) {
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
			a.status.setProblem(componentVRRP, err)
			a.status.setProblem(componentRouterID, foreignMasters(wanted, report.Foreign))
			a.status.setWarning(componentTakenBack, errorIf(len(report.TakenBack) > 0,
				fmt.Sprintf("this node serves %s again, because no other director did",
					strings.Join(report.TakenBack, ", "))))
			a.status.observedVRRP(report)
		}
		poll = time.After(vrrpPoll)
	}
}

func foreignMasters(routers []router, foreign []string) error {
	var errs []error
	for _, r := range routers {
		if slices.Contains(foreign, r.Name) {
			errs = append(errs, fmt.Errorf("router ID %d on %s has a foreign master, which does not serve %s: "+
				"if another cluster or a router uses that ID, change %s",
				r.RouterID, r.Link.Name, listOf(r.VIPs), r.setting))
		}
	}
	return errors.Join(errs...)
}
