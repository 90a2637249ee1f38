package leader

import (
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"
)

// clientBuilder guards the clients of --use-service-account-credentials, which do not share the manager's transport.
type clientBuilder struct {
	cloudprovider.ControllerClientBuilder
	fence *Fence
}

func (b clientBuilder) Config(name string) (*rest.Config, error) {
	config, err := b.ControllerClientBuilder.Config(name)
	if err == nil {
		config.Wrap(b.fence.Wrap)
	}
	return config, err
}

func (b clientBuilder) Client(name string) (kubernetes.Interface, error) {
	config, err := b.Config(name)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (b clientBuilder) ConfigOrDie(name string) *rest.Config         { return orDie(b.Config(name)) }
func (b clientBuilder) ClientOrDie(name string) kubernetes.Interface { return orDie(b.Client(name)) }

func orDie[T any](value T, err error) T {
	if err != nil {
		klog.Fatal(err)
	}
	return value
}
