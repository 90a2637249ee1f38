//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// TestNftablesTakeover moves a cluster from a stand-in for MetalLB, with the real kube-proxy, and back.
func TestNftablesTakeover(t *testing.T) {
	const pool = "192.0.2.100-192.0.2.199"
	c := startSite(t, func(c *cluster) string {
		c.needKubeProxy(t)
		c.Webhooks = true
		return "pools: [{name: first.pool, addresses: " + pool + "}]\nvrrp:"
	})
	master := holder(t, c.Lab, netip.MustParseAddr("169.254.77.100"))
	metalLB, err := c.StartMetalLB(bounded(t), pool, c.Worker, master.Machine)
	must(t, err)
	defer metalLB.Close()
	awaitKubeProxies(t, []*metal.Program{
		c.startKubeProxy(t, c.Worker, "nftables"), c.startKubeProxy(t, master.Machine, "iptables"),
	})
	wantText(t, c.holdfast(t, "import", "metallb"), "- "+pool+" name: first.pool")

	// The second is announced by the director that will hold it.
	var addresses []netip.AddrPort
	for i, node := range []*netlab.Machine{c.Worker, master.Machine, c.Worker} {
		object, vip := controlplane.NewService(fmt.Sprint("old", i)), netlab.LAN(166+i)
		object.Annotations = map[string]string{"metallb.universe.tf/loadBalancerIPs": vip.String()}
		object.Spec.Ports = append(object.Spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
		if i == 2 {
			object.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		}
		must(t, metalLB.Serve(bounded(t), object, vip, node, metal.Ready(c.first, c.second)...))
		addresses = append(addresses, netip.AddrPortFrom(vip, 80))
	}
	dialAll := func() (groups []*traffic.ConnGroup) {
		for _, to := range addresses {
			c.answer(t, c.Client, netlab.TCP, to)
			groups = append(groups, c.dialGroup(t, to, 30, c.Client))
		}
		return groups
	}
	requireEach := func(groups []*traffic.ConnGroup) {
		t.Helper()
		for _, group := range groups {
			requireAll(t, group)
		}
	}
	notHeld := func() error {
		return c.OnEach(func(d *metal.Director) (err error) {
			for _, to := range addresses {
				err = errors.Join(err, d.Forgot(to.Addr()))
			}
			return err
		})
	}
	old := dialAll()
	c.startController(t)

	var dryRun string
	eventually(t, func() (err error) {
		dryRun, err = c.Holdfast(bounded(t), "takeover", "metallb", "--dry-run")
		return err
	})
	wantText(t, dryRun, "default/old1 192.0.2.167 MetalLB "+master.Name, "nothing has changed")

	// The directors stay out for as long as the speakers answer, also through a run that fails halfway.
	metalLB.SlowToStop.Store(true)
	if output, err := c.Holdfast(bounded(t), "takeover", "metallb", "--yes", "--timeout=4s"); err == nil {
		t.Fatalf("the takeover did not wait for MetalLB's controller to stop:\n%s", output)
	}
	must(t, notHeld())
	c.requireModes(t, "VIP VIP VIP")
	metalLB.SlowToStop.Store(false)

	requireGap(t, "the takeover", c.Client, addresses[0], func() { c.holdfast(t, "takeover", "metallb", "--yes") })
	c.requireModes(t, "Proxy Proxy VIP")
	for _, to := range addresses[:2] {
		if got := c.answer(t, c.Client, netlab.TCP, to); got.Peer != to.Addr() {
			t.Errorf("a new connection to %s comes from %s, and so not through a director", to, got.Peer)
		}
	}
	young := dialAll()
	requireEach(old)

	must(t, master.Handover(bounded(t)))
	holder(t, c.Lab, addresses[0].Addr(), master)
	requireEach(slices.Concat(old, young))
	// The former node then has copies of connections that it did not see begin, beside its own old ones.
	young = append(young, dialAll()...)
	must(t, master.Resume(bounded(t)))
	awaitEligible(t, master)
	for _, d := range c.Others(master) {
		must(t, d.Handover(bounded(t)))
	}
	eventually(t, heldBy(c.Lab, addresses[1].Addr(), master))
	requireEach(slices.Concat(old, young))
	wantText(t, c.holdfast(t, "takeover", "metallb", "--finish", "--yes"), "from 3 Services")
	for _, d := range c.Directors {
		eventually(t, func() error {
			rules := run(t, d.Host, "nft list table ip "+metal.Table)
			return errorIf(strings.Contains(rules, "relay"), "%s still relays", d)
		})
	}
	requireEach(young)

	terminate(t, c.controller)
	requireGap(t, "the way back", c.Client, addresses[0], func() {
		c.holdfast(t, "takeover", "metallb", "--undo", "--yes")
		eventually(t, notHeld)
	})
	c.requireModes(t, "VIP VIP VIP")
	for _, to := range addresses {
		c.answer(t, c.Client, netlab.TCP, to)
	}
	controller, err := c.API.AppsV1().Deployments("metallb-system").Get(bounded(t), "controller", metav1.GetOptions{})
	must(t, err)
	webhooks, err := c.API.AdmissionregistrationV1().ValidatingWebhookConfigurations().
		Get(bounded(t), "metallb", metav1.GetOptions{})
	must(t, err)
	if replicas, policy := *controller.Spec.Replicas, *webhooks.Webhooks[0].FailurePolicy; replicas != 1 ||
		policy != admissionv1.Fail {
		t.Errorf("MetalLB is left with %d replicas and the failure policy %s", replicas, policy)
	}

	// Once MetalLB is gone, the directors need no command.
	metalLB.Close()
	c.startController(t)
	eventually(t, func() error {
		return errorIf(c.answer(t, c.Client, netlab.TCP, addresses[0]).Peer != addresses[0].Addr(), "kube-proxy serves")
	})
}

// requireModes checks the ipMode of each Service, in the order of their names.
func (c *cluster) requireModes(t *testing.T, want string) {
	t.Helper()
	services, err := c.API.CoreV1().Services(metav1.NamespaceDefault).List(bounded(t), metav1.ListOptions{})
	must(t, err)
	var modes []string
	for _, service := range services.Items {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			modes = append(modes, string(*ingress.IPMode))
		}
	}
	if got := strings.Join(modes, " "); got != want {
		t.Errorf("the Services have the modes %s, want %s", got, want)
	}
}
