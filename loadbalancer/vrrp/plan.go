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
	deprecate
	forgetRetired
	replaceConfig
	reload
)

// Action is a step as keepalived's host sees it.
type Action struct {
	op       op
	file     string
	contents []byte
	address  linkAddress
	// addresses are those that a new file retires, or that a reload need not announce.
	addresses []linkAddress
}

// Step is one change to keepalived's files or addresses.
type Step = loadbalancer.Step[Action]

func plan(wanted []Instance, live observed) (loadbalancer.Plan[Action], error) {
	var steps loadbalancer.Plan[Action]
	var ready []loadbalancer.StepID
	for _, at := range live.leftovers() {
		ready = append(ready, steps.Add(Step{
			Verb:   loadbalancer.Delete,
			Kind:   "address",
			Name:   at.addr.String(),
			Why:    "left on a node that is not MASTER",
			Action: Action{op: removeLeftover, address: at},
		}))
	}
	if len(live.retired) > 0 && live.settled() {
		ready = append(ready, steps.Add(Step{
			Verb:   loadbalancer.Delete,
			Kind:   "file",
			Name:   retiredFile,
			Why:    "its addresses are gone",
			Action: Action{op: forgetRetired},
		}, ready...))
	}
	for _, at := range live.toDeprecate() {
		steps.Add(Step{
			Verb: loadbalancer.Update, Kind: "address", Name: at.addr.String(), Why: "mark it deprecated",
			Action: Action{op: deprecate, address: at},
		})
	}

	wanted = withoutMovingVIPs(wanted, live.instances)
	config, err := render(live.dir, wanted)
	if err != nil {
		return nil, err
	}
	// keepalived takes a missing track file for healthy, so write the track files before their instances.
	tracks := map[string]bool{}
	for _, i := range wanted {
		wasOut, exists := live.tracks[i.unfitFile()]
		tracks[i.unfitFile()] = i.Unfit || i.Unconfirmed && (wasOut || !exists)
		tracks[quietFile(i.Link.Name)] = live.quiet[i.Link.Name]
	}
	for _, file := range slices.Sorted(maps.Keys(tracks)) {
		if old, exists := live.tracks[file]; !exists || old != tracks[file] {
			ready = append(ready, steps.Add(Step{
				Verb: loadbalancer.Update, Kind: "track file", Name: file,
				Differences: []loadbalancer.Difference{
					{Field: "value", New: string(bytes.TrimSpace(trackValue(tracks[file])))},
				},
				Action: Action{op: writeTrack, file: file, contents: trackValue(tracks[file])},
			}))
		}
	}

	reloadTo := func(instances []configured) Step {
		held := slices.DeleteFunc(addressesOfAll(instances), func(at linkAddress) bool { return !live.present[at] })
		return Step{
			Verb:   loadbalancer.Update,
			Kind:   "process",
			Name:   "keepalived",
			Why:    "reload",
			Action: Action{op: reload, addresses: held},
		}
	}
	switch {
	case (live.pending || live.untracked) && live.daemon.state == running:
		// One change at a time, or a VIP could move between instances in one reload.
		steps.Add(reloadTo(live.instances))
	case !bytes.Equal(config, live.config) && live.daemon.state != hidden:
		next := parse(config)
		retired := except(slices.Concat(live.retired, addressesOfAll(live.instances)), next)
		replaced := steps.Add(Step{
			Verb: loadbalancer.Update, Kind: "file", Name: configFile, Differences: describe(live.instances, next),
			Action: Action{op: replaceConfig, contents: config, addresses: retired},
		}, ready...)
		if live.daemon.state == running {
			steps.Add(reloadTo(next), replaced)
		}
	case !live.pending && live.daemon.state != hidden:
		for _, file := range slices.Sorted(maps.Keys(live.tracks)) {
			if _, needed := tracks[file]; !needed && file != maintenanceFile {
				steps.Add(Step{
					Verb:   loadbalancer.Delete,
					Kind:   "track file",
					Name:   file,
					Action: Action{op: removeTrack, file: file},
				})
			}
		}
	}
	return steps, nil
}

// toDeprecate returns the VIPs that other programs, such as Flannel, could take
// for the node's own address. keepalived itself can mark only IPv6 ones.
func (o observed) toDeprecate() []linkAddress {
	var addresses []linkAddress
	for _, i := range o.instances {
		for _, vip := range i.vips {
			if at := (linkAddress{i.link, vip}); o.master(i) && o.settled() && !o.raised(i) && o.preferred[at] {
				addresses = append(addresses, at)
			}
		}
	}
	return addresses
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
		wanted[n].VIPs = slices.DeleteFunc(slices.Clone(i.VIPs), func(vip netip.Addr) bool {
			return holder[vip] != "" && holder[vip] != i.Name
		})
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
