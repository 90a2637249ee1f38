// Package agent serves VIPs on one bare-metal node: those of Services, and the
// control plane's own. It only ever steers keepalived and the kernel, which
// go on serving when it stops.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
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
	// StateDir keeps the API servers' addresses across reboots.
	StateDir string
	// SysctlDir is /proc/sys/net, or a writable mount of it.
	SysctlDir string
	// Listen is the address of /healthz, /readyz, /metrics and /status.
	Listen string
	// LeaseNamespace is where the agent publishes its status; if empty, it does not.
	LeaseNamespace string
}

// Check validates a configuration file. It needs no privileges.
func Check(path string) error {
	_, err := config.Open(path)
	return err
}

type agent struct {
	opts       Options
	file       *config.File
	board      *board
	keepalived *vrrp.Keepalived
	// director is nil while the file asks for VIPs only.
	director *ipvs.Director

	services     *serviceWatch
	controlPlane *planeWatch
	links        linkCache
	// changed wakes the traffic loop, and instances carries its results on.
	changed   chan struct{}
	instances chan []vrrp.Instance
	workers   sync.WaitGroup
}

// Run serves until ctx ends. If the node cannot be a director, it says why
// before it changes anything.
func Run(ctx context.Context, opts Options) error {
	file, err := config.Open(opts.Config)
	if err != nil {
		return err
	}
	a := &agent{
		opts: opts, file: file, board: newBoard(klog.FromContext(ctx), opts.NodeName), links: linkCache{},
		changed: make(chan struct{}, 1), instances: make(chan []vrrp.Instance, 1),
	}
	defer func() {
		if a.director != nil {
			_ = a.director.Close() // Only sockets are closed.
		}
	}()
	if err := a.preflight(); err != nil {
		return fmt.Errorf("this node cannot be a director: %w", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", opts.Listen)
	if err != nil {
		return fmt.Errorf("serve /healthz: %w", err)
	}
	defer listener.Close()
	unlock, err := lockDir(opts.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	if a.services, err = newServiceWatch(opts, a.board, a.wake); err != nil {
		return err
	}
	if a.controlPlane, err = newPlaneWatch(opts.StateDir, a.board, a.wake); err != nil {
		return err
	}

	a.workers.Go(func() { a.board.serve(ctx, listener) })
	a.workers.Go(func() { file.Watch(ctx, a.wake) })
	a.workers.Go(func() { a.steerVRRP(ctx) })
	a.steerTraffic(ctx)
	a.controlPlane.stop()
	a.workers.Wait()
	return nil
}

func (a *agent) preflight() error {
	var errs [3]error
	a.keepalived, errs[0] = vrrp.Open(a.opts.RunDir, func(step vrrp.Step) { a.board.applied(step.Kind, step.Verb, step.Interrupts, step) })
	errs[1] = checkCapabilities()
	if balances(a.file.Current()) {
		errs[2] = a.openDirector()
	}
	return errors.Join(errs[:]...)
}

// balances reports whether a file needs IPVS. A VIP alone does not.
func balances(cfg *config.Config) bool {
	return len(cfg.Pools)+len(cfg.ControlPlane.VirtualServers) > 0
}

func (a *agent) openDirector() (err error) {
	a.director, err = ipvs.Open(ipvs.Options{
		Dir: a.opts.RunDir, SysctlDir: a.opts.SysctlDir,
		OnStep: func(step ipvs.Step) { a.board.applied(step.Kind, step.Verb, step.Interrupts, step) },
	})
	return err
}

func (a *agent) wake() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// lockDir keeps a second agent from fighting over one keepalived.
func lockDir(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, fmt.Errorf("create the run folder: %w", err)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the run folder: %w", err)
	}
	if err := tryLock(folder); err != nil {
		return nil, errors.Join(fmt.Errorf("another agent uses %s: give each its own --run-dir: %w", dir, err), folder.Close())
	}
	return func() { _ = folder.Close() }, nil
}
