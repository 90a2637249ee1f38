//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

func (c *cluster) patchNode(t *testing.T, d *metal.Director, patch string, subresource ...string) {
	t.Helper()
	_, err := c.API.CoreV1().Nodes().Patch(bounded(t), d.Name, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{}, subresource...)
	must(t, err)
}

func (c *cluster) withdrawal(t *testing.T) {
	annotate := func(d *metal.Director, value string) {
		c.patchNode(t, d, `{"metadata": {"annotations": {"holdfast-lb.io/handover": `+value+`}}}`)
	}
	setNetwork := func(d *metal.Director, unavailable string) {
		c.patchNode(t, d, `{"status": {"conditions": [{"type": "NetworkUnavailable", "status": "`+unavailable+`"}]}}`,
			"status")
	}
	movesFrom := func(old *metal.Director) *metal.Director {
		next := c.successor(t, old)
		eventually(t, heldBy(c.Lab, c.web.VIP(), next))
		return next
	}
	first := c.master(t)
	setNetwork(first, "True")
	second := movesFrom(first)
	annotate(second, `"true"`)
	last := movesFrom(second)
	if last == first {
		t.Fatal("the VIP went back to the node without a network")
	}

	// The last keeps the VIP, and a restart of an agent changes nothing.
	check := noTransitions(t, c.Directors...)
	annotate(last, `"true"`)
	awaitNote(t, last, "which no other director can serve")
	second.Agent.Kill()
	must(t, second.StartAgent(t.Context()))
	awaitReady(t, second)
	throughout(t, election, heldBy(c.Lab, c.web.VIP(), last))
	check()

	// It goes as soon as there is somewhere to go.
	setNetwork(first, "False")
	eventually(t, heldBy(c.Lab, c.web.VIP(), first))
	c.requireConnections(t)

	// If that one is lost, the others do not wait for its Lease to run out.
	must(t, first.Unplug())
	defer first.Attach() //nolint:errcheck // Only a failed test needs it.
	awaitNote(t, c.successor(t, first), "again, because no other director did")
	must(t, first.Attach())
	for _, d := range c.Others(first) {
		annotate(d, "null")
	}
	awaitEligible(t, c.Directors...)
}

// leaving takes the label off the master, which then sees what the kubelet would do.
func (c *cluster) leaving(t *testing.T) {
	d := c.master(t)
	ipvsadm := func(args string) string {
		if c.Plane != metal.IPVS {
			return ""
		}
		return run(t, d.Host, "ipvsadm "+args)
	}
	snapshot := func() string {
		state := run(t, d.Host, "nft list tables") + ipvsadm("--save --numeric") + ipvsadm("--list --daemon")
		if c.Plane == metal.Nftables {
			entries, err := d.Tracked(bounded(t), netlab.TCP, c.web.Address())
			must(t, err)
			// The node's own clients leave entries in the default zone, which expire by themselves.
			if slices.ContainsFunc(entries, func(e netlab.Tracked) bool {
				return e.Client.Addr() == c.Client.IPv4 &&
					e.Backend != c.web.Address()
			}) {
				state += "connections to " + c.web.Address().String()
			}
		}
		return state + fmt.Sprint(filesOf(d))
	}
	stopBoth := func() {
		must(t, errors.Join(d.Agent.Signal(syscall.SIGTERM), d.Keepalived.Signal(syscall.SIGTERM)))
		for _, program := range []*metal.Program{d.Agent, d.Keepalived} {
			if code, err := program.Wait(bounded(t)); code != 0 || err != nil {
				t.Fatalf("exit code %d: %v: %v", code, err, program.Ended())
			}
		}
	}
	label := func(value string) {
		c.patchNode(t, d, `{"metadata": {"labels": {"`+metal.DirectorLabel+`": `+value+`}}}`)
	}

	// With the label still on, this is a restart.
	stopBoth()
	c.successor(t, d)
	left := snapshot()
	if !strings.Contains(left, metal.Table) || !strings.Contains(left, c.web.Address().String()) {
		t.Errorf("a restart has left only:\n%s", left)
	}
	must(t, d.Start(t.Context()))
	awaitReady(t, d)

	foreign := netip.MustParseAddrPort("192.0.2.199:80")
	ipvsadm(fmt.Sprintf("-A -t %s -s rr", foreign))
	want := "table inet other\n[]"
	if c.Plane == metal.IPVS {
		want = fmt.Sprintf("table inet other\n-A -t %s -s rr\n[]", foreign)
	}
	run(t, d.Host, "nft add table inet other")
	label("null")
	stopBoth()
	if got := snapshot(); got != want {
		t.Errorf("the node has:\n%s\nwant:\n%s", got, want)
	}
	leases, err := c.API.CoordinationV1().Leases("").
		List(bounded(t), metav1.ListOptions{LabelSelector: metal.DirectorLabel})
	must(t, err)
	if len(leases.Items) != len(c.Directors)-1 {
		t.Errorf("there are %d Leases", len(leases.Items))
	}
	// Its own clients now reach the VIP's holder.
	c.answer(t, d, netlab.TCP, c.web.Address())

	ipvsadm("--clear")
	run(t, d.Host, "nft delete table inet other")
	label(`"true"`)
	must(t, d.Start(t.Context()))
	awaitReady(t, d)
	awaitEligible(t, d)
}
