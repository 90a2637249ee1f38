// Package deploy gives the end-to-end suites and holdfast doctor the files that operators install.
package deploy

import "embed"

//go:embed gce.yaml metal.yaml metal-bgp.yaml
var manifests embed.FS

// Manifest returns the plain manifest of a provider, or for metal-bgp that of BIRD.
func Manifest(provider string) ([]byte, error) { return manifests.ReadFile(provider + ".yaml") }
