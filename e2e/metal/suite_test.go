//go:build linux

package metal_test

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
)

const (
	// waitTimeout bounds every wait. It is no target: the benchmark has those.
	waitTimeout = 90 * time.Second
	// silence is how long an answer that should not come is waited for.
	silence = time.Second
	// advertInterval is longer than the default, because an emulated machine can stall.
	advertInterval = 500 * time.Millisecond
	// election outlasts the time that a backup needs to declare the master dead.
	election = 5 * advertInterval
)

func newLab(t *testing.T) *metal.Lab {
	env, err := metal.FindEnvironment()
	if err != nil {
		t.Skip(err)
	}
	lab, err := metal.New(env, strings.ReplaceAll(t.Name(), "/", "-"))
	must(t, err)
	t.Cleanup(func() { must(t, lab.Close()) })
	return lab
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorIf(condition bool, format string, args ...any) error {
	if condition {
		return fmt.Errorf(format, args...)
	}
	return nil
}

// bounded returns a context for one wait. It works during cleanup too.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), waitTimeout)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	must(t, poll.Until(bounded(t), func() error {
		err := check()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // Checks compete with what they wait for.
		}
		return err
	}))
}

// throughout requires check to pass again and again for a while.
func throughout(t *testing.T, period time.Duration, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		must(t, check())
	}
}

func run(t *testing.T, host *netlab.Host, command string) string {
	t.Helper()
	words := strings.Fields(command)
	output, err := host.Run(bounded(t), words[0], words[1:]...)
	must(t, err)
	return output
}

// holder waits until one director has an address, and returns it.
func holder(t *testing.T, lab *metal.Lab, vip netip.Addr, except ...*metal.Director) (d *metal.Director) {
	t.Helper()
	eventually(t, func() (err error) {
		d, err = lab.Holder(vip, except...)
		return err
	})
	return d
}

// heldBy returns a check that one director has an address, and no other has.
func heldBy(lab *metal.Lab, vip netip.Addr, want *metal.Director) func() error {
	return func() error {
		got, err := lab.Holder(vip)
		if err == nil && got != want {
			return fmt.Errorf("%s is held by %s, not by %s", vip, got, want)
		}
		return err
	}
}

func awaitReady(t *testing.T, directors ...*metal.Director) {
	t.Helper()
	for _, d := range directors {
		eventually(t, func() error { return d.Ready(bounded(t)) })
	}
}

// awaitProblem waits until the agent's /readyz names a problem.
func awaitProblem(t *testing.T, d *metal.Director, words string) {
	t.Helper()
	eventually(t, func() error {
		if err := d.Ready(bounded(t)); err == nil || !strings.Contains(err.Error(), words) {
			return fmt.Errorf("/readyz of %s does not name %q: %w", d, words, err)
		}
		return nil
	})
}

// awaitNote waits until /readyz says something that need not make the agent unready.
func awaitNote(t *testing.T, d *metal.Director, words string) {
	t.Helper()
	eventually(t, func() error {
		_, body, err := d.Get(bounded(t), "/readyz")
		if err == nil && !strings.Contains(body, words) {
			return fmt.Errorf("/readyz of %s does not say %q: %s", d, words, body)
		}
		return err
	})
}

// awaitQuiet waits until an agent has done all that follows a reload or a new VIP.
func awaitQuiet(t *testing.T, d *metal.Director) {
	t.Helper()
	eventually(t, func() error {
		if tables := run(t, d.Host, "nft list tables netdev"); tables != "" {
			return fmt.Errorf("%s still has %s", d, tables)
		}
		for line := range strings.Lines(run(t, d.Host, "ip -oneline -4 address show to 192.0.2.0/24")) {
			if strings.Contains(line, "/32") && !strings.Contains(line, "deprecated") {
				return fmt.Errorf("a VIP on %s is not deprecated: %s", d, line)
			}
		}
		return nil
	})
}

func awaitOutput(t *testing.T, program *metal.Program, words string) {
	t.Helper()
	eventually(t, func() error {
		if output := program.Output(); !strings.Contains(output, words) {
			return fmt.Errorf("%q is not in:\n%s", words, output[max(0, len(output)-2000):])
		}
		return nil
	})
}

func terminate(t *testing.T, program *metal.Program) {
	t.Helper()
	code, err := program.Stop(bounded(t), syscall.SIGTERM)
	must(t, err)
	if code != 0 {
		t.Fatalf("SIGTERM gave exit code %d: %v", code, program.Ended())
	}
}

// counted returns a check that a count for each director is what it is now.
func counted(t *testing.T, what string, count func(*metal.Director) int, directors []*metal.Director) func() {
	before := map[*metal.Director]int{}
	for _, d := range directors {
		before[d] = count(d)
	}
	return func() {
		t.Helper()
		for d, old := range before {
			if now := count(d); now != old {
				t.Errorf("keepalived on %s logged %d %s, want none", d, now-old, what)
			}
		}
	}
}

// noTransitions returns a check that no instance has changed its state since this call.
func noTransitions(t *testing.T, directors ...*metal.Director) func() {
	return counted(t, "transitions", func(d *metal.Director) int { return len(d.Transitions()) }, directors)
}

// noReloads returns a check that keepalived has not been reloaded since this call.
func noReloads(t *testing.T, directors ...*metal.Director) func() {
	return counted(t, "reloads", (*metal.Director).Reloads, directors)
}

// weights says of each destination whether it gets new connections.
type weights map[netip.AddrPort]bool

// awaitDestinations waits until a virtual server exists, with exactly these destinations.
func awaitDestinations(
	t *testing.T, directors []*metal.Director, protocol netlab.Protocol, server netip.AddrPort, want weights,
) {
	t.Helper()
	eventually(t, hasDestinations(t, directors, protocol, server, want))
}

func hasDestinations(
	t *testing.T, directors []*metal.Director, protocol netlab.Protocol, server netip.AddrPort, want weights,
) func() error {
	return func() error {
		for _, d := range directors {
			got, err := d.Destinations(bounded(t), protocol, server)
			if err != nil {
				return err
			}
			if got == nil ||
				!maps.EqualFunc(got, want, func(dest netlab.Destination, serves bool) bool {
					return dest.Weight > 0 == serves
				}) {
				return fmt.Errorf("%s has the destinations %+v for %s, want %v", d, got, server, want)
			}
		}
		return nil
	}
}

// awaitEligible waits until each director's latest transition has left it able to be master.
func awaitEligible(t *testing.T, directors ...*metal.Director) {
	t.Helper()
	for _, d := range directors {
		eventually(t, func() error {
			if all := d.Transitions(); len(all) == 0 || all[len(all)-1].State == "FAULT" ||
				!strings.Contains(d.Keepalived.Output(), "BACKUP STATE") {
				return fmt.Errorf("%s is not eligible: %v", d, all)
			}
			return nil
		})
	}
}
