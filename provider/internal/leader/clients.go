package leader

import (
	"context"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"
)

// clientBuilder gives every controller a client that the fence guards.
type clientBuilder struct {
	cloudprovider.ControllerClientBuilder
	fence *Fence
	// ownTransport is for --use-service-account-credentials, whose clients do not share the manager's transport.
	ownTransport bool
}

// Resign is how the command reaches the fence, whose package it cannot import.
func (b *clientBuilder) Resign(ctx context.Context) error { return b.fence.Resign(ctx) }

func (b *clientBuilder) Config(name string) (*rest.Config, error) {
	config, err := b.ControllerClientBuilder.Config(name)
	if err == nil && b.ownTransport {
		config.Wrap(b.fence.Wrap)
	}
	return config, err
}

func (b *clientBuilder) Client(name string) (kubernetes.Interface, error) {
	config, err := b.Config(name)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (b *clientBuilder) ConfigOrDie(name string) *rest.Config         { return orDie(b.Config(name)) }
func (b *clientBuilder) ClientOrDie(name string) kubernetes.Interface { return orDie(b.Client(name)) }

func orDie[T any](value T, err error) T {
	if err != nil {
		klog.Fatal(err)
	}
	return value
}
