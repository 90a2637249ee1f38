//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// The worker is on the segment dmz, and not on edge. The third director lacks edge.
const segmentsFile = `pools:
  - {name: lan, addresses: 192.0.2.100-192.0.2.199}
  - name: dmz
    addresses: [198.51.100.100-198.51.100.199, "2001:db8:1::1:0/120"]
    interface: eth1.7
    gateway: [198.51.100.254, "2001:db8:1::254"]
    directors: [name=director1, name=director2, name=director3]
  - {name: edge, addresses: 203.0.113.100-203.0.113.199, interface: eth2, gateway: 203.0.113.254, snat: node}
  - {name: astray, addresses: 198.18.7.7, autoAssign: false}
vrrp:`

// strictRouter forwards only connections of which it sees both directions, each on the interface of its source.
const strictRouter = `add table inet strict
add chain inet strict forward { type filter hook forward priority 0; }
add rule inet strict forward fib saddr . iif oif missing drop
add rule inet strict forward ct state invalid drop`

// TestNftablesNetworks has several segments, and then several groups.
func TestNftablesNetworks(t *testing.T) {
	var router *metal.Router
	c := startSite(t, func(c *cluster) string {
		var err error
		router, err = c.AddRouter(t.Context())
		must(t, err)
		hosts := map[int]*netlab.Host{4: c.Worker.Host, 254: router.Host}
		for i, d := range c.Directors {
			hosts[i+1] = d.Host
			must(t, d.Sysctl("ipv4/conf/all/rp_filter", "1"))
			must(t, d.Sysctl("ipv4/conf/default/rp_filter", "1"))
		}
		for n, host := range hosts {
			_, err := c.Network().Plug(host, "eth1.7", "dmz",
				fmt.Sprintf("198.51.100.%d/24", n), fmt.Sprintf("2001:db8:1::%d/64", n))
			if err == nil && n != 3 && n != 4 {
				_, err = c.Network().Plug(host, "eth2", "edge", fmt.Sprintf("203.0.113.%d/24", n))
			}
			must(t, err)
		}
		_, err = router.Run(t.Context(), "nft", strictRouter)
		must(t, err)
		return segmentsFile
	})
	c.startController(t)
	t.Run("Segments", func(t *testing.T) { c.segments(t, router) })
	t.Run("Groups", c.groups)
}

func (c *cluster) segments(t *testing.T, router *metal.Router) {
	lan, dmz, edge := c.inPool(t, "lan", "lan"), c.inPool(t, "dmz", "dmz"), c.inPool(t, "edge", "edge")
	if len(lan.VIPs) != 1 || len(dmz.VIPs) != 2 {
		t.Fatalf("the Services have %v and %v", lan.VIPs, dmz.VIPs)
	}
	for _, vip := range slices.Concat(lan.VIPs, dmz.VIPs, edge.VIPs) {
		// The lab's own client shares a subnet with the directors, and its replies must pass the router all the same.
		for _, from := range []traffic.Dialer{router.Outside, c.Client} {
			c.answer(t, from, netlab.TCP, netip.AddrPortFrom(vip, 80))
			c.answer(t, from, netlab.UDP, netip.AddrPortFrom(vip, 80))
		}
	}
	old := holder(t, c.Lab, dmz.VIP())
	c.answer(t, c.pod(t, old.Machine), netlab.TCP, dmz.Address())
	awaitNote(t, old, "pool astray has [198.18.7.7-198.18.7.7], outside the subnets of eth0")
	awaitNote(t, c.Directors[2], "this node holds no VIP on eth2")
	awaitReady(t, c.Directors...)

	group := c.dialGroup(t, dmz.Address(), 50, router.Outside)
	awaitQuiet(t, old)
	unmoved, unreloaded := noTransitions(t, c.Directors...), noReloads(t, c.Directors...)
	terminate(t, old.Agent)
	must(t, old.StartAgent(t.Context()))
	awaitReady(t, old)
	unmoved()
	unreloaded()
	if log := old.Agent.Output(); strings.Contains(log, "Applied a step") {
		t.Errorf("a restart changed something:\n%s", log)
	}
	must(t, old.Handover(bounded(t)))
	master := holder(t, c.Lab, dmz.VIP(), old)
	requireAll(t, group)
	must(t, old.Resume(bounded(t)))

	// The rules for a takeover leave new connections alone, in both IP families.
	for _, former := range []string{master.Name, c.Worker.Name} {
		must(t, dmz.Patch(bounded(t), `{"metadata": {"annotations": {"holdfast-lb.io/former-node": "`+former+`"}}}`))
		eventually(t, func() error {
			rules := run(t, master.Host, "nft list table ip6 "+metal.Table)
			relays := strings.Contains(rules, "relay/") && strings.Contains(rules, "dup to") == (former != master.Name)
			return errorIf(!relays, "%s has the rules:\n%s", master, rules)
		})
		for _, vip := range dmz.VIPs {
			c.servers(t, router.Outside, netip.AddrPortFrom(vip, 80), 3)
		}
	}
	requireAll(t, group)

	// The router does drop what leaves by the default route.
	run(t, master.Host, "ip rule add priority 1 to 198.19.0.2 lookup main")
	must(t, closed(t, router.Outside, dmz.Address()))
	run(t, master.Host, "ip rule delete priority 1")
	c.delete(t, dmz, edge)
}

