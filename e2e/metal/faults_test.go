//go:build linux

package metal_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// listRules lists nftables objects, with the chains and sets in an order that does not depend on their history.
func listRules(t *testing.T, d *metal.Director, what string) string {
	var objects []string
	for object := range strings.SplitSeq(run(t, d.Host, "nft list "+what), "\n\t}\n") {
		_, object, _ = strings.Cut(object, "\t")
		objects = append(objects, object)
	}
	slices.Sort(objects)
	return strings.Join(objects, "\n")
}

func (c *cluster) damagedFilter(t *testing.T) {
	service := c.serve(t, func(spec *v1.ServiceSpec) {
		spec.LoadBalancerSourceRanges = []string{c.Client.IPv4.String() + "/32"}
	}, c.first)
	master := c.master(t)
	table, closedSet := "inet "+metal.Table, "closed-ip"
	if c.Plane == metal.Nftables {
		table, closedSet = "ip "+metal.Table, "closed-vips"
	}
	whole := listRules(t, master, "table "+table)
	for _, damage := range []string{
		"flush chain " + table + " guard",
		"flush set " + table + " " + closedSet,
		"insert rule " + table + " guard accept",
	} {
		run(t, master.Host, "nft "+damage)
		eventually(t, func() error {
			return errorIf(listRules(t, master, "table "+table) != whole, "the table is not repaired after %s", damage)
		})
	}
	must(t, closed(t, c.Control, service.Address()))
	c.answer(t, c.Client, netlab.TCP, service.Address())
}

// slowReload stops keepalived's parent. Its child goes on advertising, and hears of no reload.
func (c *cluster) slowReload(t *testing.T) {
	service, master := c.serve(t, nil, c.first), c.master(t)
	listenOnSSH(t, master)
	must(t, master.Keepalived.Signal(syscall.SIGSTOP))
	defer master.Keepalived.Signal(syscall.SIGCONT) //nolint:errcheck // Only a failed test needs it.
	must(t, service.Delete(bounded(t)))
	eventually(t, func() error {
		config, err := os.ReadFile(filepath.Join(master.RunDir(), "keepalived.conf"))
		return errors.Join(err,
			errorIf(strings.Contains(string(config), service.VIP().String()), "the file still has the VIP"))
	})
	throughout(t, election, func() error {
		return errors.Join(heldBy(c.Lab, service.VIP(), master)(),
			closed(t, c.Client, netip.AddrPortFrom(service.VIP(), ssh)))
	})

	must(t, master.Keepalived.Signal(syscall.SIGCONT))
	eventually(t, func() error {
		has, err := master.Has(service.VIP())
		filtered := strings.Contains(run(t, master.Host, "nft list ruleset"), service.VIP().String())
		return errors.Join(err,
			errorIf(has || filtered, "the VIP is on the interface (%t), or in the filter (%t)", has, filtered))
	})
	awaitReady(t, master)
}

// strictReversePath has a worker drop what comes through the overlay from the VIP, which it would reach over the LAN.
func (c *cluster) strictReversePath(t *testing.T) {
	const setting = "ipv4/conf/all/rp_filter"
	const cure = "set net.ipv4.conf.all.rp_filter=2 on the pods' nodes, or traffic.snat: node"
	service := c.serve(t, nil, c.pod(t, c.Overlaid))
	must(t, errors.Join(c.Overlaid.Sysctl(setting, "1"), c.Overlaid.Sysctl("ipv4/conf/overlay/rp_filter", "1")))
	defer c.Overlaid.Sysctl(setting, "2") //nolint:errcheck // Only a failed test needs it.
	eventually(t, func() error {
		must(t, closed(t, c.Client, service.Address()))
		return service.Serving(bounded(t), "NoAnswer", cure)
	})
	awaitNote(t, c.master(t), cure)
	must(t, c.web.Serving(bounded(t), "Serving", ""))

	must(t, c.Overlaid.Sysctl(setting, "2"))
	c.answer(t, c.Client, netlab.TCP, service.Address())
	eventually(t, func() error { return service.Serving(bounded(t), "Serving", "") })
}

// localHairpin starts with the only pod on a worker, where no director can serve it.
func (c *cluster) localHairpin(t *testing.T) {
	service := c.create(t, func(spec *v1.ServiceSpec) {
		spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack)
	}, c.first)
	defer c.delete(t, service)
	eventually(t, func() error { return service.Serving(bounded(t), "NoBackends", "a ready pod on a director") })

	d, pod := c.Directors[0], c.pods[0]
	c.setEndpoints(t, service, pod)
	eventually(t, func() error { return service.Serving(bounded(t), "Serving", "") })
	for _, vip := range service.VIPs {
		for _, from := range []*metal.Pod{pod, c.pods[1], c.first} {
			answer, err := traffic.Ask(t.Context(), from, "tcp", netip.AddrPortFrom(vip, 80), 10*silence)
			seesClient := answer.Peer == from.IPv4 || answer.Peer == from.IPv6
			if err != nil || seesClient == (from == pod) {
				t.Errorf("from %s to %s: %+v: %v", from.Name, vip, answer, err)
			}
		}
	}

	defer noTransitions(t, c.Directors...)()
	if err := d.Handover(bounded(t)); err == nil || !strings.Contains(err.Error(), "no other director can serve") {
		t.Errorf("a handover from the only director with a pod gives: %v", err)
	}
}
