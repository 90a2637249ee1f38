//go:build linux && cluster

package cluster_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	chart  = repository + "deploy/chart"
	values = "--values=testdata/values.yaml"
	// leftovers prints whatever of Holdfast's is on a node.
	leftovers = `nft list tables | grep holdfast || true
		if [[ -e /proc/net/ip_vs ]]; then ipvsadm --save --numeric; ipvsadm --list --daemon; fi
		ip -brief address | grep -oE '(192\.0\.2\.1[0-9]{2}|169\.254\.77\.[0-9]+)/' || true
		conntrack --dump --zone 18502 2>/dev/null; find /run/holdfast /var/lib/holdfast -type f 2>/dev/null || true`
)

// install is a cluster on which the chart comes and goes.
type install struct {
	*cluster
	web netip.AddrPort
}

// TestChart follows one cluster. Each stage builds on the one before.
func TestChart(t *testing.T) {
	c := &install{cluster: startCluster(t)}
	stages := []struct {
		name string
		run  func(*testing.T)
	}{
		{"Install", c.install},
		{"Rollout", func(t *testing.T) { c.rollout(t) }},
		{"DeletedPods", c.deletedPods},
		{"LocalPolicy", c.localPolicy},
		{"DrainOfTheMaster", c.drain},
		{"NoLongerADirector", c.unlabel},
		{"UninstallAndSuccessor", c.uninstallAndSuccessor},
		{"UpgradeFromTheFirstRelease", c.upgrade},
		{"GCE", c.gce},
	}
	if isNative() {
		// The first release needs IPVS, and the other provider has no data plane on the nodes.
		stages = stages[:len(stages)-2]
	}
	for _, stage := range stages {
		passed := t.Run(stage.name, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Log(c.kubectl(t, "get pods,services --all-namespaces -o wide"), "\n",
						c.holdfast(t, "status", "--cloud-provider=metal"))
				}
			}()
			stage.run(t)
			c.noRestarts(t)
		})
		if !passed {
			return
		}
	}
}

func (c *install) install(t *testing.T) {
	c.kubectl(t, "label nodes --all holdfast-lb.io/director=true")
	args := []string{chart, values}
	if isNative() {
		args = append(args, "--set=metal.config.traffic.dataPlane=nftables")
	}
	c.helm(t, "install holdfast --create-namespace", args...)
	c.kubectl(t, "apply --filename=testdata/web.yaml")
	c.kubectl(t, "rollout status deployment/web")
	c.web = c.address(t, "web")
	c.reachesEveryPod(t, c.web)
	c.awaitServing(t, "web", "Serving")
}

func (c *install) rollout(t *testing.T) {
	underTraffic(t, c.web, func() {
		c.kubectl(t, "rollout restart deployment/web")
		c.kubectl(t, "rollout status deployment/web")
		// This takes until the old pods are gone.
		c.reachesEveryPod(t, c.web)
	})
}

func podOf(component string, n *node) string {
	return fmt.Sprintf("pods %s --selector=app.kubernetes.io/component=%s --field-selector=spec.nodeName=%s",
		namespace, component, n.name)
}

func (c *install) awaitPod(t *testing.T, component string, n *node) {
	t.Helper()
	c.awaitOutput(t, "get -o jsonpath={.items[*].status.containerStatuses[0].ready} "+podOf(component, n), "true")
}

// replace deletes pods of a director at once, and waits for their successors.
func (c *install) replace(t *testing.T, n *node, components ...string) {
	t.Helper()
	c.noRestarts(t)
	c.kubectl(t, "delete pods "+namespace+" --field-selector=spec.nodeName="+n.name,
		"--selector=app.kubernetes.io/component in ("+strings.Join(components, ",")+")")
	c.awaitPod(t, "keepalived", n)
	c.awaitPod(t, "agent", n)
}

// kernelIdentity changes if the packet filter or the record of our entries is made anew.
func kernelIdentity(t *testing.T, n *node) string {
	if isNative() {
		// A rewrite keeps the table, and replaces its chains.
		return n.run(t, "nft --handle list chain ip holdfast guard")
	}
	return n.run(t, "nft --handle list table inet holdfast | head -n 1")
}

func (c *install) deletedPods(t *testing.T) {
	master := c.holder(t, c.web.Addr())
	before := kernelIdentity(t, master)
	keepingConnections(t, c.web, func() {
		c.replace(t, master, "agent")
		if now := c.holder(t, c.web.Addr()); now != master {
			t.Errorf("the agent's restart moved the VIP to %s", now.name)
		}
	})
	underTraffic(t, c.web, func() {
		// Both at once look like an uninstall from the node, but are none.
		c.replace(t, master, "agent", "keepalived")
		c.replace(t, c.holder(t, c.web.Addr()), "keepalived")
	})
	if after := kernelIdentity(t, master); after != before {
		t.Errorf("a restart replaced the packet filter: %q became %q", before, after)
	}
}

