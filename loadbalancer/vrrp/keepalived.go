package vrrp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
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

	"github.com/holdfast-lb/holdfast/internal/nft"
	"github.com/holdfast-lb/holdfast/loadbalancer"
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
	// Foreign names the instances whose master has none of their VIPs.
	Foreign []string
	// TakenBack names the yielding instances whose VIPs no other host served.
	TakenBack []string
}

// Keepalived is not safe for concurrent use.
type Keepalived struct {
	dir      string
	program  string
	onStep   func(Step)
	traffic  map[string]traffic
	muter    muter
	foreign  foreignWatch
	tracking trackingWatch
	yield    yieldWatch
	memo     memo
}

// traffic is what an interface's packet counter has shown.
type traffic struct {
	received              uint64
	lastHeard, quietUntil time.Time
}

// Open checks that keepalived can be driven through a folder, and changes
// nothing. onStep is called after each applied step, possibly concurrently.
func Open(dir string, onStep func(Step)) (*Keepalived, error) {
	var errs []error
	if !filepath.IsAbs(dir) || !safeText.MatchString(dir) {
		errs = append(errs, fmt.Errorf("keepalived cannot use the folder %q: give an absolute path of letters, "+
			"digits, dots, dashes and underscores", dir))
	}
	program, err := exec.LookPath("keepalived")
	if err != nil {
		errs = append(errs, fmt.Errorf("keepalived is not installed: %w", err))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	k := &Keepalived{
		dir:     filepath.Clean(dir),
		program: program,
		onStep:  onStep,
		traffic: map[string]traffic{},
		muter:   muter{table: nft.TableName(dir)},
	}
	k.memo.addressesChanged = watchAddresses(k)
	return k, nil
}

// ConfiguredVIPs returns the VIPs that the host may hold or take at any moment:
// those in the folder's configuration, and those that keepalived has yet to let go of.
func ConfiguredVIPs(dir string) []netip.Addr {
	// Read the configuration before the retired list. A VIP is added to that
	// list before it leaves the configuration, so this order misses none.
	vips := vipsOf(parse([]byte(readOrEmpty(dir, configFile))))
	for _, at := range readRetired(dir) {
		if !at.addr.IsLinkLocalUnicast() {
			vips = append(vips, at.addr)
		}
	}
	return vips
}

// EligibleInstances returns the folder's instances that no track file holds in FAULT.
func EligibleInstances(dir string) []string {
	tracks, _ := filepath.Glob(filepath.Join(dir, "*"+trackSuffix)) // The pattern is well formed.
	var names []string
	for _, path := range tracks {
		if strings.TrimSpace(readOrEmpty(path)) == "0" {
			names = append(names, strings.TrimSuffix(filepath.Base(path), trackSuffix))
		}
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return name+trackSuffix == maintenanceFile || strings.HasPrefix(name, quietPrefix)
	})
}

// Sync takes keepalived one step towards the wanted instances. Call it often.
func (k *Keepalived) Sync(ctx context.Context, wanted []Instance) (Report, error) {
	live, err := k.memo.observe(k.dir, wanted)
	if err == nil && (!k.memo.resting || live.daemon != k.memo.last.daemon) && len(live.leftovers()) > 0 {
		// keepalived adds and removes addresses one by one, and may be halfway. Observe again.
		time.Sleep(pollInterval)
		live, err = k.memo.observe(k.dir, wanted)
	}
	if err != nil {
		return Report{}, err
	}
	for name, link := range live.links {
		live.quiet[name] = k.isQuiet(name, link.received, live.tracks[quietFile(name)])
	}
	k.muter.follow(ctx, live.present)
	var trackingErr error
	live.untracked, trackingErr = k.tracking.check(live)
	report := live.report()
	report.Foreign = k.foreign.check(live, report)
	wanted, report.TakenBack = k.yield.resolve(wanted, live)

	var steps loadbalancer.Plan[Action]
	if !k.memo.rests(wanted, live) {
		steps, err = plan(wanted, live)
	}
	k.memo.remember(wanted, live, err == nil && len(steps) == 0)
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
		err = errors.Join(err,
			fmt.Errorf("a VRRP daemon runs, but %s does not lead to it: both pods need hostPID", k.path(pidFile)))
	default:
	}
	return report, errors.Join(err, trackingErr)
}

func (k *Keepalived) path(file string) string { return filepath.Join(k.dir, file) }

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

func (k *Keepalived) execute(ctx context.Context, a Action, pid int) error {
	switch a.op {
	case writeTrack:
		return maybe.WriteFile(k.path(a.file), a.contents, 0o644)
	case removeTrack:
		return os.Remove(k.path(a.file))
	case removeLeftover:
		return removeAddress(a.address)
	case deprecate:
		return deprecateAddress(a.address)
	case forgetRetired:
		return writeRetired(k.dir, nil)
	case replaceConfig:
		return k.replaceConfig(ctx, a.contents, a.addresses)
	default:
		k.muter.beforeReload(ctx, a.addresses)
		return k.reload(ctx, pid)
	}
}

// replaceConfig runs keepalived's config test first, because a running keepalived silently skips bad lines.
func (k *Keepalived) replaceConfig(ctx context.Context, config []byte, retired []linkAddress) error {
	candidate := k.path(candidateFile)
	defer os.Remove(candidate)
	if err := os.WriteFile(candidate, config, 0o600); err != nil {
		return err
	}
	//nolint:gosec // The program and the file are ours.
	test := exec.CommandContext(ctx, k.program, "--config-test", "--use-file", candidate)
	if out, err := test.CombinedOutput(); err != nil {
		return fmt.Errorf("keepalived refuses it: %w: %s", err, bytes.TrimSpace(out))
	}
	if err := os.WriteFile(k.path(pendingFile), nil, 0o600); err != nil {
		return err
	}
	if err := writeRetired(k.dir, retired); err != nil {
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
	return removeIfPresent(k.path(pendingFile))
}
