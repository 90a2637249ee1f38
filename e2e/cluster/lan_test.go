//go:build linux && cluster

package cluster_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

const (
	// waitTimeout bounds every wait. Emulated nodes are slow, and nothing here is timed.
	waitTimeout = 10 * time.Minute
	// lanAddress is this process's, and the guests' gateway.
	lanAddress = "192.0.2.1"
	repository = "../../"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	must(t, poll.Until(ctx, func() error {
		err := check()
		if err != nil {
			time.Sleep(time.Second) // Checks compete with what they wait for.
		}
		return err
	}))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// built returns the path of something that hack/cluster.sh has made.
func built(name ...string) string {
	return filepath.Join(os.Getenv("HOLDFAST_CLUSTER"), filepath.Join(name...))
}

func asset(name string) string { return filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), name) }

// lan is the network namespace of this process, with two guests plugged into it.
type lan struct {
	dir   string
	nodes []*node
}

func startLAN(t *testing.T) *lan {
	links, err := net.Interfaces()
	if err != nil || os.Getenv("HOLDFAST_CLUSTER") == "" || links[0].Flags&net.FlagUp != 0 && len(links) > 1 {
		t.Fatal("this needs a network namespace of its own: run make e2e-cluster")
	}
	l := &lan{dir: t.TempDir()}
	ip := func(command string) { l.run(t, "ip", strings.Fields(command)...) }
	ip("link set lo up")
	// With no querier, snooping would drop the groups of VRRP and of connection sync.
	ip("link add lan up type bridge mcast_snooping 0")
	t.Cleanup(func() { ip("link delete lan") })
	ip("address add " + lanAddress + "/24 dev lan")
	for number := 1; number <= 2; number++ {
		n := &node{
			name:    fmt.Sprint("node-", number),
			number:  number,
			address: netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + number)}),
		}
		l.nodes = append(l.nodes, n)
		ip(fmt.Sprintf("route add %s via %s", n.podCIDR(), n.address))
		if isNative() {
			l.bootNative(t, n)
			continue
		}
		ip("tuntap add mode tap " + n.name)
		t.Cleanup(func() { ip("link delete " + n.name) })
		ip("link set up master lan dev " + n.name)
		l.boot(t, n)
	}
	l.start(t, asset("etcd"), "--data-dir="+l.path("etcd"), "--unsafe-no-fsync",
		"--listen-peer-urls=http://127.0.0.1:2380",
		"--listen-client-urls=http://"+lanAddress+":2379", "--advertise-client-urls=http://"+lanAddress+":2379")
	return l
}

func (l *lan) path(name ...string) string { return filepath.Join(l.dir, filepath.Join(name...)) }

// command returns one that knows of no cluster but this one.
func (l *lan) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.dir, "KUBECONFIG=" + l.path("super-admin.conf")}
	return cmd
}

func (l *lan) try(t *testing.T, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), waitTimeout)
	defer cancel()
	var stderr strings.Builder
	cmd := l.command(ctx, program, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w\n%s%s", filepath.Base(program), args, err, output, &stderr)
	}
	return strings.TrimSpace(string(output)), err
}

func (l *lan) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := l.try(t, program, args...)
	must(t, err)
	return output
}

// start runs a program until the test ends.
func (l *lan) start(t *testing.T, program string, args ...string) {
	started, err := process.Start(l.command(context.WithoutCancel(t.Context()), program, args...), built("logs"))
	must(t, err)
	t.Cleanup(started.Kill)
}

// template returns a file of testdata with its variables filled in.
func (l *lan) template(t *testing.T, name string) string {
	values := map[string]string{
		"VERSION": l.run(t, asset("kubeadm"), "version", "--output=short"), "PKI": l.path("pki"),
	}
	return os.Expand(read(t, filepath.Join("testdata", name)), func(key string) string { return values[key] })
}

// node is a guest with systemd and containerd, or a set of namespaces with containerd.
type node struct {
	name    string
	number  int
	address netip.Addr
	// pid is the first process of a node that is no guest.
	pid string
}

