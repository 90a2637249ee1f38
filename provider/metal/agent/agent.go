// Package agent serves VIPs on one bare-metal node: those of Services, and the control plane's
// own. It only configures keepalived and the kernel, which go on serving when it stops.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

// Options configures an agent.
type Options struct {
	// Config is the path of the configuration file.
	Config string
	// Kubeconfig is for watching Services; if empty, the pod's account is used.
	Kubeconfig string
	NodeName   string
	// RunDir is shared with keepalived, and should not outlive a reboot.
	RunDir string
	// StateDir keeps the API servers' addresses, and the last good configuration, across reboots.
	StateDir string
	// SysctlDir is /proc/sys/net, or a writable mount of it.
	SysctlDir string
	// Listen is the address of /healthz, /readyz, /metrics and /status.
	Listen string
	// LeaseNamespace is where the agent publishes its status; if empty, it does not.
	LeaseNamespace string
	// ReplicationDir holds tls.crt, tls.key and optionally ca.crt, by which directors know each other.
	ReplicationDir string
	// ReplicationPort is where the data plane nftables serves the other directors.
	ReplicationPort uint16
	// BGPPasswordsDir has a file for each passwordKey of bgp.peers.
	BGPPasswordsDir string
	// DaemonSet is the "namespace/name" of the one that runs the agent, if any. When
	// that takes the agent off the node for good, the agent cleans up as it stops.
	DaemonSet string
}

// Check validates a configuration file. It needs no privileges.
func Check(path string) error {
	_, err := config.Open(path)
	return err
}

type agent struct {
	opts       Options
	file       *config.File
	status     *agentStatus
	keepalived *vrrp.Keepalived
	planes     *dataplane.Switch
	replicas   *replicas

	// lastGood is the configuration that was last in force, also before a reboot. It may be nil.
	lastGood      *config.Config
	lastGoodFile  stateFile[string]
	lastGoodSaved bool
	strandedFile  stateFile[[]netip.Addr]

	services     *serviceWatch
	cluster      *clusterWatch
	controlPlane *controlPlaneWatch
	links        linkCache
	desired      desiredCache
	neighbours   *neighbours
	segments     *segments
	speaker      *speaker
	regrouper    regrouper
	vacancy      vacancyWatch
	// withdrawingSince is zero while the Node gives no cause to withdraw.
	started, withdrawingSince time.Time
	// changed wakes the traffic loop. routers passes that loop's results to the VRRP loop.
	changed chan struct{}
	routers chan []router
	workers sync.WaitGroup
}

// Run serves until ctx ends. If the node cannot be a director, it says why
// before it changes anything.
func Run(ctx context.Context, opts Options) error {
	a, err := newAgent(klog.FromContext(ctx), opts)
	if err != nil {
		return err
	}
	defer a.closePlanes()
	if err := a.preflight(); err != nil {
		return fmt.Errorf("this node cannot be a director: %w", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", opts.Listen)
	if err != nil {
		return fmt.Errorf("serve /healthz: %w", err)
	}
	defer listener.Close()
	unlock, err := lockDir(ctx, opts.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	a.services = newServiceWatch(opts, a.status, a.wake)
	a.neighbours = newNeighbours(opts, a.status)
	a.controlPlane = newControlPlaneWatch(opts.StateDir, a.status, a.wake)

	// The watches outlive ctx, because their last events show whether the agent is being removed for good.
	afterwards := context.WithoutCancel(ctx)
	watchCtx, stopWatches := context.WithCancel(afterwards)
	defer stopWatches()
	startWatches := sync.OnceFunc(func() {
		a.services.start(ctx, &a.workers)
		a.workers.Go(func() { a.cluster.run(watchCtx) })
	})
	a.workers.Go(func() { a.status.serve(ctx, listener) })
	a.workers.Go(func() { a.file.Watch(ctx, a.wake) })
	a.workers.Go(func() { a.runVRRPLoop(ctx) })
	a.workers.Go(func() { a.speaker.run(ctx) })
	a.runTrafficLoop(ctx, startWatches)

	a.replicas.stop()
	leaveReason := a.cluster.leaveReason(afterwards)
	stopWatches()
	a.controlPlane.stop()
	a.workers.Wait()
	if leaveReason == "" {
		return nil
	}
	a.closePlanes()
	return a.leave(afterwards, leaveReason)
}

func newAgent(logger klog.Logger, opts Options) (*agent, error) {
	namespace, name, _ := cache.SplitMetaNamespaceKey(opts.DaemonSet)
	if opts.DaemonSet != "" && (namespace == "" || name == "") {
		return nil, fmt.Errorf("--daemon-set is %q: write NAMESPACE/NAME", opts.DaemonSet)
	}
	a := &agent{
		opts:         opts,
		file:         config.Follow(opts.Config),
		status:       newAgentStatus(logger, opts.NodeName),
		links:        linkCache{},
		started:      time.Now(),
		lastGoodFile: lastGoodFile(opts), strandedFile: strandedFile(opts.RunDir),
		changed: make(chan struct{}, 1), routers: make(chan []router, 1),
	}
	a.planes = newPlanes(opts, a.status.applied)
	a.replicas = &replicas{opts: opts, status: a.status, changed: a.wake}
	a.segments, a.speaker = newSegments(opts, a.status, a.links), newSpeaker(opts, a.status, a.wake)
	a.vacancy.probe = probeSegment
	a.cluster = &clusterWatch{opts: opts, status: a.status, changed: a.wake}
	var err error
	a.lastGood, err = loadConfig(&a.lastGoodFile)
	if a.config() == nil {
		return nil, errors.Join(a.file.Fault(), err)
	}
	a.status.lostState(err)
	return a, nil
}

// config returns the latest configuration that parsed and validated.
func (a *agent) config() *config.Config { return cmp.Or(a.file.Current(), a.lastGood) }

func (a *agent) closePlanes() {
	_ = a.planes.Close() // Only sockets are closed.
}

func (a *agent) preflight() error {
	var errs [3]error
	a.keepalived, errs[0] = vrrp.Open(a.opts.RunDir, func(step vrrp.Step) { a.status.applied(summarise(step)) })
	errs[1] = checkCapabilities()
	// A VIP alone needs no data plane.
	if cfg := a.config(); len(cfg.Pools)+len(cfg.ControlPlane.VirtualServers) > 0 {
		_, errs[2] = a.planes.Open(cfg.Traffic.DataPlane)
	}
	return errors.Join(errs[:]...)
}

func (a *agent) wake() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}
