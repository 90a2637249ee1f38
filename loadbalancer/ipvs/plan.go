package ipvs

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// The options of the hashing schedulers. Without the first, a client that
// hashes to a draining destination is refused.
const (
	flagFallback = 0x08
	flagPort     = 0x10
)

type op int

const (
	putServer op = iota
	removeServer
	// evictServer removes one, and ends its connections.
	evictServer
	putDestination
	removeDestination
	// evictDestination removes one that still has connections, and ends them.
	evictDestination
	forgetVIPs
	takeOverVIPs
	setSysctl
	replaceFilter
	removeFilter
	startSync
	stopSync
)

// Action is a step as the kernel sees it.
type Action struct {
	op       op
	exists   bool
	key      destinationKey
	settings settings
	weight   uint32
	sysctl   sysctl
	filter   filter
	role     role
	group    SyncGroup
	vips     []netip.Addr
}

// Step is one change to the kernel.
type Step = loadbalancer.Step[Action]

type sysctl struct{ name, value string }

// observed is all that a plan is made from.
type observed struct {
	now time.Time
	// servers holds those that are wanted, or that we made. No other is touched.
	servers map[Key]liveServer
	// resting holds those of them that are known to need no step.
	resting  map[Key]liveServer
	sysctls  map[string]string
	revision string
	daemons  map[role]SyncGroup
	// ownDaemons says that the running sync daemons are ours.
	ownDaemons bool
	// local is the host's addresses. holds is the VIPs among them that it SNATs to.
	local map[netip.Addr]bool
	holds []netip.Addr
	// draining says since when each drain has been seen.
	draining map[destinationKey]time.Time
}

// sysctlsFor returns the settings that the wanted servers depend on.
func sysctlsFor(want Desired) []sysctl {
	if len(want.Servers) == 0 {
		return nil
	}
	settings := []sysctl{
		{"ipv4/ip_forward", "1"},
		// SNAT sees IPVS traffic only through conntrack.
		{"ipv4/vs/conntrack", "1"},
		// A pinned client must leave a draining destination.
		{"ipv4/vs/expire_quiescent_template", "1"},
		// A new master takes up connections that were not synced yet.
		{"ipv4/vs/sloppy_tcp", "1"},
		// A master that returns has missed packets, which conntrack would call invalid.
		{"netfilter/nf_conntrack_tcp_be_liberal", "1"},
	}
	if want.Sync != (SyncGroup{}) {
		// Sync from the handshake on, rather than from the third packet of data.
		settings = append(settings, sysctl{"ipv4/vs/sync_threshold", "0 0"},
			sysctl{"ipv4/vs/sync_refresh_period", "10"})
	}
	if slices.ContainsFunc(want.Servers, func(s Server) bool { return s.Address.Addr().Is6() }) {
		settings = append(settings, sysctl{"ipv6/conf/all/forwarding", "1"})
	}
	return settings
}

type planner struct {
	observed
	steps loadbalancer.Plan[Action]
}

