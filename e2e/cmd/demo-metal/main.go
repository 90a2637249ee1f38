//go:build linux

// Command demo-metal pulls the plug on a director under traffic, and prints what that cost.
// Run it with make demo-metal.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/drill"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
)

const (
	clients     = 10
	connections = 1000
	rate        = 100
)

func main() {
	byHand := flag.Bool("tutorial", false, "create no Service, and open a shell")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *byHand, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, byHand bool, out io.Writer) (err error) {
	env, err := metal.FindEnvironment()
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Starting an API server, three directors, four pods and a client, in network namespaces.")
	config := metal.ServicesConfig()
	config.Traffic.DataPlane = metal.Nftables
	site, err := drill.Start(ctx, env, "demo", config, clients)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, site.Close()) }()
	if byHand {
		return tutorial(ctx, env, site)
	}
	service, err := site.Serve(ctx, "web", v1.ServiceExternalTrafficPolicyCluster, site.Pods...)
	if err != nil {
		return err
	}
	load, err := site.StartLoad(ctx, service.Address(), drill.Shape{Connections: connections, Rate: rate})
	if err != nil {
		return err
	}
	defer load.Close()
	master, err := drill.RestedHolder(ctx, site.Lab, service.VIP(), 2*time.Second)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s holds %s, with %d open connections, half of them only waiting, and %d new ones a second.\n",
		master, service.VIP(), connections, rate)
	fmt.Fprintf(out, "Pulling the plug on %s.\n", master)
	cost, err := load.Measure(ctx, func() error { return master.PowerOff(ctx) })
	if err != nil {
		return err
	}
	successor, err := site.Holder(service.VIP(), master)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s took over.\n\n  Gap               %.2f s\n  Connections lost  %d of %d\n",
		successor, cost.Gap.Seconds(), len(cost.Lost), connections)
	return errors.Join(cost.Lost[:min(len(cost.Lost), 1)]...)
}
