//go:build linux

package metal_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

// changeTransport drops the adverts that match, and puts c.config in force. That
// holds a new election, so the scenarios that use it come last.
func (c *cluster) changeTransport(t *testing.T, dropped string) (master *metal.Director) {
	t.Helper()
	c.disperse()
	reloads := map[*metal.Director]int{}
	for _, d := range c.Directors {
		reloads[d] = d.Reloads()
		run(t, d.Host, "nft add table ip lab ; add chain ip lab input { type filter hook input priority 0 ; } ; "+
			"add rule ip lab input "+dropped+" drop")
	}
	must(t, c.Configure(c.config))
	eventually(t, func() error {
		return c.OnEach(func(d *metal.Director) error {
			if d.Reloads() == reloads[d] {
				return fmt.Errorf("%s has not reloaded", d)
			}
			return nil
		})
	})
	time.Sleep(election)
	master = c.master(t)
	c.gather(t)
	throughout(t, election, heldBy(c.Lab, c.web.VIP(), master))
	return master
}

func (c *cluster) unicast(t *testing.T) {
	for _, d := range c.Directors {
		c.config.VRRP.UnicastPeers = append(c.config.VRRP.UnicastPeers, d.IPv4)
	}
	old := c.changeTransport(t, "ip daddr 224.0.0.18")
	must(t, old.Handover(bounded(t)))
	c.successor(t, old)
	must(t, old.Resume(bounded(t)))
	awaitEligible(t, old)
	c.unlistedDirector(t, old)
}

// unlistedDirector starts a director, with nothing left from before, that the shared list lacks.
func (c *cluster) unlistedDirector(t *testing.T, newcomer *metal.Director) {
	master := c.master(t)
	stop(t, newcomer)
	must(t, newcomer.Command(bounded(t), "cleanup"))
	reloads := master.Reloads()
	c.reconfigure(t, func(config *metal.Config) {
		config.VRRP.UnicastPeers = slices.DeleteFunc(slices.Clone(config.VRRP.UnicastPeers), func(a netip.Addr) bool {
			return a == newcomer.IPv4
		})
	})
	eventually(t, func() error { return errorIf(master.Reloads() == reloads, "the master has not reloaded") })
	earlier := len(newcomer.Transitions())
	must(t, newcomer.Start(t.Context()))
	awaitProblem(t, newcomer, "add its address on eth0 to vrrp.unicastPeers")
	eventually(t, func() error { return newcomer.Knows(c.web.VIP()) })
	throughout(t, election, heldBy(c.Lab, c.web.VIP(), master))
	all := newcomer.Transitions()[earlier:]
	if slices.ContainsFunc(all, func(to metal.Transition) bool { return to.State == "MASTER" }) {
		t.Errorf("the newcomer went through %v", all)
	}

	must(t, c.Configure(c.config))
	awaitReady(t, newcomer)
	awaitEligible(t, newcomer)
	throughout(t, election, heldBy(c.Lab, c.web.VIP(), master))
}

// ipv6AndBothRoles sends adverts and connection sync over IPv6, and gives the
// same agents an IPv6 address for the control plane.
func (c *cluster) ipv6AndBothRoles(t *testing.T) {
	api := netip.AddrPortFrom(netlab.LAN6(50), metal.ControlPlaneAddress().Port())
	plane := c.ControlPlaneConfig(netip.AddrPortFrom(c.Control.IPv6, api.Port())).ControlPlane
	plane.VRRPInstances[0] = metal.VRRP{VirtualIPs: []netip.Addr{api.Addr()}, AdvertInterval: advertInterval.String()}
	plane.VirtualServers[0].Address = api.Addr()
	c.config.ControlPlane, c.config.VRRP.IPFamily, c.config.VRRP.UnicastPeers = plane, "IPv6", nil
	old := c.changeTransport(t, "ip daddr 224.0.0.0/24")

	c.awaitSync(t, c.connect(t, netlab.TCP, c.web), c.Others(old)...)

	reachesAPI := func() error {
		config, err := c.AdminConfig(c.Client.Host, api)
		must(t, err)
		config.ServerName, config.Timeout = c.Control.IPv4.String(), 5*silence
		client, err := kubernetes.NewForConfig(config)
		must(t, err)
		return client.Discovery().RESTClient().Get().AbsPath("/livez/ping").Do(t.Context()).Error()
	}
	eventually(t, reachesAPI)
	planeMaster := holder(t, c.Lab, api.Addr())
	for _, d := range []*metal.Director{old, planeMaster} {
		must(t, d.Handover(bounded(t)))
	}
	c.successor(t, old)
	holder(t, c.Lab, api.Addr(), planeMaster)
	eventually(t, reachesAPI)
}
