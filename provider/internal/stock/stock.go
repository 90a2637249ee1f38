// Package stock runs the framework's own service controller for a provider.
package stock

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/controllers/service"
	"k8s.io/cloud-provider/names"
	genericapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"

	"github.com/holdfast-lb/holdfast/provider/internal/leader"
)

// ServiceController constructs the stock controller, but calls start first: on the
// leader, before the informers run, and only if that controller is enabled. Its clients are
// guarded by the fence that the caller has installed.
func ServiceController(
	_ *leader.Fence, start func(context.Context, kubernetes.Interface, informers.SharedInformerFactory) error,
) app.ControllerInitFuncConstructor {
	construct := func(
		initContext app.ControllerInitContext, manager *config.CompletedConfig, cloud cloudprovider.Interface,
	) app.InitFunc {
		return func(ctx context.Context, shared genericapp.ControllerContext) (controller.Interface, bool, error) {
			// Each has a rate limit of its own.
			ours, oursErr := newProviderClient(manager.ClientBuilder)
			theirs, theirsErr := manager.ClientBuilder.Client(initContext.ClientName)
			if err := errors.Join(oursErr, theirsErr); err != nil {
				return nil, false, fmt.Errorf("create the service controller's clients: %w", err)
			}
			if err := start(ctx, ours, manager.SharedInformers); err != nil {
				return nil, false, fmt.Errorf("start the load balancers: %w", err)
			}
			core, settings := manager.SharedInformers.Core().V1(), manager.ComponentConfig
			stock, err := service.New(cloud, theirs, core.Services(), coalescedNodes{core.Nodes()},
				settings.KubeCloudShared.ClusterName, feature.DefaultFeatureGate)
			if err != nil {
				return nil, false, fmt.Errorf("create the service controller: %w", err)
			}
			go stock.Run(ctx, int(settings.ServiceController.ConcurrentServiceSyncs),
				shared.ControllerManagerMetrics)
			return nil, true, nil
		}
	}
	return app.ControllerInitFuncConstructor{
		InitContext: app.DefaultInitFuncConstructors[names.ServiceLBController].InitContext, Constructor: construct,
	}
}
