package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
)

// programDir holds the programs under test. TestMain sets it before any test runs.
var programDir string

func TestMain(m *testing.M) {
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	if _, missing := controlplane.Assets(); missing != nil {
		return m.Run(), nil // Each test reports it.
	}
	programDir, err = os.MkdirTemp("", "holdfast-e2e-")
	if err != nil {
		return 0, fmt.Errorf("create a folder for the programs: %w", err)
	}
	defer os.RemoveAll(programDir)

	// Without -race: the stock service controller reads its cache of Services
	// unlocked. Our own code meets the race detector in its packages' tests.
	build := exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", "-ldflags=-w",
		"-o", programDir, "../cmd/cloud-controller-manager", "../cmd/holdfast", "./cmd/demo", "./cmd/conformance")
	if output, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("build the programs: %w\n%s", err, output)
	}
	return m.Run(), nil
}

// program returns the path of a program under test. Without a control plane it
// skips the test, or in CI fails it.
func program(t *testing.T, name string) string {
	t.Helper()
	if _, err := controlplane.Assets(); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	// go test reuses a result until a file that the test has looked at changes.
	for _, sources := range []string{
		"../cmd", "../internal", "../loadbalancer", "../provider", "cmd", "internal/conformance",
	} {
		must(t, filepath.WalkDir(sources, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	return filepath.Join(programDir, name)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