func (c *cluster) groups(t *testing.T) {
	before := c.inPool(t, "before", "lan")
	c.write(t, "pools: [{name: lan, addresses: 192.0.2.100-192.0.2.199}]\nvrrp:\n  groupRouterIDs: 201-202")
	for _, d := range c.Directors {
		eventually(t, func() error {
			rules := run(t, d.Host, "ip rule")
			return errorIf(strings.Contains(rules, "fwmark"), "%s has kept the segments' rules:\n%s", d, rules)
		})
	}
	eventually(t, func() error {
		loaded := strings.Contains(c.controller.Output(), "Loaded a new configuration")
		return errorIf(!loaded, "the controller has not read the file")
	})
	services := []*metal.Service{before}
	for i := range 29 {
		services = append(services, c.inPool(t, fmt.Sprint("spread", i), "lan"))
	}
	holders := func(except ...*metal.Director) (all []*metal.Director) {
		for _, service := range services {
			all = append(all, holder(t, c.Lab, service.VIP(), except...))
		}
		return all
	}
	requireEven := func() {
		t.Helper()
		awaitReady(t, c.Directors...)
		eventually(t, func() error {
			_, err := c.Holdfast(bounded(t), "rebalance")
			counts := map[*metal.Director]int{}
			for _, d := range holders() {
				counts[d]++
			}
			even := len(counts) == 3 && slices.Min(slices.Collect(maps.Values(counts))) >= 9
			return errors.Join(err, errorIf(!even, "the directors hold %v", counts))
		})
	}
	requireEven()

	first, lost := holders(), holders()[1]
	var groups []*traffic.ConnGroup
	for _, service := range services[1:4] {
		c.answer(t, c.Client, netlab.TCP, service.Address())
		groups = append(groups, c.dialGroup(t, service.Address(), 30, c.Client))
	}
	c.awaitCopy(t, c.Client, services[1].Address(), c.Directors...)
	must(t, lost.PowerOff(bounded(t)))
	for i, now := range holders(lost) {
		if first[i] != lost && now != first[i] {
			t.Errorf("%s has moved from %s to %s, although only %s was lost", services[i].VIP(), first[i], now, lost)
		}
	}
	must(t, lost.PowerOn(t.Context()))
	awaitReady(t, lost)
	if slices.Contains(holders(), lost) {
		t.Errorf("%s has taken VIPs back by itself", lost)
	}
	eventually(t, func() error {
		moves := c.holdfast(t, "rebalance", "--dry-run")
		return errorIf(!strings.HasSuffix(moves, " "+lost.Name+"\n"), "the dry run says:\n%s", moves)
	})
	requireEven()
	for _, group := range groups {
		requireAll(t, group)
	}
}
