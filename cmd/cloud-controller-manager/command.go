package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/version"
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/buildinfo"
)

// The framework's defaults suit a few Services; docs/reference/configuration.md explains ours.
const (
	defaultServiceWorkers = 2000
	defaultKubeAPIQPS     = 500
	defaultKubeAPIBurst   = 1000
)

const leaseFlag = "leader-elect-resource-name"

// controllerSet holds the constructors of controllers, by name.
type controllerSet = map[string]app.ControllerInitFuncConstructor

// A provider is one choice for --cloud-provider.
type provider interface {
	// AddFlags adds the provider's own flags.
	AddFlags(flags *cliflag.NamedFlagSets)
	// ControllerAliases maps short names to the names of the controllers that
	// the provider knows beyond the framework's.
	ControllerAliases() map[string]string
	// LeaseName is the default of --leader-elect-resource-name.
	LeaseName() string
	// Build returns the cloud and the controllers to run on it. Every replica
	// calls it, before the election.
	Build(ctx context.Context, config *config.CompletedConfig) (cloudprovider.Interface, controllerSet, error)
}

// newCommand returns the command. It tells stop how far the start has got.
func newCommand(ctx context.Context, providers map[string]provider, stop *shutdown) (*cobra.Command, error) {
	opts, err := options.NewCloudControllerManagerOptionsWithProviderDefaults(
		options.ProviderDefaults{WebhookBindPort: new(0)})
	if err != nil {
		return nil, fmt.Errorf("set the framework's defaults: %w", err)
	}
	opts.ServiceController.ConcurrentServiceSyncs = defaultServiceWorkers
	opts.Generic.ClientConnection.QPS = defaultKubeAPIQPS
	opts.Generic.ClientConnection.Burst = defaultKubeAPIBurst

	var flags cliflag.NamedFlagSets
	aliases := names.CCMControllerAliases()
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		providers[name].AddFlags(&flags)
		maps.Copy(aliases, providers[name].ControllerAliases())
	}

	// The framework checks --controllers against this map's keys, then asks for
	// the cloud, and only then reads the constructors. So the map starts with
	// every provider's names, and ends with the chosen provider's controllers.
	controllers := controllerSet{}
	for _, name := range aliases {
		controllers[name] = app.ControllerInitFuncConstructor{}
	}
	var command *cobra.Command
	var gates *lenientGates
	initialize := func(config *config.CompletedConfig) cloudprovider.Interface {
		stop.loggingReady.Store(true)
		for _, warning := range gates.warnings {
			klog.Warning(warning)
		}
		cloud, chosen, err := build(ctx, providers, config)
		if err != nil {
			// The framework takes no error from here.
			klog.FromContext(ctx).Error(err, "Cannot start")
			klog.FlushAndExit(klog.ExitFlushTimeout, 1)
		}
		if leader, ok := cloud.(resigner); ok {
			stop.leader.Store(&leader)
		}
		if !command.Flags().Changed(leaseFlag) {
			config.ComponentConfig.Generic.LeaderElection.ResourceName = providers[cloud.ProviderName()].LeaseName()
		}
		clear(controllers)
		maps.Copy(controllers, chosen)
		return cloud
	}

	command = app.NewCloudControllerManagerCommand(opts, initialize, controllers, aliases, flags, wait.NeverStop)
	command.Long = "Holdfast's cloud-controller-manager gives Services their load balancers.\n" +
		"A restart changes nothing, and an edit changes only what differs."
	command.Flags().Lookup(leaseFlag).Usage += " With --cloud-provider=metal, the default is holdfast-metal."
	gates = makeLenient(command.Flags().Lookup("feature-gates"))
	printOwnVersion(command)
	return command, nil
}

// printOwnVersion answers --version in the framework's formats. The framework
// knows only a linker's stamp, which go install does not leave.
func printOwnVersion(command *cobra.Command) {
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		info := version.Get()
		info.GitVersion = buildinfo.Version()
		switch command.Flags().Lookup("version").Value.String() {
		case string(verflag.VersionTrue):
			fmt.Fprintln(command.OutOrStdout(), "Kubernetes", info)
		case string(verflag.VersionRaw):
			fmt.Fprintf(command.OutOrStdout(), "%#v\n", info)
		default:
			return run(command, args)
		}
		return nil
	}
}

func build(
	ctx context.Context, providers map[string]provider, config *config.CompletedConfig,
) (cloudprovider.Interface, controllerSet, error) {
	name := config.ComponentConfig.KubeCloudShared.CloudProvider.Name
	chosen, ok := providers[name]
	if !ok {
		known := strings.Join(slices.Sorted(maps.Keys(providers)), ", ")
		return nil, nil, fmt.Errorf("--cloud-provider=%s is unknown; the providers are: %s", name, known)
	}
	if workers := config.ComponentConfig.ServiceController.ConcurrentServiceSyncs; workers < 1 {
		return nil, nil, fmt.Errorf("--concurrent-service-syncs=%d would serve no Service; it must be at least 1",
			workers)
	}
	config.SharedInformers = leanInformers(config.VersionedClient, app.ResyncPeriod(config)())
	return chosen.Build(ctx, config)
}
