//go:build linux

// Command bench-metal measures handovers and failovers in the bare-metal lab,
// with default settings. Run it with make bench-metal.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
)

const (
	handoverTarget = 300 * time.Millisecond
	failoverTarget = time.Second
	recoveryTarget = 2 * time.Second
	keptTarget     = 99.0

	// rest lets a director that has returned get its priority back.
	rest = 7 * time.Second
)

func main() {
	rounds := flag.Int("rounds", 5, "How often each event is measured.")
	clients := flag.Int("clients", 10,
		"The number of client addresses. With several, two connections can have one source port.")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *rounds, *clients, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, rounds, clients int, out io.Writer) error {
	if rounds < 1 || clients < 1 || clients > maxClients {
		return fmt.Errorf("-rounds must be at least 1, and -clients from 1 to %d", maxClients)
	}
	env, err := metal.FindEnvironment()
	if err != nil {
		return err
	}
	handovers, failovers, err := measureServices(ctx, env, rounds, clients, out)
	if err != nil {
		return fmt.Errorf("measure Services: %w", err)
	}
	recoveries, err := measureControlPlane(ctx, env, rounds, out)
	if err != nil {
		return fmt.Errorf("measure the control plane: %w", err)
	}

	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nMeasure\tMedian\tWorst\tTarget\tWorst round")
	printTimes(table, "Gap in a planned handover", handovers.gaps, handoverTarget)
	printShares(table, "Connections kept in a handover", handovers.kept)
	printTimes(table, "Gap in a failover", failovers.gaps, failoverTarget)
	printShares(table, "Connections kept in a failover", failovers.kept)
	printTimes(table, "Recovery of the control plane", recoveries, recoveryTarget)
	return table.Flush()
}

func printTimes(table io.Writer, name string, times []time.Duration, target time.Duration) {
	slices.Sort(times)
	worst := slices.Max(times)
	fmt.Fprintf(table, "%s\t%.2f s\t%.2f s\t%.1f s\t%s\n",
		name, times[len(times)/2].Seconds(), worst.Seconds(), target.Seconds(), verdict(worst <= target))
}

func printShares(table io.Writer, name string, percentages []float64) {
	slices.Sort(percentages)
	worst := percentages[0]
	fmt.Fprintf(table, "%s\t%.1f%%\t%.1f%%\t%.0f%%\t%s\n",
		name, percentages[(len(percentages)-1)/2], worst, keptTarget, verdict(worst >= keptTarget))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return poll.Until(ctx, check)
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

// restedHolder waits for a quiet lab, and returns the director that has the VIP.
func restedHolder(ctx context.Context, lab *metal.Lab, vip netip.Addr) (holder *metal.Director, err error) {
	if err := await(ctx,
		func() error { return lab.OnEach(func(d *metal.Director) error { return d.Ready(ctx) }) }); err != nil {
		return nil, err
	}
	sleep(ctx, rest)
	err = await(ctx, func() error {
		holder, err = lab.Holder(vip)
		return err
	})
	return holder, err
}
