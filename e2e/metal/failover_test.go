//go:build linux

package metal_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// successor waits for a director other than old to serve the VIP, and for the connection group to follow.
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
	c.requireConnections(t)
	c.staysAfterReturn(t, first, second, func() error { return first.Resume(bounded(t)) })

	third := c.Others(first, second)[0]
	for _, d := range []*metal.Director{third, second} {
		must(t, d.Handover(bounded(t)))
	}
	eventually(t, heldBy(c.Lab, c.web.VIP(), first))
	// Only a return of the higher priority can show preemption, and that may be either's.
	c.staysAfterReturn(t, second, first, func() error { return second.Resume(bounded(t)) })
	must(t, third.Resume(bounded(t)))
	awaitEligible(t, c.Directors...)
}

// awaitSync waits until directors have heard of a connection.
func (c *cluster) awaitSync(t *testing.T, conn net.Conn, directors ...*metal.Director) {
	t.Helper()
	client, server := conn.LocalAddr().String(), netip.MustParseAddrPort(conn.RemoteAddr().String())
	for _, d := range directors {
		eventually(t, func() error {
			var known string
			if c.Plane == metal.IPVS {
				known = run(t, d.Host, "ipvsadm --list --connection --numeric")
			} else {
				entries, err := d.Tracked(bounded(t), netlab.Protocol(conn.LocalAddr().Network()), server)
				must(t, err)
				known = fmt.Sprint(entries)
			}
			return errorIf(!strings.Contains(known, client), "%s has not heard of the connection from %s", d, client)
		})
	}
}

// waitingClients send nothing after the VIP has moved, so the new master sees
// the pod's packet first.
func (c *cluster) waitingClients(t *testing.T) {
	old, pod := c.master(t), c.pod(t, c.Worker)
	service := c.serve(t, func(spec *v1.ServiceSpec) {
		spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack)
	}, pod)
	var waiting []*traffic.Conn
	for _, vip := range service.VIPs {
		conn, err := traffic.Dial(t.Context(), c.Client, "tcp", netip.AddrPortFrom(vip, 80), waitTimeout)
		must(t, err)
		defer conn.Close()
		must(t, conn.Send(traffic.Slow))
		c.awaitSync(t, conn, c.Others(old)...)
		waiting = append(waiting, conn)
	}
	must(t, old.Handover(bounded(t)))
	c.successor(t, old)
	pod.Release()
	for _, conn := range waiting {
		if _, err := conn.Receive(waitTimeout); err != nil {
			t.Errorf("the answer did not arrive: %v", err)
		}
	}
	must(t, old.Resume(bounded(t)))
	awaitEligible(t, old)
}

// cutOff leaves the old master believing that it still is. The connections to
// its own pod stall until it is back.
func (c *cluster) cutOff(t *testing.T) {
	old := c.master(t)
	conn := c.connect(t, netlab.TCP, c.serve(t, nil, c.first))
	must(t, old.Detach())
	defer old.Attach() //nolint:errcheck // Only a failed test needs it.
	master := c.successor(t, old)
	_, err := conn.Ask(waitTimeout)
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
	// keepalived does not start while its former child is a zombie, and this machine's init may be slow to reap that.
	child, err := os.ReadFile(filepath.Join(old.RunDir(), "vrrp.pid"))
	must(t, err)
	eventually(t, func() error {
		_, err := os.Stat("/proc/" + strings.TrimSpace(string(child)))
		return errorIf(err == nil, "process %s has not been reaped", child)
	})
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
