package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/metal/replication"
	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// replicas runs replication while the node has a data plane that needs it, and keeps
// VIPs from moving ahead of their connections. Its methods are for the traffic loop alone.
type replicas struct {
	opts    Options
	status  *agentStatus
	changed func()

	// replicator is nil while replication is off. It was started for source, and for the link.
	replicator *replication.Replicator
	source     replication.Source
	link       string
	advertised netip.AddrPort
	snapshots  uint64
	// copiesAll says that replication runs, and is connected to every other director.
	copiesAll bool
	cancel    context.CancelFunc
	running   sync.WaitGroup

	// flush is nil unless a handover waits for it. yielded holds the instances that are past that.
	flush   *flushAttempt
	yielded map[string]bool
}

// flushAttempt asks the peers to acknowledge all connections, until they do.
type flushAttempt struct {
	cancel  context.CancelFunc
	done    atomic.Bool
	failure atomic.Pointer[error]
}

func (r *replicas) address() netip.AddrPort { return r.advertised }

// hearsFrom reports whether the holder of some VIPs may be alive, as far as replication can tell.
func (r *replicas) hearsFrom(vips []netip.Addr) bool {
	return r.replicator == nil || r.copiesAll || r.replicator.CaughtUp(vips)
}

// follow starts or stops replication, and names its peers. plane may be nil.
func (r *replicas) follow(ctx context.Context, plane dataplane.Plane, placed placement, peers []netip.AddrPort) {
	source, _ := plane.(replication.Source)
	if !placed.cfg.Traffic.ConnectionSync || placed.serviceLink.Name == "" {
		source = nil
	}
	if source != r.source || placed.serviceLink.Name != r.link {
		r.stop()
	}
	var err error
	if source != nil && r.replicator == nil {
		if err = r.start(ctx, source, placed.serviceLink); err != nil {
			err = fmt.Errorf("connections will not survive a failover: %w", err)
		}
	}
	r.status.setProblem(componentReplication, err)

	var status replication.Status
	if r.replicator != nil {
		r.replicator.Follow(ctx, peers)
		status = r.replicator.Status()
	}
	r.copiesAll = r.replicator != nil && status.Connected == status.Peers
	r.status.setWarning(componentCopies, status.Err)
	metrics := r.status.metrics
	metrics.lag.Set(status.Lag.Seconds())
	metrics.peers.Set(float64(status.Peers))
	metrics.connectedPeers.Set(float64(status.Connected))
	metrics.refusedFlows.Set(float64(status.Refused))
	metrics.snapshots.Add(float64(status.Snapshots - r.snapshots))
	r.snapshots = status.Snapshots
}

func (r *replicas) start(ctx context.Context, source replication.Source, link vrrp.Link) error {
	credentials := &replication.Credentials{Dir: r.opts.ReplicationDir}
	if err := credentials.Check(); err != nil {
		return fmt.Errorf("%w: provide the credentials, or set traffic.connectionSync: false", err)
	}
	addr, err := ownAddress(link)
	if err != nil {
		return err
	}
	// The port is open on every address, so that a node's own can change.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(int(r.opts.ReplicationPort)))
	if err != nil {
		return fmt.Errorf("listen on --replication-port: %w", err)
	}
	requests, err := listenForFlushes(ctx, r.opts.RunDir)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	store, err := source.OpenStore()
	if err != nil {
		return errors.Join(err, listener.Close(), requests.Close())
	}
	ctx, r.cancel = context.WithCancel(ctx)
	replicator := replication.Start(ctx, replication.Options{
		Store: store, Listener: listener, Dial: new(net.Dialer).DialContext, Credentials: credentials,
		OnCaughtUp: r.changed,
	})
	r.running.Go(func() {
		serveFlushes(ctx, requests, func(ctx context.Context) error {
			if status, _ := r.status.snapshot(); len(status.Held()) == 0 {
				return nil
			}
			return replicator.Flush(ctx)
		})
	})
	bound, _ := netip.ParseAddrPort(listener.Addr().String())
	r.replicator, r.source, r.link, r.advertised = replicator, source, link.Name, netip.AddrPortFrom(addr, bound.Port())
	return nil
}

// ownAddress returns the node's own address on a link, in the family of the adverts if it has one.
func ownAddress(link vrrp.Link) (netip.Addr, error) {
	device, err := net.InterfaceByName(link.Name)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("find interface %s: %w", link.Name, err)
	}
	own := slices.DeleteFunc(addressesOn(device), func(a netip.Addr) bool {
		return !link.Owns(a) || !a.IsGlobalUnicast()
	})
	if len(own) == 0 {
		return netip.Addr{}, fmt.Errorf("interface %s has no address for the other directors to connect to", link.Name)
	}
	return own[max(0, slices.IndexFunc(own, func(a netip.Addr) bool { return a.Is6() == link.IPv6 }))], nil
}

func (r *replicas) stop() {
	if r.replicator == nil {
		return
	}
	r.endFlush()
	r.cancel()
	r.running.Wait()
	_ = r.replicator.Close() // Only sockets are closed.
	r.replicator, r.source, r.advertised, r.snapshots = nil, nil, netip.AddrPort{}, 0
}

// keepOutUntilCaughtUp makes the instances that are out yield until this node has their connections, so that they
// take VIPs only if nobody else does. One that is in stays in: its kernel has kept the copies through a restart.
func (r *replicas) keepOutUntilCaughtUp(routers []router) error {
	if r.replicator == nil {
		return nil
	}
	var behind []string
	eligible := sync.OnceValue(func() []string { return vrrp.EligibleInstances(r.opts.RunDir) })
	for i := range routers {
		group := &routers[i]
		if group.replicated && !r.replicator.CaughtUp(group.VIPs) && !slices.Contains(eligible(), group.Name) {
			group.Yielding, behind = true, append(behind, group.Name)
		}
	}
	return errorIf(len(behind) > 0, fmt.Sprintf("this node stays out of %v until it has copied their master's "+
		"connections, unless no other director serves", behind))
}

// delayHandover keeps the instances that this node is master of from yielding until the peers have their connections.
func (r *replicas) delayHandover(ctx context.Context, routers []router, own []vrrp.Status) error {
	yielded, waiting := map[string]bool{}, false
	for i := range routers {
		group := &routers[i]
		// One that has yielded before is master only because nobody else served.
		if r.replicator != nil && group.Yielding && group.replicated && !r.yielded[group.Name] &&
			statusOf(own, group.Name).State == vrrp.Master {
			if r.flush == nil {
				r.startFlush(ctx)
			}
			group.Yielding = r.flush.done.Load()
			waiting = waiting || !group.Yielding
		}
		yielded[group.Name] = group.Yielding
	}
	r.yielded = yielded
	if !waiting {
		r.endFlush()
	} else if failure := r.flush.failure.Load(); failure != nil {
		return fmt.Errorf("this node keeps its VIPs: %w", *failure)
	}
	return nil
}

func (r *replicas) startFlush(ctx context.Context) {
	attempt, replicator := &flushAttempt{}, r.replicator
	ctx, attempt.cancel = context.WithCancel(ctx)
	r.flush = attempt
	r.running.Go(func() {
		for ok := true; ok; ok = sleep.For(ctx, flushTimeout) {
			bounded, cancel := context.WithTimeout(ctx, flushTimeout)
			err := replicator.Flush(bounded)
			cancel()
			if err == nil {
				attempt.done.Store(true)
				r.changed()
				return
			}
			attempt.failure.Store(&err)
		}
	})
}

func (r *replicas) endFlush() {
	if r.flush != nil {
		r.flush.cancel()
		r.flush = nil
	}
}
