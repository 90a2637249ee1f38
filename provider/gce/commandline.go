package gce

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/cloud-provider/app"
	managerconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	genericapp "k8s.io/controller-manager/app"

	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

var flagInText = regexp.MustCompile(`--([a-z][-a-z0-9]*)`)

// ReadCommandLine returns what the controller would make of these arguments. It runs
// the controller's own parser and checks, but starts nothing and reads no file.
func ReadCommandLine(args []string) config.CommandLine {
	// The checks stop at the first flag that they refuse. So drop that flag and check again.
	var refusals []error
	var dropped []string
	for {
		line, given, err := readWithout(args, dropped)
		if err == nil {
			line.Refusals = append(line.Refusals, refusals...)
			return line
		}
		var named []string
		for _, match := range flagInText.FindAllStringSubmatch(firstLine(err), -1) {
			named = append(named, match[1])
		}
		if !slices.ContainsFunc(named, func(name string) bool { return slices.Contains(dropped, name) }) {
			refusals = append(refusals, err)
		}
		at := slices.IndexFunc(named, func(name string) bool { return slices.Contains(given, name) })
		if at < 0 {
			line.Refusals = append(line.Refusals, refusals...)
			return line
		}
		dropped = append(dropped, named[at])
	}
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// readWithout ignores the dropped flags, and returns the names of the others. The
// framework's refusals are in the result, and the first of the provider's is the error.
func readWithout(args, dropped []string) (line config.CommandLine, given []string, err error) {
	opts, err := options.NewCloudControllerManagerOptionsWithProviderDefaults(
		options.ProviderDefaults{WebhookBindPort: new(0)})
	if err != nil {
		return line, nil, fmt.Errorf("set the framework's defaults: %w", err)
	}
	provider := NewProvider(nil)
	var own cliflag.NamedFlagSets
	provider.AddFlags(&own)
	aliases := names.CCMControllerAliases()
	maps.Copy(aliases, provider.ControllerAliases())
	controllers := slices.Sorted(maps.Values(aliases))

	fs := app.NewCloudControllerManagerCommand(opts, nil, nil, aliases, own, nil).Flags()
	fs.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	fs.SetOutput(io.Discard)
	given = setEach(&line, fs, args, dropped)
	invalid := opts.Validate(controllers, nil, aliases, nil, nil)
	if all, isList := errors.AsType[utilerrors.Aggregate](invalid); isList {
		line.Refusals = append(line.Refusals, utilerrors.Flatten(all).Errors()...)
	}

	var manager managerconfig.CloudControllerManagerConfiguration
	if err := errors.Join(
		opts.Generic.ApplyTo(&manager.Generic, controllers, nil, aliases),
		opts.KubeCloudShared.ApplyTo(&manager.KubeCloudShared),
	); err != nil {
		return line, given, err
	}
	warnings, err := provider.describe(&line, &manager)
	line.Warnings = append(line.Warnings, warnings...)
	line.Kubeconfig = opts.Generic.ClientConnection.Kubeconfig
	if fs.Changed("leader-elect-resource-name") {
		line.LeaseName = manager.Generic.LeaderElection.ResourceName
	}
	if workers := opts.ServiceController.ConcurrentServiceSyncs; workers < 1 {
		line.Refusals = append(line.Refusals, fmt.Errorf("--concurrent-service-syncs=%d must be at least 1", workers))
	}
	return line, given, err
}

// setEach parses the flags one at a time, so that a bad one does not hide those after it.
func setEach(line *config.CommandLine, fs *pflag.FlagSet, args, dropped []string) (given []string) {
	for len(args) > 0 {
		end := lengthOfFlag(fs, args)
		err := fs.ParseAll(args[:end], func(flag *pflag.Flag, value string) error {
			if slices.Contains(dropped, flag.Name) {
				return nil
			}
			given = append(given, flag.Name)
			if flag.Name == "feature-gates" {
				return checkGates(line, value)
			}
			return fs.Set(flag.Name, value)
		})
		if err == nil && strings.Join(fs.Args(), "") != "" {
			err = fmt.Errorf("the controller takes no arguments but flags, and got %q", fs.Args())
		}
		if err != nil {
			line.Refusals = append(line.Refusals, err)
		}
		args = args[end:]
	}
	return given
}

// lengthOfFlag returns 2 if the first argument is a flag whose value is the second, or else 1.
func lengthOfFlag(fs *pflag.FlagSet, args []string) int {
	if len(args) == 1 || !strings.HasPrefix(args[0], "-") || strings.Contains(args[0], "=") {
		return 1
	}
	err := fs.ParseAll(args[:1], func(*pflag.Flag, string) error { return nil })
	_, needsValue := errors.AsType[*pflag.ValueRequiredError](err)
	if unknown := err != nil && !needsValue; needsValue || unknown && !strings.HasPrefix(args[1], "-") {
		return 2
	}
	return 1
}

// checkGates stands in for --feature-gates, which would set the gates of this process.
// The controller ignores a gate that this release has removed or locked.
func checkGates(line *config.CommandLine, list string) error {
	var gates map[string]bool
	if err := cliflag.NewMapStringBool(&gates).Set(list); err != nil {
		return fmt.Errorf("--feature-gates: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(gates)) {
		if err := feature.DefaultMutableFeatureGate.DeepCopy().
			SetFromMap(map[string]bool{name: gates[name]}); err != nil {
			line.Warnings = append(line.Warnings, fmt.Sprintf("--feature-gates: %s is ignored: %v", name, err))
		}
	}
	return nil
}

// describe fills in what the parsed flags ask for, and checks them as Build does.
func (p *Provider) describe(
	line *config.CommandLine, manager *managerconfig.CloudControllerManagerConfiguration,
) (warnings []string, err error) {
	enabled := func(name string) bool { return genericapp.IsControllerEnabled(name, nil, manager.Generic.Controllers) }
	line.Services = enabled(names.ServiceLBController)
	line.Nodes = enabled(names.CloudNodeController)
	line.NodeLifecycle = enabled(names.CloudNodeLifecycleController)
	line.CloudConfig = manager.KubeCloudShared.CloudProvider.CloudConfigFile
	line.ServiceAccountCredentials = manager.KubeCloudShared.UseServiceAccountCredentials
	line.LeaderElection = manager.Generic.LeaderElection.LeaderElect
	line.LeaseNamespace = manager.Generic.LeaderElection.ResourceNamespace
	line.ObserveOnly = p.serviceFlags.observeOnly()
	line.DenyFirewalls, line.RemoveDenyFirewalls = p.flags.denyFirewalls, p.flags.removeDenyFirewalls
	line.HandOverExternal = p.flags.handOverExternal

	if name := manager.KubeCloudShared.CloudProvider.Name; name != "" && name != Name {
		return nil, fmt.Errorf("--cloud-provider=%s must be %s", name, Name)
	}
	selected, err := selectControllers(logr.Discard(), manager)
	if err != nil {
		return nil, err
	}
	line.Routes, line.PodCIDRs = selected.routes, selected.podCIDRs
	warnings, err = p.flags.check(selected)
	return warnings, cmp.Or(err, p.serviceFlags.check())
}
