//go:build linux

// Command confine runs a command as a container runtime or systemd would: on a
// read-only root, with only the given mounts and capabilities. It shares the
// network and the processes of its caller. Its argument is a confine.Spec in JSON.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/e2e/internal/confine"
)

func main() {
	// Namespaces and capabilities belong to a thread, so stay on the one that will exec the command.
	runtime.LockOSThread()
	var spec confine.Spec
	err := json.Unmarshal([]byte(os.Args[len(os.Args)-1]), &spec)
	if err == nil {
		err = enter(spec)
	}
	if err == nil {
		err = execute(spec)
	}
	fmt.Fprintln(os.Stderr, "confine:", err)
	os.Exit(1)
}

func enter(spec confine.Spec) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("keep mounts from the host: %w", err)
	}
	// Sources are opened now and attached after chroot, where links lead to the right place.
	trees := make([]int, len(spec.Mounts))
	for i, mount := range spec.Mounts {
		var err error
		trees[i], err = unix.OpenTree(unix.AT_FDCWD, mount.Source,
			unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			return fmt.Errorf("open %s: %w", mount.Source, err)
		}
	}
	// An overlay takes the mount points, so that the root itself stays as it was built.
	in := func(name string) string { return filepath.Join(spec.Scratch, name) }
	if err := unix.Mount("scratch", spec.Scratch, "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount %s: %w", spec.Scratch, err)
	}
	if err := errors.Join(os.Mkdir(in("upper"), 0o755), os.Mkdir(in("work"), 0o755),
		os.Mkdir(in("root"), 0o755)); err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", spec.Root, in("upper"), in("work"))
	if err := unix.Mount("root", in("root"), "overlay", 0, options); err != nil {
		return fmt.Errorf("mount %s: %w", spec.Root, err)
	}
	if err := errors.Join(unix.Chroot(in("root")), unix.Chdir("/")); err != nil {
		return fmt.Errorf("enter the root: %w", err)
	}
	for i, mount := range spec.Mounts {
		if err := attach(trees[i], mount); err != nil {
			return fmt.Errorf("mount %s on %s: %w", mount.Source, mount.Target, err)
		}
	}
	return readOnly("/")
}

func attach(tree int, mount confine.Mount) error {
	var source unix.Stat_t
	err := unix.Fstat(tree, &source)
	if source.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = errors.Join(err, os.MkdirAll(mount.Target, 0o755))
	} else {
		err = errors.Join(err, os.WriteFile(mount.Target, nil, 0o644))
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, mount.Target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err == nil && mount.ReadOnly {
		err = readOnly(mount.Target)
	}
	return err
}

func readOnly(path string) error {
	return unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// execute returns only if it fails.
func execute(spec confine.Spec) error {
	// The kernel refuses the first number past its last capability.
	for capability := 0; ; capability++ {
		if !slices.Contains(spec.Capabilities, capability) &&
			unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0) != nil {
			break
		}
	}
	if err := errors.Join(
		syscall.Setgroups(nil), syscall.Setgid(spec.User), syscall.Setuid(spec.User),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		// A change of user has cleared this.
		unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0),
	); err != nil {
		return fmt.Errorf("drop privileges: %w", err)
	}
	os.Clearenv()
	for _, variable := range spec.Env {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	program, err := exec.LookPath(spec.Command[0])
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", program, unix.Exec(program, spec.Command, os.Environ()))
}
