package config

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// checkCrossField finds the faults that involve more than one field. It
// skips values that failed their own check, which are zero.
func (c *Config) checkCrossField(d *document) {
	if len(c.Pools)+len(c.ControlPlane.Instances)+len(d.faults) == 0 {
		d.failAt("", "there is nothing to do: the file needs pools, a controlPlane section, or both")
	}
	c.checkPools(d)
	c.checkRouterIDs(d)
	c.checkVIPs(d)
	c.checkVirtualServers(d)
	c.checkSchedulers(d)
	c.checkSegments(d)
	c.checkBGP(d)
	c.checkPlane(d)
}

func (c *Config) checkSchedulers(d *document) {
	plane := c.Traffic.DataPlane
	check := func(path string, scheduler ipvs.Scheduler) {
		if scheduler != "" && !slices.Contains(plane.Schedulers(), scheduler) {
			d.failAt(path, "the data plane %s has no scheduler %s: write one of %s",
				plane, scheduler, plane.Schedulers())
		}
	}
	check("traffic.scheduler", c.Traffic.Scheduler)
	for i, server := range c.ControlPlane.VirtualServers {
		check(fmt.Sprintf("controlPlane.virtualServers[%d].scheduler", i), server.Scheduler)
	}
}

func (c *Config) checkPools(d *document) {
	for i, pool := range c.Pools {
		for _, earlier := range c.Pools[:i] {
			if pool.Name != "" && pool.Name == earlier.Name {
				d.failAt(fmt.Sprintf("pools[%d].name", i), "another pool is named %s", pool.Name)
			}
		}
		for j, addresses := range pool.Ranges {
			for n, other := range c.Pools[:i+1] {
				if n == i {
					other.Ranges = other.Ranges[:j]
				}
				if at := slices.IndexFunc(other.Ranges, addresses.Overlaps); at >= 0 {
					d.failAt(fmt.Sprintf("pools[%d].addresses[%d]", i, d.origins[i][j]), "overlaps %s of pool %s",
						other.Ranges[at], other.Name)
				}
			}
		}
	}
}

func (c *Config) checkRouterIDs(d *document) {
	taken := map[uint8]string{}
	if len(c.Pools) > 0 {
		for id := int(c.LocalRouterIDs.First); id <= int(c.LocalRouterIDs.Last); id++ {
			taken[uint8(id&0xff)] = "vrrp.localRouterIDs"
		}
	}
	take := func(id uint8, path string) {
		if other, found := taken[id]; found && id != 0 {
			d.failAt(path, "router ID %d is also used by %s", id, other)
		}
		taken[id] = path
	}
	if len(c.Pools) > 0 {
		take(c.VRRP.RouterID, "vrrp.routerID")
		for _, id := range c.Groups()[1:] {
			take(id, "vrrp.groupRouterIDs")
		}
	}
	for i, instance := range c.ControlPlane.Instances {
		take(instance.RouterID, fmt.Sprintf("controlPlane.vrrpInstances[%d].routerID", i))
	}
}

func (c *Config) checkVIPs(d *document) {
	seen := map[netip.Addr]bool{}
	for i, instance := range c.ControlPlane.Instances {
		for j, vip := range instance.VirtualIPs {
			path := fmt.Sprintf("controlPlane.vrrpInstances[%d].virtualIPs[%d]", i, j)
			if at := slices.IndexFunc(c.Pools, func(p Pool) bool { return p.Contains(vip) }); at >= 0 {
				d.failAt(path, "%s is inside pool %s, from which a Service could get it", vip, c.Pools[at].Name)
			}
			if seen[vip] && vip.IsValid() {
				d.failAt(path, "%s is given twice", vip)
			}
			seen[vip] = true
		}
	}
}

func (c *Config) checkVirtualServers(d *document) {
	plane := c.ControlPlane
	for i, backend := range plane.Backends {
		if backend.IsValid() && plane.HasVIP(backend.Addr()) {
			d.failAt(fmt.Sprintf("controlPlane.backends[%d]", i), "%s is a VIP: give the API server's own address",
				backend.Addr())
		}
	}
	for i, server := range plane.VirtualServers {
		path, addr := fmt.Sprintf("controlPlane.virtualServers[%d].address", i), server.Address.Addr()
		switch {
		case !addr.IsValid():
		case !plane.HasVIP(addr):
			d.failAt(path, "%s is not among the virtualIPs", addr)
		case slices.ContainsFunc(plane.VirtualServers[:i], func(s VirtualServer) bool {
			return s.Address == server.Address
		}):
			d.failAt(path, "%s is given twice", server.Address)
		case !slices.ContainsFunc(plane.Backends, func(b netip.AddrPort) bool {
			return !b.IsValid() || b.Addr().Is4() == addr.Is4()
		}):
			d.failAt("controlPlane.backends", "needs an API server of the same IP family as %s", addr)
		}
	}
}
