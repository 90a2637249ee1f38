//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/drill"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	scaleServices, podsEach = 1000, 10
	changesPerRound         = 15
	// restPeriod takes in the snapshot that replication sends every minute.
	restPeriod = time.Minute

	latencyTarget = 100 * time.Millisecond
	cpuTarget     = 2.0
	memoryTarget  = 150.0
)

// listedPods returns endpoints that exist only in an EndpointSlice.
func listedPods(service int, node *netlab.Machine) []metal.Endpoint {
	var endpoints []metal.Endpoint
	for i := range podsEach {
		n := service*podsEach + i
		host := &netlab.Host{IPv4: netip.AddrFrom4([4]byte{10, 200, byte(n >> 8), byte(n)})}
		endpoints = append(endpoints, metal.Endpoint{Pod: &metal.Pod{Host: host, Node: node}})
	}
	return endpoints
}

func (b *bench) measureScale(ctx context.Context) error {
	config := metal.Config{Pools: []metal.Pool{{Name: "large", Addresses: []string{"198.18.0.0/21"}}}}
	return b.onSite(ctx, "scale", config, func(site *drill.Site) error {
		services := make([]*metal.Service, scaleServices)
		var creating errgroup.Group
		creating.SetLimit(8)
		for i := range services {
			creating.Go(func() (err error) {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				services[i], err = site.CreateService(ctx, controlplane.NewService(fmt.Sprint("service", i)),
					listedPods(i, site.Worker)...)
				return err
			})
		}
		if err := creating.Wait(); err != nil {
			return err
		}
		fmt.Fprintf(b.out, "%d Services have their addresses\n", len(services))
		// The controller writes each Service's condition once the directors serve it.
		for _, service := range services {
			if err := drill.Await(ctx, func() error { return service.Serving(ctx, "Serving", "") }); err != nil {
				return err
			}
		}
		holder, err := drill.RestedHolder(ctx, site.Lab, services[0].VIP(), 5*time.Second)
		if err != nil {
			return err
		}
		return errors.Join(b.measureLatency(ctx, site, holder, services), b.measureRest(ctx, site))
	})
}

// measureLatency times from before the write to the API server until the holder's kernel announces
// the transaction. Each change leaves a Service one real pod, which must then answer at once.
func (b *bench) measureLatency(
	ctx context.Context, site *drill.Site, holder *metal.Director, services []*metal.Service,
) error {
	pod, pool := site.Pods[0], netip.MustParsePrefix("198.18.0.0/21")
	monitor, err := holder.Monitor()
	if err != nil {
		return err
	}
	defer monitor.Close()
	if err := errors.Join(site.Client.Route(pool, holder.IPv4), site.Worker.Route(pool, holder.IPv4)); err != nil {
		return err
	}
	timeChange := func(service *metal.Service, endpoints []metal.Endpoint) (time.Duration, error) {
		sleep.For(ctx, 150*time.Millisecond)
		_, err := monitor.Writes()
		start := time.Now()
		err = errors.Join(err, service.SetEndpoints(ctx, endpoints...))
		for writes := (netlab.Writes{}); err == nil && writes.Nftables == 0; writes, err = monitor.Writes() {
			if !sleep.For(ctx, time.Millisecond) || time.Since(start) > time.Minute {
				return 0, errors.New("a change of endpoints did not reach the kernel")
			}
		}
		return time.Since(start), err
	}
	var times []time.Duration
	for n := range b.rounds * changesPerRound / 2 {
		i := n * 7 % len(services)
		there, err := timeChange(services[i], metal.Ready(pod))
		if err != nil {
			return err
		}
		if _, err := traffic.Ask(ctx, site.Client, "tcp", services[i].Address(), 900*time.Millisecond); err != nil {
			return fmt.Errorf("the kernel was written to, but the new endpoint does not answer: %w", err)
		}
		back, err := timeChange(services[i], listedPods(i, site.Worker))
		if err != nil {
			return err
		}
		times = append(times, there, back)
	}
	slowest := percentile(times, 99)
	b.results.add("From an endpoint's change to the kernel",
		fmt.Sprintf("median %d ms, 99th percentile %d ms of %d", percentile(times, 50).Milliseconds(),
			slowest.Milliseconds(), len(times)), fmt.Sprint(latencyTarget), slowest <= latencyTarget)
	return nil
}

// measureRest reports the agent that uses the most.
func (b *bench) measureRest(ctx context.Context, site *drill.Site) error {
	sleep.For(ctx, 5*time.Second)
	before := map[*metal.Director]time.Duration{}
	err := site.OnEach(func(d *metal.Director) (err error) {
		before[d], _, err = usageOf(d.Agent.PID())
		return err
	})
	sleep.For(ctx, restPeriod)
	var cpu, memory float64
	err = errors.Join(err, site.OnEach(func(d *metal.Director) error {
		used, resident, err := usageOf(d.Agent.PID())
		cpu, memory = max(cpu, 100*(used-before[d]).Seconds()/restPeriod.Seconds()), max(memory, resident/(1<<20))
		return err
	}))
	b.results.add("The agent's processor time at rest", fmt.Sprintf("%.1f%% of a core", cpu), "2%", cpu < cpuTarget)
	b.results.add("The agent's memory at rest", fmt.Sprintf("%.0f MiB", memory), "150 MiB", memory < memoryTarget)
	return err
}

// usageOf returns the processor time of a process and its children, and its resident bytes.
func usageOf(pid int) (used time.Duration, resident float64, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, 0, err
	}
	_, rest, _ := strings.Cut(string(text), ") ")
	// The numbers are those of proc_pid_stat(5), whose third field comes first here.
	field := func(number int) float64 {
		value, parseErr := strconv.ParseFloat(strings.Fields(rest)[number-3], 64)
		err = errors.Join(err, parseErr)
		return value
	}
	const tick = 10 * time.Millisecond
	used = time.Duration(field(14)+field(15)+field(16)+field(17)) * tick
	resident = field(24) * float64(os.Getpagesize())
	return used, resident, err
}
