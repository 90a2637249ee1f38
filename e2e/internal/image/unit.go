//go:build linux

package image

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/e2e/internal/confine"
)

// Unit returns the commands of a systemd unit in their order, with the last one
// the service itself. root stands for the host's file system.
func (n Node) Unit(text, root string) ([]confine.Spec, error) {
	settings := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
		if key, value, found := strings.Cut(strings.TrimSpace(line), "="); found {
			settings[key] = append(settings[key], value)
		}
	}
	if !slices.Equal(settings["ProtectSystem"], []string{"strict"}) || len(settings["CapabilityBoundingSet"]) != 1 {
		return nil, errors.New("the unit is less confined than the tests assume")
	}
	spec, err := n.newSpec(root, strings.Fields(settings["CapabilityBoundingSet"][0]))
	spec.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"}
	mount := func(path string, readOnly bool) {
		err = errors.Join(err, os.MkdirAll(n.Path(path), 0o755))
		spec.Mounts = append(spec.Mounts, confine.Mount{Source: n.Path(path), Target: path, ReadOnly: readOnly})
	}
	mount("/etc/holdfast", true)
	for key, parent := range map[string]string{"RuntimeDirectory": "/run/", "StateDirectory": "/var/lib/"} {
		for _, name := range settings[key] {
			mount(parent+name, false)
		}
	}
	if slices.Contains(settings["PrivateTmp"], "yes") {
		mount("/tmp", false)
	}
	var specs []confine.Spec
	for _, command := range slices.Concat(settings["ExecStartPre"], settings["ExecStart"]) {
		spec.Command = strings.Fields(command)
		specs = append(specs, spec)
	}
	return specs, err
}
