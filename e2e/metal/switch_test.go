//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

// switchOfPlanes goes to nftables and back. It comes first, because a
// connection that another scenario has left behind would keep IPVS for minutes.
func (c *cluster) switchOfPlanes(t *testing.T) {
	c.disperse()
	service := c.serve(t, nil, c.first, c.second)
	onDirector := c.create(t, func(spec *v1.ServiceSpec) {
		spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	}, c.pods[0])
	c.answer(t, c.Client, netlab.TCP, onDirector.Address())
	conn := c.connect(t, netlab.TCP, onDirector)

	c.switchTo(t, metal.Nftables, service, func() {
		awaitNodes(t, c.Directors, onDirector.Address(), c.Directors[0].Machine)
		if _, err := conn.Ask(20 * silence); err != nil {
			t.Errorf("the connection with policy Local is lost: %v", err)
		}
		c.servers(t, c.Client, onDirector.Address(), 3)
		must(t, errors.Join(conn.Close(), onDirector.Delete(bounded(t))))
	})
	c.switchTo(t, metal.IPVS, service, func() {})
}

// switchTo hands the VIPs over while both planes carry connections to a Service, after it has called halfway.
func (c *cluster) switchTo(t *testing.T, plane metal.Plane, service *metal.Service, halfway func()) {
	status, family := `"dataPlane":"nftables","leavingPlane":"ipvs"`, "ip"
	if plane == metal.IPVS {
		status, family = `"dataPlane":"ipvs","leavingPlane":"nftables"`, "inet"
	}
	// On nftables, the backups become eligible for a VIP with policy Local. That is a transition, and moves nothing.
	elections := func(d *metal.Director) int { return strings.Count(fmt.Sprint(d.Transitions()), "MASTER") }
	old, unmoved := c.master(t), counted(t, "elections", elections, c.Directors)
	awaitCopies := func() {
		last := c.connect(t, netlab.TCP, service)
		c.awaitSync(t, last, c.Others(old)...)
		must(t, last.Close())
	}

	before := c.dialGroup(t, service.Address(), 20, c.Client)
	awaitCopies()
	c.Plane = plane
	must(t, c.Configure(c.config))
	for _, d := range c.Directors {
		eventually(t, func() error {
			_, got, err := d.Get(bounded(t), "/status")
			return errors.Join(err, errorIf(!strings.Contains(got, status), "%s lacks %s: %s", d, status, got))
		})
	}
	during := c.dialGroup(t, service.Address(), 20, c.Client)
	requireAll(t, before)
	halfway()
	unmoved()

	awaitCopies()
	must(t, old.Handover(bounded(t)))
	c.successor(t, old)
	must(t, old.Resume(bounded(t)))
	requireAll(t, before)
	requireAll(t, during)

	before.Close()
	for _, d := range c.Directors {
		eventually(t, func() error {
			tables := run(t, d.Host, "nft list tables")
			return errorIf(tables != "table "+family+" "+metal.Table+"\n", "%s has the tables:\n%s", d, tables)
		})
	}
	requireAll(t, during)
	during.Close()
	awaitEligible(t, old)
}
