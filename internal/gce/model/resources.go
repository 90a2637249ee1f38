package model

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Kind is a kind of resource, in the words that Events use.
type Kind string

// The kinds that make up a balancer.
const (
	KindAddress         Kind = "address"
	KindForwardingRule  Kind = "forwarding rule"
	KindTargetPool      Kind = "target pool"
	KindBackendService  Kind = "backend service"
	KindInstanceGroup   Kind = "instance group"
	KindHealthCheck     Kind = "health check"
	KindHTTPHealthCheck Kind = "HTTP health check"
	KindFirewall        Kind = "firewall"

	KindEndpointGroup     Kind = "endpoint group"
	KindRegionHealthCheck Kind = "regional health check"
)

// Key identifies a resource within the cluster's project and region.
type Key struct {
	Kind Kind
	// Zone is set for instance groups and endpoint groups only.
	Zone string
	Name string
}

func (k Key) String() string {
	if k.Zone != "" {
		return k.Zone + "/" + k.Name
	}
	return k.Name
}

// Resource is one of the structs below. They are values: their slices and
// maps are shared, and never changed in place.
type Resource interface{ Key() Key }

// Tier is a network tier.
type Tier string

// The tiers.
const (
	Premium  Tier = "PREMIUM"
	Standard Tier = "STANDARD"
)

// Affinity is a session affinity.
type Affinity string

// The affinities that a Service can ask for.
const (
	NoAffinity Affinity = "NONE"
	ClientIP   Affinity = "CLIENT_IP"
)

// VM is "ZONE/NAME".
type VM string

// VMIn returns the VM of that name in a zone.
func VMIn(zone, name string) VM { return VM(zone + "/" + name) }

// Zone returns the VM's zone.
func (v VM) Zone() string { return string(v[:strings.IndexByte(string(v), '/')]) }

// Name returns the VM's name.
func (v VM) Name() string { return string(v[strings.IndexByte(string(v), '/')+1:]) }

// Address is a reserved IP.
type Address struct {
	Name   string
	Owner  Owner
	Family Family
	// IP is invalid in an address for which the server is to choose one.
	IP         netip.Addr `diff:"address"`
	Internal   bool
	Tier       Tier          `diff:"networkTier"`
	Subnetwork cloudapi.Link `diff:"subnetwork"`
	// Shareable says that an internal IP may carry several rules.
	Shareable bool
	// Occupant is the VM or router that has the IP, which no rule can then have.
	Occupant cloudapi.Link
	// KeptBy is the Service that has asked for this reservation never to be released.
	KeptBy Base `diff:"label holdfast-lb-kept-by"`
}

// ForwardingRule is a forwarding rule.
type ForwardingRule struct {
	Name   string
	Owner  Owner
	Family Family
	// IP is invalid in a rule that is to get an ephemeral one.
	IP       netip.Addr `diff:"IPAddress"`
	Protocol Protocol   `diff:"IPProtocol"`
	Ports    Ports      `diff:"ports"`
	// Listed says that the rule names single ports rather than a range.
	Listed bool
	// Target is a target pool or a backend service.
	Target       cloudapi.Link `diff:"target"`
	Internal     bool
	Tier         Tier              `diff:"networkTier"`
	Subnetwork   cloudapi.Link     `diff:"subnetwork"`
	GlobalAccess bool              `diff:"allowGlobalAccess"`
	Labels       map[string]string `diff:"labels"`
}

// TargetPool is a target pool.
type TargetPool struct {
	Name     string
	Owner    Owner
	Affinity Affinity      `diff:"sessionAffinity"`
	Check    cloudapi.Link `diff:"healthChecks"`
	// Members is sorted.
	Members []VM `diff:"instances"`
}

// BackendService is a regional backend service.
type BackendService struct {
	Name        string
	Description string
	Protocol    Protocol      `diff:"protocol"`
	Affinity    Affinity      `diff:"sessionAffinity"`
	Check       cloudapi.Link `diff:"healthChecks"`
	External    bool
	// Groups holds the cluster's instance groups or the Service's endpoint groups,
	// sorted. Others are not ours to manage, and HasOthers says that there are some.
	Groups    []Key `diff:"backends"`
	HasOthers bool
	// Draining is how long a removed member keeps its connections.
	Draining time.Duration `diff:"connectionDraining"`
	Logging  bool          `diff:"logging"`
	// SampleRate is zero without Logging.
	SampleRate float64 `diff:"sampleRate"`
	Weighted   bool    `diff:"weighted"`
	PreferZone bool    `diff:"zonalAffinity"`
	// Managed names the settings that the Service has asked for, sorted. The description records them.
	Managed []string `diff:"settings"`
}

// Has reports whether the backend service has a group of that kind.
func (b BackendService) Has(kind Kind) bool {
	return slices.ContainsFunc(b.Groups, func(group Key) bool { return group.Kind == kind })
}

