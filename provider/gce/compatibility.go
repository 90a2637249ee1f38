package gce

import (
	"fmt"
	"net"
	"slices"

	"github.com/spf13/pflag"
)

const (
	flagProbeRanges   = "cloud-provider-gce-lb-src-cidrs"
	flagL7ProbeRanges = "cloud-provider-gce-l7lb-src-cidrs"

	whyNoProbeFlag = "firewalls admit Google's own ranges for health checks"
	whyNoL7Flag    = "there are no HTTP load balancers here"
)

// compatibilityFlags are the flags of upstream, in any release since v30, that Holdfast does not act on.
type compatibilityFlags struct {
	switches                   []upstreamSwitch
	probeRanges, l7ProbeRanges []net.IPNet
}

// An upstreamSwitch is a boolean flag. Turning it on is refused, unless that can do no harm.
type upstreamSwitch struct {
	name string
	// whyIgnored is set for a flag that never matters here.
	whyIgnored string
	// ofIPAM marks a flag that only upstream's pod CIDR allocator reads.
	ofIPAM bool

	on bool
}

func (c *compatibilityFlags) addTo(fs *pflag.FlagSet) {
	c.switches = []upstreamSwitch{
		{name: "enable-l4-ilb-fine-grained-lock", whyIgnored: "no Service ever waits for another's lock"},
		{name: "enable-discrete-port-forwarding", whyIgnored: "the firewall admits only a Service's own ports"},
		{name: "enable-multi-subnet-cluster", ofIPAM: true},
		{name: "enable-multi-networking", ofIPAM: true},
		{name: "enable-node-network-config", ofIPAM: true},
		{name: "enable-gke-tenant-controller"},
		{name: "enable-gke-service-controller"},
		{name: "enable-dynamic-pod-ip-controller"},
		{name: "populate-node-network-config"},
	}
	for i, s := range c.switches {
		fs.BoolVar(&c.switches[i].on, s.name, false, s.usage())
	}
	fs.IPNetSliceVar(&c.probeRanges, flagProbeRanges, nil, "Ignored: "+whyNoProbeFlag+". Any other range is refused.")
	fs.IPNetSliceVar(&c.l7ProbeRanges, flagL7ProbeRanges, nil, "Ignored: "+whyNoL7Flag+".")
}

func (s upstreamSwitch) usage() string {
	switch {
	case s.whyIgnored != "":
		return "Ignored: " + s.whyIgnored + "."
	case s.ofIPAM:
		return "Refused if " + nodeIPAMController + " runs."
	default:
		return "Refused: only the upstream provider has it."
	}
}

func (c *compatibilityFlags) check(selected selection) (warnings []string, err error) {
	for _, s := range c.switches {
		switch {
		case !s.on:
		case s.whyIgnored != "":
			warnings = append(warnings, ignored(s.name, s.whyIgnored))
		case s.ofIPAM && !selected.podCIDRs:
			warnings = append(warnings, ignored(s.name, nodeIPAMController+" does not run"))
		default:
			return nil, onlyUpstream("--" + s.name)
		}
	}

	// Ignoring a further range would take it out of the live firewalls, and so fail every health check from it.
	byDefault := []string{"35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22"}
	for _, cidr := range c.probeRanges {
		if !slices.Contains(byDefault, cidr.String()) {
			return nil, fmt.Errorf("--%s names %s, but %s: admit it with a firewall of your own, and drop the flag",
				flagProbeRanges, &cidr, whyNoProbeFlag)
		}
	}
	if len(c.probeRanges) > 0 {
		warnings = append(warnings, ignored(flagProbeRanges, whyNoProbeFlag))
	}
	if len(c.l7ProbeRanges) > 0 {
		warnings = append(warnings, ignored(flagL7ProbeRanges, whyNoL7Flag))
	}
	return warnings, nil
}
