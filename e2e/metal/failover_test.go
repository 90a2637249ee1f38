//go:build linux

package metal_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

// successor waits for a director other than old to serve the VIP, and for the crowd to follow.
func (c *cluster) successor(t *testing.T, old *metal.Director) *metal.Director {
	t.Helper()
	c.master(t, old)
	c.answer(t, c.Client, netlab.TCP, c.web.Address())
	return c.master(t, old)
}

// staysAfterReturn requires that bringing the old master back moves nothing.
func (c *cluster) staysAfterReturn(t *testing.T, old, master *metal.Director, bringBack func() error) {
	t.Helper()
	defer noTransitions(t, c.Others(old)...)()
	must(t, bringBack())
	awaitEligible(t, old)
	eventually(t, heldBy(c.Lab, c.web.VIP(), master))
	throughout(t, election, heldBy(c.Lab, c.web.VIP(), master))
}

// handover goes there and back, so that a director meets its own old conntrack entries.
func (c *cluster) handover(t *testing.T) {
	first := c.master(t)
	must(t, first.Handover(bounded(t)))
	second := c.successor(t, first)
	c.requireCrowd(t)
	c.staysAfterReturn(t, first, second, func() error { return first.Resume(bounded(t)) })

	third := c.Others(first, second)[0]
	for _, d := range []*metal.Director{third, second} {
		must(t, d.Handover(bounded(t)))
	}
	eventually(t, heldBy(c.Lab, c.web.VIP(), first))
	must(t, errors.Join(second.Resume(bounded(t)), third.Resume(bounded(t))))
	awaitEligible(t, c.Directors...)
}

// cutOff leaves the old master believing that it still is. The connections to
// its own pod stall until it is back.
func (c *cluster) cutOff(t *testing.T) {
	old := c.master(t)
	conn := c.connect(t, netlab.TCP, c.serve(t, nil, c.first))
	must(t, old.Detach())
	defer old.Attach() //nolint:errcheck // Only a failed test needs it.
	master := c.successor(t, old)
	_, err := conn.Ask(patience)
	must(t, err)
	eventually(t, old.Demoted)
	c.staysAfterReturn(t, old, master, old.Attach)
}

func (c *cluster) linkDown(t *testing.T) {
	old := c.master(t)
	must(t, old.Unplug())
	defer old.Attach() //nolint:errcheck // Only a failed test needs it.
	master := c.successor(t, old)
	eventually(t, heldBy(c.Lab, c.web.VIP(), master))
	c.staysAfterReturn(t, old, master, old.Attach)
}

func (c *cluster) keepalivedKilled(t *testing.T) {
	old := c.master(t)
	// With its agent held, the VIP is seen to be left behind.
	must(t, old.Agent.Signal(syscall.SIGSTOP))
	defer old.Agent.Signal(syscall.SIGCONT) //nolint:errcheck // Only a failed test needs it.
	old.Keepalived.KillGroup()
	master := c.master(t, old)
	if left, err := old.Has(c.web.VIP()); err != nil || !left {
		t.Fatalf("SIGKILL left no VIP behind, so there is nothing to test: %v", err)
	}
	writes := c.tap(t)
	must(t, old.Agent.Signal(syscall.SIGCONT))
	eventually(t, heldBy(c.Lab, c.web.VIP(), master))
	awaitProblem(t, old, "keepalived is not running")
	for name, got := range writes() {
		if got.Addresses > 0 != (name == old.Name) {
			t.Errorf("%s had %d writes of addresses, when only %s had leftovers", name, got.Addresses, old)
		}
	}
	c.staysAfterReturn(t, old, master, func() error { return old.StartKeepalived(t.Context()) })
	awaitReady(t, old)
}

// cannotServe takes the packet filter away, and the program that would restore it.
func (c *cluster) cannotServe(t *testing.T) {
	old := c.master(t)
	path := pathWith(t, "nft", "keepalived")
	old.Agent.Kill()
	must(t, old.StartAgent(t.Context(), "env", "PATH="+path))
	defer func() {
		old.Agent.Kill()
		must(t, old.StartAgent(t.Context()))
		awaitReady(t, old)
	}()
	awaitReady(t, old)

	nft, hidden := filepath.Join(path, "nft"), filepath.Join(path, "hidden")
	c.disperse() // As in flush.
	must(t, os.Rename(nft, hidden))
	run(t, old.Host, "nft flush ruleset")
	master := c.successor(t, old)
	awaitProblem(t, old, "nft")
	c.staysAfterReturn(t, old, master, func() error { return os.Rename(hidden, nft) })
}
