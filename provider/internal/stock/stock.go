// Package stock runs the framework's own service controller for a provider.
package stock

import (
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/controllers/service"
	genericapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
)

// StartFunc starts a provider's own work: on the leader, before the informers
// run, and only if the service controller is enabled. It must not block.
type StartFunc func(context.Context, kubernetes.Interface, informers.SharedInformerFactory) error

// ServiceController constructs the stock controller, but calls start first.
func ServiceController(start StartFunc) app.ControllerInitFuncConstructor {
	construct := func(
		_ app.ControllerInitContext, manager *config.CompletedConfig, cloud cloudprovider.Interface,
	) app.InitFunc {
		return func(ctx context.Context, shared genericapp.ControllerContext) (controller.Interface, bool, error) {
			if err := start.run(ctx, manager); err != nil {
				return nil, false, err
			}
			client, err := manager.ClientBuilder.Client(controllerAccount)
			if err != nil {
				return nil, false, fmt.Errorf("create the service controller's client: %w", err)
			}
			core, settings := manager.SharedInformers.Core().V1(), manager.ComponentConfig
			stock, err := service.New(cloud, client, core.Services(), coalescedNodes{core.Nodes()},
				settings.KubeCloudShared.ClusterName, feature.DefaultFeatureGate)
			if err != nil {
				return nil, false, fmt.Errorf("create the service controller: %w", err)
			}
			go stock.Run(ctx, int(settings.ServiceController.ConcurrentServiceSyncs),
				shared.ControllerManagerMetrics)
			return nil, true, nil
		}
	}
	return app.ControllerInitFuncConstructor{Constructor: construct}
}

// Without calls start, but runs no stock controller, which would put its finalizer on every Service without a class.
func Without(start StartFunc) app.ControllerInitFuncConstructor {
	construct := func(
		_ app.ControllerInitContext, manager *config.CompletedConfig, _ cloudprovider.Interface,
	) app.InitFunc {
		return func(ctx context.Context, _ genericapp.ControllerContext) (controller.Interface, bool, error) {
			err := start.run(ctx, manager)
			return nil, err == nil, err
		}
	}
	return app.ControllerInitFuncConstructor{Constructor: construct}
}

func (start StartFunc) run(ctx context.Context, manager *config.CompletedConfig) error {
	client, err := newProviderClient(manager.ClientBuilder)
	if err != nil {
		return fmt.Errorf("create the provider's client: %w", err)
	}
	if err := start(ctx, client, manager.SharedInformers); err != nil {
		return fmt.Errorf("start the load balancers: %w", err)
	}
	return nil
}
