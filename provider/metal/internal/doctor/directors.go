package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func (c Cluster) reportOf(node *v1.Node) (record.Report, bool) {
	at := slices.IndexFunc(c.Reports, func(r record.Report) bool { return r.Node == node.Name })
	if at < 0 {
		return record.Report{}, false
	}
	return c.Reports[at], true
}

func (c Cluster) directors() []*v1.Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *v1.Node) bool {
		_, reports := c.reportOf(node)
		return !reports && !c.Selector.Matches(labels.Set(node.Labels))
	})
}

func hasCondition(node *v1.Node, kind v1.NodeConditionType) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition v1.NodeCondition) bool {
		return condition.Type == kind && condition.Status == v1.ConditionTrue
	})
}

// checkDirectors checks that there are directors, and that each can hold a VIP.
func (c Cluster) checkDirectors(cfg *config.Config) *checkup.Check {
	check, directors := checkup.New("directors"), c.directors()
	if c.ReportsErr != nil {
		check.Unreadable(c.ReportsErr)
	}
	var names []string
	for _, node := range directors {
		names = append(names, node.Name)
		if !hasCondition(node, v1.NodeReady) || hasCondition(node, v1.NodeNetworkUnavailable) {
			check.Add(checkup.Problem, "director "+node.Name+" is not ready, or its network is unavailable",
				"repair the node, or choose another")
		}
		if cfg != nil && !isListed(node, cfg.VRRP.UnicastPeers) {
			check.Add(checkup.Warning, "no address that director "+node.Name+" reports is in vrrp.unicastPeers",
				"list it, unless the peers are on an interface that its Node does not report")
		}
	}
	for _, report := range c.Reports {
		names = append(names, report.Node)
		if report.Silent(time.Now()) {
			check.Add(checkup.Problem, "the agent of "+report.Node+" has stopped renewing its Lease", "see its log")
			continue
		}
		for _, problem := range report.Problems {
			check.Add(checkup.Problem, "the agent of "+report.Node+" reports: "+problem,
				"see docs/guides/troubleshooting.md")
		}
	}

	label := fmt.Sprintf("label nodes on the VIPs' segment so that they match %q, or give --directors", c.Selector)
	switch names = slices.Compact(slices.Sorted(slices.Values(names))); len(names) {
	case 0:
		return check.Add(checkup.Problem, "no node is a director", label)
	case 1:
		check.Add(checkup.Warning, "with one director, the VIPs have nowhere to fail over to", label)
	}
	check.Subject = checkup.Some("node", names)
	return check
}

func isListed(node *v1.Node, peers []netip.Addr) bool {
	own := record.NodeAddresses([]*v1.Node{node}, nil)
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer netip.Addr) bool { return own[peer] })
}

// checkKernels goes by the version that each kubelet reports. Only a running agent shows that the modules are there.
func (c Cluster) checkKernels(cfg *config.Config) *checkup.Check {
	check, directors := checkup.New("kernels"), c.directors()
	if len(directors) == 0 {
		return check.Add(checkup.NotChecked, "no Node is a director", "see the check directors")
	}
	var versions, unproven []string
	for _, node := range directors {
		versions = append(versions, node.Status.NodeInfo.KernelVersion)
		checkKernel(check, node)
		if report, reports := c.reportOf(node); !reports || report.Silent(time.Now()) {
			unproven = append(unproven, node.Name)
		}
	}
	check.Subject = checkup.Some("version", versions)
	if len(unproven) > 0 {
		check.Add(checkup.NotChecked,
			"the kernel modules of "+checkup.Some("node", unproven)+" show only once an agent runs there",
			"run modprobe --dry-run --all "+modulesFor(cfg)+" on each")
	}
	return check
}

// modulesFor goes by the defaults if there is no file.
func modulesFor(cfg *config.Config) string {
	scheduler := ipvs.Maglev
	if cfg != nil {
		if cfg.Traffic.DataPlane == dataplane.Nftables {
			return "nf_tables nf_conntrack_netlink"
		}
		scheduler = cfg.Traffic.Scheduler
	}
	return fmt.Sprintf("ip_vs ip_vs_%s nf_tables", scheduler)
}

func checkKernel(check *checkup.Check, node *v1.Node) {
	info := node.Status.NodeInfo
	running, err := version.ParseGeneric(info.KernelVersion)
	has := fmt.Sprintf("%s has Linux %s", node.Name, info.KernelVersion)
	switch {
	case info.OperatingSystem != "" && info.OperatingSystem != "linux":
		check.Add(checkup.Problem, node.Name+" runs "+info.OperatingSystem, "choose Linux nodes as directors")
	case err != nil:
		check.Add(checkup.NotChecked, fmt.Sprintf("%s reports the kernel version %q", node.Name, info.KernelVersion),
			"run uname -r there: it must be 5.2 or later")
	case strings.Contains(info.KernelVersion, ".el8"):
		check.Add(checkup.Warning, has+", which depends on Red Hat's backports of nftables",
			"try the agent there first, or upgrade to 5.16 or later")
	case running.LessThan(version.MajorMinor(5, 2)):
		check.Add(checkup.Problem, has+", and NAT in an nftables table of the family inet needs 5.2",
			"upgrade the kernel, or choose another director")
	case running.LessThan(version.MajorMinor(5, 16)):
		check.Add(checkup.Warning, has+", so each new VIP makes it announce all VIPs again",
			"upgrade to 5.16 or later if there are many")
	}
}
