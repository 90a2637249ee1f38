package fake

import (
	"cmp"
	"net/http"

	"google.golang.org/api/compute/v1"
)

// vmIPEndpoints is the type of endpoint group that passthrough balancers take.
const vmIPEndpoints = "GCE_VM_IP"

type scopedEndpointGroups struct {
	NetworkEndpointGroups []*compute.NetworkEndpointGroup `json:"networkEndpointGroups"`
	Warning               *scopeWarning                   `json:"warning"`
}

func (c *Cloud) serveEndpointGroups() *kind[compute.NetworkEndpointGroup] {
	k := &kind[compute.NetworkEndpointGroup]{
		cloud: c, scopeKind: zonal, collection: endpointGroups, noun: "networkEndpointGroup",
		quota: QuotaEndpointGroups,
		table: func(w *world) *table[compute.NetworkEndpointGroup] { return &w.endpointGroups },
		header: func(g *compute.NetworkEndpointGroup) header {
			return header{&g.Id, &g.Kind, &g.Name, &g.Description, &g.SelfLink, &g.CreationTimestamp, &g.Zone}
		},
		echo:   func(g *compute.NetworkEndpointGroup) { g.ForceSendFields = []string{"Size"} },
		admit:  c.admitEndpointGroup,
		usedBy: c.serviceWithBackend,
		stored: func(at ref, _, next *compute.NetworkEndpointGroup) {
			if next == nil {
				c.edit(func(w *world) { delete(w.endpoints, at) })
			}
		},
	}
	k.serveLifecycle()
	serveAction(k, verbAttach, c.attachEndpoints)
	serveAction(k, verbDetach, c.detachEndpoints)
	k.serve(http.MethodPost, "/*/listNetworkEndpoints", "listNetworkEndpoints", Read, c.listEndpoints)
	serveAggregatedList(k, func(groups []*compute.NetworkEndpointGroup, warning *scopeWarning) scopedEndpointGroups {
		return scopedEndpointGroups{groups, warning}
	})
	return k
}

func (c *Cloud) admitEndpointGroup(p proposal[compute.NetworkEndpointGroup]) error {
	group := p.next
	group.Size = 0
	switch {
	case group.NetworkEndpointType != vmIPEndpoints:
		return errNotModelled("resource.networkEndpointType", cmp.Or(group.NetworkEndpointType, "GCE_VM_IP_PORT"))
	case p.document.Has("defaultPort"):
		return errInvalid("resource.defaultPort", group.DefaultPort, "A group of type GCE_VM_IP takes no default port.")
	case group.Network == "":
		return errInvalid(fieldNetwork, "", "A network must be specified for a group of type GCE_VM_IP.")
	}
	_, err := c.admitSubnetwork(p.at, &group.Network, &group.Subnetwork)
	return err
}
