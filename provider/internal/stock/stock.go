// Package stock runs the framework's own service controller for a provider.
package stock

import (
	"context"
	"fmt"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	genericapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
)

// clientName is upstream's, to which existing RBAC is bound.
const clientName = "cloud-provider"

// ServiceController is the stock constructor, but calls start first: on the
// leader, before the informers run, and only if that controller is enabled.
func ServiceController(start func(context.Context, kubernetes.Interface, informers.SharedInformerFactory) error) app.ControllerInitFuncConstructor {
	stock := app.DefaultInitFuncConstructors[names.ServiceLBController]
	construct := func(initContext app.ControllerInitContext, manager *config.CompletedConfig, cloud cloudprovider.Interface) app.InitFunc {
		startStock := stock.Constructor(initContext, manager, cloud)
		return func(ctx context.Context, controllerContext genericapp.ControllerContext) (controller.Interface, bool, error) {
			client, err := manager.ClientBuilder.Client(clientName)
			if err != nil {
				return nil, false, fmt.Errorf("create the client %s: %w", clientName, err)
			}
			if err := start(ctx, client, manager.SharedInformers); err != nil {
				return nil, false, fmt.Errorf("start the load balancers: %w", err)
			}
			return startStock(ctx, controllerContext)
		}
	}
	return app.ControllerInitFuncConstructor{InitContext: stock.InitContext, Constructor: construct}
}
