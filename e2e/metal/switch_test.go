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
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// switchOfPlanes goes to nftables and back, with a handover while each switch is under way.
func (c *cluster) switchOfPlanes(t *testing.T) {
	c.disperse()
	// Earlier scenarios leave connections in IPVS, which would keep it for minutes.
	for _, d := range c.Directors {
		run(t, d.Host, "ipvsadm --clear")
	}
	service := c.serve(t, nil, c.first, c.second)
	onDirector := c.create(t, func(spec *v1.ServiceSpec) {
		spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	}, c.pods[0])
	c.answer(t, c.Client, netlab.TCP, onDirector.Address())

	awaitPlanes := func(want string) {
		t.Helper()
		for _, d := range c.Directors {
			eventually(t, func() error {
				_, status, err := d.Get(bounded(t), "/status")
				return errors.Join(err, errorIf(!strings.Contains(status, want), "%s lacks %s: %s", d, want, status))
			})
		}
	}
	// On nftables, the backups become eligible for the VIP with policy Local. That is a transition, and moves nothing.
	elections := func(d *metal.Director) int { return strings.Count(fmt.Sprint(d.Transitions()), "MASTER") }
	awaitTables := func(want string) {
		t.Helper()
		for _, d := range c.Directors {
			eventually(t, func() error {
				var families []string
				for line := range strings.Lines(run(t, d.Host, "nft list tables")) {
					if strings.Contains(line, metal.Table) && !strings.Contains(line, "ip6") {
						families = append(families, strings.Fields(line)[1])
					}
				}
				return errorIf(strings.Join(families, " ") != want, "%s has tables of %v, want %s", d, families, want)
			})
		}
	}
	for _, next := range []struct {
		plane          metal.Plane
		status, family string
	}{
		{metal.Nftables, `"dataPlane":"nftables","leavingPlane":"ipvs"`, "ip"},
		{metal.IPVS, `"dataPlane":"ipvs","leavingPlane":"nftables"`, "inet"},
	} {
		old, unmoved := c.master(t), counted(t, "elections", elections, c.Directors)
		before, local := c.dialGroup(t, service.Address(), 20, c.Client), c.connect(t, netlab.TCP, onDirector)
		first := c.connect(t, netlab.TCP, service)
		c.awaitSync(t, first, c.Others(old)...)
		c.Plane = next.plane
		must(t, c.Configure(c.config))
		awaitPlanes(next.status)
		during := c.dialGroup(t, service.Address(), 20, c.Client)
		requireAll(t, before)
		if _, err := local.Ask(20 * silence); err != nil {
			t.Errorf("the connection with policy Local is lost: %v", err)
		}
		c.servers(t, c.Client, onDirector.Address(), 3)
		unmoved()

		last := c.connect(t, netlab.TCP, service)
		c.awaitSync(t, last, c.Others(old)...)
		must(t, errors.Join(local.Close(), first.Close(), last.Close()))
		c.patchNode(t, old, `{"metadata": {"annotations": {"holdfast-lb.io/handover": "true"}}}`)
		c.successor(t, old)
		c.patchNode(t, old, `{"metadata": {"annotations": {"holdfast-lb.io/handover": null}}}`)
		for _, group := range []*traffic.ConnGroup{before, during} {
			requireAll(t, group)
		}
		before.Close()
		awaitTables(next.family)
		requireAll(t, during)
		during.Close()
		awaitEligible(t, old)
	}
	c.delete(t, onDirector)
}
