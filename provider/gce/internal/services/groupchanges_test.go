package services

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

const (
	attach       = "networkEndpointGroups.attachNetworkEndpoints"
	detach       = "networkEndpointGroups.detachNetworkEndpoints"
	patchBackend = "regionBackendServices.patch"
)

func preferZone(s *v1.Service) {
	s.Spec.TrafficDistribution = new(v1.ServiceTrafficDistributionPreferSameZone)
}

func endpointGroupChanges() []change {
	return slices.Concat(groupEdits(), backendMoves(), familyChanges())
}

func groupEdits() []change {
	onePod := []string{"node-1"}
	settings := []edit{
		annotation(keyDraining, "5"), annotation(keyLogging, "true"), annotation(keySampleRate, "0.25"),
		annotation(keyInterval, "10"), annotation(keyLabels, "team=web"),
	}
	noSettings := func(s *v1.Service) { s.Annotations = map[string]string{} }
	return []change{
		{name: "groups create", creates: true, edits: []edit{groups}},
		{
			name: "groups create internal local mixed", creates: true, pods: onePod,
			edits: []edit{groups, internal, local(30000), ports("53", "53/UDP"), preferZone},
		},
		{name: "groups affinity", before: []edit{groups}, edits: []edit{sticky}, writes: []string{patchBackend}},
		{name: "groups to local", before: []edit{groups}, apply: func(r *rig) {
			r.placePods("web", "node-1")
			r.edit("web", local(30000))
		}},
		{
			name: "groups to cluster", before: []edit{groups, local(30000)}, pods: onePod,
			apply: func(r *rig) { r.edit("web", clusterPolicy) },
		},
		{
			name: "groups second protocol", before: []edit{groups}, edits: []edit{ports("80", "443", "53/UDP")},
			writes: []string{"forwardingRules.insert", "forwardingRules.insert", "firewalls.patch"},
		},
		{
			name: "groups internal other protocol", before: []edit{groups, internal}, edits: []edit{ports("53/UDP")},
			effect: reshapes,
		},
		{
			name: "groups pod moves", before: []edit{groups, local(30000)}, pods: []string{"node-0", "node-1"},
			apply: func(r *rig) { r.placePods("web", "node-0", "node-2") }, writes: []string{attach, detach},
		},
		{name: "groups last node of a zone", before: []edit{groups}, apply: func(r *rig) {
			r.removeNode("node-0")
			r.addNode("node-new", region+"-b", nodeTag)
		}, writes: []string{attach, detach, patchBackend, "networkEndpointGroups.delete"}},
		{
			name: "groups settings", before: []edit{groups}, edits: settings,
			writes: []string{patchBackend, "regionHealthChecks.patch", "forwardingRules.setLabels"},
		},
		{name: "groups settings removed", before: append([]edit{groups}, settings...), edits: []edit{noSettings}},
		{name: "groups to internal", before: []edit{groups}, edits: []edit{internal}, effect: moves},
		{name: "groups delete", before: []edit{groups, dualStack}, edits: []edit{deleted}, effect: reshapes},
	}
}

func backendMoves() []change {
	onePod, twoRules := []string{"node-1"}, ports("53", "53/UDP")
	return []change{
		{name: "pool to groups", before: []edit{twoRules}, edits: []edit{groups}},
		{name: "pool to groups, local", before: []edit{local(30000)}, pods: onePod, edits: []edit{groups}},
		{name: "groups to pool", before: []edit{groups}, edits: []edit{classic}, effect: undocumented},
		{
			name: "groups to pool, local", before: []edit{groups, local(30000)}, pods: onePod, edits: []edit{classic},
			effect: undocumented,
		},
		{
			name: "instance groups to groups", before: []edit{internal, twoRules}, edits: []edit{groups},
			effect: undocumented, swapsGroups: true,
		},
		{
			name: "groups to instance groups", before: []edit{groups, internal}, edits: []edit{classic},
			effect: undocumented, swapsGroups: true,
		},
		{
			name: "shared backend to groups", before: []edit{internal, annotation(keyShare, "true")},
			edits: []edit{groups}, effect: interrupts,
		},
		{name: "pool to internal groups", edits: []edit{groups, internal}, effect: moves},
	}
}

func familyChanges() []change {
	return []change{
		{name: "IPv6 create", creates: true, edits: []edit{ipv6Only}},
		{name: "dual stack create internal", creates: true, edits: []edit{dualStack, internalIPv6}},
		{name: "IPv6 added", before: []edit{groups}, edits: []edit{dualStack}, writes: []string{
			"addresses.insert", "firewalls.insert", "firewalls.insert", "forwardingRules.insert",
		}},
		{name: "IPv6 dropped", before: []edit{dualStack}, edits: []edit{ipv4Only}, writes: []string{
			"addresses.delete", "firewalls.delete", "firewalls.delete", "forwardingRules.delete",
		}},
		{name: "IPv4 added internal", before: []edit{ipv6Only, internalIPv6}, edits: []edit{dualStack}},
		{name: "IPv4 dropped", before: []edit{dualStack}, edits: []edit{ipv6Only}},
		{name: "pool to dual stack", edits: []edit{groups, dualStack}},
		{
			name: "dual stack ports and sources", before: []edit{dualStack},
			edits: []edit{ports("80", "443"), sources("192.0.2.0/24", "2001:db8:1::/48")},
		},
		{
			name: "dual stack to pool", before: []edit{dualStack}, edits: []edit{ipv4Only, classic},
			effect: undocumented,
		},
	}
}
