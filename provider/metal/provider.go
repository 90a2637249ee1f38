// Package metal is the cloud provider for bare metal. It hands out addresses
// from pools; holdfast-agent serves them.
package metal

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/metrics"

	"github.com/holdfast-lb/holdfast/provider/internal/leader"
	"github.com/holdfast-lb/holdfast/provider/internal/observe"
	"github.com/holdfast-lb/holdfast/provider/internal/stock"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/allocator"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/serving"
)

// Name is the provider's value of --cloud-provider.
const Name = "metal"

// Provider builds the cloud and its controller from the configuration file.
type Provider struct {
	register       func(...metrics.Registerable)
	leaseNamespace string
	observeOnly    func() bool
}

// NewProvider returns a Provider whose Build hands its metrics to register.
func NewProvider(register func(...metrics.Registerable)) *Provider {
	return &Provider{register: register, leaseNamespace: "holdfast-system", observeOnly: func() bool { return false }}
}

// AddFlags adds the settings that are not in the file.
func (p *Provider) AddFlags(flags *cliflag.NamedFlagSets) {
	p.observeOnly = observe.Flag(flags)
	flags.FlagSet("bare metal").StringVar(&p.leaseNamespace, "director-lease-namespace", p.leaseNamespace,
		"On bare metal, the agents' --lease-namespace. Their Leases decide each Service's Serving condition. "+
			"Empty turns that off.")
}

// ControllerAliases returns none: the provider has no controller of its own.
func (*Provider) ControllerAliases() map[string]string { return nil }

// LeaseName is not the framework's, so that another cloud controller can look after the Nodes.
func (*Provider) LeaseName() string { return "holdfast-metal" }

// Build checks the configuration, and returns the cloud and the one controller
// to run on it. Nodes are not this provider's business.
func (p *Provider) Build(
	_ context.Context, manager *appconfig.CompletedConfig,
) (cloudprovider.Interface, map[string]app.ControllerInitFuncConstructor, error) {
	path := manager.ComponentConfig.KubeCloudShared.CloudProvider.CloudConfigFile
	if path == "" {
		return nil, nil, errors.New("--cloud-provider=metal needs --cloud-config, a file with the address pools")
	}
	file, err := config.Open(path)
	if err != nil {
		return nil, nil, err
	}
	if len(file.Current().Pools) == 0 {
		return nil, nil, fmt.Errorf("%s: pools: the controller needs at least one", path)
	}
	balancers, selector := allocator.NewBalancers(file, p.register), file.Current().Services
	start := func(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) error {
		var directors func() []record.Report
		if p.leaseNamespace != "" {
			directors = serving.Start(ctx, client, factory, p.leaseNamespace, selector)
		}
		return balancers.Start(ctx, client, factory, directors)
	}
	fence := leader.Install(manager)
	var service app.ControllerInitFuncConstructor
	switch {
	case p.observeOnly():
		service = p.observer(manager, file)
	case selector.SkipClassless:
		service = stock.Without(start)
	default:
		service = stock.ServiceController(start)
	}
	controllers := map[string]app.ControllerInitFuncConstructor{names.ServiceLBController: service}
	return cloud{balancers, fence}, controllers, nil
}

// observer takes the place of the service controller under --observe-only.
func (p *Provider) observer(manager *appconfig.CompletedConfig, file *config.File) app.ControllerInitFuncConstructor {
	observer := observe.New(p.register)
	observer.ReadOnly(manager)
	start := func(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) error {
		go file.Watch(ctx, func() {})
		nodes, namespaces := factory.Core().V1().Nodes().Lister(), allocator.WatchNamespaces(ctx, client, func() {})
		survey := func(_ context.Context, services []*v1.Service) ([]observe.Finding, error) {
			all, err := nodes.List(labels.Everything())
			return allocator.Survey(file.Current(), services, record.NodeAddresses(all, nil), namespaces), err
		}
		return observer.Start(ctx, factory, time.Minute, survey)
	}
	return stock.Without(start)
}

type cloud struct {
	balancers *allocator.Balancers
	fence     *leader.Fence
}

// Resign stops all writes, and releases the lease. The command calls it on a signal.
func (c cloud) Resign(ctx context.Context) error { return c.fence.Resign(ctx) }

func (c cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.balancers, true }

func (cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}
func (cloud) Instances() (cloudprovider.Instances, bool)                        { return nil, false }
func (cloud) InstancesV2() (cloudprovider.InstancesV2, bool)                    { return nil, false }
func (cloud) Zones() (cloudprovider.Zones, bool)                                { return nil, false }
func (cloud) Clusters() (cloudprovider.Clusters, bool)                          { return nil, false }
func (cloud) Routes() (cloudprovider.Routes, bool)                              { return nil, false }
func (cloud) ProviderName() string                                              { return Name }
func (cloud) HasClusterID() bool                                                { return true }
