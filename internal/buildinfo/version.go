// Package buildinfo tells the programs their own version.
package buildinfo

import (
	"runtime/debug"

	"k8s.io/component-base/version"
)

// Version returns the stamp of make dist, or else the module's version as the
// go command recorded it, which is all that go install leaves.
func Version() string {
	// Only a stamp sets the major version.
	if stamp := version.Get(); stamp.Major != "" {
		return stamp.GitVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "v0.0.0-unknown"
}
