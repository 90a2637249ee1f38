//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// paths goes from every kind of client to every kind of pod, in both families and protocols.
func (c *cluster) paths(t *testing.T) {
	service := c.serve(t, func(spec *v1.ServiceSpec) {
		spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack)
		spec.Ports = append(spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
	}, c.pods...)
	if len(service.VIPs) != 2 || !service.VIPs[1].Is6() {
		t.Fatalf("a dual-stack Service got %v", service.VIPs)
	}
	master := c.master(t)
	clients := []*netlab.Host{c.Client.Host, master.Host, c.Others(master)[0].Host, c.first.Host}
	for _, pod := range c.pods[:3] {
		clients = append(clients, pod.Host)
	}
	for _, vip := range service.VIPs {
		for _, protocol := range []netlab.Protocol{netlab.TCP, netlab.UDP} {
			to := netip.AddrPortFrom(vip, 80)
			if answer := c.answer(t, c.Client, protocol, to); answer.Peer != vip {
				t.Errorf("%s to %s came from %s, want the VIP", protocol, to, answer.Peer)
			}
			for _, client := range clients {
				if err := c.reachesAll(t, client, protocol, to); err != nil {
					t.Errorf("%s from %s to %s, held by %s: %v", protocol, client.Name, to, master, err)
				}
			}
		}
	}
}

// reachesAll asks until every pod has answered. No request may fail.
func (c *cluster) reachesAll(t *testing.T, from traffic.Dialer, protocol netlab.Protocol, to netip.AddrPort) error {
	seen := map[string]bool{}
	for range 200 {
		answer, err := traffic.Ask(t.Context(), from, string(protocol), to, 10*silence)
		if err != nil {
			return fmt.Errorf("after answers from %v: %w", seen, err)
		}
		seen[answer.Server] = true
		if len(seen) == len(c.pods) {
			return nil
		}
	}
	return fmt.Errorf("only %v answered", seen)
}

// narrowPath has a client behind a link that the pod's full packets do not fit.
// Only the router's ICMP error, which goes to the VIP, can tell the pod so.
func (c *cluster) narrowPath(t *testing.T) {
	c.narrowPathTo(t, func(spec *v1.ServiceSpec) { spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack) })
}

func (c *cluster) narrowPathTo(t *testing.T, edit func(*v1.ServiceSpec)) {
	far, err := c.Client.AddPod()
	must(t, err)
	must(t, errors.Join(c.Client.Sysctl("ipv4/ip_forward", "1"), c.Client.Sysctl("ipv6/conf/all/forwarding", "1")))
	run(t, c.Client.Host, "ip link set pod1 mtu 1280")
	route := func(m *netlab.Machine) error {
		return errors.Join(m.Route(netip.PrefixFrom(far.IPv4, 32), c.Client.IPv4),
			m.Route(netip.PrefixFrom(far.IPv6, 128), c.Client.IPv6))
	}
	must(t, errors.Join(route(c.Worker), c.OnEach(func(d *metal.Director) error { return route(d.Machine) })))
	service := c.create(t, edit, c.first)
	for _, vip := range service.VIPs {
		to := netip.AddrPortFrom(vip, 80)
		c.answer(t, far, netlab.TCP, to)
		conn, err := traffic.Dial(t.Context(), far, "tcp", to, waitTimeout)
		must(t, err)
		must(t, conn.Send(traffic.Bulk))
		if _, err := conn.Receive(20 * silence); err != nil {
			t.Errorf("a large answer from %s: %v", to, err)
		}
		must(t, conn.Close())
	}
}

func (c *cluster) overlay(t *testing.T) {
	service := c.serve(t, nil, c.pod(t, c.Overlaid))
	comesFrom := func(want netip.Addr) {
		t.Helper()
		eventually(t, func() error {
			if got := c.answer(t, c.Client, netlab.TCP, service.Address()).Peer; got != want {
				return fmt.Errorf("the pod sees %s, want %s", got, want)
			}
			return nil
		})
	}
	comesFrom(service.VIP())
	c.disperse() // A change of snat is among the documented ways to lose connections.
	c.reconfigure(t, func(config *metal.Config) { config.Traffic.SNAT = "node" })
	comesFrom(c.master(t).TunnelAddress())
	must(t, c.Configure(c.config))
	comesFrom(service.VIP())
}

func (c *cluster) affinity(t *testing.T) {
	service := c.serve(t, func(spec *v1.ServiceSpec) { spec.SessionAffinity = v1.ServiceAffinityClientIP },
		c.first, c.second)
	pinned := c.servers(t, c.Client, service.Address(), 20)
	if len(pinned) != 1 {
		t.Fatalf("one client reached %v", pinned)
	}
	gone, other := c.first, c.second
	if pinned[0] == other.Name {
		gone, other = other, gone
	}
	c.setEndpoints(t, service, other)
	eventually(t, func() error {
		all, err := c.master(t).Destinations(bounded(t), netlab.TCP, service.Address())
		if err == nil && all[gone.Address()].Weight > 0 {
			return fmt.Errorf("%s still has its weight", gone.Name)
		}
		return err
	})
	c.requireOnly(t, service, other)
}

