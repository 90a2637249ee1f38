//go:build linux

package metal_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

func (c *cluster) replicationScenarios() []scenario {
	return []scenario{
		{"FailoverWithoutAgents", c.failoverWithoutAgents},
		{"HandoverWaitsForPeers", c.handoverWaitsForPeers},
		{"MissedWhileDown", c.missedWhileDown},
		{"AffinityAndUDP", c.affinityAndUDPSurvive},
		{"HostNetworkPod", c.hostNetworkPod},
		{"RollingReboot", c.rollingReboot},
		{"StaysOutUntilCaughtUp", c.staysOutUntilCaughtUp},
		{"IdleForHours", c.idleForHours},
		{"Metrics", c.metrics},
	}
}

// dialGroup opens connections that stay silent until they are asked whether they are lost.
func (*cluster) dialGroup(t *testing.T, to netip.AddrPort, size int, from ...traffic.Dialer) *traffic.ConnGroup {
	t.Helper()
	group, err := traffic.DialGroup(context.WithoutCancel(t.Context()), traffic.ConnGroupOptions{
		From: from, To: to, Size: size, Interval: time.Hour, Timeout: 20 * silence,
	})
	must(t, err)
	t.Cleanup(group.Close)
	return group
}

func requireAll(t *testing.T, group *traffic.ConnGroup) {
	t.Helper()
	if lost := group.Lost(); len(lost) > 0 {
		t.Errorf("%d connections were lost, the first with: %v", len(lost), lost[0])
	}
}

// clashingGroup opens connections from several addresses with the same few source
// ports. SNAT must change most of those, so that only a copy lets them survive.
func (c *cluster) clashingGroup(t *testing.T, to netip.AddrPort) *traffic.ConnGroup {
	t.Helper()
	const addresses, ports = 5, 20
	c.created++
	var from []traffic.Dialer
	for i := range addresses {
		address := netlab.LAN(20 + i)
		must(t, c.Client.AddAddress(netlab.Interface, netip.PrefixFrom(address, 24)))
		for port := range ports {
			from = append(from, netlab.Alias{
				Host: c.Client.Host, Address: address, Port: uint16(10000 + c.created*ports + port),
			})
		}
	}
	group := c.dialGroup(t, to, len(from), from...)
	if group.Renumbered() == 0 {
		t.Fatal("SNAT has changed no port, so there is nothing to test")
	}
	return group
}

// awaitCopies waits until the directors have every connection that has been opened so far.
func (c *cluster) awaitCopies(t *testing.T, service *metal.Service, directors ...*metal.Director) {
	t.Helper()
	c.awaitSync(t, c.connect(t, netlab.TCP, service), directors...)
	// The changes of one round come in no order.
	c.awaitSync(t, c.connect(t, netlab.TCP, service), directors...)
}

func signalAgents(t *testing.T, signal syscall.Signal, directors ...*metal.Director) {
	t.Helper()
	for _, d := range directors {
		must(t, d.Agent.Signal(signal))
	}
}

func (c *cluster) failoverWithoutAgents(t *testing.T) {
	old, service := c.master(t), c.serve(t, nil, c.first, c.second)
	group := c.clashingGroup(t, service.Address())
	c.awaitCopies(t, service, c.Directors...)
	signalAgents(t, syscall.SIGSTOP, c.Directors...)
	defer signalAgents(t, syscall.SIGCONT, c.Directors...)
	must(t, old.Unplug())
	defer old.Attach() //nolint:errcheck // Only a failed test needs it.
	master := c.successor(t, old)
	requireAll(t, group)

	signalAgents(t, syscall.SIGCONT, c.Directors...)
	c.staysAfterReturn(t, old, master, old.Attach)
	c.awaitCopies(t, service, c.Directors...)
}

func (c *cluster) handoverWaitsForPeers(t *testing.T) {
	old, service := c.master(t), c.serve(t, nil, c.first)
	signalAgents(t, syscall.SIGSTOP, c.Others(old)...)
	defer signalAgents(t, syscall.SIGCONT, c.Directors...)
	group := c.clashingGroup(t, service.Address())
	if err := old.Handover(bounded(t)); err == nil || !strings.Contains(err.Error(), "nothing was handed over") {
		t.Fatalf("a handover to directors that copy nothing gives: %v", err)
	}
	c.patchNode(t, old, `{"metadata": {"annotations": {"holdfast-lb.io/handover": "true"}}}`)
	throughout(t, election, heldBy(c.Lab, service.VIP(), old))
	signalAgents(t, syscall.SIGCONT, c.Directors...)
	second := c.successor(t, old)
	requireAll(t, group)
	c.patchNode(t, old, `{"metadata": {"annotations": {"holdfast-lb.io/handover": null}}}`)
	awaitEligible(t, old)

	// These are handed over before a round of replication would have sent them.
	c.awaitCopies(t, service, c.Directors...)
	group = c.clashingGroup(t, service.Address())
	must(t, second.Handover(bounded(t)))
	requireAll(t, group)
	must(t, second.Resume(bounded(t)))
	awaitEligible(t, second)
}

