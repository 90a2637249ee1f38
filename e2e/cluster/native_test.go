//go:build linux && cluster

package cluster_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

// isNative reports whether the nodes run on this kernel, in namespaces, instead of in guests.
// They then use the data plane nftables, because this kernel need not have IPVS.
func isNative() bool { return os.Getenv("HOLDFAST_NODE_ROOT") != "" }

// newCgroup makes a cgroup for a node, and removes it with its children when the test ends.
func (l *lan) newCgroup(t *testing.T, n *node) string {
	parent, _, _ := strings.Cut(l.run(t, "findmnt", "--types=cgroup2", "--noheadings", "--output=TARGET"), "\n")
	cgroup := filepath.Join(parent, fmt.Sprintf("holdfast-%d-%s", os.Getpid(), n.name))
	must(t, os.Mkdir(cgroup, 0o755))
	t.Cleanup(func() {
		// The node's processes take a moment to go.
		eventually(t, func() error {
			var folders []string
			err := filepath.WalkDir(cgroup, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					folders = append(folders, path)
				}
				return err
			})
			for _, folder := range slices.Backward(folders) {
				err = errors.Join(err, os.Remove(folder))
			}
			return err
		})
	})
	return cgroup
}

// bootNative starts a node, and plugs it into the bridge.
func (l *lan) bootNative(t *testing.T, n *node) {
	pidFile := l.path(n.name + ".pid")
	cmd := l.command(t.Context(), "sh", "-ec", `echo $$ >"$0/cgroup.procs"; echo $$ >"$1"; shift; exec "$@"`,
		l.newCgroup(t, n), pidFile, "unshare", "--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork",
		"--kill-child", repository+"hack/native-node.sh", n.name, l.path(n.name))
	for _, name := range []string{"HOLDFAST_NODE_ROOT", "HOLDFAST_CLUSTER", "KUBEBUILDER_ASSETS"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	started, err := process.Start(cmd, built("logs"))
	must(t, err)
	t.Cleanup(started.Kill)
	eventually(t, func() error {
		text, _ := os.ReadFile(pidFile)
		children, err := os.ReadFile(fmt.Sprintf("/proc/%s/task/%[1]s/children", strings.TrimSpace(string(text))))
		if n.pid = strings.TrimSpace(string(children)); err == nil && n.pid == "" {
			return errors.New("the node has no first process yet")
		}
		return err
	})
	t.Cleanup(func() { n.saveLog(t, "tail -n +1 /var/log/*.log /var/log/pods/*/*/*.log") })

	l.run(t, "ip", "link", "add", n.name, "up", "master", "lan", "type", "veth", "peer", "name", "eth0", "netns", n.pid)
	other := 3 - n.number
	for _, command := range []string{
		"link set lo up", "link set eth0 up", fmt.Sprintf("address add %s/24 dev eth0", n.address),
		"route add default via " + lanAddress, fmt.Sprintf("route add 10.244.%d.0/24 via 192.0.2.1%[1]d", other),
	} {
		l.run(t, "nsenter", append([]string{"--target=" + n.pid, "--net", "ip"}, strings.Fields(command)...)...)
	}
}

// startNodePrograms returns the script that starts the kubelet, and kube-proxy with some flags.
func startNodePrograms(t *testing.T, proxyFlags string) string {
	const config = "/var/lib/kubelet/config.yaml"
	if !isNative() {
		return write(config, read(t, "testdata/kubelet.yaml")) +
			"systemctl start kubelet; systemd-run --unit=kube-proxy /usr/local/bin/kube-proxy " + proxyFlags
	}
	return write(config, read(t, "testdata/kubelet.yaml")+read(t, "testdata/native/kubelet.yaml")) +
		"setsid /assets/kubelet --config=" + config + " --kubeconfig=/etc/kubernetes/kubelet.conf " +
		"--housekeeping-interval=60s &>/var/log/kubelet.log &\n" +
		"setsid /assets/kube-proxy --oom-score-adj=0 " + proxyFlags + " &>/var/log/kube-proxy.log &\n"
}
