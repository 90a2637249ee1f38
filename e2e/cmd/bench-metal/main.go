//go:build linux

// Command bench-metal measures a data plane in the bare-metal lab, with default settings.
// Run it with make bench-metal.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/holdfast-lb/holdfast/e2e/internal/drill"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
)

type bench struct {
	env             metal.Environment
	plane           metal.Plane
	shape           drill.Shape
	rounds, clients int
	out             io.Writer
	results         results
}

type measure struct {
	name string
	run  func(*bench, context.Context) error
}

func measures() []measure {
	return []measure{
		{"moves", (*bench).measureCluster},
		{"local", (*bench).measureLocal},
		{"speed", (*bench).measureSpeed},
		{"scale", (*bench).measureScale},
		{"control-plane", (*bench).measureControlPlane},
	}
}

func main() {
	var names []string
	for _, m := range measures() {
		names = append(names, m.name)
	}
	b := &bench{out: os.Stdout}
	chosen := flag.String("measure", strings.Join(names, ","), "What to measure, separated by commas.")
	plane := flag.String("plane", "nftables", "The data plane: nftables or ipvs.")
	flag.IntVar(&b.rounds, "rounds", 20, "How often each event is measured.")
	flag.IntVar(&b.clients, "clients", 10,
		"The number of client addresses. With several, two connections can have one source port.")
	flag.IntVar(&b.shape.Connections, "connections", 5000, "The number of connections that are held open.")
	flag.IntVar(&b.shape.Rate, "rate", 500, "The number of short connections a second.")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx, *plane, strings.Split(*chosen, ","), names)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, plane string, chosen, known []string) (err error) {
	var isPlane bool
	b.plane, isPlane = map[string]metal.Plane{"ipvs": metal.IPVS, "nftables": metal.Nftables}[plane]
	switch {
	case !isPlane:
		return fmt.Errorf("-plane is %q: write nftables or ipvs", plane)
	case slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(known, name) }):
		return fmt.Errorf("-measure is %v: choose from %v", chosen, known)
	case b.rounds < 1 || b.shape.Connections < 1 || b.clients < 1 || b.clients > drill.MaxClients:
		return fmt.Errorf("-rounds and -connections must be at least 1, and -clients from 1 to %d", drill.MaxClients)
	}
	if b.env, err = metal.FindEnvironment(); err != nil {
		return err
	}
	fmt.Fprintf(b.out, "Data plane %s; %d connections from %d addresses, and %d short ones a second\n",
		plane, b.shape.Connections, b.clients, b.shape.Rate)
	for _, m := range measures() {
		if slices.Contains(chosen, m.name) && err == nil {
			if err = m.run(b, ctx); err != nil {
				err = fmt.Errorf("measure %s: %w", m.name, err)
			}
		}
	}
	return errors.Join(err, b.results.print(b.out))
}

// onSite runs a measure on a site of its own.
func (b *bench) onSite(ctx context.Context, name string, config metal.Config, run func(*drill.Site) error) error {
	config.Traffic.DataPlane = b.plane
	site, err := drill.Start(ctx, b.env, name, config, b.clients)
	if err != nil {
		return err
	}
	return errors.Join(run(site), site.Close())
}
