package stock

import (
	"errors"

	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	cloudprovider "k8s.io/cloud-provider"
)

// Kubernetes' bootstrap roles are bound to these accounts.
const (
	// providerAccount may list and create the ConfigMaps of kube-system. Many clusters give it nothing more.
	providerAccount = "cloud-provider"
	// controllerAccount may read Services, patch their status and write Events.
	controllerAccount = "service-controller"
)

// providerClient is the client of a provider's own work. With --use-service-account-credentials,
// it needs only roles that every API server makes: Services and Events go through
// controllerAccount, and everything else through providerAccount.
type providerClient struct {
	kubernetes.Interface
	serviceController corev1.CoreV1Interface
}

func newProviderClient(builder cloudprovider.ControllerClientBuilder) (providerClient, error) {
	provider, providerErr := builder.Client(providerAccount)
	controller, controllerErr := builder.Client(controllerAccount)
	if err := errors.Join(providerErr, controllerErr); err != nil {
		return providerClient{}, err
	}
	return providerClient{Interface: provider, serviceController: controller.CoreV1()}, nil
}

func (c providerClient) CoreV1() corev1.CoreV1Interface {
	return providerCore{CoreV1Interface: c.Interface.CoreV1(), serviceController: c.serviceController}
}

type providerCore struct {
	corev1.CoreV1Interface
	serviceController corev1.CoreV1Interface
}

func (c providerCore) Services(namespace string) corev1.ServiceInterface {
	return c.serviceController.Services(namespace)
}

func (c providerCore) Events(namespace string) corev1.EventInterface {
	return c.serviceController.Events(namespace)
}
