package ipvs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// kubeProxyLink exists while kube-proxy runs in its IPVS mode.
const kubeProxyLink = "kube-ipvs0"

// Options configures a Director.
type Options struct {
	// Dir holds the record of which entries are ours. It should not outlive a
	// reboot, and its last element names the nftables table.
	Dir string
	// SysctlDir is /proc/sys/net, or a writable mount of it.
	SysctlDir string
	// OnStep is called after each applied step, possibly concurrently.
	OnStep func(Step)
}

// Drain is a destination that gets no new connection.
type Drain struct {
	Server      Key            `json:"server"`
	Destination netip.AddrPort `json:"destination"`
	Connections int            `json:"connections"`
}

// Report is what a sync observed.
type Report struct {
	// Serving says that a packet filter is in place, and that IPVS has not refused
	// every server. One refusal would be the same on all directors.
	Serving bool
	// Filtered says that the packet filter is the wanted one, and so guards every VIP.
	Filtered bool
	Draining []Drain
	// Vanished lists our servers that something else had deleted.
	Vanished []Key
	// KubeProxyIPVS says that, when they vanished, kube-proxy was in IPVS mode.
	KubeProxyIPVS bool
	// ForeignSync says that another program's sync daemon is in the way of ours.
	ForeignSync bool
	// Backends counts the destinations of each server that get new connections.
	Backends map[Key]int
	// Unanswered lists those of them that get connections and send nothing back.
	Unanswered map[Key][]netip.AddrPort
	// Unreadable says, in the first report, why the record of our entries was lost.
	Unreadable error
}

// Director is not safe for concurrent use.
type Director struct {
	opts   Options
	kernel kernel
	state  *stateFile
	// present holds the servers that were in place after the last sync.
	present  map[Key]bool
	draining map[destinationKey]time.Time
	silences map[destinationKey]silence
	evicting sync.Mutex
	// job is the running conntrack job, or nil. jobErr is the result of the last one.
	job    *conntrackJob
	jobErr error
	// retakeAt says when to take over the connections of a VIP again.
	retakeAt map[netip.Addr]time.Time
	// unreadable is the error from reading the state file. It is cleared once it has been reported.
	unreadable error
	// atRest is nil in a director that reads every server in every sync.
	atRest *restingServers
}

// Open checks that this host can be a director, and changes nothing.
func Open(opts Options) (*Director, error) {
	host, err := openKernel(opts)
	if err != nil {
		return nil, err
	}
	d := newDirector(opts, host)
	d.atRest = &restingServers{}
	return d, nil
}

func newDirector(opts Options, host kernel) *Director {
	d := &Director{opts: opts, kernel: host}
	d.state, d.unreadable = readStateFile(opts.Dir)
	return d
}

// Close leaves the kernel serving.
func (d *Director) Close() error {
	d.stopJob()
	return d.kernel.close()
}

// Sync takes the kernel one step towards what is wanted. IPVS announces no
// changes, so call it often: that is what ends drains and undoes a flush.
func (d *Director) Sync(ctx context.Context, want Desired) (Report, error) {
	wanted := make(map[Key]bool, len(want.Servers))
	for _, server := range want.Servers {
		wanted[server.Key] = true
	}
	live, err := d.observe(want, wanted)
	if err != nil {
		return Report{}, err
	}
	report := d.report(want, live)
	if err := d.claim(want, live); err != nil {
		return report, err
	}
	restoreErr := d.endEviction()

	var mu sync.Mutex
	steps := plan(want, live)
	d.atRest.remember(want, live, steps)
	pending := map[op]int{}
	for _, step := range steps {
		pending[step.Action.op]++
	}
	err = steps.Apply(ctx, func(ctx context.Context, step Step) error {
		if err := d.apply(ctx, step); err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		pending[step.Action.op]--
		switch key := step.Action.key.server; step.Action.op {
		case putServer:
			d.present[key] = true
		case removeServer:
			delete(d.present, key)
		default:
		}
		return nil
	})
	report.Filtered = pending[replaceFilter] == 0
	report.Serving = (report.Filtered || live.revision != "") && (len(d.present) > 0 || pending[putServer] == 0)
	return report, errors.Join(err, restoreErr, d.followVIPs(ctx, live, report.Filtered))
}

// claim saves what this sync may create or change before it does so, so that a crash leaves nothing unowned.
func (d *Director) claim(want Desired, live observed) error {
	return d.state.update(func(o *owned) {
		o.Servers = slices.Collect(maps.Keys(live.servers))
		for _, server := range want.Servers {
			o.Servers = append(o.Servers, server.Key)
		}
		o.SyncDaemons = live.ownDaemons
		if len(live.daemons) == 0 {
			o.SyncDaemons = want.Sync != SyncGroup{}
		}
		for _, setting := range sysctlsFor(want) {
			old := live.sysctls[setting.name]
			if old == "" || old == setting.value || o.FormerSysctls[setting.name] != "" {
				continue
			}
			if o.FormerSysctls == nil {
				o.FormerSysctls = map[string]string{}
			}
			o.FormerSysctls[setting.name] = old
		}
	})
}

