package fake

import (
	"net/http"
	"net/netip"

	"go4.org/netipx"
	"google.golang.org/api/compute/v1"
)

const (
	defaultName       = "default"
	hostProjectNumber = ProjectNumber + 1
)

func (c *Cloud) networkRef() ref {
	return projectRef(c.opts.NetworkProject).child(global, networks, defaultName)
}

func (c *Cloud) subnetworkRef(name string) ref {
	return projectRef(c.opts.NetworkProject).child(regional, c.region, subnetworks, name)
}

func (c *Cloud) serveNetworks() *kind[compute.Network] {
	k := &kind[compute.Network]{
		cloud: c, scopeKind: global, collection: networks, noun: "network",
		table: func(w *world) *table[compute.Network] { return &w.networks },
		header: func(n *compute.Network) header {
			return header{&n.Id, &n.Kind, &n.Name, &n.Description, &n.SelfLink, &n.CreationTimestamp, nil}
		},
		echo: func(n *compute.Network) {
			if n.IPv4Range == "" { // A legacy network has no subnet mode.
				n.ForceSendFields = []string{"AutoCreateSubnetworks"}
			}
		},
	}
	k.serveReads()
	return k
}

// serveLocations serves the projects, with their regions and zones.
func (c *Cloud) serveLocations() {
	regions := &kind[compute.Region]{
		cloud: c, collection: regional, noun: "region",
		echo: func(r *compute.Region) {
			r.Quotas = c.reportQuotas(QuotaAddresses, QuotaInternalAddresses, QuotaInstanceGroups,
				QuotaEndpointGroups, QuotaIPv6Ranges, QuotaExternalBackendServices, QuotaInternalBackendServices)
		},
		table: func(w *world) *table[compute.Region] { return &w.regions },
		header: func(r *compute.Region) header {
			return header{&r.Id, &r.Kind, &r.Name, &r.Description, &r.SelfLink, &r.CreationTimestamp, nil}
		},
	}
	zones := &kind[compute.Zone]{
		cloud: c, collection: zonal, noun: "zone",
		table: func(w *world) *table[compute.Zone] { return &w.zones },
		header: func(z *compute.Zone) header {
			return header{&z.Id, &z.Kind, &z.Name, &z.Description, &z.SelfLink, &z.CreationTimestamp, nil}
		},
	}
	regions.serveReads()
	zones.serveReads()
	c.endpoints[http.MethodGet+" /"] = endpoint{"projects.get", Read, c.getProject}

	for _, project := range []ref{projectRef(c.opts.Project), projectRef(c.opts.NetworkProject)} {
		at, region := project.child(regional, c.region), &compute.Region{Status: "UP"}
		for _, name := range c.opts.Zones {
			zone := project.child(zonal, name)
			zones.create(zone, &compute.Zone{Status: "UP", Region: at.link()})
			region.Zones = append(region.Zones, zone.link())
		}
		regions.create(at, region)
	}
}

func (c *Cloud) getProject(r *request) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	project := &compute.Project{
		Kind: "compute#project", Id: ProjectNumber, Name: r.at.project(), SelfLink: r.at.link(),
		DefaultNetworkTier: c.opts.DefaultTier, XpnProjectStatus: "UNSPECIFIED_XPN_PROJECT_STATUS",
	}
	if project.Name == c.opts.Project {
		project.Quotas = c.reportQuotas(QuotaForwardingRules, QuotaTargetPools, QuotaHealthChecks, QuotaBackendServices)
	} else {
		project.Id, project.XpnProjectStatus = hostProjectNumber, "HOST"
	}
	if project.Name == c.opts.NetworkProject {
		project.Quotas = append(project.Quotas, c.reportQuotas(QuotaFirewalls, QuotaRoutes)...)
	}
	return project, nil
}

// seedTopology creates the network and its two subnetworks.
func (c *Cloud) seedTopology() {
	network := &compute.Network{}
	start, bits := c.opts.InternalRange.Addr(), c.opts.InternalRange.Bits()+1
	for _, name := range []string{defaultName, "other"} {
		half := netip.PrefixFrom(start, bits)
		network.Subnetworks = append(network.Subnetworks, c.createSubnetwork(name, half).link())
		start = netipx.PrefixLastIP(half).Next()
	}
	c.kinds.networks.create(c.networkRef(), network)
}
