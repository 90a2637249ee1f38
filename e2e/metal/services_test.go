//go:build linux

package metal_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

const connGroupSize = 200

// cluster is a lab that serves web, with a group of connections to it.
type cluster struct {
	*metal.Lab

	config     metal.Config
	controller *metal.Program
	web        *metal.Service
	// pods back web: one on each director, and one on the worker.
	pods []*metal.Pod
	// first and second are on the worker, for other Services.
	first, second *metal.Pod
	connGroup     *traffic.ConnGroup
	created       int
}

// TestServices shares one cluster, which is slow to start. Each scenario can be
// run alone, and none may cost the connection group a connection unless it disperses it first.
func TestServices(t *testing.T) {
	c := startCluster(t, metal.IPVS)
	c.play(t, slices.Concat(
		[]scenario{{"SwitchOfPlanes", c.switchOfPlanes}},
		c.steadyScenarios(),
		c.movingScenarios(),
		[]scenario{{"LocalRollingUpdate", c.localRollingUpdate}, {"LocalHairpin", c.localHairpin}},
		c.lastScenarios(),
	))
}

// TestNftables runs the same scenarios on the other data plane, and those of what only it can do.
// It needs no guest, and so has the time for a cluster for each group.
func TestNftables(t *testing.T) {
	for name, scenarios := range map[string]func(*cluster) []scenario{
		"Steady":      (*cluster).steadyScenarios,
		"Moving":      func(c *cluster) []scenario { return append(c.movingScenarios(), c.lastScenarios()...) },
		"Replication": (*cluster).replicationScenarios,
		"Local":       (*cluster).forwardingScenarios,
	} {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t, metal.Nftables)
			c.play(t, scenarios(c))
		})
	}
}

type scenario struct {
	name string
	run  func(*testing.T)
}

// steadyScenarios leave the VIPs where they are.
func (c *cluster) steadyScenarios() []scenario {
	return []scenario{
		{"UnrelatedEdits", c.unrelatedEdits},
		{"EndpointChange", c.endpointChange},
		{"PortRename", c.portRename},
		{"StaggeredReloads", c.staggeredReloads},
		{"Restarts", c.restarts},
		{"APIServerAway", c.apiServerAway},
		{"BadFile", c.badFile},
		{"Flush", c.flush},
		{"DamagedFilter", c.damagedFilter},
		{"SlowReload", c.slowReload},
		{"Draining", c.draining},
		{"FlappingPod", c.flappingPod},
		{"UDP", c.udp},
		{"TCPDeadline", c.tcpDeadline},
		{"ControlDeletedDestination", c.deletedDestination},
		{"Paths", c.paths},
		{"NarrowPath", c.narrowPath},
		{"Overlay", c.overlay},
		{"StrictReversePath", c.strictReversePath},
		{"Affinity", c.affinity},
		{"SourceRanges", c.sourceRanges},
		{"OtherPorts", c.otherPorts},
		{"HostPort", c.hostPort},
	}
}

func (c *cluster) movingScenarios() []scenario {
	return []scenario{
		{"Handover", c.handover},
		{"Withdrawal", c.withdrawal},
		{"WaitingClients", c.waitingClients},
		{"CutOff", c.cutOff},
		{"LinkDown", c.linkDown},
		{"KeepalivedKilled", c.keepalivedKilled},
		{"CannotServe", c.cannotServe},
	}
}

// lastScenarios leave the cluster changed.
func (c *cluster) lastScenarios() []scenario {
	return []scenario{
		{"Leaving", c.leaving},
		{"KubeProxy", c.kubeProxy},
		{"Unicast", c.unicast},
		{"IPv6AndBothRoles", c.ipv6AndBothRoles},
		{"TheChartsContainers", c.chartContainers},
	}
}

func (c *cluster) play(t *testing.T, scenarios []scenario) {
	for _, scenario := range scenarios {
		t.Run(scenario.name, func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					must(t, c.SaveLogs())
				}
			})
			if c.connGroup == nil {
				c.gather(t)
			}
			defer c.requireConnections(t)
			scenario.run(t)
		})
	}
}

func startCluster(t *testing.T, plane metal.Plane) *cluster {
	c := &cluster{Lab: newLab(t), config: metal.ServicesConfig()}
	c.Plane = plane
	c.config.VRRP.AdvertInterval, c.config.Traffic.UDPDrainTimeout = advertInterval.String(), "2s"
	must(t, c.Configure(c.config))
	must(t, c.StartCluster(t.Context()))
	c.startController(t)
	for _, d := range c.Directors {
		must(t, d.Start(t.Context()))
		c.pods = append(c.pods, c.pod(t, d.Machine))
	}
	c.pods = append(c.pods, c.pod(t, c.Worker))
	c.first, c.second = c.pod(t, c.Worker), c.pod(t, c.Worker)

	var err error
	c.web, err = c.CreateService(bounded(t), controlplane.NewService("web"), metal.Ready(c.pods...)...)
	must(t, err)
	awaitDestinations(t, c.Directors, netlab.TCP, c.web.Address(), serving(c.pods...))
	awaitEligible(t, c.Directors...)
	c.master(t)
	awaitReady(t, c.Directors...)
	t.Cleanup(c.disperse)
	return c
}

