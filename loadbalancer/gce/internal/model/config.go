// Package model keeps gce.Config at the import path under which it was released.
// apidiff and reflection both see that path. The work is in internal/gce/model.
package model

import (
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Config describes the cluster's place in GCE.
type Config model.Config

// SharedVPC reports whether the network belongs to another project.
func (c Config) SharedVPC() bool { return model.Config(c).SharedVPC() }

// GroupName names the cluster's instance group in every zone.
func (c Config) GroupName() string { return model.Config(c).GroupName() }

// IsClusterGroup reports whether a group of that name holds the cluster's nodes.
func (c Config) IsClusterGroup(name string) bool { return model.Config(c).IsClusterGroup(name) }

// ClusterDescription describes the shared probe firewall of external balancers.
func (c Config) ClusterDescription() string { return model.Config(c).ClusterDescription() }

// NodeCheck is the check of that kind which Services with policy Cluster share.
//
// Deprecated: only the planner has a use for it.
func (c Config) NodeCheck(kind model.Kind) model.Key { return model.Config(c).NodeCheck(kind) }

// SharedBackend is the backend service of Services that opt in to sharing one.
//
// Deprecated: only the planner has a use for it.
func (c Config) SharedBackend(protocol model.Protocol, affinity model.Affinity) model.Key {
	return model.Config(c).SharedBackend(protocol, affinity)
}

// SharedKeys lists the resources that the cluster's Services can share, apart from instance groups.
//
// Deprecated: only the planner has a use for it.
func (c Config) SharedKeys() []model.Key { return model.Config(c).SharedKeys() }

// Link returns the link by which other resources refer to a resource.
//
// Deprecated: only the planner has a use for it.
func (c Config) Link(key model.Key) cloudapi.Link { return model.Config(c).Link(key) }

// KeyOf is the inverse of Link.
//
// Deprecated: only the planner has a use for it.
func (c Config) KeyOf(link cloudapi.Link) model.Key { return model.Config(c).KeyOf(link) }
