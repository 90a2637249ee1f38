//go:build linux

package metal_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/confine"
	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/image"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// awaitAnswer fails as soon as one of the programs ends, which a runtime would hide by restarting it.
func awaitAnswer(t *testing.T, lab *metal.Lab, protocol netlab.Protocol, to netip.AddrPort, programs []*metal.Program) {
	t.Helper()
	eventually(t, func() error {
		_, err := traffic.Ask(t.Context(), lab.Client, string(protocol), to, silence)
		for _, program := range programs {
			must(t, program.Ended())
		}
		return err
	})
}

// chartContainers replaces all of Holdfast with the chart's three containers, so it comes last.
func (c *cluster) chartContainers(t *testing.T) {
	needImages(t)
	c.disperse()
	c.controller.Kill()
	for _, d := range c.Directors {
		d.Agent.Kill()
		d.Keepalived.KillGroup()
		eventually(t, func() error { return d.Command(bounded(t), "cleanup") })
	}
	// The dead controller's Lease would keep the new one waiting.
	must(t,
		c.API.CoordinationV1().Leases("holdfast-system").Delete(bounded(t), "holdfast-metal", metav1.DeleteOptions{}))

	objects, err := manifest.Load("metal")
	must(t, err)
	d, node := c.Directors[0], c.Node(c.Directors[0].Machine)
	text, err := os.ReadFile(c.ConfigFile())
	must(t, err)
	must(t, node.Write(filepath.Join(image.ConfigMapDir("holdfast-config"), "holdfast.yaml"), text))
	must(t, c.Authority.WriteReplicationCredentials(node.Path(image.SecretDir("holdfast-replication"))))
	var programs []*metal.Program
	for _, name := range []string{manifest.Keepalived, manifest.Agent, manifest.Controller} {
		workload, err := objects.Workload(name)
		must(t, err)
		spec, err := node.Workload(bounded(t), image.Cluster{
			Client: c.API, Address: metal.APIAddress(c.Control), CA: c.Authority.PEM,
		}, workload)
		must(t, err)
		program, err := c.StartConfined(t.Context(), d.Host, spec)
		must(t, err)
		programs = append(programs, program)
	}

	// Between them, these use every kind of rule and set.
	for _, policy := range []v1.ServiceExternalTrafficPolicy{
		v1.ServiceExternalTrafficPolicyCluster, v1.ServiceExternalTrafficPolicyLocal,
	} {
		service := c.create(t, func(spec *v1.ServiceSpec) {
			spec.ExternalTrafficPolicy, spec.IPFamilyPolicy = policy, new(v1.IPFamilyPolicyRequireDualStack)
			spec.Ports = append(spec.Ports, controlplane.Port(v1.ProtocolUDP, 80))
			spec.LoadBalancerSourceRanges = []string{c.Client.IPv4.String() + "/32", c.Client.IPv6.String() + "/128"}
		}, c.pods[0])
		for _, vip := range service.VIPs {
			for _, protocol := range []netlab.Protocol{netlab.TCP, netlab.UDP} {
				awaitAnswer(t, c.Lab, protocol, netip.AddrPortFrom(vip, 80), programs)
			}
		}
		must(t, closed(t, c.Control, service.Address()))
		eventually(t, func() error { return service.Serving(bounded(t), "Serving", "") })
	}
	if c.Plane == metal.Nftables {
		c.chartPinsIPv6(t)
	}
}

// chartPinsIPv6 needs the image's nft, because Debian 12's cannot write the rules for IPv6 pins.
func (c *cluster) chartPinsIPv6(t *testing.T) {
	awaitKubeProxies(t, []*metal.Program{c.startKubeProxy(t, c.Worker, "nftables")})
	service := c.create(t, localDualStack, c.first)
	to := netip.AddrPortFrom(service.VIPs[1], 80)
	c.answer(t, c.Client, netlab.TCP, to)
	group := c.dialGroup(t, to, 20, c.Client)
	c.setEndpoints(t, service, c.first, c.pods[0])
	eventually(t, func() error {
		got := c.answer(t, c.Client, netlab.TCP, to).Server
		return errorIf(got != c.pods[0].Name, "only %s answers", got)
	})
	requireAll(t, group)
}

// TestControlPlaneInstalls runs the static pods and the systemd units as they ship.
// A server on the worker stands for an API server.
func TestControlPlaneInstalls(t *testing.T) {
	agent := needImages(t)
	for name, commands := range map[string]func(*testing.T, *metal.Lab, image.Node, string) []confine.Spec{
		"StaticPods":         staticPod,
		"UnitsOnDebian13":    unitIn(agent.Root),
		"UnitsOnThisMachine": unitIn("/"),
	} {
		t.Run(name, func(t *testing.T) {
			lab := newLab(t)
			d, node, vip := lab.Directors[0], lab.Node(lab.Directors[0].Machine), metal.ControlPlaneAddress()
			server, err := metal.Serve(t.Context(), lab.Worker.Host, vip.Port())
			must(t, err)
			defer server.Close()
			config := lab.ControlPlaneConfig(metal.APIAddress(lab.Worker))
			config.ControlPlane.CAFile, config.ControlPlane.Kubeconfig = "", ""
			must(t,
				errors.Join(config.Write(node.Path("/etc/holdfast/holdfast.yaml")),
					node.Write("/etc/kubernetes/kubelet.conf", nil)))
			run(t, d.Host, "ipvsadm --list --numeric") // This loads IPVS.

			var programs []*metal.Program
			for _, part := range []string{manifest.Keepalived, manifest.Agent} {
				specs := commands(t, lab, node, part)
				for _, before := range specs[:len(specs)-1] {
					_, err := lab.RunConfined(bounded(t), d.Host, before)
					must(t, err)
				}
				program, err := lab.StartConfined(t.Context(), d.Host, specs[len(specs)-1])
				must(t, err)
				programs = append(programs, program)
			}
			awaitAnswer(t, lab, netlab.TCP, vip, programs)
		})
	}
}

func staticPod(t *testing.T, lab *metal.Lab, node image.Node, name string) []confine.Spec {
	text, err := lab.Deployed("static-pods/" + name + ".yaml")
	must(t, err)
	objects, err := manifest.Parse(text)
	must(t, err)
	spec, err := node.Pod(manifest.All[v1.Pod](objects)[0].Spec)
	must(t, err)
	return []confine.Spec{spec}
}

func unitIn(root string) func(*testing.T, *metal.Lab, image.Node, string) []confine.Spec {
	return func(t *testing.T, lab *metal.Lab, node image.Node, name string) []confine.Spec {
		text, err := lab.Deployed("systemd/" + name + ".service")
		must(t, err)
		specs, err := node.Unit(string(text), root)
		must(t, err)
		for i := range specs {
			specs[i].Mounts = append(specs[i].Mounts, confine.Mount{
				Source: lab.AgentProgram(), Target: "/usr/local/bin/holdfast-agent", ReadOnly: true,
			})
		}
		return specs
	}
}
