//go:build linux

package metal_test

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// draining removes one pod in the middle of a request, and another during a
// half-closed download, which IPVS counts as inactive.
func (c *cluster) draining(t *testing.T) {
	master := []*metal.Director{c.master(t)}
	slow, downloading := c.pod(t, c.Worker), c.pod(t, c.Worker)
	service := c.serve(t, nil, slow)
	request := c.connect(t, netlab.TCP, service)
	must(t, request.Send(traffic.Slow))

	c.setEndpoints(t, service, downloading)
	awaitDestinations(t, master, netlab.TCP, service.Address(), weights{
		slow.Address(): false, downloading.Address(): true,
	})
	download := c.connect(t, netlab.TCP, service)
	must(t, download.Send(traffic.Download))
	must(t, download.CloseWrite())
	eventually(t, func() error {
		all, err := master[0].Destinations(bounded(t), netlab.TCP, service.Address())
		got := all[downloading.Address()]
		if err == nil && (got.Active != 0 || got.Inactive != 1 || slow.Waiting() != 1) {
			return fmt.Errorf("the download counts as %+v, and %d requests wait", got, slow.Waiting())
		}
		return err
	})

	must(t,
		service.SetEndpoints(bounded(t), metal.Endpoint{Pod: c.first},
			metal.Endpoint{Pod: downloading, Terminating: true}))
	draining := weights{slow.Address(): false, downloading.Address(): false, c.first.Address(): true}
	awaitDestinations(t, master, netlab.TCP, service.Address(), draining)
	c.requireOnly(t, service, c.first)

	// The drains are finished by an agent that did not begin them.
	master[0].Agent.Kill()
	must(t, master[0].StartAgent(t.Context()))
	awaitReady(t, master...)
	throughout(t, silence, hasDestinations(t, master, netlab.TCP, service.Address(), draining))

	for pod, conn := range map[*metal.Pod]*traffic.Conn{slow: request, downloading: download} {
		pod.Release()
		answer, err := conn.Receive(waitTimeout)
		must(t, err)
		if answer.Server != pod.Name {
			t.Errorf("%s answered in place of %s", answer.Server, pod.Name)
		}
		must(t, conn.Close())
	}
	awaitDestinations(t, master, netlab.TCP, service.Address(), serving(c.first))
}

func (c *cluster) flappingPod(t *testing.T) {
	master := []*metal.Director{c.master(t)}
	service := c.serve(t, nil, c.first)
	conn := c.connect(t, netlab.TCP, service)
	for _, ready := range []bool{false, true, false, true, false} {
		if ready {
			c.setEndpoints(t, service, c.first, c.second)
		} else {
			c.setEndpoints(t, service, c.second)
		}
		awaitDestinations(t, master, netlab.TCP, service.Address(), weights{
			c.first.Address(): ready, c.second.Address(): true,
		})
		_, err := conn.Ask(waitTimeout)
		must(t, err)
	}
	c.requireOnly(t, service, c.second)
	must(t, conn.Close())
	awaitDestinations(t, master, netlab.TCP, service.Address(), serving(c.second))

	// A terminating pod is better than none.
	must(t, service.SetEndpoints(bounded(t), metal.Endpoint{Pod: c.first, Terminating: true}))
	eventually(t, func() error {
		if answer := c.answer(t, c.Client, netlab.TCP, service.Address()); answer.Server != c.first.Name {
			return fmt.Errorf("%s answers, not the terminating pod", answer.Server)
		}
		return nil
	})
}

// udp keeps a flow busy, so that only the deadline can end its drain.
func (c *cluster) udp(t *testing.T) {
	master := []*metal.Director{c.master(t)}
	service := c.create(t, func(spec *v1.ServiceSpec) {
		spec.Ports = []v1.ServicePort{controlplane.Port(v1.ProtocolUDP, 53)}
	}, c.first)
	c.answer(t, c.Client, netlab.UDP, service.Address())
	flow := c.connect(t, netlab.UDP, service)

	c.setEndpoints(t, service, c.second)
	awaitDestinations(t, master, netlab.UDP, service.Address(), weights{
		c.first.Address(): false, c.second.Address(): true,
	})
	eventually(t, func() error {
		answer, err := flow.Ask(silence)
		if err == nil && answer.Server != c.second.Name {
			return fmt.Errorf("the flow is still answered by %s", answer.Server)
		}
		return err
	})
	awaitDestinations(t, master, netlab.UDP, service.Address(), serving(c.second))
}

func (c *cluster) tcpDeadline(t *testing.T) {
	c.reconfigure(t, func(config *metal.Config) { config.Traffic.TCPDrainTimeout = "1s" })
	service := c.serve(t, nil, c.first)
	conn := c.connect(t, netlab.TCP, service)
	c.setEndpoints(t, service, c.second)
	awaitDestinations(t, []*metal.Director{c.master(t)}, netlab.TCP, service.Address(), serving(c.second))
	if _, err := conn.Ask(waitTimeout); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a connection past the deadline gives %v, want a reset", err)
	}
}

// deletedDestination does what the agent must not do, to show that a connection group would notice.
func (c *cluster) deletedDestination(t *testing.T) {
	master := c.master(t)
	service := c.serve(t, nil, c.first)
	const size = 10
	connGroup, err := traffic.DialGroup(context.WithoutCancel(t.Context()), traffic.ConnGroupOptions{
		From:     []traffic.Dialer{c.Client},
		To:       service.Address(),
		Size:     size,
		Interval: time.Second,
		Timeout:  3 * silence,
	})
	must(t, err)
	defer connGroup.Close()

	must(t, master.Agent.Signal(syscall.SIGSTOP))
	defer func() { must(t, master.Agent.Signal(syscall.SIGCONT)) }()
	if c.Plane == metal.IPVS {
		run(t, master.Host, fmt.Sprintf("ipvsadm -d -t %s -r %s", service.Address(), c.first.Address()))
	} else {
		run(t, master.Host, "nft flush chain ip "+metal.Table+" "+netlab.Chain(netlab.TCP, service.Address()))
		run(t, master.Host, "conntrack --delete --orig-dst "+service.VIP().String())
	}
	if lost := connGroup.Lost(); len(lost) != size {
		t.Errorf("the connection group reports %d connections lost, want all %d", len(lost), size)
	}
}