func (c *cluster) startController(t *testing.T) {
	var err error
	c.controller, err = c.StartController(t.Context())
	must(t, err)
}

func (c *cluster) pod(t *testing.T, node *netlab.Machine) *metal.Pod {
	pod, err := c.AddPod(t.Context(), node)
	must(t, err)
	return pod
}

func (c *cluster) master(t *testing.T, except ...*metal.Director) *metal.Director {
	t.Helper()
	return holder(t, c.Lab, c.web.VIP(), except...)
}

func (c *cluster) gather(t *testing.T) {
	c.answer(t, c.Client, netlab.TCP, c.web.Address())
	var err error
	c.connGroup, err = traffic.DialGroup(context.WithoutCancel(t.Context()), traffic.ConnGroupOptions{
		From:     []traffic.Dialer{c.Client},
		To:       c.web.Address(),
		Size:     connGroupSize,
		Interval: 5 * time.Second,
		Timeout:  waitTimeout,
	})
	must(t, err)
}

func (c *cluster) disperse() {
	if c.connGroup != nil {
		c.connGroup.Close()
		c.connGroup = nil
	}
}

// requireConnections fails if a connection was lost. The next scenario then gets a new connection group.
func (c *cluster) requireConnections(t *testing.T) {
	t.Helper()
	if c.connGroup == nil {
		return
	}
	if lost := c.connGroup.Lost(); len(lost) > 0 {
		t.Errorf("%d of %d connections were lost, the first with: %v", len(lost), connGroupSize, lost[0])
		c.disperse()
	}
}

// create creates a Service after an optional edit. It stays, as a deletion costs seconds.
func (c *cluster) create(t *testing.T, edit func(*v1.ServiceSpec), pods ...*metal.Pod) *metal.Service {
	t.Helper()
	c.created++
	object := controlplane.NewService(fmt.Sprint("service", c.created))
	if edit != nil {
		edit(&object.Spec)
	}
	service, err := c.CreateService(bounded(t), object, metal.Ready(pods...)...)
	must(t, err)
	return service
}

// delete waits for the reloads too, so that the next scenario does not count them.
func (c *cluster) delete(t *testing.T, services ...*metal.Service) {
	t.Helper()
	for _, service := range services {
		must(t, service.Delete(bounded(t)))
	}
	for _, service := range services {
		eventually(t, func() error {
			return c.OnEach(func(d *metal.Director) error { return d.Forgot(service.VIP()) })
		})
	}
}

// serve is create for a TCP Service, and waits until it works through every director.
func (c *cluster) serve(t *testing.T, edit func(*v1.ServiceSpec), pods ...*metal.Pod) *metal.Service {
	t.Helper()
	service := c.create(t, edit, pods...)
	awaitDestinations(t, c.Directors, netlab.TCP, service.Address(), serving(pods...))
	eventually(t, func() error { return c.OnEach(func(d *metal.Director) error { return d.Knows(service.VIP()) }) })
	holder(t, c.Lab, service.VIP())
	return service
}

func (c *cluster) setEndpoints(t *testing.T, service *metal.Service, pods ...*metal.Pod) {
	t.Helper()
	must(t, service.SetEndpoints(bounded(t), metal.Ready(pods...)...))
}

func serving(pods ...*metal.Pod) weights {
	want := weights{}
	for _, pod := range pods {
		want[pod.Address()] = true
	}
	return want
}

// answer waits until an address answers.
func (*cluster) answer(
	t *testing.T, from traffic.Dialer, protocol netlab.Protocol, to netip.AddrPort,
) (answer traffic.Answer) {
	t.Helper()
	eventually(t, func() (err error) {
		answer, err = traffic.Ask(bounded(t), from, string(protocol), to, silence)
		return err
	})
	return answer
}

// servers returns who answers a number of new connections, all of which must work.
func (*cluster) servers(t *testing.T, from traffic.Dialer, to netip.AddrPort, connections int) []string {
	t.Helper()
	var names []string
	for range connections {
		answer, err := traffic.Ask(t.Context(), from, "tcp", to, waitTimeout)
		must(t, err)
		names = append(names, answer.Server)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// requireOnly requires that every new connection goes to one pod.
func (c *cluster) requireOnly(t *testing.T, service *metal.Service, pod *metal.Pod) {
	t.Helper()
	if got := c.servers(t, c.Client, service.Address(), 20); !slices.Equal(got, []string{pod.Name}) {
		t.Errorf("new connections went to %v, want only %s", got, pod.Name)
	}
}

// connect opens a connection that has been answered once.
func (c *cluster) connect(t *testing.T, protocol netlab.Protocol, service *metal.Service) *traffic.Conn {
	t.Helper()
	conn, err := traffic.Dial(t.Context(), c.Client, string(protocol), service.Address(), waitTimeout)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = conn.Ask(waitTimeout)
	must(t, err)
	return conn
}

// reconfigure changes the file until the test ends.
func (c *cluster) reconfigure(t *testing.T, edit func(*metal.Config)) {
	config := c.config
	edit(&config)
	must(t, c.Configure(config))
	t.Cleanup(func() { must(t, c.Configure(c.config)) })
}
