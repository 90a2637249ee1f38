package bird

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// The files in the shared folder. BIRD's command line names the first two.
const (
	configFile    = "bird.conf"
	socketFile    = "bird.ctl"
	candidateFile = "bird.candidate"
	// pendingFile exists from before the file is replaced until BIRD has read it, so that a crash loses no reload.
	pendingFile = "bird.pending"
)

// State is that of a BGP session, in the words of RFC 4271.
type State string

// The states that have a meaning here. Stopped says that BIRD is not running, or does not have the peer.
const (
	Established State = "Established"
	Stopped     State = "Stopped"
)

// Session is a peer as BIRD sees it.
type Session struct {
	Peer    string     `json:"peer"`
	Address netip.Addr `json:"address"`
	State   State      `json:"state"`
	// Detail is the last error.
	Detail string `json:"detail,omitempty"`
	// BFDDown says that the session is established and should have BFD, but that is not up.
	BFDDown bool `json:"bfdDown,omitempty"`
}

// Report is what a sync observed, before its own steps.
type Report struct {
	Sessions []Session
	// Postponed names the peers whose sessions keep their old settings, because of KeepSessions.
	Postponed []string
}

// Step is one change to BIRD's file or process.
type Step = loadbalancer.Step[struct{}]

// Daemon is the BIRD of one folder.
type Daemon struct {
	Dir string
	// OnStep is called after each applied step.
	OnStep func(Step)
}

func (d Daemon) path(file string) string { return filepath.Join(d.Dir, file) }

// Configured reports whether the folder has a file for BIRD.
func (d Daemon) Configured() bool {
	_, err := os.Stat(d.path(configFile))
	return err == nil
}

// Sync replaces the file if it differs, and has BIRD read it. Call it often.
func (d Daemon) Sync(ctx context.Context, want Config) (Report, error) {
	if err := want.check(); err != nil {
		return Report{}, err
	}
	live, liveErr := readSessions(ctx, d.path(socketFile))
	var withBFD []netip.Addr
	if liveErr == nil && slices.ContainsFunc(want.Peers, func(p Peer) bool { return p.BFD != BFD{} }) {
		// BIRD refuses the command until its file has a session with BFD.
		withBFD, _ = readBFD(ctx, d.path(socketFile))
	}
	var report Report
	for _, peer := range want.Peers {
		session := live[peer.protocol()]
		session.Peer, session.Address, session.State = peer.Name, peer.Address, cmp.Or(session.State, Stopped)
		session.BFDDown = session.State == Established && peer.BFD != BFD{} && !slices.Contains(withBFD, peer.Address)
		report.Sessions = append(report.Sessions, session)
	}
	current, err := os.ReadFile(d.path(configFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return report, fmt.Errorf("read BIRD's configuration: %w", err)
	}
	// A BIRD that is slow to answer may have sessions that a change would reset.
	if errors.Is(liveErr, context.DeadlineExceeded) {
		return report, liveErr
	}
	var next string
	if next, report.Postponed = want.plan(string(current), live); next != string(current) {
		if err := d.replace(ctx, next); err != nil {
			return report, fmt.Errorf("replace %s: %w", configFile, err)
		}
	}
	switch {
	case liveErr == nil:
		return report, d.reloadIfPending(ctx)
	case len(want.Peers) == 0:
		return report, nil // Without peers, BIRD need not run.
	default:
		return report, liveErr
	}
}

// replace has BIRD test the file first, because a BIRD that starts on a bad one ends.
func (d Daemon) replace(ctx context.Context, config string) error {
	candidate := d.path(candidateFile)
	defer os.Remove(candidate)
	// The file holds the passwords.
	if err := os.WriteFile(candidate, []byte(config), 0o600); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "bird", "-p", "-c", candidate).CombinedOutput(); err != nil {
		return fmt.Errorf("test it with BIRD 2: %w: %s", err, bytes.TrimSpace(out))
	}
	if err := os.WriteFile(d.path(pendingFile), nil, 0o600); err != nil {
		return err
	}
	if err := os.Rename(candidate, d.path(configFile)); err != nil {
		return err
	}
	d.OnStep(Step{Verb: loadbalancer.Update, Kind: "file", Name: configFile})
	return nil
}

func (d Daemon) reloadIfPending(ctx context.Context) error {
	if _, err := os.Stat(d.path(pendingFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if _, err := command(ctx, d.path(socketFile), "configure"); err != nil {
		return err
	}
	d.OnStep(Step{Verb: loadbalancer.Update, Kind: "process", Name: "bird", Why: "reload"})
	return os.Remove(d.path(pendingFile))
}

// Files returns the paths that Sync and BIRD may have left in a folder.
func Files(dir string) []string {
	d := Daemon{Dir: dir}
	return []string{d.path(configFile), d.path(socketFile), d.path(candidateFile), d.path(pendingFile)}
}
