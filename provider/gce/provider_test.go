package gce

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	cloudprovider "k8s.io/cloud-provider"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

// fixture is a Provider that has parsed a command line, and its fake cloud.
type fixture struct {
	*Provider
	manager  *appconfig.CompletedConfig
	cloud    *providertest.Cloud
	registry metrics.KubeRegistry
}

func newFixture(t *testing.T, commandLine string) fixture {
	f := fixture{cloud: providertest.NewCloud(t, fake.Options{}), registry: metrics.NewKubeRegistry()}
	f.Provider = NewProvider(f.registry.MustRegister)
	url := providertest.Serve(t, f.cloud)
	path := filepath.Join(t.TempDir(), "gce.conf")
	if err := os.WriteFile(path, fmt.Appendf(nil, "[global]\nsubnetwork-name = default\napi-endpoint = %s\n", url),
		0o600); err != nil {
		t.Fatal(err)
	}

	opts, err := options.NewCloudControllerManagerOptionsWithProviderDefaults(
		options.ProviderDefaults{WebhookBindPort: new(0)})
	if err != nil {
		t.Fatal(err)
	}
	aliases := names.CCMControllerAliases()
	maps.Copy(aliases, f.ControllerAliases())
	known := slices.Collect(maps.Values(aliases))
	sets := opts.Flags(known, nil, aliases, nil, nil)
	f.AddFlags(&sets)
	parse(t, sets,
		append(strings.Fields(commandLine), "--cloud-provider=gce", "--cloud-config="+path, "--secure-port=0",
			"--master="+url))
	manager, err := opts.Config(known, nil, aliases, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(manager.EventBroadcaster.Shutdown)
	f.manager = manager.Complete()
	return f
}

func parse(t *testing.T, sets cliflag.NamedFlagSets, args []string) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, set := range sets.FlagSets {
		all.AddFlagSet(set)
	}
	if err := all.Parse(args); err != nil {
		t.Fatal(err)
	}
}

const kops = "--allocate-node-cidrs --cidr-allocator-type=CloudAllocator --cluster-cidr=100.96.0.0/11 "

func TestOptionalControllers(t *testing.T) {
	for commandLine, want := range map[string][]string{
		"":                             nil,
		"--cluster-cidr=10.64.0.0/14":  {names.NodeRouteController},
		kops:                           {nodeIPAMController, names.NodeRouteController},
		kops + "--controllers=service": nil,
		kops + "--configure-cloud-routes=false --cluster-name=a.b":      {nodeIPAMController},
		"--allocate-node-cidrs --controllers=*,-nodeipam":               nil,
		"--controllers=*,-gkenetworkparamset,-gke-service,-gke-tenant":  nil,
		"--enable-multi-networking --enable-l4-ilb-fine-grained-lock=1": nil,
	} {
		t.Run(commandLine, func(t *testing.T) {
			f := newFixture(t, commandLine)
			_, controllers, err := f.Build(t.Context(), f.manager)
			if err != nil {
				t.Fatal(err)
			}
			want := slices.Concat([]string{names.CloudNodeController, names.CloudNodeLifecycleController}, want,
				[]string{names.ServiceLBController})
			if diff := cmp.Diff(want, slices.Sorted(maps.Keys(controllers))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if calls := f.cloud.Methods(); len(calls) > 0 {
				t.Errorf("start-up called %v", calls)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	const sideBySide = "--controllers=*,-service --leader-elect-resource-name="
	for commandLine, want := range map[string][]string{
		"--drift-interval=-1s":                          {"--drift-interval=-1s", "negative"},
		"--cloud-reads-per-minute=-1":                   {"--cloud-reads-per-minute", "negative"},
		"--cloud-writes-per-minute=-1":                  {"--cloud-writes-per-minute", "negative"},
		"--cloud-operations-in-flight=-1":               {"--cloud-operations-in-flight", "negative"},
		"--enable-l4-deny-firewall":                     {"needs --enable-l4-deny-firewall-rollback-cleanup"},
		"--allocate-node-cidrs":                         {"RangeAllocator", "CloudAllocator", sideBySide},
		"--enable-gke-tenant-controller":                {"--enable-gke-tenant-controller", sideBySide},
		kops + "--enable-multi-networking":              {"--enable-multi-networking", sideBySide},
		kops + "--enable-multi-subnet-cluster":          {"--enable-multi-subnet-cluster", sideBySide},
		"--controllers=*,gke-service":                   {"gke-service-lb-controller", sideBySide},
		"--controllers=nodeipam":                        {"needs --allocate-node-cidrs"},
		"--controllers=route":                           {"needs --cluster-cidr"},
		"--cluster-cidr=10.64.0.0":                      {"--cluster-cidr", "10.64.0.0"},
		"--cluster-cidr=10.0.0.0/8 --cluster-name=a.b*": {"--cluster-name=a.b*"},
	} {
		t.Run(commandLine, func(t *testing.T) {
			f := newFixture(t, commandLine)
			_, _, err := f.Build(t.Context(), f.manager)
			providertest.WantError(t, err, want...)
		})
	}
}

func TestIgnoredFlagsAreNamed(t *testing.T) {
	for _, flag := range []string{
		"--enable-l4-ilb-fine-grained-lock", "--enable-multi-networking", "--enable-multi-subnet-cluster",
		"--node-cidr-mask-size", "--node-cidr-mask-size-ipv4", "--node-cidr-mask-size-ipv6",
	} {
		warnings, err := newFixture(t, flag+"=1").flags.check(selection{})
		if err != nil || len(warnings) != 1 || !strings.HasPrefix(warnings[0], flag+" is ignored") {
			t.Errorf("%s gave %q, %v; want one warning that names it", flag, warnings, err)
		}
	}
}

func TestCallsAreCounted(t *testing.T) {
	f := newFixture(t, "")
	built, _, err := f.Build(t.Context(), f.manager)
	if err != nil {
		t.Fatal(err)
	}
	instances, _ := built.InstancesV2()
	_, err = instances.InstanceMetadata(t.Context(), providertest.Node("gone"))
	providertest.WantError(t, err, cloudprovider.InstanceNotFound.Error())

	const want = `
# HELP holdfast_cloud_calls_total [ALPHA] Attempts to call the Compute API, by method ` +
		`and by result: success, or the class of error.
# TYPE holdfast_cloud_calls_total counter
holdfast_cloud_calls_total{method="instances.get",result="not_found"} 1
holdfast_cloud_calls_total{method="instances.list",result="success"} 1
`
	if err := testutil.GatherAndCompare(f.registry, strings.NewReader(want), "holdfast_cloud_calls_total"); err != nil {
		t.Error(err)
	}
}
