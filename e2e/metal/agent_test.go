//go:build linux

package metal_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
)

// pathWith returns a folder with links to some programs, to serve as a PATH.
func pathWith(t *testing.T, programs ...string) string {
	dir := t.TempDir()
	for _, program := range programs {
		path, err := exec.LookPath(program)
		must(t, err)
		must(t, os.Symlink(path, filepath.Join(dir, program)))
	}
	return dir
}

// This file's name puts it before the suites that load IPVS.
func TestAgentNamesWhatItLacks(t *testing.T) {
	lab := newLab(t)
	d := lab.Directors[0]
	must(t, lab.Configure(lab.ControlPlaneConfig(metal.APIAddress(d.Machine))))

	snapshot := func(t *testing.T) []string {
		files, _ := filepath.Glob(filepath.Join(d.RunDir(), "keepalived*"))
		return append(files, run(t, d.Host, "nft list ruleset"), run(t, d.Host, "ip -brief address show eth0"))
	}
	refuses := func(t *testing.T, words string, wrapper ...string) {
		before := snapshot(t)
		must(t, d.StartAgent(t.Context(), wrapper...))
		awaitOutput(t, d.Agent, words)
		d.Agent.Kill()
		if diff := cmp.Diff(before, snapshot(t)); diff != "" {
			t.Errorf("the agent changed its host (-before +after):\n%s", diff)
		}
	}

	// Only a kernel booted for this run can be relied on to be without it.
	if _, err := os.Stat("/proc/net/ip_vs"); err != nil {
		t.Run("IPVS", func(t *testing.T) { refuses(t, "modprobe ip_vs") })
	}
	table := run(t, d.Host, "ipvsadm --save --numeric")
	t.Run("keepalived", func(t *testing.T) {
		refuses(t, "keepalived is not installed", "env", "PATH="+pathWith(t, "nft"))
	})
	t.Run("capabilities", func(t *testing.T) { refuses(t, "CAP_NET_ADMIN", "setpriv", "--bounding-set=-net_admin") })
	if now := run(t, d.Host, "ipvsadm --save --numeric"); now != table {
		t.Errorf("the agent wrote to IPVS:\n%s", now)
	}
}
