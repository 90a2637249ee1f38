package gce

import (
	"context"

	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/provider/gce/internal/nodes"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/routes"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/services"
	"github.com/holdfast-lb/holdfast/provider/internal/leader"
)

// cloud hands the framework its adapters.
type cloud struct {
	balancers *services.Balancers
	instances *nodes.Instances
	routes    *routes.Routes
	fence     *leader.Fence
}

// Resign stops all writes, and releases the lease. The command calls it on a signal.
func (c *cloud) Resign(ctx context.Context) error { return c.fence.Resign(ctx) }

func (c *cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.balancers, true }
func (c *cloud) InstancesV2() (cloudprovider.InstancesV2, bool)   { return c.instances, true }
func (c *cloud) Routes() (cloudprovider.Routes, bool)             { return c.routes, true }

// InstancesV2 supersedes Instances and Zones, and no controller uses Clusters.
func (*cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }
func (*cloud) Zones() (cloudprovider.Zones, bool)         { return nil, false }
func (*cloud) Clusters() (cloudprovider.Clusters, bool)   { return nil, false }

func (*cloud) ProviderName() string { return Name }
func (*cloud) HasClusterID() bool   { return true }

// Initialize does nothing: each part starts with its own controller, so that
// one that --controllers turns off stays off.
func (*cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}