func (n *node) podCIDR() string { return fmt.Sprintf("10.244.%d.0/24", n.number) }

func (l *lan) boot(t *testing.T, n *node) {
	disk := l.path(n.name + ".qcow2")
	l.run(t, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", built("disk.raw"), disk)
	// Emulated AVX is slower than the code that it replaces.
	l.start(t, "qemu-system-x86_64", "-accel", "tcg,tb-size=1024", "-cpu",
		"qemu64,+aes,+pclmulqdq,+ssse3,+sse4.1,+sse4.2,+popcnt",
		"-m", "3072", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio", "-device", "virtio-rng-pci",
		"-kernel", built("vmlinuz"), "-initrd", built("initrd.img"), "-drive", "if=virtio,cache=unsafe,file="+disk,
		"-append", "root=/dev/vda rw console=ttyS0 net.ifnames=0 tsc=reliable norandmaps mitigations=off "+
			"init_on_alloc=0 systemd.hostname="+n.name,
		"-netdev", "tap,id=lan,script=no,downscript=no,ifname="+n.name,
		"-device", fmt.Sprintf("virtio-net-pci,netdev=lan,romfile=,mac=52:54:00:77:00:%02d", n.number))
	t.Cleanup(func() { n.saveLog(t, "journalctl --no-pager --no-hostname; tail -n +1 /var/log/pods/*/*/*.log") })
}

func (n *node) saveLog(t *testing.T, script string) {
	log, _ := n.try(t, script)
	must(t, os.WriteFile(built("logs", t.Name()+"-"+n.name+".log"), []byte(log), 0o600))
}

// try runs a script as root, and returns what it printed.
func (n *node) try(t *testing.T, script string) (string, error) {
	if isNative() {
		output, err := exec.CommandContext(context.WithoutCancel(t.Context()),
			"nsenter", "--target="+n.pid, "--all", "bash", "-ec", script).CombinedOutput()
		if err != nil {
			err = fmt.Errorf("on %s, this failed: %.200s: %w\n%s", n.name, script, err,
				process.Tail(string(output), 40))
		}
		return strings.TrimSpace(string(output)), err
	}
	dialer := net.Dialer{Timeout: 30 * time.Second}
	conn, err := dialer.DialContext(context.WithoutCancel(t.Context()), "tcp",
		netip.AddrPortFrom(n.address, 7000).String())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(waitTimeout)))
	const success = "--succeeded--"
	if _, err := fmt.Fprintf(conn, "bash -ec %s </dev/null 2>&1 && printf %%s %s; exit\n",
		process.Quote(script), success); err != nil {
		return "", err
	}
	printed, err := io.ReadAll(conn)
	output, succeeded := strings.CutSuffix(string(printed), success)
	if err == nil && !succeeded {
		err = fmt.Errorf("on %s, this failed: %.200s\n%s", n.name, script, process.Tail(output, 40))
	}
	return strings.TrimSpace(output), err
}

func (n *node) run(t *testing.T, script string) string {
	t.Helper()
	output, err := n.try(t, script)
	must(t, err)
	return output
}

func (n *node) awaitBoot(t *testing.T) {
	eventually(t, func() error {
		_, err := n.try(t, "test -e /run/booted || systemctl is-active containerd")
		return err
	})
}

// write returns the script that writes a file.
func write(path, text string) string {
	return fmt.Sprintf("mkdir -p %s; printf %%s %s >%s\n", filepath.Dir(path), process.Quote(text), path)
}

// holder returns the one node that has an address.
func (l *lan) holder(t *testing.T, vip netip.Addr) (holder *node) {
	t.Helper()
	eventually(t, func() error {
		var holders []*node
		for _, n := range l.nodes {
			if strings.Contains(n.run(t, "ip -brief address show eth0"), " "+vip.String()+"/") {
				holders = append(holders, n)
			}
		}
		if len(holders) != 1 {
			return fmt.Errorf("%d nodes have %s", len(holders), vip)
		}
		holder = holders[0]
		return nil
	})
	return holder
}

func (l *lan) other(n *node) *node { return l.nodes[2-n.number] }
