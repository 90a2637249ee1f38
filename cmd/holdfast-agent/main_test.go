package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckOnlyValidates(t *testing.T) {
	for text, want := range map[string]string{
		"controlPlane: {vrrpInstances: [{virtualIPs: [192.0.2.5]}]}": "",
		"controlPlane: {vrrpInstances: [{virtualIPs: [192.0.2.5], authPass: x}]}": "vrrpInstances[0].authPass: " +
			"VRRPv3 has no password",
	} {
		dir := t.TempDir()
		file := filepath.Join(dir, "holdfast.yaml")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		command := newCommand()
		command.SetOut(io.Discard)
		command.SetArgs([]string{"check", "--config", file, "--run-dir", filepath.Join(dir, "run")})
		if err := command.ExecuteContext(t.Context()); (err == nil) != (want == "") ||
			err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			t.Errorf("it left %v", entries)
		}
	}
}
