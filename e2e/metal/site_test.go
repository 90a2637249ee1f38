//go:build linux

package metal_test

import (
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

var targets = flag.Bool("targets", false,
	"Use the default timers, and fail if a gap is longer than its target. It needs an idle machine.")

// startSite starts a cluster on the data plane nftables, with a file that prepare returns. It has no controller.
func startSite(t *testing.T, prepare func(*cluster) string) *cluster {
	c := &cluster{Lab: newLab(t)}
	c.Plane = metal.Nftables
	c.write(t, prepare(c))
	must(t, c.StartCluster(t.Context()))
	for _, d := range c.Directors {
		c.patchNode(t, d, `{"metadata": {"labels": {"name": "`+d.Name+`"}}}`)
		must(t, d.Start(t.Context()))
	}
	c.first, c.second = c.pod(t, c.Worker), c.pod(t, c.Worker)
	return c
}

// write replaces the file. The text ends with the section vrrp, which gets the advert interval.
func (c *cluster) write(t *testing.T, text string) {
	if !*targets {
		text += "\n  advertInterval: " + advertInterval.String()
	}
	must(t, metal.WriteFile(c.ConfigFile(), []byte(text+"\ntraffic: {dataPlane: nftables}\n")))
}

func (c *cluster) holdfast(t *testing.T, args ...string) string {
	t.Helper()
	output, err := c.Holdfast(bounded(t), args...)
	must(t, err)
	return output
}

// inPool creates a dual-stack Service for TCP and UDP on both pods.
func (c *cluster) inPool(t *testing.T, name, pool string) *metal.Service {
	object := controlplane.NewService(name)
	object.Annotations = map[string]string{"metallb.io/address-pool": pool}
	object.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyPreferDualStack)
	object.Spec.Ports = append(object.Spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
	service, err := c.CreateService(bounded(t), object, metal.Ready(c.first, c.second)...)
	must(t, err)
	return service
}

// requireGap measures the longest time without an answer to a UDP flow while something happens.
func requireGap(t *testing.T, what string, from traffic.Dialer, to netip.AddrPort, event func()) {
	t.Helper()
	flow, err := traffic.Dial(t.Context(), from, "udp", to, silence)
	must(t, err)
	defer flow.Close()
	gap, _ := traffic.LongestGap(flow, 10*time.Millisecond, func() error { event(); return nil })
	t.Logf("the gap in %s was %s", what, gap.Round(time.Millisecond))
	if *targets && gap >= time.Second {
		t.Errorf("the gap in %s was %s, and the target is under 1 s", what, gap)
	}
}

// awaitCopy opens a connection, and waits until every director has it. They then have all earlier ones of its VIP.
func (c *cluster) awaitCopy(t *testing.T, from traffic.Dialer, to netip.AddrPort, directors ...*metal.Director) {
	t.Helper()
	conn, err := traffic.Dial(t.Context(), from, "tcp", to, waitTimeout)
	must(t, err)
	defer conn.Close()
	_, err = conn.Ask(waitTimeout)
	must(t, err)
	port := fmt.Sprintf("sport=%d ", netip.MustParseAddrPort(conn.LocalAddr().String()).Port())
	for _, d := range directors {
		eventually(t, func() error {
			entries := run(t, d.Host, "conntrack --dump --orig-dst "+to.Addr().String())
			return errorIf(!strings.Contains(entries, port), "%s has no copy", d)
		})
	}
}

func wantText(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), text) {
			t.Errorf("no %q in:\n%s", text, output)
		}
	}
}
