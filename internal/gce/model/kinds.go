package model

import (
	"strings"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

type scope int

const (
	regional scope = iota
	zonal
	global
	// inNetwork is global, in the network's project.
	inNetwork
)

// kindInfo says where the resources of a kind live, and which names a Service's own have.
type kindInfo struct {
	kind       Kind
	scope      scope
	collection string
	names      []nameForm
}

// A nameForm is what stands before and after the Base in a name.
type nameForm struct{ prefix, suffix string }

const (
	// numbered ends a suffix, and stands for -1, -2 and so on.
	numbered = "-N"
	// hashed is the suffix that stands for a dash and hashDigits hex digits.
	hashed     = "-HASH"
	hashDigits = 6
)

var frontEndNames = []nameForm{{}, {"", numbered}, {"", ipv6Suffix}, {"", ipv6Suffix + numbered}}

var kinds = [...]kindInfo{
	{KindAddress, regional, "addresses", frontEndNames},
	{KindForwardingRule, regional, "forwardingRules", frontEndNames},
	{KindTargetPool, regional, "targetPools", []nameForm{{}, {"", "-swap"}}},
	{KindBackendService, regional, "backendServices", []nameForm{{}, {"", "-tcp"}, {"", "-udp"}, {"", "-ext"}}},
	{KindInstanceGroup, zonal, "instanceGroups", nil},
	{KindEndpointGroup, zonal, "networkEndpointGroups", []nameForm{{"", hashed}}},
	{KindHealthCheck, global, "healthChecks", []nameForm{{}}},
	{KindRegionHealthCheck, regional, "healthChecks", []nameForm{{}}},
	{KindHTTPHealthCheck, global, "httpHealthChecks", []nameForm{{}}},
	{KindFirewall, inNetwork, "firewalls", []nameForm{
		{}, {"", "-hc"}, {"k8s-fw-", ""}, {"k8s-fw-", "-deny"}, {"k8s-", "-http-hc"}, {"", "-probes"},
		{"k8s-fw-", ipv6Suffix}, {"k8s-fw-", ipv6Suffix + "-deny"}, {"", ipv6Suffix + "-probes"},
	}},
}

func kindOf(kind Kind) kindInfo {
	for _, info := range kinds {
		if info.kind == kind {
			return info
		}
	}
	return kindInfo{}
}

func (f nameForm) matches(suffix string) bool {
	if f.suffix == hashed {
		digits, dashed := strings.CutPrefix(suffix, "-")
		return dashed && len(digits) == hashDigits && strings.Trim(digits, "0123456789abcdef") == ""
	}
	fixed, isNumbered := strings.CutSuffix(f.suffix, numbered)
	if !isNumbered {
		return suffix == f.suffix
	}
	digits, dashed := strings.CutPrefix(suffix, fixed+"-")
	return dashed && digits != "" && digits[0] != '0' && strings.Trim(digits, "0123456789") == ""
}

// Link returns the link by which other resources refer to a resource.
func (c Config) Link(key Key) cloudapi.Link {
	info := kindOf(key.Kind)
	link := cloudapi.Link{Project: c.Project, Scope: "global", Collection: info.collection, Name: key.Name}
	switch info.scope {
	case regional:
		link.Scope = "regions/" + c.Region
	case zonal:
		link.Scope = "zones/" + key.Zone
	case inNetwork:
		link.Project = c.Network.Project
	case global:
	}
	return link
}

// KeyOf is the inverse of Link. It returns the zero Key for any other link.
func (c Config) KeyOf(link cloudapi.Link) Key {
	for _, info := range kinds {
		key := Key{Kind: info.kind, Name: link.Name}
		if info.scope == zonal {
			key.Zone = link.Location()
		}
		if info.collection == link.Collection && c.Link(key) == link {
			return key
		}
	}
	return Key{}
}
