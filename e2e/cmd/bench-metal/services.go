//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

const (
	connections = 200
	// maxClients keeps their addresses clear of the lab's others.
	maxClients    = 20
	pods          = 4
	pulseInterval = 10 * time.Millisecond
	answerTimeout = 10 * time.Second
)

// moves is what each move of the VIP cost.
type moves struct {
	gaps []time.Duration
	kept []float64
}

type serviceBench struct {
	*metal.Lab

	address netip.AddrPort
	clients []traffic.Dialer
	out     io.Writer
}

func measureServices(
	ctx context.Context, env metal.Environment, rounds, clients int, out io.Writer,
) (handovers, failovers moves, err error) {
	lab, err := metal.New(env, "services")
	if err != nil {
		return handovers, failovers, err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	b := &serviceBench{Lab: lab, out: out}
	err = b.start(ctx, clients)
	for round := 0; round < rounds && err == nil; round++ {
		err = b.move(ctx, "handover", &handovers,
			func(d *metal.Director) error { return d.Handover(ctx) }, func(d *metal.Director) error {
				return d.Resume(ctx)
			})
		if err == nil {
			err = b.move(ctx, "failover", &failovers, (*metal.Director).Detach, (*metal.Director).Attach)
		}
	}
	return handovers, failovers, err
}

func (b *serviceBench) start(ctx context.Context, clients int) error {
	if err := errors.Join(b.Configure(metal.ServicesConfig()), b.StartCluster(ctx)); err != nil {
		return err
	}
	_, err := b.StartController(ctx)
	if err := errors.Join(err, b.OnEach(func(d *metal.Director) error { return d.Start(ctx) })); err != nil {
		return err
	}
	for i := range clients {
		alias := netlab.Alias{Host: b.Client.Host, Address: netlab.LAN(20 + i)}
		if err := b.Client.AddAddress(netlab.Interface, netip.PrefixFrom(alias.Address, 24)); err != nil {
			return err
		}
		b.clients = append(b.clients, alias)
	}
	var endpoints []metal.Endpoint
	for range pods {
		pod, err := b.AddPod(ctx, b.Worker)
		if err != nil {
			return err
		}
		endpoints = append(endpoints, metal.Endpoint{Pod: pod})
	}
	object := controlplane.NewService("web")
	object.Spec.Ports = append(object.Spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	service, err := b.CreateService(ctx, object, endpoints...)
	if err != nil {
		return err
	}
	b.address = service.Address()
	return nil
}

// move takes the VIP from its holder under load, and records the cost.
func (b *serviceBench) move(
	ctx context.Context, name string, into *moves, takeAway, bringBack func(*metal.Director) error,
) error {
	old, err := restedHolder(ctx, b.Lab, b.address.Addr())
	if err != nil {
		return err
	}
	connGroup, err := traffic.DialGroup(ctx, traffic.ConnGroupOptions{
		From: b.clients, To: b.address, Size: connections, Interval: 2 * time.Second, Timeout: answerTimeout,
	})
	if err != nil {
		return err
	}
	defer connGroup.Close()
	sleep(ctx, 3*time.Second)

	flow, err := traffic.Dial(ctx, b.Client, "udp", b.address, answerTimeout)
	if err != nil {
		return err
	}
	defer flow.Close()
	gap, err := traffic.LongestGap(flow, pulseInterval, func() error {
		sleep(ctx, 500*time.Millisecond)
		if err := takeAway(old); err != nil {
			return err
		}
		sleep(ctx, 3*time.Second)
		_, err := b.Holder(b.address.Addr(), old)
		return err
	})
	if err != nil {
		return err
	}
	lost := connGroup.Lost()
	kept := connections - len(lost)
	fmt.Fprintf(b.out, "%s from %s: a gap of %.2f s, %d of %d connections kept; SNAT had changed the port of %d\n",
		name, old, gap.Seconds(), kept, connections, connGroup.Renumbered())
	for _, err := range lost[:min(len(lost), 5)] {
		fmt.Fprintf(b.out, "  lost: %v\n", err)
	}
	into.gaps, into.kept = append(into.gaps, gap), append(into.kept, 100*float64(kept)/connections)
	return bringBack(old)
}
