// Package gce is the cloud provider for Google Compute Engine. It takes the
// flags and the gce.conf of kubernetes/cloud-provider-gcp, called upstream here.
package gce

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/connect"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/nodes"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/routes"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/services"
	"github.com/holdfast-lb/holdfast/provider/internal/leader"
	"github.com/holdfast-lb/holdfast/provider/internal/observe"
	"github.com/holdfast-lb/holdfast/provider/internal/stock"
)

// Name is the provider's value of --cloud-provider.
const Name = "gce"

// Provider builds the cloud and its controllers from flags and gce.conf.
type Provider struct {
	flags        flags
	serviceFlags serviceFlags
	register     func(...metrics.Registerable)
	// besideUpstream says that gce.conf leaves the Services without a class to another controller.
	besideUpstream bool
}

// NewProvider returns a Provider whose Build hands its metrics to register.
func NewProvider(register func(...metrics.Registerable)) *Provider {
	return &Provider{flags: defaultFlags(), serviceFlags: defaultServiceFlags(), register: register}
}

// AddFlags adds the provider's own flags.
func (p *Provider) AddFlags(sets *cliflag.NamedFlagSets) {
	p.flags.addTo(sets)
	p.serviceFlags.addTo(sets)
}

// ControllerAliases maps short names to the names of the controllers that
// --controllers accepts beyond the framework's.
func (*Provider) ControllerAliases() map[string]string {
	aliases := gkeControllers()
	aliases["nodeipam"] = nodeIPAMController
	return aliases
}

// LeaseName is the upstream provider's, so that the two never lead at once. After a
// Build that leaves the Services without a class to that provider, it is one of our own.
func (p *Provider) LeaseName() string {
	if p.besideUpstream {
		return "holdfast"
	}
	return "cloud-controller-manager"
}

// Build checks the configuration, and returns the cloud and the controllers to
// run on it, by name. It changes nothing in the cloud or the cluster.
func (p *Provider) Build(
	ctx context.Context, manager *appconfig.CompletedConfig,
) (cloudprovider.Interface, map[string]app.ControllerInitFuncConstructor, error) {
	logger := klog.FromContext(ctx)
	selected, err := selectControllers(logger, &manager.ComponentConfig)
	if err != nil {
		return nil, nil, err
	}
	flagWarnings, err := p.flags.check(selected)
	if err := errors.Join(err, p.serviceFlags.check()); err != nil {
		return nil, nil, err
	}
	file, err := config.Load(manager.ComponentConfig.KubeCloudShared.CloudProvider.CloudConfigFile)
	if err != nil {
		return nil, nil, err
	}
	for _, warning := range append(flagWarnings, file.Warnings...) {
		klog.Warning(warning)
	}

	p.besideUpstream = file.SkipClassless

	fence := leader.Install(manager)
	beforeWrite := fence.Check
	var observer *observe.Observer
	if p.serviceFlags.observeOnly() {
		observer = observe.New(p.register)
		observer.ReadOnly(manager)
		beforeWrite = observer.RefuseCloudWrite
	}
	api, err := connect.Client(ctx, file, cloudapi.Options{
		UserAgent:   fmt.Sprintf("Holdfast (%s %s)", runtime.GOOS, runtime.GOARCH),
		Limits:      p.flags.limits,
		OnCall:      p.callCounter(),
		BeforeWrite: beforeWrite,
	})
	if err != nil {
		return nil, nil, err
	}
	cluster, err := connect.Locate(ctx, file, api)
	if err != nil {
		return nil, nil, err
	}
	cluster.DenyFirewalls = p.flags.denyFirewalls
	cluster.RemoveDenyFirewalls = p.flags.removeDenyFirewalls
	cluster.HandOverExternal = p.flags.handOverExternal
	logger.Info("Located the cluster", "project", cluster.Project, "zone", cluster.Zone, "multizone", cluster.MultiZone,
		"network", cluster.Network.URL(), "subnetwork", cluster.Subnetwork.URL())

	vms := inventory.New(api, model.Config(cluster), p.flags.multiProject)
	built := &cloud{
		balancers: services.New(services.Options{
			Cloud:                cluster,
			API:                  api,
			VMs:                  vms,
			DriftInterval:        p.flags.driftInterval,
			SettleTime:           p.serviceFlags.settleTime,
			HealthReadsPerMinute: p.serviceFlags.healthReads,
			AnnotateServices:     p.flags.annotateServices,
			Register:             p.register,
		}),
		instances: nodes.NewInstances(vms, file.IPv6First),
		routes:    routes.New(api, cluster.Network, vms, manager.SharedInformers.Core().V1().Nodes().Lister()),
	}
	allocator := allocatorConstructor(vms, p.flags.podFamilies, file.SecondaryRangeName)
	return built, selected.constructors(p.serviceController(fence, observer, built.balancers), allocator), nil
}

// serviceController takes a nil observer unless the process only observes.
func (p *Provider) serviceController(
	fence *leader.Fence, observer *observe.Observer, balancers *services.Balancers,
) app.ControllerInitFuncConstructor {
	switch {
	case observer != nil:
		return stock.Without(fence,
			func(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) error {
				return balancers.Observe(ctx, observer, client, factory)
			})
	case p.besideUpstream:
		return stock.Without(fence, balancers.Start)
	default:
		return stock.ServiceController(fence, balancers.Start)
	}
}

// callCounter registers the counter of Compute calls, and returns what feeds it.
func (p *Provider) callCounter() func(string, cloudapi.Class) {
	calls := metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace:      "holdfast",
		Name:           "cloud_calls_total",
		Help:           "Attempts to call the Compute API, by method and by result: success, or the class of error.",
		StabilityLevel: metrics.ALPHA,
	}, []string{"method", "result"})
	p.register(calls)
	return func(method string, failure cloudapi.Class) {
		result := "success"
		if failure != "" {
			result = string(failure)
		}
		calls.WithLabelValues(method, result).Inc()
	}
}
