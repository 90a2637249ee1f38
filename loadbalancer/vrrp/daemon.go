package vrrp

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type daemonState int

const (
	stopped daemonState = iota
	// starting is a daemon that has no SIGHUP handler yet, so a reload would kill it.
	starting
	running
	// hidden is a VRRP daemon that may be ours, in a PID namespace that we do
	// not see. Nothing can be concluded about it.
	hidden
)

type daemon struct {
	state daemonState
	pid   int
}

// findDaemon looks for the keepalived that was started on the folder's files.
func findDaemon(proc, dir string) daemon {
	text, _ := os.ReadFile(filepath.Join(dir, pidFile))
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		// A reused PID has another command line, and a zombie has none.
		process := filepath.Join(proc, strconv.Itoa(pid))
		if command := readOrEmpty(process, "cmdline"); strings.Contains(command, filepath.Join(dir, configFile)) {
			if handlesHangup(readOrEmpty(process, "status")) {
				return daemon{state: running, pid: pid}
			}
			return daemon{state: starting, pid: pid}
		}
	}
	if hasVRRPSocket(proc) && !seesOtherKeepalived(proc, dir) {
		return daemon{state: hidden}
	}
	return daemon{state: stopped}
}

func readOrEmpty(elements ...string) string {
	text, _ := os.ReadFile(filepath.Join(elements...))
	return string(text)
}

// handlesHangup accepts a blocked signal too, which keepalived reads from a signalfd.
func handlesHangup(status string) bool {
	for line := range strings.Lines(status) {
		if name, value, _ := strings.Cut(line, ":"); name == "SigCgt" || name == "SigBlk" {
			if mask, err := strconv.ParseUint(strings.TrimSpace(value), 16, 64); err == nil && mask&1 != 0 {
				return true
			}
		}
	}
	return false
}

// hasVRRPSocket looks for a raw socket of protocol 112 in the network namespace.
func hasVRRPSocket(proc string) bool {
	for line := range strings.Lines(readOrEmpty(proc, "net", "raw") + readOrEmpty(proc, "net", "raw6")) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasSuffix(fields[1], ":0070") {
			return true
		}
	}
	return false
}

// seesOtherKeepalived reports whether the host's processes are in view, and
// the only keepalived among them is someone else's.
func seesOtherKeepalived(proc, dir string) bool {
	names, _ := filepath.Glob(filepath.Join(proc, "[0-9]*", "comm"))
	names = slices.DeleteFunc(names, func(name string) bool { return readOrEmpty(name) != "keepalived\n" })
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool {
		return strings.Contains(readOrEmpty(filepath.Dir(name), "cmdline"), filepath.Join(dir, configFile))
	})
}
