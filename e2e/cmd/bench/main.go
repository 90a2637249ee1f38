// Command bench measures the built controller on the fake cloud and a real API
// server, and compares it with its targets. docs/reference/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	callLatency      = 20 * time.Millisecond
	operationLatency = time.Second
	scenarioTimeout  = 10 * time.Minute
)

// A scenario takes measurements in a cluster.
type scenario struct {
	name string
	run  func(*bench, context.Context) error
}

// A suite is the scenarios that share a cluster, in an order in which it only ever grows.
type suite struct {
	nodes     int
	scenarios []scenario
}

func suites() []suite {
	return []suite{
		{smallNodes, []scenario{{"small", (*bench).small}}},
		{smallNodes, []scenario{{"outage", (*bench).outage}}},
		{smallNodes, []scenario{{"stuck", (*bench).stuck}}},
		{smallNodes, []scenario{{"churn", (*bench).churn}}},
		{smallNodes, []scenario{{"deletion", (*bench).deletion}}},
		{largeNodes, []scenario{{"large", (*bench).large}, {"drift", (*bench).drift}, {"foreign", (*bench).foreign}}},
		{largeNodes, []scenario{{"huge", (*bench).huge}}},
		{smallNodes, []scenario{{"groups", (*bench).groups}}},
		{largeNodes, []scenario{{"groups-drift", (*bench).groupsDrift}}},
	}
}

func scenarios() []scenario {
	var all []scenario
	for _, s := range suites() {
		all = append(all, s.scenarios...)
	}
	return all
}

func main() {
	controller := flag.String("controller", "bin/cloud-controller-manager", "the controller's `program`")
	names := flag.String("scenarios", strings.Join(namesOf(scenarios()), ","),
		"a comma-separated `list` of what to measure")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "Error: unexpected argument %q; choose scenarios with -scenarios\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP,
		syscall.SIGPIPE)
	var results table
	err := run(ctx, *controller, *names, &results)
	stop()
	err = errors.Join(err, results.print(os.Stdout), results.misses())
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, controller, names string, results *table) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	if _, err := exec.LookPath(controller); err != nil {
		return fmt.Errorf("find the controller, which make build builds: %w", err)
	}
	progress := log.New(os.Stderr, "", log.Ltime)
	for _, suite := range suites() {
		batch := slices.DeleteFunc(suite.scenarios, func(s scenario) bool {
			return !slices.Contains(namesOf(chosen), s.name)
		})
		if len(batch) == 0 {
			continue
		}
		progress.Printf("Starting a cluster with %d nodes", suite.nodes)
		cluster, err := gce.Start(ctx, gce.Options{
			Controller: controller,
			Nodes:      suite.nodes,
			Cloud:      fake.Options{CallLatency: callLatency, OperationLatency: operationLatency},
		})
		if err != nil {
			return err
		}
		b := &bench{Cluster: cluster, progress: progress, results: results}
		if err := errors.Join(b.runAll(ctx, batch), cluster.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) runAll(ctx context.Context, batch []scenario) error {
	for _, s := range batch {
		bounded, cancel := context.WithTimeout(ctx, scenarioTimeout)
		err := s.run(b, bounded)
		cancel()
		if errors.Is(err, manager.ErrEnded) {
			err = fmt.Errorf("%w\n%s", err, process.Tail(b.controller.Output(), 10))
		}
		if err != nil {
			return fmt.Errorf("scenario %s: %w", s.name, err)
		}
	}
	return nil
}

func choose(list string) ([]scenario, error) {
	all, names := scenarios(), strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	for _, name := range names {
		if !slices.Contains(namesOf(all), name) {
			return nil, fmt.Errorf("there is no scenario %q; there are %s", name, strings.Join(namesOf(all), ", "))
		}
	}
	return slices.DeleteFunc(all, func(s scenario) bool { return !slices.Contains(names, s.name) }), nil
}

func namesOf(scenarios []scenario) []string {
	names := make([]string, len(scenarios))
	for i, s := range scenarios {
		names[i] = s.name
	}
	return names
}
