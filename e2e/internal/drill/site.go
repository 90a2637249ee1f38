//go:build linux

// Package drill moves a VIP under load in the bare-metal lab, and counts what that costs.
// The benchmark and the demo share it.
package drill

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// MaxClients keeps their addresses clear of the lab's others.
	MaxClients = 20
	// PriorityHold is how long a director that was cut off keeps its lower priority, and a little more.
	PriorityHold = 6 * time.Second

	waitTimeout = 5 * time.Minute
)

// Site is a cluster with three directors, four pods on two other nodes, and a client.
type Site struct {
	*metal.Lab

	Pods    []*metal.Pod
	Clients []traffic.Dialer
}

// Start starts a site with default settings, apart from the data plane. Close it when done.
func Start(
	ctx context.Context, env metal.Environment, name string, config metal.Config, clients int,
) (*Site, error) {
	lab, err := metal.New(env, name)
	if err != nil {
		return nil, err
	}
	lab.Plane = config.Traffic.DataPlane
	s := &Site{Lab: lab}
	if err := s.start(ctx, config, clients); err != nil {
		return nil, errors.Join(err, lab.Close())
	}
	return s, nil
}

func (s *Site) start(ctx context.Context, config metal.Config, clients int) error {
	if err := errors.Join(s.Configure(config), s.StartCluster(ctx)); err != nil {
		return err
	}
	_, err := s.StartController(ctx)
	if err := errors.Join(err, s.OnEach(func(d *metal.Director) error { return d.Start(ctx) })); err != nil {
		return err
	}
	for i := range clients {
		alias := netlab.Alias{Host: s.Client.Host, Address: netlab.LAN(20 + i)}
		if err := s.Client.AddAddress(netlab.Interface, netip.PrefixFrom(alias.Address, 24)); err != nil {
			return err
		}
		s.Clients = append(s.Clients, alias)
	}
	for _, node := range []*netlab.Machine{s.Worker, s.Worker, s.Overlaid, s.Overlaid} {
		pod, err := s.AddPod(ctx, node)
		if err != nil {
			return err
		}
		s.Pods = append(s.Pods, pod)
	}
	return nil
}

// StartKubeProxies starts kube-proxy in its nftables mode on some nodes, and waits for their rules.
func (s *Site) StartKubeProxies(ctx context.Context, nodes ...*netlab.Machine) error {
	for _, node := range nodes {
		proxy, err := s.StartKubeProxy(ctx, node, "nftables")
		if err != nil {
			return err
		}
		if err := Await(ctx, func() error {
			if !strings.Contains(proxy.Output(), `yncProxyRules complete" ipFamily="IPv4"`) {
				return errors.Join(fmt.Errorf("kube-proxy on %s has written no rules", node.Name), proxy.Ended())
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// Serve creates a Service with TCP and UDP on port 80, and waits until each pod has answered.
func (s *Site) Serve(
	ctx context.Context, name string, policy v1.ServiceExternalTrafficPolicy, pods ...*metal.Pod,
) (*metal.Service, error) {
	object := controlplane.NewService(name)
	object.Spec.ExternalTrafficPolicy = policy
	object.Spec.Ports = append(object.Spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	service, err := s.CreateService(ctx, object, metal.Ready(pods...)...)
	if err != nil {
		return nil, err
	}
	return service, s.AwaitPods(ctx, service.Address(), len(pods))
}

// AwaitPods waits until a number of pods have answered at an address.
func (s *Site) AwaitPods(ctx context.Context, address netip.AddrPort, pods int) error {
	seen := map[string]bool{}
	return Await(ctx, func() error {
		answer, err := traffic.Ask(ctx, s.Client, "tcp", address, time.Second)
		if err != nil {
			return err
		}
		seen[answer.Server] = true
		if len(seen) < pods {
			return fmt.Errorf("only %v answer at %s", seen, address)
		}
		return nil
	})
}

// RestedHolder waits until every director is ready and can take over, then for a pause, and returns the VIP's holder.
func RestedHolder(
	ctx context.Context, lab *metal.Lab, vip netip.Addr, pause time.Duration,
) (holder *metal.Director, err error) {
	if err := Await(ctx, func() error {
		return lab.OnEach(func(d *metal.Director) error { return d.Ready(ctx) })
	}); err != nil {
		return nil, err
	}
	sleep.For(ctx, pause)
	err = Await(ctx, func() error {
		holder, err = lab.Holder(vip)
		return err
	})
	return holder, err
}

// Await polls until a check passes.
func Await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	return poll.Until(ctx, check)
}