func (c *cluster) sourceRanges(t *testing.T) {
	service := c.serve(t, func(spec *v1.ServiceSpec) {
		spec.LoadBalancerSourceRanges = []string{c.Client.IPv4.String() + "/32"}
	}, c.first)
	c.answer(t, c.Client, netlab.TCP, service.Address())
	if answer, err := traffic.Ask(t.Context(), c.Control, "tcp", service.Address(), silence); err == nil {
		t.Errorf("a client outside the ranges was answered by %s", answer.Server)
	}
	must(t, service.Patch(bounded(t), `{"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}`))
	c.answer(t, c.Control, netlab.TCP, service.Address())
}

func (c *cluster) otherPorts(t *testing.T) {
	master := c.master(t)
	listenOnSSH(t, master)
	c.answer(t, c.Client, netlab.TCP, netip.AddrPortFrom(master.IPv4, ssh))
	must(t, closed(t, c.Client, netip.AddrPortFrom(c.web.VIP(), ssh)))
}

const ssh = 22

func listenOnSSH(t *testing.T, d *metal.Director) {
	server, err := metal.Serve(t.Context(), d.Host, ssh)
	must(t, err)
	t.Cleanup(server.Close)
}

// closed returns an error if a connection can be made.
func closed(t *testing.T, from traffic.Dialer, to netip.AddrPort) error {
	if conn, err := traffic.Dial(t.Context(), from, "tcp", to, silence); err == nil {
		return errors.Join(fmt.Errorf("%s is open", to), conn.Close())
	}
	return nil
}

// hostPort has the rules of CNI's portmap plugin, which take a port on every local address.
func (c *cluster) hostPort(t *testing.T) {
	master := c.master(t)
	defer run(t, master.Host, "nft delete table ip portmap")
	for _, hook := range []string{"prerouting", "output"} {
		run(t, master.Host,
			fmt.Sprintf(
				"nft -- add table ip portmap ; add chain ip portmap %s { type nat hook %[1]s priority -100 ; } ; "+
					"add rule ip portmap %[1]s fib daddr type local tcp dport 80 dnat to %s", hook, c.second.Address()))
	}
	if got := c.servers(t, master, netip.AddrPortFrom(master.IPv4, 80), 1); got[0] != c.second.Name {
		t.Errorf("the node's own address is answered by %s", got)
	}
	for _, client := range []traffic.Dialer{c.Client, master} {
		if got := c.servers(t, client, c.web.Address(), 5); slices.Contains(got, c.second.Name) {
			t.Errorf("the host port has taken the VIP's connections: %s", got)
		}
	}
}

func (c *cluster) localRollingUpdate(t *testing.T) {
	master := c.master(t)
	backups := c.Others(master)
	podOn := func(d *metal.Director) *metal.Pod { return c.pods[slices.Index(c.Directors, d)] }
	webTransitions := func(d *metal.Director) int {
		all := d.Transitions()
		web := all[0].Instance
		return len(slices.DeleteFunc(all, func(transition metal.Transition) bool { return transition.Instance != web }))
	}
	defer counted(t, "transitions of the shared instance", webTransitions, c.Directors)()

	old := backups[0]
	service := c.create(t, func(spec *v1.ServiceSpec) {
		spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	}, podOn(old))
	defer c.delete(t, service)
	servedBy := func(d *metal.Director) {
		t.Helper()
		eventually(t, heldBy(c.Lab, service.VIP(), d))
		want := traffic.Answer{Server: podOn(d).Name, Peer: c.Client.IPv4}
		if got := c.answer(t, c.Client, netlab.TCP, service.Address()); got != want {
			t.Errorf("the answer is %+v, want %+v", got, want)
		}
	}
	servedBy(old)
	eventually(t, func() error { return c.OnEach(func(d *metal.Director) error { return d.Knows(service.VIP()) }) })
	defer noReloads(t, c.Directors...)()

	for _, next := range []*metal.Director{master, backups[1]} {
		c.setEndpoints(t, service, podOn(old), podOn(next))
		awaitDestinations(t, []*metal.Director{next}, netlab.TCP, service.Address(), serving(podOn(next)))
		servedBy(old)
		must(t,
			service.SetEndpoints(bounded(t), metal.Endpoint{Pod: podOn(old), Terminating: true},
				metal.Endpoint{Pod: podOn(next)}))
		c.answer(t, c.Client, netlab.TCP, service.Address())
		c.setEndpoints(t, service, podOn(next))
		servedBy(next)
		old = next
	}
	// Once its pod has drained, a director is a client like any other.
	c.answer(t, backups[0], netlab.TCP, service.Address())
}