// InstanceGroup is an unmanaged instance group.
type InstanceGroup struct {
	Zone, Name string
	// NamedPorts says that ingress-gce uses the group too.
	NamedPorts bool
	// Members is sorted.
	Members []VM `diff:"instances"`
}

// HealthCheck is a health check, from any of the three collections.
type HealthCheck struct {
	Name             string
	Legacy, Regional bool
	Description      string `diff:"description"`
	Type             string `diff:"type"`
	Port             int64  `diff:"port"`
	Path             string `diff:"requestPath"`
	Interval         int64  `diff:"checkIntervalSec"`
	Timeout          int64  `diff:"timeoutSec"`
	Healthy          int64  `diff:"healthyThreshold"`
	Unhealthy        int64  `diff:"unhealthyThreshold"`
}

// Firewall is a VPC firewall rule.
type Firewall struct {
	Name         string
	Allowed      Traffic        `diff:"allowed"`
	Denied       Traffic        `diff:"denied"`
	Sources      []netip.Prefix `diff:"sourceRanges"`
	Destinations []netip.Prefix `diff:"destinationRanges"`
	Tags         []string       `diff:"targetTags"`
	Priority     int64          `diff:"priority"`
	Disabled     bool           `diff:"disabled"`
	Egress       bool           `diff:"egress"`
	Description  string         `diff:"description"`
}

// Key implements Resource.
func (a Address) Key() Key { return Key{Kind: KindAddress, Name: a.Name} }

// Key implements Resource.
func (r ForwardingRule) Key() Key { return Key{Kind: KindForwardingRule, Name: r.Name} }

// Key implements Resource.
func (p TargetPool) Key() Key { return Key{Kind: KindTargetPool, Name: p.Name} }

// Key implements Resource.
func (b BackendService) Key() Key { return Key{Kind: KindBackendService, Name: b.Name} }

// Key implements Resource.
func (g InstanceGroup) Key() Key { return Key{Kind: KindInstanceGroup, Zone: g.Zone, Name: g.Name} }

// Key implements Resource.
func (f Firewall) Key() Key { return Key{Kind: KindFirewall, Name: f.Name} }

// Key implements Resource.
func (c HealthCheck) Key() Key {
	switch {
	case c.Legacy:
		return Key{Kind: KindHTTPHealthCheck, Name: c.Name}
	case c.Regional:
		return Key{Kind: KindRegionHealthCheck, Name: c.Name}
	default:
		return Key{Kind: KindHealthCheck, Name: c.Name}
	}
}

// Occupied reports whether something other than a forwarding rule has the IP.
func (a Address) Occupied() bool { return a.Occupant != cloudapi.Link{} }

// Forwards reports whether the rule takes any of the given traffic.
func (r ForwardingRule) Forwards(traffic Traffic) bool { return r.Ports.Overlaps(traffic[r.Protocol]) }

// MembersOf returns the members of a pool or a group.
func MembersOf(resource Resource) []VM {
	switch r := resource.(type) {
	case TargetPool:
		return r.Members
	case InstanceGroup:
		return r.Members
	case EndpointGroup:
		return r.Members
	default:
		return nil
	}
}

// WithMembers returns a pool or a group with other members.
func WithMembers(resource Resource, members []VM) Resource {
	switch r := resource.(type) {
	case TargetPool:
		r.Members = members
		return r
	case InstanceGroup:
		r.Members = members
		return r
	case EndpointGroup:
		r.Members = members
		return r
	default:
		return resource
	}
}

// IPOf returns the IP of an address or a rule, or the one that a firewall is for.
func IPOf(resource Resource) netip.Addr {
	switch r := resource.(type) {
	case Address:
		return r.IP
	case ForwardingRule:
		return r.IP
	case Firewall:
		if len(r.Destinations) == 1 {
			return r.Destinations[0].Addr()
		}
	}
	return netip.Addr{}
}

// OwnerOf returns what a resource's description says about its Service.
func OwnerOf(resource Resource) Owner {
	switch r := resource.(type) {
	case Address:
		return r.Owner
	case ForwardingRule:
		return r.Owner
	case TargetPool:
		return r.Owner
	case EndpointGroup:
		return r.Owner
	case BackendService:
		return ParseOwner(r.Description)
	case HealthCheck:
		return ParseOwner(r.Description)
	case Firewall:
		return ParseOwner(r.Description)
	default:
		return Owner{}
	}
}

// CheckOf returns the health check of a pool or a backend service.
func CheckOf(resource Resource) cloudapi.Link {
	switch r := resource.(type) {
	case TargetPool:
		return r.Check
	case BackendService:
		return r.Check
	default:
		return cloudapi.Link{}
	}
}