func plan(want Desired, live observed) loadbalancer.Plan[Action] {
	p := planner{observed: live}
	for _, setting := range sysctlsFor(want) {
		if old := live.sysctls[setting.name]; old != setting.value {
			p.steps.Add(Step{
				Verb: loadbalancer.Update, Kind: "sysctl", Name: "net/" + setting.name,
				Differences: []loadbalancer.Difference{{Field: "value", Old: old, New: setting.value}},
				Action:      Action{op: setSysctl, sysctl: setting},
			})
		}
	}
	p.planSync(want.Sync)
	// A port's source ranges are in force before anything answers on it.
	var filtered []loadbalancer.StepID
	if f := filterFor(want); f.revision() != live.revision {
		filtered = append(filtered, p.steps.Add(Step{
			Verb:   loadbalancer.Update,
			Kind:   "packet filter",
			Name:   "nftables",
			Action: Action{op: replaceFilter, filter: f},
			Differences: []loadbalancer.Difference{
				{Field: "revision", Old: cmp.Or(live.revision, "(none)"), New: cmp.Or(f.revision(), "(none)")},
			},
		}))
	}

	unwanted := maps.Clone(live.servers)
	for _, server := range want.Servers {
		if !server.OnlyWithBackends || len(server.Backends)+len(live.servers[server.Key].destinations) > 0 {
			delete(unwanted, server.Key)
			if _, rests := live.resting[server.Key]; !rests {
				p.planServer(server, filtered)
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(unwanted), Key.Compare) {
		p.steps.Add(Step{
			Verb: loadbalancer.Delete, Kind: "virtual server", Name: key.String(), Why: "no longer needed",
			Action: Action{op: removeServer, key: destinationKey{server: key}},
		})
	}
	return p.steps
}

// planSync leaves alone a daemon that someone else started: a namespace has
// room for one in each role.
func (p *planner) planSync(want SyncGroup) {
	for _, r := range []role{sending, receiving} {
		name := map[role]string{sending: "master", receiving: "backup"}[r]
		live, running := p.daemons[r]
		if live == want || running && !p.ownDaemons {
			continue
		}
		var after []loadbalancer.StepID
		if running {
			after = append(after, p.steps.Add(Step{
				Verb:        loadbalancer.Delete,
				Kind:        "sync daemon",
				Name:        name,
				Differences: loadbalancer.Compare(live, want),
				Action:      Action{op: stopSync, role: r},
			}))
		}
		if want != (SyncGroup{}) {
			p.steps.Add(Step{
				Verb: loadbalancer.Create, Kind: "sync daemon", Name: name, Differences: loadbalancer.Describe(want),
				Action: Action{op: startSync, role: r, group: want},
			}, after...)
		}
	}
}

func (p *planner) planServer(want Server, filtered []loadbalancer.StepID) {
	live, exists := p.servers[want.Key]
	wanted := settings{Scheduler: want.Scheduler, Persistence: want.Persistence.Truncate(time.Second)}
	switch want.Scheduler {
	case Maglev:
		wanted.Flags = flagFallback | flagPort
	case "sh":
		wanted.Flags = flagFallback
	}
	put := func(verb loadbalancer.Verb, differences []loadbalancer.Difference) Step {
		return Step{
			Verb: verb, Kind: "virtual server", Name: want.String(), Differences: differences,
			Action: Action{op: putServer, exists: exists, key: destinationKey{server: want.Key}, settings: wanted},
		}
	}
	var ready []loadbalancer.StepID
	if !exists {
		ready = append(ready, p.steps.Add(put(loadbalancer.Create, loadbalancer.Describe(wanted)), filtered...))
	} else if live.settings != wanted {
		// No step depends on this update, so that a missing scheduler module does not stop a drain.
		p.steps.Add(put(loadbalancer.Update, loadbalancer.Compare(live.settings, wanted)))
	}
	if exists && want.Undecided {
		return
	}

	// One after another, because Maglev's table depends on the order.
	for _, backend := range slices.SortedFunc(slices.Values(want.Backends), netip.AddrPort.Compare) {
		ready = p.putDestination(destinationKey{want.Key, backend}, servingWeight, ready)
	}
	for _, address := range slices.SortedFunc(maps.Keys(live.destinations), netip.AddrPort.Compare) {
		if !slices.Contains(want.Backends, address) {
			p.drain(want, address, ready)
		}
	}
	if exists {
		return
	}
	// After a flush, the kernel revives the connections of a destination that comes back.
	for key := range p.draining {
		if key.server == want.Key && !slices.Contains(want.Backends, key.address) {
			ready = p.putDestination(key, 0, ready)
		}
	}
}

// putDestination plans a destination's weight, and returns the steps that the server's next step must wait for.
func (p *planner) putDestination(key destinationKey, weight uint32, after []loadbalancer.StepID) []loadbalancer.StepID {
	live, exists := p.servers[key.server].destinations[key.address]
	if exists && live.Weight == weight && live.NAT {
		return after
	}
	step := destinationStep(loadbalancer.Update, key)
	step.Action.op, step.Action.exists, step.Action.weight = putDestination, exists, weight
	step.Differences = loadbalancer.Compare(live, destination{Weight: weight, NAT: true})
	if !exists {
		step.Verb = loadbalancer.Create
		step.Differences = []loadbalancer.Difference{{Field: "weight", New: fmt.Sprint(weight)}}
	}
	return []loadbalancer.StepID{p.steps.Add(step, after...)}
}

// drain takes one step towards a destination's removal. Its counters can be
// trusted only once it has been seen with weight 0.
func (p *planner) drain(want Server, address netip.AddrPort, after []loadbalancer.StepID) {
	key, live := destinationKey{want.Key, address}, p.servers[want.Key].destinations[address]
	step := destinationStep(loadbalancer.Delete, key)
	since, seen := p.draining[key]
	switch {
	case slices.Contains(want.Unreachable, address):
		step.Action.op, step.Why = evictDestination, "its host is unreachable"
	case live.Weight > 0:
		p.putDestination(key, 0, after)
		return
	case live.connections == 0:
		step.Action.op, step.Why = removeDestination, "drained"
	case seen && want.DrainTimeout > 0 && p.now.Sub(since) >= want.DrainTimeout:
		step.Action.op, step.Interrupts = evictDestination, true
		step.Why = fmt.Sprintf("%d connections outlasted the drain timeout of %s", live.connections, want.DrainTimeout)
	default:
		return
	}
	p.steps.Add(step, after...)
}

func destinationStep(verb loadbalancer.Verb, key destinationKey) Step {
	return Step{
		Verb:   verb,
		Kind:   "destination",
		Name:   fmt.Sprintf("%s of %s", key.address, key.server),
		Action: Action{key: key},
	}
}
