package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A group of its own keeps Ctrl-C from the child, so that its parent decides the order.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Tether returns a stand-in for program, kept in dir, that dies with whoever
// starts it. It is for libraries that start programs themselves. Without
// util-linux's setpriv, it returns program.
func Tether(program, dir string) (string, error) {
	setpriv, err := exec.LookPath("setpriv")
	if err != nil {
		return program, nil // The tether is a safety net, not a requirement.
	}
	path := filepath.Join(dir, filepath.Base(program))
	script := fmt.Sprintf("#!/bin/sh\nexec %s --pdeathsig KILL -- %s \"$@\"\n", Quote(setpriv), Quote(program))
	// A fork elsewhere would inherit the open file, and make it too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
		return "", fmt.Errorf("tether %s: %w", program, err)
	}
	return path, nil
}

// PeakMemory returns the most bytes that the running process has had resident.
func (p *Process) PeakMemory() (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		return 0, fmt.Errorf("read the peak memory: %w", err)
	}
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	if _, err := fmt.Sscan(value, &kibibytes); err != nil {
		return 0, fmt.Errorf("parse VmHWM: %w", err)
	}
	return kibibytes << 10, nil
}
