package vrrp

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
)

// memo keeps a sync at rest from doing work for each VIP. Its zero value remembers nothing.
type memo struct {
	// addressesChanged is nil if the addresses must be listed every time.
	addressesChanged func() bool
	last             observed
	// restingOn is what was wanted in the last sync, if that had no step.
	restingOn []Instance
	resting   bool
}

func (m *memo) parse(config []byte) []configured {
	if m.last.config != nil && bytes.Equal(config, m.last.config) {
		return m.last.instances
	}
	m.resting = false
	return parse(config)
}

// hasAddresses reports whether the addresses of the last observation are still those of these interfaces.
func (m *memo) hasAddresses(links map[string]linkState) bool {
	changed := m.addressesChanged == nil || m.addressesChanged()
	known := !changed && m.last.present != nil &&
		maps.EqualFunc(links, m.last.links, func(linkState, linkState) bool { return true })
	if !known {
		m.last.present, m.resting = nil, false
	}
	return known
}

// rests reports whether a plan would be as empty as the last one.
func (m *memo) rests(wanted []Instance, live observed) bool {
	last := m.last
	sameInstance := func(a, b Instance) bool {
		sameVIPs := slices.Equal(a.VIPs, b.VIPs)
		a.VIPs, b.VIPs = nil, nil
		return sameVIPs && reflect.DeepEqual(a, b)
	}
	return m.resting && live.daemon == last.daemon && !live.pending && !live.untracked && len(live.retired) == 0 &&
		maps.Equal(live.tracks, last.tracks) && maps.Equal(live.quiet, last.quiet) &&
		slices.EqualFunc(wanted, m.restingOn, sameInstance)
}

func (m *memo) remember(wanted []Instance, live observed, resting bool) {
	m.last, m.resting, m.restingOn = live, resting, slices.Clone(wanted)
	for i := range m.restingOn {
		m.restingOn[i].VIPs = slices.Clone(wanted[i].VIPs)
	}
}
