package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	managerconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	genericapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/podcidr"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/routes"
)

const (
	nodeIPAMController = "node-ipam-controller"
	cloudAllocator     = "CloudAllocator"
	rangeAllocator     = "RangeAllocator"

	// Existing RBAC is bound to upstream's client names.
	allocatorClient = "node-controller"
)

// gkeControllers returns, by alias, upstream's controllers that we lack. They
// are off by default there, and --controllers may say so.
func gkeControllers() map[string]string {
	return map[string]string{
		"gkenetworkparamset": "gkenetworkparamset",
		"gke-service":        "gke-service-lb-controller",
		"gke-tenant":         "gke-tenant-controller-manager",
	}
}

// selection says which of the optional controllers have work to do.
type selection struct {
	routes, podCIDRs bool
	// fromRange says that pod CIDRs are cut from clusterCIDR, and not taken from the VMs.
	fromRange   bool
	clusterCIDR string
}

func allocatorType(shared managerconfig.KubeCloudSharedConfiguration) string {
	return cmp.Or(shared.CIDRAllocatorType, rangeAllocator)
}

// selectControllers runs on every replica, so that a mistake shows when it is
// rolled out and not at the next failover.
func selectControllers(
	logger klog.Logger, manager *managerconfig.CloudControllerManagerConfiguration,
) (selection, error) {
	shared, wanted := manager.KubeCloudShared, manager.Generic.Controllers
	enabled := func(name string) bool { return genericapp.IsControllerEnabled(name, nil, wanted) }
	named := func(name string) bool { return enabled(name) && slices.Contains(wanted, name) }

	for _, name := range slices.Sorted(maps.Values(gkeControllers())) {
		if named(name) {
			return selection{}, onlyUpstream("--controllers=" + name)
		}
	}

	selected := selection{
		routes:      enabled(names.NodeRouteController) && shared.ConfigureCloudRoutes,
		podCIDRs:    enabled(nodeIPAMController) && shared.AllocateNodeCIDRs,
		clusterCIDR: shared.ClusterCIDR,
	}
	selected.fromRange = selected.podCIDRs && allocatorType(shared) == rangeAllocator
	switch {
	case selected.podCIDRs && !selected.fromRange && allocatorType(shared) != cloudAllocator:
		return selection{}, fmt.Errorf("the pod CIDR allocators here are %s and %s: %w", rangeAllocator, cloudAllocator,
			onlyUpstream("--allocate-node-cidrs with --cidr-allocator-type="+shared.CIDRAllocatorType))
	case named(nodeIPAMController) && !shared.AllocateNodeCIDRs:
		return selection{}, errors.New("--controllers=" + nodeIPAMController + " needs --allocate-node-cidrs")
	case !selected.routes:
	case shared.ClusterCIDR != "":
		if err := routes.CheckFlags(shared.ClusterName, shared.ClusterCIDR); err != nil {
			return selection{}, err
		}
	case named(names.NodeRouteController):
		return selection{}, errors.New("--controllers=" + names.NodeRouteController + " needs --cluster-cidr")
	default:
		// The stock controller is on by default, but fatal without a range.
		logger.Info("Not managing routes, because --cluster-cidr is not set")
		selected.routes = false
	}
	return selected, nil
}

func (s selection) constructors(
	service, allocator app.ControllerInitFuncConstructor,
) map[string]app.ControllerInitFuncConstructor {
	constructors := maps.Clone(app.DefaultInitFuncConstructors)
	constructors[names.ServiceLBController] = service
	if !s.routes {
		delete(constructors, names.NodeRouteController)
	}
	if s.podCIDRs {
		constructors[nodeIPAMController] = allocator
	}
	return constructors
}

func allocatorConstructor(
	vms *inventory.Inventory, families podcidr.Families, rangeName string,
) app.ControllerInitFuncConstructor {
	construct := func(
		_ app.ControllerInitContext, manager *appconfig.CompletedConfig, _ cloudprovider.Interface,
	) app.InitFunc {
		return func(ctx context.Context, shared genericapp.ControllerContext) (controller.Interface, bool, error) {
			// Like upstream's, this client has the manager's own credentials even
			// with --use-service-account-credentials.
			client, err := shared.ClientBuilder.Client(allocatorClient)
			if err != nil {
				return nil, false, fmt.Errorf("create the client %s: %w", allocatorClient, err)
			}
			nodes := manager.SharedInformers.Core().V1().Nodes().TypedInformer()
			settings := manager.ComponentConfig.KubeCloudShared
			if allocatorType(settings) == cloudAllocator {
				allocator := &podcidr.CloudAllocator{
					Client: client, Nodes: nodes, VMs: vms, Families: families, RangeName: rangeName,
				}
				go allocator.Run(ctx)
				return nil, true, nil
			}
			pools, err := families.Pools(settings.ClusterCIDR)
			if err != nil {
				return nil, false, err
			}
			go podcidr.NewRangeAllocator(client, nodes, pools, families.Services).Run(ctx)
			return nil, true, nil
		}
	}
	return app.ControllerInitFuncConstructor{Constructor: construct}
}