func (c *install) localPolicy(t *testing.T) {
	c.kubectl(t, "apply --filename=testdata/local.yaml")
	address := c.address(t, "local")
	c.awaitServing(t, "local", "NoBackends")
	c.kubectl(t, "run local --image=localhost/pod:dev --labels=app=local -- serve")
	c.awaitServing(t, "local", "Serving")
	eventually(t, func() error {
		answer, err := ask(t, address)
		if err == nil && answer.Peer.String() != lanAddress {
			t.Errorf("the pod sees %s, not the client", answer.Peer)
		}
		return err
	})
	if got := c.kubectl(t, "exec local -- /pod ask "+address.String()); got != "local" {
		t.Errorf("at its own VIP, the pod is answered by %q", got)
	}
	c.kubectl(t, "delete service/local pod/local")
}

func (c *install) drain(t *testing.T) {
	master := c.holder(t, c.web.Addr())
	underTraffic(t, c.web, func() {
		c.kubectl(t, "drain --ignore-daemonsets "+master.name)
		c.kubectl(t, "rollout status deployment/web")
	})
	keepingConnections(t, c.web, func() {
		c.kubectl(t, "annotate node "+master.name+" holdfast-lb.io/handover=true")
		eventually(t, func() error {
			if c.holder(t, c.web.Addr()) == master {
				return fmt.Errorf("%s still has the VIP", master.name)
			}
			return nil
		})
		// The last director that can serve refuses, also inside its container.
		pod := c.kubectl(t, "get -o name "+podOf("agent", c.other(master)))
		_, err := c.try(t, asset("kubectl"), "exec", namespace, pod, "--", "holdfast-agent", "handover")
		if err == nil || !strings.Contains(err.Error(), "no other director can serve") {
			t.Errorf("a handover to no one gives: %v", err)
		}
	})
	c.kubectl(t, "annotate node "+master.name+" holdfast-lb.io/handover-")
	c.kubectl(t, "uncordon "+master.name)
}

func (c *install) awaitClean(t *testing.T, n *node) {
	t.Helper()
	c.awaitOutput(t, "get -o name "+podOf("agent", n), "")
	if left := n.run(t, leftovers); left != "" {
		t.Fatalf("this is left on %s:\n%s", n.name, left)
	}
}

func (c *install) unlabel(t *testing.T) {
	master := c.holder(t, c.web.Addr())
	if master.run(t, leftovers) == "" {
		t.Fatal("the search for leftovers finds nothing on a director")
	}
	underTraffic(t, c.web, func() {
		c.kubectl(t, "label node "+master.name+" holdfast-lb.io/director-")
		c.awaitClean(t, master)
		c.awaitOutput(t, "get leases -o name --selector=holdfast-lb.io/director "+namespace,
			"lease.coordination.k8s.io/holdfast-director-"+c.other(master).name)
		c.kubectl(t, "label node "+master.name+" holdfast-lb.io/director=true")
		c.awaitPod(t, "agent", master)
	})
}

func (c *install) uninstall(t *testing.T) {
	c.noRestarts(t)
	c.helm(t, "uninstall holdfast")
	for _, n := range c.nodes {
		c.awaitClean(t, n)
	}
	c.awaitOutput(t, "get leases -o name --selector=holdfast-lb.io/director "+namespace, "")
	c.awaitOutput(t, "get pods -o name "+namespace, "")
	c.holdfast(t, "release", "--yes")
}

// uninstallAndSuccessor ends with a stand-in for MetalLB: a node answers ARP for the VIP, and kube-proxy does the rest.
func (c *install) uninstallAndSuccessor(t *testing.T) {
	former := c.holder(t, c.web.Addr())
	c.uninstall(t)
	former.run(t, fmt.Sprintf("ip address add %s/32 dev eth0", c.web.Addr()))
	c.run(t, "ip", "neighbour", "flush", "dev", "lan")
	c.reachesEveryPod(t, c.web)
	c.rollout(t)
	former.run(t, fmt.Sprintf("ip address delete %s/32 dev eth0", c.web.Addr()))
}

// upgrade starts from the first release's chart and programs, with the one flag without which keepalived did not start.
func (c *install) upgrade(t *testing.T) {
	first := filepath.Join(t.TempDir(), "chart")
	must(t, os.CopyFS(first, os.DirFS(filepath.Join(os.Getenv("HOLDFAST_FIRST_RELEASE"), "deploy", "chart"))))
	keepalived := filepath.Join(first, "templates", "keepalived.yaml")
	must(t, os.WriteFile(keepalived, []byte(strings.Replace(read(t, keepalived), " -P ", " -P --no_bfd ", 1)), 0o600))
	c.helm(t, "install holdfast", first, values,
		"--set=controller.image=localhost/holdfast-controller:first,metal.agent.image=localhost/holdfast-agent:first")
	c.reachesEveryPod(t, c.web)
	master := c.holder(t, c.web.Addr())
	master.run(t, "test -s /run/holdfast/services.json -a -s /run/holdfast/ipvs.json")

	keepingConnections(t, c.web, func() {
		c.noRestarts(t)
		c.helm(t, "upgrade holdfast", chart, values)
		c.kubectl(t, "rollout status daemonset/holdfast-agent "+namespace)
		c.awaitServing(t, "web", "Serving")
	})
	if now := c.holder(t, c.web.Addr()); now != master || c.address(t, "web") != c.web {
		t.Errorf("the upgrade moved %s from %s to %s on %s", c.web, master.name, c.address(t, "web"), now.name)
	}
	c.uninstall(t)
	// Without the controller, only a released Service can be deleted.
	c.kubectl(t, "delete --timeout=1m --filename=testdata/web.yaml")
}
