//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/drill"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	requestInterval = 200 * time.Millisecond
	requestTimeout  = 3 * time.Second
	requestsPerCut  = 25
	maxCuts         = 5
	recoveryTarget  = 2 * time.Second
)

func (b *bench) measureControlPlane(ctx context.Context) (err error) {
	lab, err := metal.New(b.env, "control-plane")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	lab.Plane = b.plane
	if err := startControlPlane(ctx, lab); err != nil {
		return err
	}
	var recoveries []time.Duration
	for range min(b.rounds, maxCuts) {
		old, err := drill.RestedHolder(ctx, lab, metal.ControlPlaneAddress().Addr(), drill.PriorityHold)
		if err != nil {
			return err
		}
		if err := old.Detach(); err != nil {
			return err
		}
		recovery, err := timeRecovery(ctx, lab)
		if err := errors.Join(err, old.Attach(), awaitBothServers(ctx, lab)); err != nil {
			return err
		}
		fmt.Fprintf(b.out, "control plane without %s: requests succeed after %.2f s\n", old, recovery.Seconds())
		recoveries = append(recoveries, recovery)
	}
	b.results.addTimes("Recovery of the control plane", recoveries, recoveryTarget)
	return nil
}

// startControlPlane arranges the worst case: whoever holds the VIP runs an API server too.
func startControlPlane(ctx context.Context, lab *metal.Lab) error {
	first, second, third := lab.Directors[0], lab.Directors[1], lab.Directors[2]
	config := lab.ControlPlaneConfig(metal.APIAddress(first.Machine), metal.APIAddress(second.Machine))
	if err := errors.Join(lab.Configure(config), metal.WriteFile(config.ControlPlane.CAFile, lab.Authority.PEM),
		lab.StartEtcd(ctx)); err != nil {
		return err
	}
	var servers []*metal.APIServer
	for _, d := range lab.Others(third) {
		server, err := lab.StartAPIServer(ctx, d.Machine)
		if err != nil {
			return err
		}
		servers = append(servers, server)
	}
	if err := errors.Join(servers[0].AwaitReady(ctx), servers[1].AwaitReady(ctx)); err != nil {
		return err
	}
	return errors.Join(
		metal.Authorize(ctx, servers[0].Client),
		lab.WriteAgentKubeconfig(config.ControlPlane.Kubeconfig, metal.ControlPlaneAddress()),
		lab.OnEach(func(d *metal.Director) error { return d.Start(ctx) }),
		third.Handover(ctx),
		awaitBothServers(ctx, lab),
	)
}

func awaitBothServers(ctx context.Context, lab *metal.Lab) error {
	seen := map[string]bool{}
	return drill.Await(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		server, err := lab.ListAfresh(ctx, lab.Client.Host)
		if err != nil {
			return err
		}
		seen[server] = true
		if len(seen) < 2 {
			return fmt.Errorf("only %s answers", server)
		}
		return nil
	})
}

// timeRecovery starts requests on new connections, and returns the time to the
// first answer among those that were started after the last one to fail.
func timeRecovery(ctx context.Context, lab *metal.Lab) (time.Duration, error) {
	start := time.Now()
	answered, errs := make([]time.Duration, requestsPerCut), make([]error, requestsPerCut)
	var asking sync.WaitGroup
	for i := range requestsPerCut {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			_, errs[i] = lab.ListAfresh(ctx, lab.Client.Host)
			answered[i] = time.Since(start)
		})
		sleep.For(ctx, requestInterval)
	}
	asking.Wait()

	first := requestsPerCut
	for first > 0 && errs[first-1] == nil {
		first--
	}
	if first == requestsPerCut {
		return 0, fmt.Errorf("requests still fail after %s: %w", requestsPerCut*requestInterval, errs[first-1])
	}
	return slices.Min(answered[first:]), nil
}
