//go:build linux && cluster

package cluster_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

const (
	namespace = "--namespace=holdfast-system"
	// requestTimeout lets a request outlast a stall of an emulated node. A lost one still fails.
	requestTimeout = 20 * time.Second
	cniFormat      = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", ` +
		`"isDefaultGateway": true,
		"hairpinMode": true, "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": %q}}]}`
)

// cluster has its control plane in this namespace, where it runs at full speed, and its kubelets in the guests.
type cluster struct{ *lan }

func startCluster(t *testing.T) *cluster {
	c := &cluster{startLAN(t)}
	config := "--config=" + c.path("credentials.yaml")
	must(t, os.WriteFile(c.path("credentials.yaml"), []byte(c.template(t, "credentials.yaml")), 0o600))
	c.run(t, asset("kubeadm"), "init", "phase", "certs", "all", config)
	c.run(t, asset("kubeadm"), "init", "phase", "kubeconfig", "super-admin", "--kubeconfig-dir="+c.dir, config)
	c.startControlPlane(t)

	kubeconfig := func(user ...string) string {
		return c.run(t, asset("kubeadm"), append([]string{"kubeconfig", "user", config}, user...)...)
	}
	for _, n := range c.nodes {
		n.awaitBoot(t)
		n.run(t, write("/etc/kubernetes/pki/ca.crt", read(t, c.path("pki", "ca.crt")))+
			write("/etc/kubernetes/kubelet.conf",
				kubeconfig("--client-name=system:node:"+n.name, "--org=system:nodes"))+
			write("/etc/kubernetes/kube-proxy.conf", kubeconfig("--client-name=system:kube-proxy"))+
			write("/etc/cni/net.d/pods.conflist", fmt.Sprintf(cniFormat, n.podCIDR()))+
			"mkdir -p /etc/kubernetes/manifests\n"+
			startNodePrograms(t, "--kubeconfig=/etc/kubernetes/kube-proxy.conf --cluster-cidr=10.244.0.0/16 "+
				"--conntrack-max-per-core=0 --proxy-mode="+[]string{"iptables", "nftables"}[n.number-1]))
	}
	for _, n := range c.nodes {
		c.kubectl(t, "wait --timeout=9m --for=create node/"+n.name)
		c.kubectl(t, "wait --timeout=9m --for=condition=Ready node/"+n.name)
	}
	return c
}

func (c *cluster) startControlPlane(t *testing.T) {
	pki := func(flag, file string) string { return "--" + flag + "=" + c.path("pki", file) }
	c.start(t, asset("kube-apiserver"), "--etcd-servers=http://"+lanAddress+":2379", "--advertise-address="+lanAddress,
		"--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged", "--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
		"--kubelet-preferred-address-types=InternalIP",
		pki("client-ca-file", "ca.crt"), pki("tls-cert-file", "apiserver.crt"), pki("tls-private-key-file",
			"apiserver.key"),
		pki("kubelet-client-certificate", "apiserver-kubelet-client.crt"), pki("kubelet-client-key",
			"apiserver-kubelet-client.key"),
		pki("requestheader-client-ca-file", "front-proxy-ca.crt"), "--requestheader-username-headers=X-Remote-User",
		"--service-account-issuer=https://kubernetes.default.svc", pki("service-account-key-file",
			"sa.pub"), pki("service-account-signing-key-file", "sa.key"))
	eventually(t, func() error {
		_, err := c.try(t, asset("kubectl"), "get", "--raw=/readyz")
		return err
	})
	c.kubectl(t, "create clusterrolebinding kubelet-api --clusterrole=system:kubelet-api-admin "+
		"--user=kube-apiserver-kubelet-client")
	shared := []string{"--kubeconfig=" + c.path("super-admin.conf"), "--leader-elect=false", "--secure-port=0"}
	c.start(t, asset("kube-scheduler"), shared...)
	c.start(t, asset("kube-controller-manager"), append(shared,
		pki("root-ca-file", "ca.crt"), pki("service-account-private-key-file", "sa.key"),
		"--node-monitor-grace-period=120s")...)
}

// kubectl splits its command at spaces.
func (c *cluster) kubectl(t *testing.T, command string, more ...string) string {
	t.Helper()
	return c.run(t, asset("kubectl"), append(strings.Fields(command), more...)...)
}

