package conformance

import (
	"net/http"
	"path"

	"google.golang.org/api/compute/v1"
)

const (
	attachVerb = "attachNetworkEndpoints"
	detachVerb = "detachNetworkEndpoints"
)

func endpointReadings() []reading {
	return []reading{
		ask("endpoint-twice", "Refused with 400", func(t *trial) string {
			vm := t.site.nodes[0].vm
			return t.try(action(t.endpointGroup(vm), attachVerb, endpoint(vm))).withStatus()
		}),
		ask("endpoint-non-member", "Refused with 400", func(t *trial) string {
			return t.try(action(t.endpointGroup(), detachVerb, endpoint(t.site.nodes[0].vm))).withStatus()
		}),
		ask("attach-missing-vm", "Refused with 404", func(t *trial) string {
			return t.try(action(t.endpointGroup(), attachVerb, endpoint(t.missingVM()))).withStatus()
		}),
		ask("listed-endpoint", "Its name and its IP", func(t *trial) string {
			listed := t.endpointsOf(t.endpointGroup(t.site.nodes[0].vm))
			if len(listed) == 0 {
				return "Nothing"
			}
			return either(listed[0].Instance == path.Base(listed[0].Instance), "Its name", "Its URL") +
				either(listed[0].IpAddress != "", " and its IP", "")
		}),
		ask("deleted-vm-in-endpoint-group", "Stays listed", func(t *trial) string {
			vm := t.do(t.vm())
			group := t.endpointGroup(vm)
			t.do(deletion(vm))
			return either(len(t.endpointsOf(group)) > 0, "Stays listed", "Leaves the list")
		}),
		ask("attach-during-attach", accepted, func(t *trial) string {
			// The second node may be in another zone.
			vm := t.do(t.vm())
			group := t.do(t.emptyEndpointGroup(t.name(slow)))
			first := t.start(action(group, attachVerb, endpoint(t.site.nodes[0].vm)))
			return t.tryDuring(first, action(group, attachVerb, endpoint(vm))).withStatus()
		}),
	}
}

func (t *trial) endpointsOf(group string) []*compute.NetworkEndpoint {
	if t.err != nil {
		return nil
	}
	items, err := list[compute.NetworkEndpointWithHealthStatus](t.ctx, t.cloud, http.MethodPost,
		group+"/listNetworkEndpoints", "")
	t.fail(err)
	var endpoints []*compute.NetworkEndpoint
	for _, item := range items {
		endpoints = append(endpoints, item.NetworkEndpoint)
	}
	return endpoints
}
