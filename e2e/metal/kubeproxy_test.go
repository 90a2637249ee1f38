//go:build linux

package metal_test

import (
	"os"
	"testing"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

func (c *cluster) needKubeProxy(t *testing.T) {
	if _, err := os.Stat(c.KubeProxy()); err != nil {
		t.Skipf("this control plane came without kube-proxy; conda-forge's has it: %v", err)
	}
}

func (c *cluster) startKubeProxy(t *testing.T, node *netlab.Machine, mode string, flags ...string) *metal.Program {
	proxy, err := c.StartKubeProxy(t.Context(), node, mode, flags...)
	must(t, err)
	return proxy
}

func awaitKubeProxies(t *testing.T, proxies []*metal.Program) {
	for _, proxy := range proxies {
		// The modes differ in the case of the first letter.
		awaitOutput(t, proxy, `yncProxyRules complete" ipFamily="IPv4"`)
	}
}

func (c *cluster) kubeProxy(t *testing.T) {
	c.needKubeProxy(t)
	master := c.master(t)
	start := func(t *testing.T, mode string, flags []string, directors ...*metal.Director) (stop func()) {
		var proxies []*metal.Program
		for _, d := range directors {
			proxies = append(proxies, c.startKubeProxy(t, d.Machine, mode, flags...))
		}
		stop = func() {
			for _, proxy := range proxies {
				proxy.KillGroup()
			}
		}
		t.Cleanup(stop)
		awaitKubeProxies(t, proxies)
		return stop
	}
	goesOn := func(t *testing.T) {
		t.Helper()
		awaitDestinations(t, c.Directors, netlab.TCP, c.web.Address(), serving(c.pods...))
		must(t, c.reachesAll(t, c.Client, netlab.TCP, c.web.Address()))
		c.requireConnections(t)
	}

	restart := func(mode string, directors ...*metal.Director) {
		t.Run(mode, func(t *testing.T) {
			defer noTransitions(t, c.Directors...)()
			start(t, mode, nil, directors...)()
			goesOn(t)
			start(t, mode, nil, master)
			goesOn(t)
		})
	}
	// A start is slow, so only the default mode runs on every director.
	restart("iptables", c.Directors...)
	restart("nftables", master)
	if c.Plane != metal.IPVS {
		return // The kernel may have no IPVS for kube-proxy either.
	}
	t.Run("ipvs", func(t *testing.T) {
		stop := start(t, "ipvs", []string{"--ipvs-exclude-cidrs=192.0.2.0/24"}, master)
		goesOn(t)
		stop()
		// This is the misconfiguration, and it does cost connections.
		c.disperse()
		start(t, "ipvs", nil, master)
		awaitProblem(t, master, "excludeCIDRs")
	})
}
