// Package model holds the normalised form of GCE load-balancer resources, in
// which plain equality is right, and the names that they go by.
package model

import (
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Config describes the cluster's place in GCE.
type Config struct {
	// ClusterID is part of the names of shared resources.
	ClusterID string
	// Project is the project's ID, not its number. Firewalls live in the
	// project of Network, which differs under Shared VPC.
	Project string
	Region  string
	// Zone is where nodes are looked for, unless MultiZone opens the region.
	Zone      string
	MultiZone bool

	Network cloudapi.Link
	// Subnetwork is where internal balancers get their IP. If it is zero, the
	// nodes' subnetwork is used.
	Subnetwork cloudapi.Link
	// LegacyNetwork says that Network has no subnetworks.
	LegacyNetwork bool

	// NodeTags are the firewalls' target tags; if empty, the VMs' own are used.
	NodeTags []string
	// NodeInstancePrefix narrows VM listings while every node's name has it.
	NodeInstancePrefix string

	// UnmanagedFirewalls leaves every firewall to the operator.
	UnmanagedFirewalls bool
	// DenyFirewalls closes all other ports of each external IP with a deny rule.
	DenyFirewalls bool
	// RemoveDenyFirewalls removes such rules when DenyFirewalls is off.
	RemoveDenyFirewalls bool
	// UnmanagedGroups uses the cluster's instance groups but never writes them.
	UnmanagedGroups bool
	// HandOverExternal and HandOverInternal leave Services that have no
	// balancer yet to ingress-gce.
	HandOverExternal, HandOverInternal bool
	// ExternalGroupsPrefix begins the names of others' instance groups, which
	// internal balancers use as they are.
	ExternalGroupsPrefix string

	// Services says which Services are served.
	Services lbclass.Selector
	// DefaultInterruptions is for Services without that annotation. Empty means Unavoidable.
	DefaultInterruptions Interruptions
	// DefaultBackend is for new Services without that annotation. Empty means Classic.
	DefaultBackend Backend
	// Paused stops every write for load balancers.
	Paused bool
	// RollbackSafe makes no shape that the upstream provider would rebuild or trip over.
	RollbackSafe bool
}

// Interruptions says which plans may stop wanted traffic.
type Interruptions string

// The policies.
const (
	Unavoidable Interruptions = "unavoidable"
	Never       Interruptions = "never"
	Allowed     Interruptions = "allowed"
)

// Valid reports whether this is one of the policies.
func (i Interruptions) Valid() bool { return i == Unavoidable || i == Never || i == Allowed }

// SharedVPC reports whether the network belongs to another project.
func (c Config) SharedVPC() bool { return c.Network.Project != c.Project }
