//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// forwardingScenarios are those of policy Local on the data plane nftables. Every node runs kube-proxy for them.
func (c *cluster) forwardingScenarios() []scenario {
	scenarios := []scenario{
		{"Paths", c.forwardedPaths},
		{"PinsAndFailover", c.pinsAndFailover},
		{"Deadlines", c.forwardedDeadlines},
		{"SharedAddress", c.sharedAddress},
		{"SourceRanges", c.forwardedSourceRanges},
		{"NarrowPath", func(t *testing.T) { c.narrowPathTo(t, localDualStack) }},
		{"UnreachableNode", c.unreachableNode},
	}
	var once sync.Once
	for i, s := range scenarios {
		scenarios[i].run = func(t *testing.T) {
			c.needKubeProxy(t)
			once.Do(func() {
				proxies := []*metal.Program{
					c.startKubeProxy(t, c.Worker, "nftables"), c.startKubeProxy(t, c.Overlaid, "iptables"),
				}
				for _, d := range c.Directors {
					proxies = append(proxies, c.startKubeProxy(t, d.Machine, "nftables"))
				}
				awaitKubeProxies(t, proxies)
			})
			s.run(t)
		}
	}
	return scenarios
}

func local(spec *v1.ServiceSpec) {
	spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	spec.Ports = append(spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
}

func localDualStack(spec *v1.ServiceSpec) {
	local(spec)
	spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack)
}

// awaitNodes waits until the directors forward new TCP connections to exactly these nodes.
func awaitNodes(t *testing.T, directors []*metal.Director, server netip.AddrPort, nodes ...*netlab.Machine) {
	t.Helper()
	want := map[netip.AddrPort]bool{}
	for _, node := range nodes {
		want[netip.AddrPortFrom(map[bool]netip.Addr{true: node.IPv4, false: node.IPv6}[server.Addr().Is4()], 0)] = true
	}
	for _, d := range directors {
		eventually(t, func() error {
			got, err := d.Picked(bounded(t), netlab.Family(server.Addr()), metal.Table,
				"nodes/"+netlab.Chain(netlab.TCP, server))
			return errors.Join(err,
				errorIf(got == nil || !maps.Equal(got, want), "%s forwards to %v, want %v", d, got, want))
		})
	}
}

// awaitForwarded waits until the Service works through exactly the nodes of these pods, each on a node of its own.
func (c *cluster) awaitForwarded(t *testing.T, service *metal.Service, pods ...*metal.Pod) {
	t.Helper()
	var nodes []*netlab.Machine
	for _, pod := range pods {
		nodes = append(nodes, pod.Node)
	}
	for _, vip := range service.VIPs {
		to := netip.AddrPortFrom(vip, service.Address().Port())
		awaitNodes(t, c.Directors, to, nodes...)
		// kube-proxy may be behind the directors.
		seen := map[string]bool{}
		eventually(t, func() error {
			for range 4 * len(pods) {
				answer, err := traffic.Ask(t.Context(), c.Client, "tcp", to, silence)
				if err != nil {
					return err
				}
				seen[answer.Server] = true
			}
			return errorIf(len(seen) != len(pods), "only %v answer at %s", seen, to)
		})
	}
}

func (c *cluster) forwardedPaths(t *testing.T) {
	defer noTransitions(t, c.Directors...)()
	// A strict node has no quarrel with these packets, which come over the LAN.
	const strict = "ipv4/conf/all/rp_filter"
	must(t, c.Worker.Sysctl(strict, "1"))
	defer c.Worker.Sysctl(strict, "2") //nolint:errcheck // Only a failed test needs it.
	service := c.create(t, localDualStack, c.pods...)
	c.awaitForwarded(t, service, c.pods...)
	must(t, heldBy(c.Lab, service.VIP(), c.master(t))())
	for n, vip := range service.VIPs {
		client, to := []netip.Addr{c.Client.IPv4, c.Client.IPv6}[n], netip.AddrPortFrom(vip, 80)
		for _, protocol := range []netlab.Protocol{netlab.TCP, netlab.UDP} {
			must(t, c.reachesAll(t, c.Client, protocol, to))
			for range 20 {
				if answer := c.answer(t, c.Client, protocol, to); answer.Peer != client {
					t.Fatalf("over %s, %s sees %s, want %s", protocol, answer.Server, answer.Peer, client)
				}
			}
		}
		for _, pod := range c.pods {
			c.servers(t, pod, to, 5)
			c.servers(t, pod.Node, to, 5)
		}
	}
	must(t, closed(t, c.Client, netip.AddrPortFrom(service.VIP(), 81)))
	eventually(t, func() error { return service.Serving(bounded(t), "Serving", "") })
}

