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

	// Upstream's flags that have no effect here.
	fineGrainedLock                      bool
	maskSize, maskSizeIPv4, maskSizeIPv6 int

	// Upstream's flags for what only upstream does.
	tenants, multiSubnet, multiNetwork bool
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
	fs.Var(&f.podFamilies, "service-cluster-ip-range",
		"The cluster's Service ranges, separated by a comma. Pod CIDRs get the same IP families, in the same order.")

	fs = sets.FlagSet("GCE compatibility")
	fs.BoolVar(&f.fineGrainedLock, "enable-l4-ilb-fine-grained-lock", false, "Ignored: "+whyNoLockFlag+".")
	fs.IntVar(&f.maskSize, "node-cidr-mask-size", 0, "Ignored: "+whyNoMaskFlag+".")
	fs.IntVar(&f.maskSizeIPv4, "node-cidr-mask-size-ipv4", 0, "Ignored: "+whyNoMaskFlag+".")
	fs.IntVar(&f.maskSizeIPv6, "node-cidr-mask-size-ipv6", 0, "Ignored: "+whyNoMaskFlag+".")
	fs.BoolVar(&f.tenants, "enable-gke-tenant-controller", false, "Refused: only the upstream provider has it.")
	fs.BoolVar(&f.multiSubnet, "enable-multi-subnet-cluster", false, "Refused if "+nodeIPAMController+" runs.")
	fs.BoolVar(&f.multiNetwork, "enable-multi-networking", false, "Refused if "+nodeIPAMController+" runs.")
}

const (
	whyNoLockFlag = "no Service ever waits for another's lock"
	whyNoMaskFlag = "the VM's alias range decides a pod CIDR's size"
	whyNoIPAMFlag = nodeIPAMController + " does not run"
)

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
	case f.tenants:
		return nil, onlyUpstream("--enable-gke-tenant-controller")
	case f.multiSubnet && selected.podCIDRs:
		return nil, onlyUpstream("--enable-multi-subnet-cluster")
	case f.multiNetwork && selected.podCIDRs:
		return nil, onlyUpstream("--enable-multi-networking")
	}

	ignored := func(set bool, name, why string) {
		if set {
			warnings = append(warnings, fmt.Sprintf("--%s is ignored: %s", name, why))
		}
	}
	ignored(f.fineGrainedLock, "enable-l4-ilb-fine-grained-lock", whyNoLockFlag)
	ignored(f.maskSize != 0, "node-cidr-mask-size", whyNoMaskFlag)
	ignored(f.maskSizeIPv4 != 0, "node-cidr-mask-size-ipv4", whyNoMaskFlag)
	ignored(f.maskSizeIPv6 != 0, "node-cidr-mask-size-ipv6", whyNoMaskFlag)
	ignored(f.multiSubnet, "enable-multi-subnet-cluster", whyNoIPAMFlag)
	ignored(f.multiNetwork, "enable-multi-networking", whyNoIPAMFlag)
	return warnings, nil
}

// onlyUpstream refuses a setting, and says how to keep it.
func onlyUpstream(setting string) error {
	return fmt.Errorf(`%s needs the upstream provider, cloud-provider-gcp. Run the two side by side.
Give upstream this setting, turn its service controller off, and move it to another lease and port:
    --controllers=*,-service --leader-elect-resource-name=cloud-provider-gcp --secure-port=10268
Run Holdfast without this setting, for Services alone:
    --controllers=service`, setting)
}
