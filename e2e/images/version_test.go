//go:build linux

package images_test

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// go install leaves no stamp, only the module's version.
func TestVersionAfterGoInstall(t *testing.T) {
	programs, dir := []string{"cloud-controller-manager", "holdfast-agent", "holdfast"}, t.TempDir()
	install := exec.CommandContext(t.Context(), "go", "install", "-buildvcs=true", "-ldflags=-s")
	for _, program := range programs {
		install.Args = append(install.Args, "../../cmd/"+program)
	}
	install.Env = append(os.Environ(), "GOBIN="+dir)
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, program := range programs {
		path := filepath.Join(dir, program)
		info, err := buildinfo.ReadFile(path)
		must(t, err)
		if info.Main.Version == "(devel)" {
			t.Skip("outside a git checkout, the module has no version")
		}
		output, err := exec.CommandContext(t.Context(), path, "--version").Output()
		if err != nil || !strings.HasSuffix(string(output), " "+info.Main.Version+"\n") {
			t.Errorf("%s --version prints %q, want %s: %v", program, output, info.Main.Version, err)
		}
	}
}
