// Package chart_test checks the chart and the manifests, with helm and a real API server.
package chart_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

const (
	root      = "../../"
	chart     = root + "deploy/chart"
	namespace = "holdfast-system"
	onePool   = `--set-json=metal.config.pools=[{"name":"public","addresses":["192.0.2.0/28"]}]`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// need skips the test if something is missing, or in CI fails it.
func need(t *testing.T, missing error) {
	t.Helper()
	if missing != nil && os.Getenv("CI") != "true" {
		t.Skip(missing)
	}
	must(t, missing)
}

func helm(t *testing.T) string {
	t.Helper()
	program := os.Getenv("HELM")
	if program == "" {
		program = "helm"
	}
	path, err := exec.LookPath(program)
	need(t, err)
	// go test reuses a result until a file that the test has looked at changes.
	for _, sources := range []string{root + "deploy", root + "hack"} {
		must(t, filepath.WalkDir(sources, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	return path
}

func asset(t *testing.T, name string) string {
	t.Helper()
	assets, err := controlplane.Assets()
	need(t, err)
	path, err := exec.LookPath(filepath.Join(assets, name))
	need(t, err)
	return path
}

// command returns a command that knows nothing of the user's clusters.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	return cmd
}

func run(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	output, err := command(t, program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", filepath.Base(program), args, err, output)
	}
	return output
}

func startCluster(t *testing.T) *controlplane.ControlPlane {
	t.Helper()
	asset(t, "kube-apiserver")
	cluster, err := controlplane.Start(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	return cluster
}

func workload(t *testing.T, text []byte, name string) manifest.Workload {
	t.Helper()
	objects, err := manifest.Parse(text)
	must(t, err)
	found, err := objects.Workload(name)
	must(t, err)
	return found
}