// helm waits as docs/guides/install.md says.
func (c *cluster) helm(t *testing.T, command string, more ...string) {
	t.Helper()
	c.run(t, os.Getenv("HELM"), append(strings.Fields(command+" "+namespace+" --wait=legacy --timeout=9m"), more...)...)
}

func (c *cluster) holdfast(t *testing.T, args ...string) string {
	t.Helper()
	return c.run(t, built("dist", "linux_amd64", "holdfast"), args...)
}

// awaitOutput waits until a kubectl command prints exactly this.
func (c *cluster) awaitOutput(t *testing.T, command, want string) {
	t.Helper()
	eventually(t, func() error {
		if got := c.kubectl(t, command); got != want {
			return fmt.Errorf("kubectl %s prints %q, want %q", command, got, want)
		}
		return nil
	})
}

// address waits for a Service's address, and returns it with port 80.
func (c *cluster) address(t *testing.T, service string) netip.AddrPort {
	t.Helper()
	const ip = "jsonpath={.status.loadBalancer.ingress[0].ip}"
	c.kubectl(t, "wait --timeout=9m --for="+ip+" service/"+service)
	return netip.AddrPortFrom(netip.MustParseAddr(c.kubectl(t, "get -o "+ip+" service/"+service)), 80)
}

func (c *cluster) awaitServing(t *testing.T, service, reason string) {
	t.Helper()
	c.awaitOutput(t,
		`get -o jsonpath={.status.conditions[?(@.type=="holdfast-lb.io/Serving")].reason} service/`+service, reason)
}

func ask(t *testing.T, to netip.AddrPort) (traffic.Answer, error) {
	return traffic.Ask(t.Context(), &net.Dialer{}, "tcp", to, requestTimeout)
}

// reachesEveryPod waits until each running pod of web has answered at an address.
func (c *cluster) reachesEveryPod(t *testing.T, to netip.AddrPort) {
	t.Helper()
	seen := map[string]bool{}
	eventually(t, func() error {
		answer, err := ask(t, to)
		if err != nil {
			return err
		}
		seen[answer.Server] = true
		for pod := range strings.FieldsSeq(
			c.kubectl(t, "get pods --selector=app=web -o jsonpath={.items[*].metadata.name}")) {
			if !seen[pod] {
				return fmt.Errorf("%s has not answered at %s", pod, to)
			}
		}
		return nil
	})
}

// underTraffic makes five requests a second during an event, each on a new connection. None may fail.
func underTraffic(t *testing.T, to netip.AddrPort, event func()) {
	t.Helper()
	done := make(chan struct{})
	var running sync.WaitGroup
	requests := 0
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(200 * time.Millisecond):
			}
			requests++
			running.Go(func() {
				start := time.Now()
				if _, err := ask(t, to); err != nil {
					t.Errorf("the request of %s failed: %v", start.Format("15:04:05.000"), err)
				}
			})
		}
	})
	defer func() {
		time.Sleep(2 * time.Second)
		close(done)
		running.Wait()
		t.Logf("%d requests", requests)
	}()
	time.Sleep(time.Second)
	event()
}

// keepingConnections requires that open connections outlast an event.
func keepingConnections(t *testing.T, to netip.AddrPort, event func()) {
	t.Helper()
	connGroup, err := traffic.DialGroup(t.Context(), traffic.ConnGroupOptions{
		From: []traffic.Dialer{&net.Dialer{}}, To: to, Size: 20, Interval: 2 * time.Second, Timeout: time.Minute,
	})
	must(t, err)
	defer connGroup.Close()
	underTraffic(t, to, event)
	if lost := connGroup.Lost(); len(lost) > 0 {
		t.Errorf("%d connections were lost, the first with: %v", len(lost), lost[0])
	}
}

// noRestarts requires that no container of Holdfast's present pods has restarted.
func (c *cluster) noRestarts(t *testing.T) {
	t.Helper()
	pods := c.kubectl(t,
		"get pods "+namespace+
			" --no-headers -o custom-columns=name:.metadata.name,restarts:.status.containerStatuses[0].restartCount")
	for line := range strings.Lines(pods) {
		if restarts := strings.Fields(line)[1]; restarts != "0" && restarts != "<none>" {
			t.Errorf("a container has restarted: %s", line)
		}
	}
}
