package config

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/metal/routing"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// maxSegments is how many interfaces pools may name. Each needs a value of the packet mark.
const maxSegments = routing.MarkMask

// Segment is the network of a pool's addresses. The zero value is that of vrrp.interface.
type Segment struct {
	Interface string
	// Gateways has at most one address of each IP family.
	Gateways []netip.Addr
	// Directors selects the Nodes that have the segment.
	Directors Selectors
}

func (s *Segment) keys() keys {
	return keys{
		"interface": func(f field) { s.Interface = f.interfaceName() },
		"directors": func(f field) { s.Directors = list(f, field.selector) },
		"gateway": func(f field) {
			s.Gateways = slices.SortedFunc(slices.Values(list(f, field.address)), netip.Addr.Compare)
			if len(s.Gateways) > 2 || len(s.Gateways) == 2 && s.Gateways[0].BitLen() == s.Gateways[1].BitLen() {
				f.fail("give at most one gateway of each IP family")
			}
		},
	}
}

func (f field) interfaceName() string {
	name := f.text()
	if err := vrrp.CheckInterfaceName(name); err != nil && name != "" {
		f.fail("%v", err)
	}
	return name
}

// Segments returns the segments that pools name, in the order of the file.
func (c *Config) Segments() []Segment {
	var segments []Segment
	for _, pool := range c.Pools {
		name := pool.Segment.Interface
		if name != "" && !slices.ContainsFunc(segments, func(s Segment) bool { return s.Interface == name }) {
			segments = append(segments, pool.Segment)
		}
	}
	return segments
}

// Groups returns the groups that new addresses are spread over. 0 stands for that of vrrp.routerID.
func (c *Config) Groups() []uint8 {
	groups := []uint8{0}
	for id := c.GroupRouterIDs.First; id != 0 && c.GroupRouterIDs.Contains(id); id++ {
		groups = append(groups, id)
	}
	return groups
}

func (c *Config) checkSegments(d *document) {
	segments := c.Segments()
	if len(segments) > maxSegments {
		d.failAt("pools", "they name %d interfaces, and the limit is %d", len(segments), maxSegments)
		return
	}
	for i, pool := range c.Pools {
		path, own := fmt.Sprintf("pools[%d]", i), pool.Segment
		switch at := slices.IndexFunc(segments, func(s Segment) bool { return s.Interface == own.Interface }); {
		case at < 0 && len(own.Gateways)+len(own.Directors) > 0:
			d.failAt(path+".interface", "is required with gateway or directors")
		case at < 0:
		case own.Interface == c.VRRP.Interface && len(own.Directors) > 0:
			d.failAt(path+".directors", "every director has %s, which is vrrp.interface", own.Interface)
		case fmt.Sprint(own) != fmt.Sprint(segments[at]):
			d.failAt(path+".interface", "an earlier pool on %s has another gateway or other directors",
				own.Interface)
		}
	}
}

// checkPlane refuses the keys that only the data plane nftables can serve.
func (c *Config) checkPlane(d *document) {
	need := func(used bool, path string) {
		if used && c.Traffic.DataPlane == dataplane.IPVS {
			d.failAt(path, "needs traffic.dataPlane: nftables")
		}
	}
	need(c.GroupRouterIDs != IDRange{}, "vrrp.groupRouterIDs")
	need(len(c.BGP.Peers) > 0, "bgp")
	for i, pool := range c.Pools {
		need(pool.Segment.Interface != "", fmt.Sprintf("pools[%d].interface", i))
		need(pool.SNAT != "", fmt.Sprintf("pools[%d].snat", i))
	}
}
