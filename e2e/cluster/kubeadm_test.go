//go:build linux && cluster

package cluster_test

import (
	"fmt"
	"net/netip"
	"os"
	"testing"
)

const (
	controlPlaneFile = `controlPlane:
  vrrpInstances:
    - virtualIPs: [192.0.2.5]
  virtualServers:
    - address: 192.0.2.5
  backends: [192.0.2.11, 192.0.2.12]
`
	runDir = " --run-dir=/run/holdfast-control-plane"
)

// TestKubeadm follows docs/guides/control-plane.md, with the static pods on the first node
// and the systemd units on the second.
func TestKubeadm(t *testing.T) {
	l, vip := startLAN(t), netip.MustParseAddr("192.0.2.5")
	first, second := l.nodes[0], l.nodes[1]
	install := func(n *node, from, to, suffix string) {
		n.awaitBoot(t)
		n.run(t, write("/etc/holdfast/holdfast.yaml", controlPlaneFile))
		for _, name := range []string{"holdfast-agent" + suffix, "holdfast-keepalived" + suffix} {
			n.run(t, write(to+name, read(t, repository+from+name)))
		}
	}
	install(first, "deploy/static-pods/", "/etc/kubernetes/manifests/", ".yaml")
	first.run(t, write("/root/kubeadm.yaml", l.template(t, "kubeadm.yaml")+"---\n"+read(t, "testdata/kubelet.yaml"))+
		"kubeadm init --config /root/kubeadm.yaml")
	// This kubeconfig names the VIP.
	must(t, os.WriteFile(l.path("super-admin.conf"), []byte(first.run(t, "cat /etc/kubernetes/admin.conf")), 0o600))
	servedBy := func(n *node) {
		t.Helper()
		eventually(t, func() error {
			if holder := l.holder(t, vip); holder != n {
				return fmt.Errorf("%s has the VIP, not %s", holder.name, n.name)
			}
			_, err := l.try(t, asset("kubectl"), "get", "--request-timeout=30s", "node", first.name)
			return err
		})
	}
	servedBy(first)

	install(second, "deploy/systemd/", "/etc/systemd/system/", ".service")
	second.run(t, "systemctl enable --now holdfast-keepalived holdfast-agent")
	eventually(t, func() error {
		_, err := second.try(t, "journalctl --unit=holdfast-keepalived | grep 'Entering BACKUP'")
		return err
	})
	// A handover that the second node is too slow for is taken back.
	eventually(t, func() error {
		_, err := first.try(t, "holdfast-agent handover"+runDir)
		return err
	})
	servedBy(second)
	first.run(t, "holdfast-agent resume"+runDir)

	if restarts := first.run(t, "find /var/log/pods/*_holdfast-* -name '*.log' ! -name 0.log"); restarts != "" {
		t.Errorf("static pods have restarted:\n%s", restarts)
	}
	restarts := second.run(t,
		"systemctl show --value --property=NRestarts holdfast-keepalived holdfast-agent | xargs")
	if restarts != "0 0" {
		t.Errorf("the units have restarted: %s", restarts)
	}

	second.run(t, "systemctl disable --now holdfast-agent holdfast-keepalived; holdfast-agent cleanup"+runDir)
	if left := second.run(t, leftovers+"; find /run/holdfast-control-plane 2>/dev/null || true"); left != "" {
		t.Errorf("this is left on %s:\n%s", second.name, left)
	}
	servedBy(first)
}
