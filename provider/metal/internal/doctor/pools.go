package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// checkPools finds the pools that overlap the nodes' addresses or their pods' ranges.
func (c Cluster) checkPools(cfg *config.Config) *checkup.Check {
	check := checkup.New("pools")
	if cfg == nil {
		return needsFile(check, "the pools")
	}
	check.Subject = checkup.Count(len(cfg.Pools), "pool") + " against " + checkup.Count(len(c.Nodes), "node")
	for _, pool := range cfg.Pools {
		var hosts, pods []string
		for _, node := range c.Nodes {
			for addr := range record.NodeAddresses([]*v1.Node{node}, c.Reports) {
				if pool.Contains(addr) {
					hosts = append(hosts, node.Name+" at "+addr.String())
				}
			}
			for _, text := range node.Spec.PodCIDRs {
				prefix, _ := netip.ParsePrefix(text) // One that does not parse overlaps nothing.
				if slices.ContainsFunc(pool.Ranges, netipx.RangeOfPrefix(prefix).Overlaps) {
					pods = append(pods, node.Name+" with "+text)
				}
			}
		}
		if len(hosts) > 0 {
			check.Add(checkup.Problem,
				fmt.Sprintf("pool %s has the address of %s, so a new node may get a Service's",
					pool.Name, checkup.Some("node", hosts)),
				"take the addresses that nodes may get out of the pool")
		}
		if len(pods) > 0 {
			check.Add(checkup.Problem,
				fmt.Sprintf("pool %s overlaps the pod CIDR of %s", pool.Name, checkup.Some("node", pods)),
				"take the cluster's pod range out of the pool")
		}
	}
	return check
}
