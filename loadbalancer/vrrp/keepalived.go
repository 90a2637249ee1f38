package vrrp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2/maybe"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	reloadTimeout = 10 * time.Second
	pollInterval  = 10 * time.Millisecond
	// An interface is quiet once it has received nothing for quietAfter. It
	// stays so for quietHold, by when two masters have long met.
	quietAfter = time.Second
	quietHold  = 5 * time.Second
)

// State is an instance's state on this host.
type State string

// The states.
const (
	Master State = "MASTER"
	Backup State = "BACKUP"
	// Fault cannot become master: the host is unfit, in maintenance, or without its link.
	Fault State = "FAULT"
	// Stopped means that keepalived is not running.
	Stopped State = "STOPPED"
)

// Status is an instance as it was observed.
type Status struct {
	Name  string       `json:"name"`
	State State        `json:"state"`
	VIPs  []netip.Addr `json:"vips,omitempty"`
}

// Report is what a sync observed, before its own steps.
type Report struct {
	Instances   []Status
	Maintenance bool
}

// Keepalived is not safe for concurrent use.
type Keepalived struct {
	dir     string
	program string
	onStep  func(Step)
	traffic map[string]traffic
}

// traffic is what an interface's packet counter has shown.
type traffic struct {
	received              uint64
	lastHeard, quietUntil time.Time
}

