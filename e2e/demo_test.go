package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

const usersManifest = `kind: ConfigMap
metadata: {name: zones}
---
apiVersion: v1
kind: Service
metadata: {name: dns, namespace: infra}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  ports:
    - {name: udp, port: 53, protocol: UDP}
    - {name: tcp, port: 53}
`

func TestDemo(t *testing.T) {
	d := startDemo(t)
	d.wantEnd(t, 0)
	wantText(t, d.Output(), "create forwarding rule", "The Service web has the IP 127.",
		"Cloud writes since the kill: 0\n", " 0 of ", "Moving the Service web to endpoint groups", "delete target pool",
		"Same IP and same rules:      yes")
}

func TestDemoStaysUpWithTheUsersService(t *testing.T) {
	file := filepath.Join(t.TempDir(), "dns.yaml")
	must(t, os.WriteFile(file, []byte("\ufeff"+strings.ReplaceAll(usersManifest, "\n", "\r\n")), 0o600))
	d := startDemo(t, "-service", file, "-keep")
	d.await(t, `Staying up`)

	// The printed commands run as pasted, except that holdfast is built already.
	lines := d.await(t, `(export .+)\n +go run ./cmd/holdfast (.+)\n(.+ describe .+)`)
	paste := exec.CommandContext(bounded(t), "sh", "-ec",
		lines[1]+"\n"+process.Quote(program(t, "holdfast"))+" "+lines[2]+"\n"+lines[3])
	paste.Env = []string{"HOME=" + t.TempDir()}
	output, err := paste.CombinedOutput()
	if err != nil {
		t.Errorf("the printed commands: %v\n%s", err, output)
	}
	wantText(t, string(output), "infra/dns", "LoadBalancer Ingress:")

	config, err := clientcmd.BuildConfigFromFlags("", d.await(t, `KUBECONFIG='(.+)'`)[1])
	must(t, err)
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	_, err = client.Discovery().ServerVersion()
	must(t, err)
	address, err := netip.ParseAddrPort(d.await(t, `curl http://(.+)/`)[1])
	must(t, err)
	wantUnbroken(t, probe(t, prober.Target{Protocol: v1.ProtocolTCP, Address: address}))

	_, err = d.Stop(bounded(t), os.Interrupt)
	must(t, err)
	d.wantEnd(t, 0)
	if _, err := client.Discovery().ServerVersion(); err == nil {
		t.Error("the API server has outlived the demo")
	}
}

func TestDemoCleansUpWhenInterrupted(t *testing.T) {
	d := startDemo(t)
	d.await(t, `Applying`)
	_, err := d.Stop(bounded(t), os.Interrupt)
	must(t, err)
	d.wantEnd(t, 130)
}

type demo struct {
	*process.Process

	tempDir string
}

func startDemo(t *testing.T, args ...string) demo {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program(t, "demo"),
		append(args, "-controller", program(t, "cloud-controller-manager"))...)
	t.Parallel()
	tempDir := filepath.Join(t.TempDir(), "with space")
	must(t, os.Mkdir(tempDir, 0o700))
	cmd.Env = append(os.Environ(), "TMPDIR="+tempDir)
	started, err := process.Start(cmd, t.TempDir())
	must(t, err)
	t.Cleanup(func() {
		started.Kill()
		if t.Failed() {
			t.Logf("The demo printed:\n%s", started.Output())
		}
	})
	return demo{started, tempDir}
}

// await waits for the demo to print something, and returns the match with its groups.
func (d demo) await(t *testing.T, pattern string) (match []string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	must(t, poll.Until(bounded(t), func() error {
		match = wanted.FindStringSubmatch(d.Output())
		if match == nil {
			return fmt.Errorf("the demo has not printed %q", pattern)
		}
		return nil
	}))
	return match
}

// wantEnd checks the exit code, and that no file is left.
func (d demo) wantEnd(t *testing.T, want int) {
	t.Helper()
	code, err := d.Wait(bounded(t))
	must(t, err)
	if code != want {
		t.Errorf("the exit code is %d, want %d", code, want)
	}
	left, err := os.ReadDir(d.tempDir)
	must(t, err)
	if len(left) > 0 {
		t.Errorf("the demo left %v behind", left)
	}
}
