//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

// tap returns a function that reports each director's writes since the last call.
func (c *cluster) tap(t *testing.T) func() map[string]netlab.Writes {
	type recorder interface {
		Writes() (netlab.Writes, error)
		Close() error
	}
	taps := map[string]recorder{}
	for _, d := range c.Directors {
		awaitQuiet(t, d)
		var tap recorder
		var err error
		if c.Plane == metal.IPVS {
			tap, err = d.Tap()
		} else {
			tap, err = d.Monitor()
		}
		must(t, err)
		t.Cleanup(func() { must(t, tap.Close()) })
		taps[d.Name] = tap
	}
	return func() map[string]netlab.Writes {
		all := map[string]netlab.Writes{}
		for name, tap := range taps {
			writes, err := tap.Writes()
			must(t, err)
			all[name] = writes
		}
		return all
	}
}

func (c *cluster) unrelatedEdits(t *testing.T) {
	defer noTransitions(t, c.Directors...)()
	master := c.master(t)
	// Each of five Services is created, patched and deleted, and has seven edits of its endpoints.
	var services []*metal.Service
	for range 5 {
		services = append(services, c.create(t, nil, c.first))
	}
	for _, service := range services {
		must(t, service.Patch(bounded(t), `{"spec": {"ports": [{"name": "moved", "port": 81}]}}`))
	}
	for _, pods := range [][]*metal.Pod{{c.second}, {}, {c.first, c.second}, c.pods, {c.first}, {c.second}} {
		for _, service := range services {
			c.setEndpoints(t, service, pods...)
		}
	}
	for _, service := range services {
		eventually(t, heldBy(c.Lab, service.VIP(), master))
		c.answer(t, c.Client, netlab.TCP, service.Address())
	}
	c.delete(t, services...)
	must(t, heldBy(c.Lab, c.web.VIP(), master)())
}

func (c *cluster) endpointChange(t *testing.T) {
	service := c.serve(t, nil, c.first)
	defer noReloads(t, c.Directors...)()
	for _, pods := range [][]*metal.Pod{{c.first, c.second}, {}, {c.second}} {
		c.setEndpoints(t, service, pods...)
		awaitDestinations(t, c.Directors, netlab.TCP, service.Address(), serving(pods...))
	}
	c.requireOnly(t, service, c.second)
}

// portRename leaves the EndpointSlice behind the Service, as its controller does for a moment.
func (c *cluster) portRename(t *testing.T) {
	service := c.serve(t, nil, c.first)
	must(t,
		service.Patch(bounded(t),
			`{"spec": {"ports": [{"name": "renamed", "port": 80}, {"name": "added", "port": 81}]}}`))
	awaitDestinations(t, c.Directors, netlab.TCP, netip.AddrPortFrom(service.VIP(), 81), weights{})
	throughout(t, silence, hasDestinations(t, c.Directors, netlab.TCP, service.Address(), serving(c.first)))
	c.setEndpoints(t, service, c.second)
	awaitDestinations(t, c.Directors, netlab.TCP, service.Address(), serving(c.second))
}

func (c *cluster) staggeredReloads(t *testing.T) {
	defer noTransitions(t, c.Directors...)()
	master := c.master(t)
	backups := c.Others(master)
	// With the master late, one backup is ahead of it and one is level. Then the other is behind.
	late := []*metal.Director{master, backups[0]}
	for _, d := range late {
		must(t, d.Agent.Signal(syscall.SIGSTOP))
		defer d.Agent.Signal(syscall.SIGCONT) //nolint:errcheck // Only a failed test needs it.
	}
	service := c.create(t, nil, c.first)
	eventually(t, func() error { return backups[1].Knows(service.VIP()) })
	for _, d := range late {
		throughout(t, election, heldBy(c.Lab, c.web.VIP(), master))
		must(t, d.Agent.Signal(syscall.SIGCONT))
		eventually(t, func() error { return d.Knows(service.VIP()) })
	}
	eventually(t, heldBy(c.Lab, service.VIP(), master))
}

func (c *cluster) restarts(t *testing.T) {
	defer noTransitions(t, c.Directors...)()
	if c.Plane == metal.Nftables {
		// Once this one is copied, so are all that were opened before it.
		c.awaitSync(t, c.connect(t, netlab.TCP, c.web), c.Directors...)
	}
	master, writes, checkReloads := c.master(t), c.tap(t), noReloads(t, c.Directors...)

	c.controller.Kill()
	c.startController(t)
	for _, d := range c.Directors {
		d.Agent.Kill()
	}
	c.requireConnections(t)
	must(t, c.OnEach(func(d *metal.Director) error { return d.StartAgent(t.Context()) }))
	awaitReady(t, c.Directors...)
	awaitOutput(t, c.controller, "Ensured load balancer")
	throughout(t, silence, heldBy(c.Lab, c.web.VIP(), master))

	checkReloads()
	for name, got := range writes() {
		if got != (netlab.Writes{}) {
			t.Errorf("the kernel of %s was written to: %+v", name, got)
		}
	}
	// The same taps do see a real change.
	service := c.serve(t, nil, c.first)
	got := writes()[master.Name]
	if got.IPVS == 0 && c.Plane == metal.IPVS || got.Nftables == 0 || got.Addresses == 0 {
		t.Errorf("the tap missed the writes for a new Service: %+v", got)
	}
	if backup := c.Others(master)[0]; c.Plane == metal.Nftables {
		c.awaitSync(t, c.connect(t, netlab.TCP, service), backup)
		if writes()[backup.Name].Conntrack == 0 {
			t.Error("the tap missed the copy of a new connection")
		}
	}
}