// Open checks that keepalived can be driven through a folder, and changes
// nothing. onStep hears of each applied step, perhaps concurrently.
func Open(dir string, onStep func(Step)) (*Keepalived, error) {
	var errs []error
	if !filepath.IsAbs(dir) || !inert.MatchString(dir) {
		errs = append(errs, fmt.Errorf("keepalived cannot use the folder %q: give an absolute path of letters, digits, dots, dashes and underscores", dir))
	}
	program, err := exec.LookPath("keepalived")
	if err != nil {
		errs = append(errs, fmt.Errorf("keepalived is not installed: %w", err))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return &Keepalived{dir: filepath.Clean(dir), program: program, onStep: onStep, traffic: map[string]traffic{}}, nil
}

// ConfiguredVIPs returns the VIPs in the folder's configuration, which the
// host may hold or take at any moment.
func ConfiguredVIPs(dir string) []netip.Addr {
	var vips []netip.Addr
	for _, i := range parse([]byte(readOrEmpty(dir, configFile))) {
		vips = append(vips, i.vips...)
	}
	return vips
}

// Sync takes keepalived one step towards the wanted instances. Call it often.
func (k *Keepalived) Sync(ctx context.Context, wanted []Instance) (Report, error) {
	live, err := k.observe(wanted)
	if err == nil && len(live.leftovers()) > 0 {
		// keepalived adds and removes addresses one by one. Look again in case it was at it.
		time.Sleep(pollInterval)
		live, err = k.observe(wanted)
	}
	if err != nil {
		return Report{}, err
	}
	steps, err := plan(wanted, live)
	if err == nil {
		err = steps.Apply(ctx, func(ctx context.Context, step Step) error {
			if err := k.execute(ctx, step.Action, live.daemon.pid); err != nil {
				return err
			}
			k.onStep(step)
			return nil
		})
	}
	switch live.daemon.state {
	case stopped:
		err = errors.Join(err, fmt.Errorf("keepalived is not running on %s", k.path(configFile)))
	case hidden:
		err = errors.Join(err, fmt.Errorf("a VRRP daemon runs, but %s does not lead to it: both pods need hostPID", k.path(pidFile)))
	default:
	}
	return live.report(), err
}

func (k *Keepalived) path(file string) string { return filepath.Join(k.dir, file) }

func (k *Keepalived) observe(wanted []Instance) (live observed, err error) {
	live = observed{dir: k.dir, tracks: map[string]bool{}, quiet: map[string]bool{}}
	if live.config, err = os.ReadFile(k.path(configFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return live, fmt.Errorf("read keepalived's configuration: %w", err)
	}
	live.instances = parse(live.config)
	entries, err := os.ReadDir(k.dir)
	if err != nil {
		return live, fmt.Errorf("list keepalived's files: %w", err)
	}
	for _, entry := range entries {
		live.pending = live.pending || entry.Name() == pendingFile
		if strings.HasSuffix(entry.Name(), trackSuffix) {
			live.tracks[entry.Name()] = strings.TrimSpace(readOrEmpty(k.dir, entry.Name())) != "0"
		}
	}

	names := map[string]bool{}
	for _, i := range wanted {
		names[i.Link.Name] = true
	}
	for _, i := range live.instances {
		names[i.link] = true
	}
	if live.links, live.present, err = readLinks(slices.Collect(maps.Keys(names))); err != nil {
		return live, err
	}
	for name, link := range live.links {
		live.quiet[name] = k.isQuiet(name, link.received, live.tracks[quietFile(name)])
	}
	// Last, so that an address was there before keepalived was found gone.
	live.daemon = findDaemon("/proc", k.dir)
	return live, nil
}

func (k *Keepalived) isQuiet(name string, received uint64, wasQuiet bool) bool {
	now := time.Now()
	seen, known := k.traffic[name]
	if !known || received != seen.received {
		seen.received, seen.lastHeard = received, now
	}
	if !known && wasQuiet || now.Sub(seen.lastHeard) >= quietAfter {
		seen.quietUntil = now.Add(quietHold)
	}
	k.traffic[name] = seen
	return now.Before(seen.quietUntil)
}

func (o observed) report() Report {
	report := Report{Maintenance: o.tracks[maintenanceFile]}
	for _, i := range o.instances {
		status := Status{Name: i.name, State: Backup, VIPs: i.vips}
		switch {
		case o.daemon.state == stopped:
			status.State = Stopped
		case o.master(i):
			status.State = Master
		case report.Maintenance || o.tracks[i.name+trackSuffix] || !o.links[i.link].up:
			status.State = Fault
		}
		report.Instances = append(report.Instances, status)
	}
	return report
}

func (k *Keepalived) execute(ctx context.Context, a Action, pid int) error {
	switch a.op {
	case writeTrack:
		return maybe.WriteFile(k.path(a.file), a.contents, 0o644)
	case removeTrack:
		return os.Remove(k.path(a.file))
	case removeLeftover:
		if err := removeAddress(a.address); !errors.Is(err, syscall.EADDRNOTAVAIL) {
			return err
		}
		return nil
	case replaceConfig:
		return k.replaceConfig(ctx, a.contents)
	default:
		return k.reload(ctx, pid)
	}
}

// replaceConfig tests first, because a running keepalived skips bad lines.
func (k *Keepalived) replaceConfig(ctx context.Context, config []byte) error {
	candidate := k.path("keepalived.candidate")
	defer os.Remove(candidate)
	if err := os.WriteFile(candidate, config, 0o600); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, k.program, "--config-test", "--use-file", candidate).CombinedOutput(); err != nil { //nolint:gosec // Both are ours.
		return fmt.Errorf("keepalived refuses it: %w: %s", err, bytes.TrimSpace(out))
	}
	if err := os.WriteFile(k.path(pendingFile), nil, 0o600); err != nil {
		return err
	}
	return os.Rename(candidate, k.path(configFile))
}

func (k *Keepalived) reload(ctx context.Context, pid int) error {
	if err := os.WriteFile(k.path(reloadFile), nil, 0o600); err != nil {
		return err
	}
	if err := syscall.Kill(pid, syscall.SIGHUP); err != nil {
		return fmt.Errorf("signal process %d: %w", pid, err)
	}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, reloadTimeout, false, func(context.Context) (bool, error) {
		_, err := os.Stat(k.path(reloadFile))
		return errors.Is(err, fs.ErrNotExist) || findDaemon("/proc", k.dir).pid != pid, nil
	})
	if err != nil {
		return fmt.Errorf("wait for it to read its configuration: %w", err)
	}
	return os.Remove(k.path(pendingFile))
}
