package vrrp

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

type op int

const (
	writeTrack op = iota
	removeTrack
	removeLeftover
	replaceConfig
	reload
)

// Action is a step as keepalived's host sees it.
type Action struct {
	op       op
	file     string
	contents []byte
	address  presence
}

// Step is one change to keepalived's files or addresses.
type Step = loadbalancer.Step[Action]

type observed struct {
	dir       string
	daemon    daemon
	config    []byte
	instances []configured
	pending   bool
	// tracks holds each track file, and whether it is raised.
	tracks  map[string]bool
	quiet   map[string]bool
	links   map[string]linkState
	present map[presence]bool
}

// master goes by the addresses on the interface, which are the ground truth.
func (o observed) master(i configured) bool {
	return o.daemon.state != stopped && o.present[presence{i.link, i.placeholder}]
}

// leftovers are the addresses of instances that are not master here.
func (o observed) leftovers() []presence {
	// While a reload is due, keepalived may follow another file than we see.
	if o.daemon.state != stopped && (o.daemon.state != running || o.pending) {
		return nil
	}
	var left []presence
	for _, i := range o.instances {
		for _, addr := range append([]netip.Addr{i.placeholder}, i.vips...) {
			if at := (presence{i.link, addr}); o.present[at] && !o.master(i) {
				left = append(left, at)
			}
		}
	}
	return left
}

func plan(wanted []Instance, live observed) (loadbalancer.Plan[Action], error) {
	var steps loadbalancer.Plan[Action]
	var ready []loadbalancer.StepID
	for _, at := range live.leftovers() {
		ready = append(ready, steps.Add(Step{
			Verb: loadbalancer.Delete, Kind: "address", Name: at.addr.String(), Why: "left on a node that is not MASTER",
			Action: Action{op: removeLeftover, address: at},
		}))
	}

	wanted = withoutMovingVIPs(wanted, live.instances)
	config, err := render(live.dir, wanted)
	if err != nil {
		return nil, err
	}
	// A missing track file counts as healthy, so they come before their instances.
	tracks := map[string]bool{}
	for _, i := range wanted {
		tracks[i.unfitFile()], tracks[quietFile(i.Link.Name)] = i.Unfit, live.quiet[i.Link.Name]
	}
	for _, file := range slices.Sorted(maps.Keys(tracks)) {
		if old, exists := live.tracks[file]; !exists || old != tracks[file] {
			ready = append(ready, steps.Add(Step{
				Verb: loadbalancer.Update, Kind: "track file", Name: file,
				Differences: []loadbalancer.Difference{{Field: "value", New: string(bytes.TrimSpace(trackValue(tracks[file])))}},
				Action:      Action{op: writeTrack, file: file, contents: trackValue(tracks[file])},
			}))
		}
	}

	reloadStep := Step{Verb: loadbalancer.Update, Kind: "process", Name: "keepalived", Why: "reload", Action: Action{op: reload}}
	switch {
	case live.pending && live.daemon.state == running:
		// One change at a time, or a VIP could move between instances in one reload.
		steps.Add(reloadStep)
	case !bytes.Equal(config, live.config) && live.daemon.state != hidden:
		replaced := steps.Add(Step{
			Verb: loadbalancer.Update, Kind: "file", Name: configFile, Differences: describe(live.instances, parse(config)),
			Action: Action{op: replaceConfig, contents: config},
		}, ready...)
		if live.daemon.state == running {
			steps.Add(reloadStep, replaced)
		}
	case !live.pending && live.daemon.state != hidden:
		for _, file := range slices.Sorted(maps.Keys(live.tracks)) {
			if _, needed := tracks[file]; !needed && file != maintenanceFile {
				steps.Add(Step{Verb: loadbalancer.Delete, Kind: "track file", Name: file, Action: Action{op: removeTrack, file: file}})
			}
		}
	}
	return steps, nil
}

// withoutMovingVIPs leaves out the VIPs that another instance still has.
// keepalived needs one reload to remove such a VIP, and another to add it.
func withoutMovingVIPs(wanted []Instance, live []configured) []Instance {
	holder := map[netip.Addr]string{}
	for _, i := range live {
		for _, vip := range i.vips {
			holder[vip] = i.name
		}
	}
	wanted = slices.Clone(wanted)
	for n, i := range wanted {
		wanted[n].VIPs = slices.DeleteFunc(slices.Clone(i.VIPs), func(vip netip.Addr) bool { return holder[vip] != "" && holder[vip] != i.Name })
	}
	return wanted
}

func describe(before, after []configured) []loadbalancer.Difference {
	type summary struct {
		Instances []string     `diff:"instances"`
		VIPs      []netip.Addr `diff:"VIPs"`
	}
	summarise := func(instances []configured) (s summary) {
		for _, i := range instances {
			s.Instances, s.VIPs = append(s.Instances, i.name), append(s.VIPs, i.vips...)
		}
		return s
	}
	return loadbalancer.Compare(summarise(before), summarise(after))
}

func trackValue(raised bool) []byte {
	if raised {
		return []byte("1\n")
	}
	return []byte("0\n")
}