func (d *Director) observe(want Desired, wanted map[Key]bool) (live observed, err error) {
	ours := d.state.current()
	live = observed{now: time.Now(), sysctls: map[string]string{}, ownDaemons: ours.SyncDaemons}
	live.resting = d.atRest.unchanged(want, live.now)
	live.servers, err = d.kernel.servers(func(key Key) bool {
		_, rests := live.resting[key]
		return !rests && (wanted[key] || ours.has(key))
	})
	if err != nil {
		return live, fmt.Errorf("read the IPVS table: %w", err)
	}
	maps.Copy(live.servers, live.resting)
	live.daemons, err = d.kernel.syncDaemons()
	if err != nil {
		return live, fmt.Errorf("read the IPVS sync daemons: %w", err)
	}
	if d.unreadable != nil && want.Sync != (SyncGroup{}) {
		// Without the record, daemons with our settings are taken for ours.
		live.ownDaemons = live.daemons[sending] == want.Sync
	}
	live.revision, err = d.kernel.filterRevision()
	if err != nil {
		return live, fmt.Errorf("read the nftables table: %w", err)
	}
	for _, setting := range sysctlsFor(want) {
		// An unreadable sysctl counts as different. The step that sets it then reports the error.
		live.sysctls[setting.name], _ = d.kernel.sysctl(setting.name)
	}

	live.local, err = d.kernel.localAddresses()
	if err != nil {
		return live, fmt.Errorf("read the host's addresses: %w", err)
	}
	for _, vip := range want.VIPs {
		if vip.SNAT == ToVIP && live.local[vip.Addr] {
			live.holds = append(live.holds, vip.Addr)
		}
	}
	live.draining = d.drains(live, wanted)
	d.draining = live.draining
	return live, nil
}

// drains returns when each drain began. It reads them from the kernel,
// and also keeps those of servers that a flush has just removed.
func (d *Director) drains(live observed, wanted map[Key]bool) map[destinationKey]time.Time {
	draining := map[destinationKey]time.Time{}
	for key, since := range d.draining {
		if _, exists := live.servers[key.server]; !exists && wanted[key.server] && d.present[key.server] {
			draining[key] = since
		}
	}
	for server, s := range live.servers {
		for address, dest := range s.destinations {
			if key := (destinationKey{server, address}); dest.Weight == 0 {
				draining[key] = cmp.Or(d.draining[key], live.now)
			}
		}
	}
	return draining
}

func (d *Director) report(want Desired, live observed) Report {
	report := Report{Backends: map[Key]int{}, Unanswered: d.findUnanswered(live), Unreadable: d.unreadable}
	d.unreadable = nil
	for key := range d.present {
		if _, exists := live.servers[key]; !exists {
			report.Vanished = append(report.Vanished, key)
		}
	}
	slices.SortFunc(report.Vanished, Key.Compare)
	report.KubeProxyIPVS = len(report.Vanished) > 0 && d.kernel.hasLink(kubeProxyLink)

	d.present = make(map[Key]bool, len(live.servers))
	for key, server := range live.servers {
		d.present[key] = true
		serving := 0
		for address, dest := range server.destinations {
			if dest.Weight > 0 {
				serving++
				continue
			}
			report.Draining = append(report.Draining,
				Drain{Server: key, Destination: address, Connections: dest.connections})
		}
		if serving > 0 {
			report.Backends[key] = serving
		}
	}
	slices.SortFunc(report.Draining, func(a, b Drain) int {
		return cmp.Or(a.Server.Compare(b.Server), a.Destination.Compare(b.Destination))
	})
	for _, daemon := range live.daemons {
		report.ForeignSync = report.ForeignSync || daemon != want.Sync && !live.ownDaemons && want.Sync != SyncGroup{}
	}
	return report
}

func (d *Director) apply(ctx context.Context, step Step) error {
	if err := d.execute(ctx, step.Action); err != nil {
		return err
	}
	d.opts.OnStep(step)
	return nil
}

func (d *Director) execute(ctx context.Context, a Action) error {
	switch a.op {
	case putServer:
		return d.kernel.putServer(a.key.server, a.settings, a.exists)
	case removeServer:
		return d.kernel.removeServer(a.key.server)
	case evictServer:
		return d.evict(func() error { return d.kernel.removeServer(a.key.server) })
	case putDestination:
		return d.kernel.putDestination(a.key, a.weight, a.exists)
	case removeDestination:
		return d.kernel.removeDestination(a.key)
	case evictDestination:
		// IPVS deletes conntrack entries only in the default zone. One that stayed
		// in ours would drop the next destination's answers, even its reset.
		return errors.Join(d.evict(func() error { return d.kernel.removeDestination(a.key) }),
			d.kernel.forgetFlows(a.key))
	case forgetVIPs:
		return d.kernel.forgetVIPs(a.vips)
	case takeOverVIPs:
		return d.takeOver(ctx, a.vips)
	case setSysctl:
		return d.kernel.setSysctl(a.sysctl.name, a.sysctl.value)
	case replaceFilter:
		return d.kernel.replaceFilter(ctx, a.filter)
	case removeFilter:
		return d.kernel.removeFilter()
	case startSync:
		return d.kernel.startSyncDaemon(a.role, a.group)
	default:
		return d.kernel.stopSyncDaemon(a.role)
	}
}
