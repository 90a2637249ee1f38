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

const (
	// expireOrphans makes the kernel end the connections of a deleted
	// destination. It stays off otherwise, so that connections survive a flush.
	expireOrphans = "ipv4/vs/expire_nodest_conn"
	// expiryTime is ample for the kernel's work queue to end them.
	expiryTime = 200 * time.Millisecond
	// kubeProxyLink exists while kube-proxy runs in its IPVS mode.
	kubeProxyLink = "kube-ipvs0"
)

// Options configures a Director.
type Options struct {
	// Dir holds the record of which entries are ours. It should not outlive a
	// reboot, and its last element names the nftables table.
	Dir string
	// SysctlDir is /proc/sys/net, or a writable mount of it.
	SysctlDir string
	// OnStep hears of each applied step, perhaps concurrently.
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
}

// Director is not safe for concurrent use.
type Director struct {
	opts   Options
	kernel kernel
	ledger *ledger
	// present holds the servers that were in place after the last sync.
	present  map[Key]bool
	draining map[destinationKey]time.Time
	evicting sync.Mutex
}

// Open checks that this host can be a director, and changes nothing.
func Open(opts Options) (*Director, error) {
	host, err := openKernel(opts)
	if err != nil {
		return nil, err
	}
	return newDirector(opts, host)
}

func newDirector(opts Options, host kernel) (*Director, error) {
	ledger, err := readLedger(opts.Dir)
	if err != nil {
		return nil, errors.Join(err, host.close())
	}
	return &Director{opts: opts, kernel: host, ledger: ledger}, nil
}

// Close leaves the kernel serving.
func (d *Director) Close() error { return d.kernel.close() }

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

	// Entries carry no owner, so they are recorded before they are made.
	ours := slices.AppendSeq(slices.Collect(maps.Keys(wanted)), maps.Keys(live.servers))
	ownDaemons := len(live.daemons) == 0 && want.Sync != SyncGroup{} || len(live.daemons) > 0 && live.ownDaemons
	if err := d.ledger.record(ours, ownDaemons, live.held); err != nil {
		return report, err
	}

	var mu sync.Mutex
	steps := plan(want, live)
	pending := map[op]int{}
	for _, step := range steps {
		pending[step.Action.op]++
	}
	err = steps.Apply(ctx, func(ctx context.Context, step Step) error {
		if err := d.execute(ctx, step.Action); err != nil {
			return err
		}
		d.opts.OnStep(step)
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
	if pending[forgetVIPs]+pending[takeOverVIPs] == 0 {
		err = errors.Join(err, d.ledger.record(ours, ownDaemons, live.holds))
	}
	return report, err
}

func (d *Director) observe(want Desired, wanted map[Key]bool) (live observed, err error) {
	live = observed{now: time.Now(), sysctls: map[string]string{}, ownDaemons: d.ledger.SyncDaemons, held: d.ledger.Held}
	if live.servers, err = d.kernel.servers(func(key Key) bool { return wanted[key] || d.ledger.has(key) }); err != nil {
		return live, fmt.Errorf("read the IPVS table: %w", err)
	}
	if live.daemons, err = d.kernel.syncDaemons(); err != nil {
		return live, fmt.Errorf("read the IPVS sync daemons: %w", err)
	}
	if live.revision, err = d.kernel.filterRevision(); err != nil {
		return live, fmt.Errorf("read the nftables table: %w", err)
	}
	for _, setting := range sysctlsFor(want) {
		// One that cannot be read differs, and its step says why.
		live.sysctls[setting.name], _ = d.kernel.sysctl(setting.name)
	}

	local, err := d.kernel.localAddresses()
	if err != nil {
		return live, fmt.Errorf("read the host's addresses: %w", err)
	}
	for _, vip := range want.VIPs {
		if vip.SNAT == ToVIP && local[vip.Addr] {
			live.holds = append(live.holds, vip.Addr)
		}
	}
	live.draining = d.drains(live, wanted)
	d.draining = live.draining
	return live, nil
}

// drains are rebuilt from the kernel, apart from those that a flush has hidden.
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
	var report Report
	for key := range d.present {
		if _, exists := live.servers[key]; !exists {
			report.Vanished = append(report.Vanished, key)
		}
	}
	slices.SortFunc(report.Vanished, Key.Compare)
	report.KubeProxyIPVS = len(report.Vanished) > 0 && d.kernel.hasLink(kubeProxyLink)

	d.present = make(map[Key]bool, len(live.servers))
	for _, server := range slices.SortedFunc(maps.Keys(live.servers), Key.Compare) {
		d.present[server] = true
		destinations := live.servers[server].destinations
		for _, address := range slices.SortedFunc(maps.Keys(destinations), netip.AddrPort.Compare) {
			if dest := destinations[address]; dest.Weight == 0 {
				report.Draining = append(report.Draining, Drain{Server: server, Destination: address, Connections: dest.connections})
			}
		}
	}
	for _, daemon := range live.daemons {
		report.ForeignSync = report.ForeignSync || daemon != want.Sync && !live.ownDaemons && want.Sync != SyncGroup{}
	}
	return report
}

func (d *Director) execute(ctx context.Context, a Action) error {
	switch a.op {
	case putServer:
		return d.kernel.putServer(a.key.server, a.settings, a.exists)
	case removeServer:
		return d.kernel.removeServer(a.key.server)
	case putDestination:
		return d.kernel.putDestination(a.key, a.weight, a.exists)
	case removeDestination:
		return d.kernel.removeDestination(a.key)
	case evictDestination:
		// IPVS deletes conntrack entries only in the default zone. One that stayed
		// in ours would drop the next destination's answers, even its reset.
		return errors.Join(d.evict(a.key), d.kernel.forgetFlows(a.key))
	case forgetVIPs:
		return d.kernel.forgetVIPs(a.vips)
	case takeOverVIPs:
		return d.takeOver(ctx, a.vips)
	case setSysctl:
		return d.kernel.setSysctl(a.sysctl.name, a.sysctl.value)
	case replaceFilter:
		return d.kernel.replaceFilter(ctx, a.filter)
	case startSync:
		return d.kernel.startSyncDaemon(a.role, a.group)
	default:
		return d.kernel.stopSyncDaemon(a.role)
	}
}

// evict removes a destination so that its clients are reset or rescheduled,
// rather than left sending into nothing until their entries time out. Evictions
// that overlap share one raising of the setting.
func (d *Director) evict(key destinationKey) error {
	d.evicting.Lock()
	old, err := d.kernel.sysctl(expireOrphans)
	raise := err == nil && old == "0"
	if raise {
		err = d.kernel.setSysctl(expireOrphans, "1")
	}
	if err == nil {
		err = d.kernel.removeDestination(key)
	}
	d.evicting.Unlock()
	if !raise {
		return err
	}
	time.Sleep(expiryTime)
	d.evicting.Lock()
	defer d.evicting.Unlock()
	return errors.Join(err, d.kernel.setSysctl(expireOrphans, old))
}
