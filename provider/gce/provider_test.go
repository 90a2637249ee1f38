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

// ranges selects the default allocator. A value must follow.
const ranges = "--allocate-node-cidrs --configure-cloud-routes=false --cluster-cidr="

func TestOptionalControllers(t *testing.T) {
	for commandLine, want := range map[string][]string{
		"":                             nil,
		"--cluster-cidr=10.64.0.0/14":  {names.NodeRouteController},
		kops:                           {nodeIPAMController, names.NodeRouteController},
		kops + "--controllers=service": nil,
		kops + "--configure-cloud-routes=false --cluster-name=a.b":      {nodeIPAMController},
		ranges + "10.64.0.0/14,fd00::/8 --cidr-allocator-type=":         {nodeIPAMController},
		"--enable-gke-service-controller=false":                         nil,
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
		"--drift-interval=-1s":                           {"--drift-interval=-1s", "negative"},
		"--cloud-reads-per-minute=-1":                    {"--cloud-reads-per-minute", "negative"},
		"--cloud-writes-per-minute=-1":                   {"--cloud-writes-per-minute", "negative"},
		"--cloud-operations-in-flight=-1":                {"--cloud-operations-in-flight", "negative"},
		"--enable-l4-deny-firewall":                      {"needs --enable-l4-deny-firewall-rollback-cleanup"},
		"--enable-gke-tenant-controller":                 {"--enable-gke-tenant-controller", sideBySide},
		kops + "--enable-multi-networking":               {"--enable-multi-networking", sideBySide},
		kops + "--enable-multi-subnet-cluster":           {"--enable-multi-subnet-cluster", sideBySide},
		kops + "--enable-node-network-config":            {"--enable-node-network-config", sideBySide},
		"--enable-gke-service-controller":                {"--enable-gke-service-controller", sideBySide},
		"--enable-dynamic-pod-ip-controller":             {"--enable-dynamic-pod-ip-controller", sideBySide},
		"--populate-node-network-config":                 {"--populate-node-network-config", sideBySide},
		"--cloud-provider-gce-lb-src-cidrs=192.0.2.0/24": {"192.0.2.0/24", "firewall of your own"},
		"--controllers=*,gke-service":                    {"gke-service-lb-controller", sideBySide},
		"--controllers=nodeipam":                         {"needs --allocate-node-cidrs"},
		"--controllers=route":                            {"needs --cluster-cidr"},
		"--cluster-cidr=10.64.0.0":                       {"--cluster-cidr", "10.64.0.0"},
		"--cluster-cidr=10.0.0.0/8 --cluster-name=a.b*":  {"--cluster-name=a.b*"},
	} {
		t.Run(commandLine, func(t *testing.T) {
			f := newFixture(t, commandLine)
			_, _, err := f.Build(t.Context(), f.manager)
			providertest.WantError(t, err, want...)
		})
	}
}

func TestRefusedPodRanges(t *testing.T) {
	for arguments, want := range map[string]string{
		"":                                       "needs --cluster-cidr",
		"10.64.0.0":                              `--cluster-cidr: "10.64.0.0" is not a CIDR`,
		"10.64.0.0/14,10.80.0.0/14":              "one range of each IP family",
		"::ffff:10.64.0.0/110":                   "as an IPv4 range",
		"10.64.0.0/25":                           "set --node-cidr-mask-size-ipv4 between 25 and 32",
		"fd00::/80":                              "set --node-cidr-mask-size-ipv6 between 80 and 128",
		"10.64.0.0/14 --node-cidr-mask-size=33":  "set --node-cidr-mask-size between 14 and 32",
		"10.64.0.0/14 --node-cidr-mask-size=-24": "size /-24",
		"10.64.0.0/14,fd00::/48 --node-cidr-mask-size=24":                     "cannot size two IP families",
		"10.64.0.0/14 --node-cidr-mask-size=24 --node-cidr-mask-size-ipv4=25": "contradicts",
		"10.64.0.0/14 --service-cluster-ip-range=10.0.0.0/8":                  "leaves no pod CIDR",
		"10.64.0.0/14 --cidr-allocator-type=IPAMFromCloud":                    "RangeAllocator and CloudAllocator",
	} {
		t.Run(arguments, func(t *testing.T) {
			f := newFixture(t, ranges+arguments)
			_, _, err := f.Build(t.Context(), f.manager)
			providertest.WantError(t, err, want)
		})
	}
}

func TestOnlyAnUnusedMaskSizeIsIgnored(t *testing.T) {
	f := newFixture(t, "--node-cidr-mask-size=26 --node-cidr-mask-size-ipv4=26 --node-cidr-mask-size-ipv6=80")
	warnings, err := f.flags.check(selection{podCIDRs: true, fromRange: true, clusterCIDR: "10.64.0.0/14"})
	if err != nil || len(warnings) != 1 || !strings.HasPrefix(warnings[0], "--node-cidr-mask-size-ipv6 is ignored") {
		t.Errorf("got %q, %v; want one warning, for IPv6", warnings, err)
	}
}

func TestIgnoredFlagsAreNamed(t *testing.T) {
	for _, argument := range []string{
		"--enable-l4-ilb-fine-grained-lock", "--enable-discrete-port-forwarding",
		"--enable-multi-networking", "--enable-multi-subnet-cluster", "--enable-node-network-config",
		"--node-cidr-mask-size=1", "--node-cidr-mask-size-ipv4=1", "--node-cidr-mask-size-ipv6=1",
		"--cloud-provider-gce-l7lb-src-cidrs=192.0.2.0/24",
		"--cloud-provider-gce-lb-src-cidrs=130.211.0.0/22,209.85.152.0/22,209.85.204.0/22,35.191.0.0/16",
	} {
		warnings, err := newFixture(t, argument).flags.check(selection{})
		flag, _, _ := strings.Cut(argument, "=")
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
