//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
)

const (
	requestInterval = 200 * time.Millisecond
	requestTimeout  = 3 * time.Second
	requestsPerCut  = 25
)

func measureControlPlane(
	ctx context.Context, env metal.Environment, rounds int, out io.Writer,
) (recoveries []time.Duration, err error) {
	lab, err := metal.New(env, "control-plane")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	if err := startControlPlane(ctx, lab); err != nil {
		return nil, err
	}
	for range rounds {
		old, err := restedHolder(ctx, lab, metal.ControlPlaneAddress().Addr())
		if err != nil {
			return nil, err
		}
		if err := old.Detach(); err != nil {
			return nil, err
		}
		recovery, err := timeRecovery(ctx, lab)
		if err := errors.Join(err, old.Attach()); err != nil {
			return nil, err
		}
		fmt.Fprintf(out, "control plane without %s: requests succeed after %.2f s\n", old, recovery.Seconds())
		recoveries = append(recoveries, recovery)
		if err := awaitBothServers(ctx, lab); err != nil {
			return nil, err
		}
	}
	return recoveries, nil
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
	return await(ctx, func() error {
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
		sleep(ctx, requestInterval)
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