// missedWhileDown opens and closes connections while the master has no agent to see that.
func (c *cluster) missedWhileDown(t *testing.T) {
	old, service := c.master(t), c.serve(t, nil, c.first)
	closed := c.connect(t, netlab.TCP, service)
	c.awaitSync(t, closed, c.Directors...)
	old.Agent.Kill()
	must(t, closed.Close())
	group, later := c.clashingGroup(t, service.Address()), c.connect(t, netlab.TCP, service)
	must(t, old.StartAgent(t.Context()))
	c.awaitSync(t, later, c.Directors...)
	// The closing of a connection that no agent saw open is passed on too.
	must(t, later.Close())
	for _, d := range c.Others(old) {
		eventually(t, func() error {
			entries, err := d.Tracked(bounded(t), netlab.TCP, service.Address())
			stale := slices.ContainsFunc(entries, func(e netlab.Tracked) bool {
				client := e.Client.String()
				return client == closed.LocalAddr().String() || client == later.LocalAddr().String()
			})
			return errors.Join(err, errorIf(stale, "%s keeps the copy of a closed connection", d))
		})
	}
	must(t, old.Command(bounded(t), "handover", "--force"))
	c.successor(t, old)
	requireAll(t, group)
	must(t, old.Resume(bounded(t)))
	awaitEligible(t, old)
}

