//go:build linux

// Package image runs what ships, without a kubelet or systemd: the command lines
// of pods and units, inside the built images, with their mounts and capabilities.
// It does not apply seccomp or AppArmor; make e2e-cluster does.
package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/e2e/internal/confine"
)

// Image is an archive of make images, as hack/lab.sh has unpacked it.
type Image struct {
	Root       string
	Env        []string
	Entrypoint []string
}

// Open returns the image that a manifest names, such as localhost/holdfast-agent:dev.
func Open(name string) (Image, error) {
	folder := os.Getenv("HOLDFAST_LAB_IMAGES")
	if folder == "" {
		return Image{}, errors.New("this needs the built images: run hack/lab.sh test as root")
	}
	name, _, _ = strings.Cut(filepath.Base(name), ":")
	var file struct{ Config Image }
	text, err := os.ReadFile(filepath.Join(folder, name+".json"))
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil {
		return Image{}, fmt.Errorf("read the image's configuration: %w", err)
	}
	file.Config.Root = filepath.Join(folder, name)
	return file.Config, nil
}

// Node is a host that runs pods and units.
type Node struct {
	Name, IP string
	// Dir stands for its root: host paths are under it, apart from those of /proc.
	Dir string
}

// Path returns where a path of the node really is.
func (n Node) Path(path string) string {
	if strings.HasPrefix(path, "/proc/") {
		return path
	}
	return filepath.Join(n.Dir, path)
}

// Write puts a file on the node, for any user to read.
func (n Node) Write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(n.Path(path)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(n.Path(path), content, 0o644)
}

// newSpec has the mounts that every container and unit has.
func (n Node) newSpec(root string, capabilities []string) (confine.Spec, error) {
	spec := confine.Spec{Root: root, Scratch: n.Path("scratch"), Mounts: []confine.Mount{
		{Source: "/proc", Target: "/proc"}, {Source: "/dev", Target: "/dev"},
		{Source: "/sys", Target: "/sys", ReadOnly: true},
	}}
	known := map[string]int{"NET_ADMIN": unix.CAP_NET_ADMIN, "NET_RAW": unix.CAP_NET_RAW, "SYS_NICE": unix.CAP_SYS_NICE}
	for _, name := range capabilities {
		number, found := known[strings.TrimPrefix(name, "CAP_")]
		if !found {
			return spec, fmt.Errorf("the capability %s is new to the tests", name)
		}
		spec.Capabilities = append(spec.Capabilities, number)
	}
	return spec, os.MkdirAll(spec.Scratch, 0o700)
}