func (c *cluster) apiServerAway(t *testing.T) {
	defer noTransitions(t, c.Directors...)()
	master := c.master(t)
	must(t, c.Control.Detach())
	defer func() {
		must(t, c.Control.Attach())
		awaitReady(t, c.Directors...)
	}()
	// An agent that starts now knows of no Service, and must not take that for none.
	planeFile := map[metal.Plane]string{metal.IPVS: "ipvs.json", metal.Nftables: "neighbours.json"}[c.Plane]
	for _, corrupt := range [][]string{nil, {"services.json", planeFile}} {
		master.Agent.Kill()
		for _, file := range corrupt {
			must(t, metal.WriteFile(filepath.Join(master.RunDir(), file), []byte(`{"version": 1, "sta`)))
		}
		must(t, master.StartAgent(t.Context()))
		awaitProblem(t, master, "has not listed")
		throughout(t, election, func() error {
			return errors.Join(heldBy(c.Lab, c.web.VIP(), master)(),
				hasDestinations(t, c.Directors, netlab.TCP, c.web.Address(), serving(c.pods...))())
		})
	}
	awaitNote(t, master, "services.json")
	c.servers(t, c.Client, c.web.Address(), 10)
	c.requireConnections(t)
}

func (c *cluster) badFile(t *testing.T) {
	defer noTransitions(t, c.Directors...)()
	service := c.serve(t, nil, c.first)
	defer noReloads(t, c.Directors...)()
	t.Cleanup(func() { awaitReady(t, c.Directors...) })
	c.reconfigure(t, func(config *metal.Config) { config.Traffic.SNAT, config.VRRP.AdvertInterval = "sideways", "1h" })
	for _, d := range c.Directors {
		awaitProblem(t, d, "traffic.snat")
		awaitProblem(t, d, "vrrp.advertInterval")
	}
	// The old file is still worked from, not merely left in the kernel.
	c.setEndpoints(t, service, c.second)
	awaitDestinations(t, c.Directors, netlab.TCP, service.Address(), serving(c.second))

	// This fault only a node can see.
	c.reconfigure(t, func(config *metal.Config) { config.VRRP.Interface = "eht0" })
	for _, d := range c.Directors {
		awaitProblem(t, d, "eht0")
	}
	c.setEndpoints(t, service, c.first)
	awaitDestinations(t, c.Directors, netlab.TCP, service.Address(), serving(c.first))
}

func (c *cluster) flush(t *testing.T) {
	defer noTransitions(t, c.Directors...)()
	master := c.master(t)
	if c.Plane == metal.Nftables {
		c.flushRuleset(t, master)
		return
	}
	restored := hasDestinations(t, c.Directors, netlab.TCP, c.web.Address(), serving(c.pods...))

	run(t, master.Host, "ipvsadm --clear")
	eventually(t, restored)
	c.requireConnections(t)

	// Someone else's entry, on an address of the pool and with a destination that looks drained.
	foreign := netip.MustParseAddrPort("192.0.2.199:80")
	run(t, master.Host, fmt.Sprintf("ipvsadm -A -t %s -s rr", foreign))
	defer run(t, master.Host, fmt.Sprintf("ipvsadm -D -t %s", foreign))
	run(t, master.Host, fmt.Sprintf("ipvsadm -a -t %s -r %s -m -w 0", foreign, c.first.Address()))

	c.flushRuleset(t, master)
	throughout(t, time.Second,
		hasDestinations(t, []*metal.Director{master}, netlab.TCP, foreign, weights{c.first.Address(): false}))
}

func (c *cluster) flushRuleset(t *testing.T, master *metal.Director) {
	awaitQuiet(t, master)
	rules := listRules(t, master, "ruleset")
	if !strings.Contains(rules, c.web.VIP().String()) {
		t.Fatalf("the ruleset lacks the VIP:\n%s", rules)
	}
	// Until the table is back there is no SNAT, and a pod resets a connection that speaks.
	c.disperse()
	run(t, master.Host, "nft flush ruleset")
	eventually(t, func() error {
		if now := listRules(t, master, "ruleset"); now != rules {
			return fmt.Errorf("the ruleset is not back:\n%s", now)
		}
		return nil
	})
	c.servers(t, c.Client, c.web.Address(), 10)
}