// awaitPins waits until the directors have a pin for every connection that has been opened so far.
func (c *cluster) awaitPins(t *testing.T, service *metal.Service) {
	t.Helper()
	for range 2 {
		client := netip.MustParseAddrPort(c.connect(t, netlab.TCP, service).LocalAddr().String())
		pin := fmt.Sprintf("%s . %d . %s", client.Addr(), client.Port(), service.VIP())
		for _, d := range c.Directors {
			eventually(t, func() error {
				pins := run(t, d.Host, "nft list map ip "+metal.Table+" pins-tcp")
				return errorIf(!strings.Contains(pins, pin), "%s lacks the pin %s", d, pin)
			})
		}
	}
}

// pinsAndFailover changes the nodes before each move, so that the hash alone would keep few connections.
func (c *cluster) pinsAndFailover(t *testing.T) {
	old, overlaid := c.master(t), c.pod(t, c.Overlaid)
	service := c.create(t, local, c.pods...)
	c.awaitForwarded(t, service, c.pods...)
	group := c.dialGroup(t, service.Address(), 100, c.Client)
	all := append([]*metal.Pod{overlaid}, c.pods...)
	c.setEndpoints(t, service, all...)
	c.awaitForwarded(t, service, all...)
	requireAll(t, group)

	// The VIP leaves a node with a pod, and comes to one.
	must(t, old.Handover(bounded(t)))
	second := c.successor(t, old)
	requireAll(t, group)
	must(t, old.Resume(bounded(t)))
	awaitEligible(t, old)
	group.Close()

	c.setEndpoints(t, service, c.first)
	c.awaitForwarded(t, service, c.first)
	group, flow := c.dialGroup(t, service.Address(), 100, c.Client), c.connect(t, netlab.UDP, service)
	c.setEndpoints(t, service, c.first, overlaid)
	c.awaitForwarded(t, service, c.first, overlaid)
	// An agent that restarts keeps the pins.
	second.Agent.Kill()
	must(t, second.StartAgent(t.Context()))
	c.awaitPins(t, service)
	must(t, second.Detach())
	defer second.Attach() //nolint:errcheck // Only a failed test needs it.
	third := c.successor(t, second)
	requireAll(t, group)
	if answer, err := flow.Ask(waitTimeout); err != nil || answer.Server != c.first.Name {
		t.Errorf("the UDP flow is answered by %q: %v", answer.Server, err)
	}
	eventually(t, second.Demoted)
	c.staysAfterReturn(t, second, third, second.Attach)

	// A terminating pod's node gets no new connection, and keeps its own.
	must(t, service.SetEndpoints(bounded(t), metal.Endpoint{Pod: c.first, Terminating: true},
		metal.Endpoint{Pod: overlaid}))
	c.awaitForwarded(t, service, overlaid)
	requireAll(t, group)
}

func (c *cluster) forwardedDeadlines(t *testing.T) {
	c.reconfigure(t, func(config *metal.Config) { config.Traffic.TCPDrainTimeout = "1s" })
	service, other := c.create(t, local, c.first), c.pod(t, c.Overlaid)
	c.awaitForwarded(t, service, c.first)
	conn, flow := c.connect(t, netlab.TCP, service), c.connect(t, netlab.UDP, service)
	c.setEndpoints(t, service, other)
	eventually(t, func() error {
		answer, err := flow.Ask(silence)
		return errors.Join(err, errorIf(answer.Server != other.Name, "the flow is answered by %q", answer.Server))
	})
	eventually(t, func() error {
		_, err := conn.Ask(waitTimeout)
		return errorIf(!errors.Is(err, syscall.ECONNRESET), "past the deadline, a request gives %v", err)
	})
}

