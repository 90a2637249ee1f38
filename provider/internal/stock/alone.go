package stock

import (
	"context"
	"fmt"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	genericapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"

	"github.com/holdfast-lb/holdfast/provider/internal/leader"
)

// Without calls start as ServiceController does, but runs no stock controller,
// which would put its finalizer on every Service without a class.
func Without(
	fence *leader.Fence, start func(context.Context, kubernetes.Interface, informers.SharedInformerFactory) error,
) app.ControllerInitFuncConstructor {
	construct := func(
		_ app.ControllerInitContext, manager *config.CompletedConfig, _ cloudprovider.Interface,
	) app.InitFunc {
		return func(ctx context.Context, _ genericapp.ControllerContext) (controller.Interface, bool, error) {
			ours, err := fencedClient(manager, fence, clientName)
			if err != nil {
				return nil, false, fmt.Errorf("create the service controller's client: %w", err)
			}
			if err := start(ctx, ours, manager.SharedInformers); err != nil {
				return nil, false, fmt.Errorf("start the load balancers: %w", err)
			}
			return nil, true, nil
		}
	}
	return app.ControllerInitFuncConstructor{Constructor: construct}
}
