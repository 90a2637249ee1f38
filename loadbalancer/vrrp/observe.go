package vrrp

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// observed is all that a plan is made from.
type observed struct {
	dir       string
	daemon    daemon
	config    []byte
	instances []configured
	retired   []linkAddress
	pending   bool
	// untracked says that keepalived needs a reload to follow its track files again.
	untracked bool
	// tracks holds each track file, and whether it is raised.
	tracks  map[string]bool
	quiet   map[string]bool
	links   map[string]linkState
	present map[linkAddress]bool
	// preferred holds those of the present addresses that are not marked deprecated.
	preferred map[linkAddress]bool
}

func observe(dir string, wanted []Instance) (observed, error) { return new(memo).observe(dir, wanted) }

func (m *memo) observe(dir string, wanted []Instance) (live observed, err error) {
	live = observed{dir: dir, tracks: map[string]bool{}, quiet: map[string]bool{}}
	live.config, err = os.ReadFile(filepath.Join(dir, configFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return live, fmt.Errorf("read keepalived's configuration: %w", err)
	}
	live.instances = m.parse(live.config)
	live.retired = readRetired(dir)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return live, fmt.Errorf("list keepalived's files: %w", err)
	}
	for _, entry := range entries {
		live.pending = live.pending || entry.Name() == pendingFile
		if strings.HasSuffix(entry.Name(), trackSuffix) {
			live.tracks[entry.Name()] = strings.TrimSpace(readOrEmpty(dir, entry.Name())) != "0"
		}
	}

	names := map[string]bool{}
	for _, i := range wanted {
		names[i.Link.Name] = true
	}
	for _, i := range live.instances {
		names[i.link] = true
	}
	for _, at := range live.retired {
		names[at.link] = true
	}
	if err := live.readLinks(slices.Collect(maps.Keys(names)), m); err != nil {
		return live, err
	}
	// Look for the daemon last, so that the addresses above were read before it was found to be gone.
	live.daemon = findDaemon("/proc", dir)
	return live, nil
}

// master reports whether this host is an instance's master, judging by the addresses on the interface.
func (o observed) master(i configured) bool {
	return o.daemon.state != stopped && o.present[linkAddress{i.link, i.placeholder}]
}

// raised reports whether a track file holds an instance in FAULT.
func (o observed) raised(i configured) bool {
	return o.tracks[maintenanceFile] || o.tracks[i.name+trackSuffix]
}

// held returns the instances whose addresses are here, also if keepalived is not.
func (o observed) held() []configured {
	return slices.DeleteFunc(slices.Clone(o.instances), func(i configured) bool {
		return !o.present[linkAddress{i.link, i.placeholder}]
	})
}

// settled reports whether keepalived has loaded the configuration file that is on disk.
func (o observed) settled() bool {
	return o.daemon.state == stopped || o.daemon.state == running && !o.pending
}

// leftovers are the addresses of instances that are not master here, and retired ones.
func (o observed) leftovers() []linkAddress {
	if !o.settled() {
		return nil
	}
	left := except(o.retired, o.instances)
	for _, i := range o.instances {
		if !o.master(i) {
			left = append(left, i.addresses()...)
		}
	}
	return slices.DeleteFunc(left, func(at linkAddress) bool { return !o.present[at] })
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
		case o.raised(i) || !o.links[i.link].up:
			status.State = Fault
		}
		report.Instances = append(report.Instances, status)
	}
	return report
}