// sharedAddress puts two Services with policy Local, and one with Cluster, on one address.
func (c *cluster) sharedAddress(t *testing.T) {
	var services []*metal.Service
	for i, pod := range []*metal.Pod{c.first, c.pods[0], c.second} {
		object := controlplane.NewService(fmt.Sprint("sharing", i))
		object.Annotations = map[string]string{"holdfast-lb.io/sharing-key": "lab"}
		object.Spec.Ports = []v1.ServicePort{controlplane.Port(v1.ProtocolTCP, int32(81+i))}
		if pod != c.second {
			object.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		}
		service, err := c.CreateService(bounded(t), object, metal.Ready(pod)...)
		must(t, err)
		services = append(services, service)
	}
	vip := services[0].VIP()
	for i, want := range []traffic.Answer{
		{Server: c.first.Name, Peer: c.Client.IPv4}, {Server: c.pods[0].Name, Peer: c.Client.IPv4},
		{Server: c.second.Name, Peer: vip},
	} {
		if got := c.answer(t, c.Client, netlab.TCP, netip.AddrPortFrom(vip, uint16(81+i))); got != want {
			t.Errorf("port %d answers %+v, want %+v", 81+i, got, want)
		}
	}
}

func (c *cluster) forwardedSourceRanges(t *testing.T) {
	// The holder translates these itself, so kube-proxy's own check of the ranges cannot make up for ours.
	pod := c.pod(t, c.master(t).Machine)
	service := c.create(t, local, pod, c.first)
	c.awaitForwarded(t, service, pod, c.first)
	group := c.dialGroup(t, service.Address(), 20, c.Control)
	must(t, service.Patch(bounded(t), `{"spec": {"loadBalancerSourceRanges": ["`+c.Client.IPv4.String()+`/32"]}}`))
	c.setEndpoints(t, service, pod)
	c.awaitForwarded(t, service, pod)
	must(t, closed(t, c.Control, service.Address()))
	requireAll(t, group)
}

func (c *cluster) unreachableNode(t *testing.T) {
	const named = "The pods on overlaid get no traffic"
	report := func(addresses ...netip.Addr) {
		var list []string
		for _, address := range addresses {
			list = append(list, fmt.Sprintf(`{"type": "InternalIP", "address": %q}`, address))
		}
		_, err := c.API.CoreV1().Nodes().Patch(bounded(t), c.Overlaid.Name, types.MergePatchType,
			[]byte(`{"status": {"addresses": [`+strings.Join(list, ", ")+`]}}`), metav1.PatchOptions{}, "status")
		must(t, err)
	}
	far := c.pod(t, c.Overlaid)
	service := c.create(t, local, far, c.first)
	c.awaitForwarded(t, service, far, c.first)

	// A node that is cut off no longer answers ARP.
	must(t, c.Overlaid.Detach())
	defer c.Overlaid.Attach() //nolint:errcheck // Only a failed test needs it.
	run(t, c.master(t).Host, "ip neighbour flush to "+c.Overlaid.IPv4.String())
	eventually(t, func() error {
		_ = closed(t, c.Client, service.Address()) // Some of these go to that node.
		return service.Serving(bounded(t), "Serving", named)
	})
	must(t, c.Overlaid.Attach())

	report(netip.MustParseAddr("198.51.100.5"))
	c.awaitForwarded(t, service, c.first)
	awaitNote(t, c.master(t), "the Node overlaid reports no IPv4 address on the segment of eth0")
	c.setEndpoints(t, service, far)
	eventually(t, func() error { return service.Serving(bounded(t), "NoBackends", named) })
}
