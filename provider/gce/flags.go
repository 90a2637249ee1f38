package gce

import (
	"errors"
	"fmt"
	"time"

	cliflag "k8s.io/component-base/cli/flag"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/podcidr"
)

type flags struct {
	driftInterval time.Duration
	limits        cloudapi.Limits

	// Upstream's flags that we honour.
	denyFirewalls, removeDenyFirewalls bool
	annotateServices                   bool
	handOverExternal                   bool
	multiProject                       bool
	podFamilies                        podcidr.Families

	compatibility compatibilityFlags
}

func defaultFlags() flags {
	return flags{driftInterval: time.Minute, limits: cloudapi.DefaultLimits()}
}

func (f *flags) addTo(sets *cliflag.NamedFlagSets) {
	fs := sets.FlagSet("GCE")
	fs.DurationVar(&f.driftInterval, "drift-interval", f.driftInterval,
		"How often to compare every load balancer with its Service and repair it. 0 turns that off.")
	fs.IntVar(&f.limits.ReadsPerMinute, "cloud-reads-per-minute", f.limits.ReadsPerMinute,
		"Limit on Compute API reads, including waits for operations. A minute's worth may go at once. 0 is no limit.")
	fs.IntVar(&f.limits.WritesPerMinute, "cloud-writes-per-minute", f.limits.WritesPerMinute,
		"Limit on Compute API writes. A minute's worth may go at once. 0 is no limit.")
	fs.IntVar(&f.limits.Operations, "cloud-operations-in-flight", f.limits.Operations,
		"Limit on unfinished Compute operations. 0 is no limit.")
	fs.BoolVar(&f.denyFirewalls, "enable-l4-deny-firewall", false,
		"Close the other ports of each external IP with a deny rule. Needs --enable-l4-deny-firewall-rollback-cleanup.")
	fs.BoolVar(&f.removeDenyFirewalls, "enable-l4-deny-firewall-rollback-cleanup", false,
		"Remove deny rules that are no longer wanted.")
	fs.BoolVar(&f.annotateServices, "enable-l4-lb-annotations", false,
		"Annotate each Service with the names of its cloud resources.")
	fs.BoolVar(&f.handOverExternal, "enable-rbs-default-l4-netlb", false,
		"Leave external Services that have no load balancer yet to ingress-gce.")
	fs.BoolVar(&f.multiProject, "enable-multi-project", false,
		"Look for a Node's VM in the project that its provider ID names. Use it only if provider IDs can be trusted.")
	fs.Var(&f.podFamilies.Services, "service-cluster-ip-range",
		"The cluster's Service ranges, separated by a comma. RangeAllocator keeps pod CIDRs out of them. "+
			"CloudAllocator gives pod CIDRs the same IP families, in the same order.")
	fs.IntVar(&f.podFamilies.MaskSize, podcidr.FlagMaskSize, 0,
		"Prefix length of RangeAllocator's pod CIDRs, in a cluster with one IP family. 0 is that family's default.")
	fs.IntVar(&f.podFamilies.MaskSizeIPv4, podcidr.FlagMaskSizeIPv4, 0,
		"Prefix length of RangeAllocator's IPv4 pod CIDRs. 0 is 24.")
	fs.IntVar(&f.podFamilies.MaskSizeIPv6, podcidr.FlagMaskSizeIPv6, 0,
		"Prefix length of RangeAllocator's IPv6 pod CIDRs. 0 is 64.")

	f.compatibility.addTo(sets.FlagSet("GCE compatibility"))
}

// check refuses what cannot be honoured, and warns of what has no effect.
func (f *flags) check(selected selection) (warnings []string, err error) {
	const negative = "--%s=%v must not be negative"
	switch {
	case f.driftInterval < 0:
		return nil, fmt.Errorf(negative, "drift-interval", f.driftInterval)
	case f.limits.ReadsPerMinute < 0:
		return nil, fmt.Errorf(negative, "cloud-reads-per-minute", f.limits.ReadsPerMinute)
	case f.limits.WritesPerMinute < 0:
		return nil, fmt.Errorf(negative, "cloud-writes-per-minute", f.limits.WritesPerMinute)
	case f.limits.Operations < 0:
		return nil, fmt.Errorf(negative, "cloud-operations-in-flight", f.limits.Operations)
	case f.denyFirewalls && !f.removeDenyFirewalls:
		return nil, errors.New(
			"--enable-l4-deny-firewall needs --enable-l4-deny-firewall-rollback-cleanup, or its rules would outlive it")
	}
	maskWarnings, err := f.checkMaskSizes(selected)
	if err != nil {
		return nil, err
	}
	warnings, err = f.compatibility.check(selected)
	return append(warnings, maskWarnings...), err
}

func (f *flags) checkMaskSizes(selected selection) (warnings []string, err error) {
	var ipv4, ipv6 bool
	why := "only " + rangeAllocator + " chooses a pod CIDR's size"
	if selected.fromRange {
		pools, err := f.podFamilies.Pools(selected.clusterCIDR)
		if err != nil {
			return nil, err
		}
		for _, pool := range pools {
			ipv4, ipv6 = ipv4 || pool.Range.Addr().Is4(), ipv6 || pool.Range.Addr().Is6()
		}
		why = "--cluster-cidr has no range of that IP family"
	}
	warn := func(name string, size int, used bool) {
		if size != 0 && !used {
			warnings = append(warnings, ignored(name, why))
		}
	}
	warn(podcidr.FlagMaskSize, f.podFamilies.MaskSize, selected.fromRange)
	warn(podcidr.FlagMaskSizeIPv4, f.podFamilies.MaskSizeIPv4, ipv4)
	warn(podcidr.FlagMaskSizeIPv6, f.podFamilies.MaskSizeIPv6, ipv6)
	return warnings, nil
}

func ignored(flag, why string) string { return fmt.Sprintf("--%s is ignored: %s", flag, why) }

// onlyUpstream refuses a setting, and says how to keep it.
func onlyUpstream(setting string) error {
	return fmt.Errorf(`%s needs the upstream provider, cloud-provider-gcp. Run the two side by side.
Give upstream this setting, turn its service controller off, and move it to another lease and port:
    --controllers=*,-service --leader-elect-resource-name=cloud-provider-gcp --secure-port=10268
Run Holdfast without this setting, for Services alone:
    --controllers=service`, setting)
}
