// Package prober sends traffic through load balancers and counts what fails.
//
// A back end must answer each TCP line or UDP datagram with its name, a space
// and what it received.
package prober

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
)

const (
	interval = 10 * time.Millisecond
	// heldPerTarget connections are likely to land on more than one back end.
	heldPerTarget = 3
	keptFailures  = 10
)

// Target is a port to probe.
type Target struct {
	Protocol v1.Protocol
	Address  netip.AddrPort
}

// Report is what a Prober has seen.
type Report struct {
	// Sent counts every probe.
	Sent int
	// Cut counts the failures on long-lived connections, and Unanswered those
	// of new connections and datagrams.
	Cut, Unanswered int
	// Answers counts the successful probes by back end.
	Answers map[string]int
	// Slowest is the longest that a probe took. TCP hides a short outage, which shows only here.
	Slowest time.Duration
	// Failures holds the first few.
	Failures []error
}

// Failed counts the probes that failed.
func (r Report) Failed() int { return r.Cut + r.Unanswered }

// Prober probes its targets until it is stopped. For each it opens new
// connections throughout, and for a TCP target it also holds long-lived ones.
type Prober struct {
	cancel context.CancelFunc
	loops  sync.WaitGroup

	mu     sync.Mutex
	report Report
	// rounds counts the probes of each flow.
	rounds map[*flow]int
}

// Start starts probing. Call Stop when done.
func Start(ctx context.Context, targets ...Target) *Prober {
	ctx, cancel := context.WithCancel(ctx)
	p := &Prober{cancel: cancel, report: Report{Answers: map[string]int{}}, rounds: map[*flow]int{}}
	for _, target := range targets {
		p.rounds[&flow{target: target}] = 0
		if target.Protocol == v1.ProtocolTCP {
			for range heldPerTarget {
				p.rounds[&flow{target: target, held: true}] = 0
			}
		}
	}
	for _, f := range slices.Collect(maps.Keys(p.rounds)) {
		p.loops.Go(func() { p.run(ctx, f) })
	}
	return p
}

func (p *Prober) run(ctx context.Context, f *flow) {
	defer f.hangUp()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		began := time.Now()
		// Let a running probe finish, so that stopping hides no failure.
		backend, err := f.probe(context.WithoutCancel(ctx))
		p.record(f, backend, time.Since(began), err)
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func (p *Prober) record(f *flow, backend string, took time.Duration, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rounds[f]++
	p.report.Sent++
	p.report.Slowest = max(p.report.Slowest, took)
	switch {
	case err == nil:
		p.report.Answers[backend]++
		return
	case f.held:
		p.report.Cut++
	default:
		p.report.Unanswered++
	}
	if len(p.report.Failures) < keptFailures {
		p.report.Failures = append(p.report.Failures,
			fmt.Errorf("%s %s: %w", time.Now().Format("15:04:05.000"), f, err))
	}
}

// AwaitRounds waits until every flow has finished n more probes, well or badly.
func (p *Prober) AwaitRounds(ctx context.Context, n int) error {
	p.mu.Lock()
	before := maps.Clone(p.rounds)
	p.mu.Unlock()
	return poll.Until(ctx, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		for f, rounds := range p.rounds {
			if done := rounds - before[f]; done < n {
				return fmt.Errorf("%s has finished %d of %d probes", f, done, n)
			}
		}
		return nil
	})
}

// Report returns what has been seen so far.
func (p *Prober) Report() Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	report := p.report
	report.Answers, report.Failures = maps.Clone(report.Answers), slices.Clone(report.Failures)
	return report
}

// Stop ends the probing and returns the final report. It may be called again.
func (p *Prober) Stop() Report {
	p.cancel()
	p.loops.Wait()
	return p.Report()
}