// affinityAndUDPSurvive adds pods first, so that the hash alone would send most clients elsewhere.
func (c *cluster) affinityAndUDPSurvive(t *testing.T) {
	old := c.master(t)
	sticky := c.serve(t, func(spec *v1.ServiceSpec) { spec.SessionAffinity = v1.ServiceAffinityClientIP }, c.first)
	datagrams := c.serve(t, func(spec *v1.ServiceSpec) {
		spec.Ports = append(spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
	}, c.first)
	var clients []traffic.Dialer
	var flows []*traffic.Conn
	for i := range 5 {
		must(t, c.Client.AddAddress(netlab.Interface, netip.PrefixFrom(netlab.LAN(20+i), 24)))
		clients = append(clients, netlab.Alias{Host: c.Client.Host, Address: netlab.LAN(20 + i)})
		flows = append(flows, c.connect(t, netlab.UDP, datagrams))
	}
	c.dialGroup(t, sticky.Address(), len(clients), clients...)
	allReachFirst := func() error {
		for _, flow := range flows {
			if answer, err := flow.Ask(waitTimeout); err != nil || answer.Server != c.first.Name {
				return fmt.Errorf("a UDP flow is answered by %q: %w", answer.Server, err)
			}
		}
		return nil
	}
	// Conntrack takes a UDP flow for more than one exchange once it is two seconds old.
	throughout(t, 3*time.Second, allReachFirst)
	all := append([]*metal.Pod{c.first, c.second}, c.pods...)
	for _, service := range []*metal.Service{sticky, datagrams} {
		c.setEndpoints(t, service, all...)
		awaitDestinations(t, c.Directors, netlab.TCP, service.Address(), serving(all...))
	}

	must(t, old.Handover(bounded(t)))
	c.successor(t, old)
	must(t, allReachFirst())
	for _, client := range clients {
		if got := c.servers(t, client, sticky.Address(), 3); !slices.Equal(got, []string{c.first.Name}) {
			t.Errorf("after the handover, a client of %s reaches %v", c.first.Name, got)
		}
	}
	must(t, old.Resume(bounded(t)))
	awaitEligible(t, old)
}

// hostNetworkPod has one on each director, so that the VIP both leaves such a pod's node and comes to one.
func (c *cluster) hostNetworkPod(t *testing.T) {
	var pods []*metal.Pod
	for _, d := range c.Directors {
		server, err := metal.Serve(t.Context(), d.Host, metal.PodPort)
		must(t, err)
		t.Cleanup(server.Close)
		pods = append(pods, &metal.Pod{Host: d.Host, Server: server, Node: d.Machine})
	}
	old, service := c.master(t), c.serve(t, nil, pods...)
	for _, from := range []traffic.Dialer{c.Client, old, c.Others(old)[0]} {
		if got := c.servers(t, from, service.Address(), 60); len(got) != len(pods) {
			t.Errorf("only %v answer", got)
		}
	}
	group := c.clashingGroup(t, service.Address())
	must(t, old.Handover(bounded(t)))
	c.successor(t, old)
	requireAll(t, group)
	must(t, old.Resume(bounded(t)))
	awaitEligible(t, old)
}

// rollingReboot includes connections to a pod that is terminating, which a rebooted director has never picked.
func (c *cluster) rollingReboot(t *testing.T) {
	c.disperse() // Some of web's pods are on directors.
	service := c.serve(t, nil, c.first)
	group := c.clashingGroup(t, service.Address())
	must(t, service.SetEndpoints(bounded(t), metal.Endpoint{Pod: c.first, Terminating: true},
		metal.Endpoint{Pod: c.second}))
	first := c.master(t)
	for _, d := range append(c.Others(first), first) {
		must(t, errors.Join(d.Handover(bounded(t)), d.PowerOff(bounded(t)), d.PowerOn(t.Context())))
		awaitReady(t, d)
		awaitEligible(t, d)
	}
	requireAll(t, group)
}

// staysOutUntilCaughtUp reboots a director with credentials that the others do not trust.
func (c *cluster) staysOutUntilCaughtUp(t *testing.T) {
	c.disperse()
	master := c.master(t)
	stranger, third := c.Others(master)[0], c.Others(master)[1]
	trusted := stranger.Credentials
	stranger.Credentials = t.TempDir()
	must(t, newLab(t).Authority.WriteReplicationCredentials(stranger.Credentials))
	must(t, errors.Join(stranger.PowerOff(bounded(t)), stranger.PowerOn(t.Context())))
	awaitProblem(t, stranger, "until it has copied")
	awaitNote(t, stranger, "certificate")
	awaitNote(t, master, "certificate")
	throughout(t, 2*election, func() error {
		_, status, err := stranger.Get(bounded(t), "/status")
		return errors.Join(err, errorIf(strings.Contains(status, "BACKUP"), "the stranger is in: %s", status))
	})
	if entries, err := stranger.Tracked(bounded(t), netlab.TCP, c.web.Address()); err != nil || len(entries) > 0 {
		t.Errorf("the stranger has the entries %v: %v", entries, err)
	}

	// It is better than nobody.
	must(t, errors.Join(third.Unplug(), master.Unplug()))
	c.master(t, master, third)
	c.answer(t, c.Client, netlab.TCP, c.web.Address())
	must(t, errors.Join(third.Attach(), master.Attach(), c.Authority.WriteReplicationCredentials(stranger.Credentials)))
	// New credentials need no restart.
	c.awaitCopies(t, c.web, c.Directors...)
	stranger.Credentials = trusted
	stranger.Agent.Kill()
	must(t, stranger.StartAgent(t.Context()))
	awaitReady(t, c.Directors...)
}

// idleForHours reads the kernels' timers, since no test can wait for them.
func (c *cluster) idleForHours(t *testing.T) {
	service := c.serve(t, nil, c.first)
	c.awaitSync(t, c.connect(t, netlab.TCP, service), c.Directors...)
	for _, d := range c.Directors {
		entries, err := d.Tracked(bounded(t), netlab.TCP, service.Address())
		if err != nil || len(entries) != 1 || entries[0].Timeout < 12*time.Hour {
			t.Errorf("%s has the entries %+v: %v", d, entries, err)
		}
	}
}

func (c *cluster) metrics(t *testing.T) {
	master := c.master(t)
	for name, isSound := range map[string]func(float64) bool{
		"holdfast_conntrack_entries":               func(n float64) bool { return n >= connGroupSize },
		"holdfast_conntrack_entries_limit":         func(n float64) bool { return n > connGroupSize },
		"holdfast_snat_ports_used_ratio":           func(n float64) bool { return n > 0 && n < 0.1 },
		"holdfast_replication_lag_seconds":         func(n float64) bool { return n > 0 && n < 2 },
		"holdfast_replication_connected_peers":     func(n float64) bool { return n == 2 },
		"holdfast_replication_snapshots_total":     func(n float64) bool { return n > 0 },
		"holdfast_replication_refused_connections": func(n float64) bool { return n == 0 },
	} {
		eventually(t, func() error {
			value, err := master.Metric(bounded(t), name)
			return errors.Join(err, errorIf(!isSound(value), "%s is %g", name, value))
		})
	}
}
