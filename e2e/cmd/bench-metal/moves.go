//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/drill"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
)

const (
	handoverTarget = 200 * time.Millisecond
	failoverTarget = 800 * time.Millisecond
)

// mover moves one Service's VIP under load.
type mover struct {
	*bench
	site    *drill.Site
	service *metal.Service
	load    *drill.Load
}

// move is a way to take the VIP from its holder.
type move struct {
	name                string
	takeAway, bringBack func(*metal.Director) error
	// rest is the pause before each round, and prepare what happens before that.
	rest      time.Duration
	prepare   func(round int) error
	gapTarget time.Duration
}

func (b *bench) underLoad(
	ctx context.Context, site *drill.Site, policy v1.ServiceExternalTrafficPolicy, run func(mover) error,
) error {
	service, err := site.Serve(ctx, "web", policy, site.Pods...)
	if err != nil {
		return err
	}
	load, err := site.StartLoad(ctx, service.Address(), b.shape)
	if err != nil {
		return err
	}
	defer load.Close()
	return run(mover{b, site, service, load})
}

func cutOff(name string) move {
	return move{
		name: name, takeAway: (*metal.Director).Detach, bringBack: (*metal.Director).Attach,
		rest: drill.PriorityHold, gapTarget: failoverTarget,
	}
}

func (b *bench) measureCluster(ctx context.Context) error {
	return b.onSite(ctx, "moves", metal.ServicesConfig(), func(site *drill.Site) error {
		return b.underLoad(ctx, site, v1.ServiceExternalTrafficPolicyCluster, func(m mover) error {
			err := m.repeat(ctx, move{
				name: "planned handover", rest: time.Second, gapTarget: handoverTarget,
				takeAway:  func(d *metal.Director) error { return d.Handover(ctx) },
				bringBack: func(d *metal.Director) error { return d.Resume(ctx) },
			})
			if err == nil {
				err = m.repeat(ctx, cutOff("failover"))
			}
			if err == nil && b.plane == metal.Nftables {
				err = m.rollingReboot(ctx)
			}
			return err
		})
	})
}

// measureLocal changes the nodes before each failover. Otherwise the hash alone would keep the connections.
func (b *bench) measureLocal(ctx context.Context) error {
	return b.onSite(ctx, "local", metal.ServicesConfig(), func(site *drill.Site) error {
		if err := site.StartKubeProxies(ctx, site.Worker, site.Overlaid); err != nil {
			return err
		}
		return b.underLoad(ctx, site, v1.ServiceExternalTrafficPolicyLocal, func(m mover) error {
			failover := cutOff("failover with policy Local")
			failover.prepare = func(round int) error {
				endpoints := metal.Ready(site.Pods...)
				for i := range endpoints {
					endpoints[i].Terminating = round%2 == 0 && endpoints[i].Pod.Node == site.Overlaid
				}
				return m.service.SetEndpoints(ctx, endpoints...)
			}
			return m.repeat(ctx, failover)
		})
	})
}

func (m mover) repeat(ctx context.Context, how move) error {
	var gaps []time.Duration
	var lost []int
	for round := range m.rounds {
		if how.prepare != nil {
			if err := how.prepare(round); err != nil {
				return err
			}
		}
		old, err := drill.RestedHolder(ctx, m.site.Lab, m.service.VIP(), how.rest)
		if err != nil {
			return err
		}
		cost, err := m.load.Measure(ctx, func() error { return how.takeAway(old) })
		_, holderErr := m.site.Holder(m.service.VIP(), old)
		if err := errors.Join(err, holderErr, how.bringBack(old)); err != nil {
			return err
		}
		fmt.Fprintf(m.out, "%s from %s: %s\n", how.name, old, cost)
		gaps, lost = append(gaps, cost.Gap), append(lost, len(cost.Lost))
	}
	worst := slices.Max(lost)
	m.results.add("Connections lost in a "+how.name,
		fmt.Sprintf("median %d, worst %d in %d rounds (%.1f%% kept)", percentile(lost, 50), worst, m.rounds,
			100-100*float64(worst)/float64(m.shape.Connections)), "0", worst == 0)
	m.results.addTimes("Gap in a "+how.name, gaps, how.gapTarget)
	return nil
}

// rollingReboot takes the holder last, so that its successor has only what it copied after its own reboot.
func (m mover) rollingReboot(ctx context.Context) error {
	holder, err := drill.RestedHolder(ctx, m.site.Lab, m.service.VIP(), drill.PriorityHold)
	if err != nil {
		return err
	}
	cost, err := m.load.Measure(ctx, func() error {
		for _, d := range append(m.site.Others(holder), holder) {
			if err := errors.Join(d.Handover(ctx), d.PowerOff(ctx), d.PowerOn(ctx)); err != nil {
				return err
			}
			if _, err := drill.RestedHolder(ctx, m.site.Lab, m.service.VIP(), time.Second); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(m.out, "rolling reboot: %s\n", cost)
	m.results.add("Connections lost in a rolling reboot", fmt.Sprint(len(cost.Lost)), "0", len(cost.Lost) == 0)
	return nil
}
