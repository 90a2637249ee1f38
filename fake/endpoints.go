package fake

import (
	"cmp"
	"slices"
	"strconv"

	"google.golang.org/api/compute/v1"
)

const (
	verbAttach = "attachNetworkEndpoints"
	verbDetach = "detachNetworkEndpoints"

	maxEndpointsPerCall  = 500
	maxEndpointsPerGroup = 10_000

	fieldEndpoints        = "resource.networkEndpoints"
	fieldEndpointInstance = fieldEndpoints + ".instance"
	fieldEndpointIP       = fieldEndpoints + ".ipAddress"
)

// instanceName returns the name of an endpoint's VM, which a request may give as a URL.
func instanceName(e *compute.NetworkEndpoint) string { return ref(e.Instance).name() }

// instanceOf returns the VM of one of a group's endpoints.
func instanceOf(group ref, e *compute.NetworkEndpoint) ref {
	return group.scope().child(instances, instanceName(e))
}

// endpointKey identifies an endpoint in its group. A VM that is made again with another IP is another endpoint.
func endpointKey(e *compute.NetworkEndpoint) string { return instanceName(e) + "/" + e.IpAddress }

// setEndpoints stores a group with its endpoints. It takes ownership of both.
func (c *Cloud) setEndpoints(at ref, group *compute.NetworkEndpointGroup, endpoints []*compute.NetworkEndpoint) {
	group.Size = int64(len(endpoints))
	c.kinds.endpointGroups.set(at, group)
	c.edit(func(w *world) {
		w.endpoints[at] = endpoints
		if len(endpoints) == 0 {
			delete(w.endpoints, at)
		}
	})
}

// checkEndpoints checks the form of the endpoints in an attach or a detach.
func (c *Cloud) checkEndpoints(at ref, group *compute.NetworkEndpointGroup, named []*compute.NetworkEndpoint) error {
	if group.NetworkEndpointType != vmIPEndpoints {
		return errNotModelled("networkEndpointType", group.NetworkEndpointType)
	}
	for _, e := range named {
		isURL := instanceName(e) != e.Instance
		switch {
		case e.Port != 0:
			return errInvalid(fieldEndpoints+".port", e.Port, "An endpoint of type GCE_VM_IP takes no port.")
		case e.Ipv6Address != "":
			return errNotModelled(fieldEndpoints+".ipv6Address", e.Ipv6Address)
		case !validName.MatchString(instanceName(e)):
			return errInvalid(fieldEndpointInstance, e.Instance, "Must be the name or the URL of an instance.")
		case isURL && c.expand(at, e.Instance) != instanceOf(at, e):
			return errInvalid(fieldEndpointInstance, e.Instance,
				"The instance must be in the zone of the network endpoint group.")
		}
	}
	return checkRange(fieldEndpoints, int64(len(named)), 1, maxEndpointsPerCall)
}

func (c *Cloud) attachEndpoints(
	at ref, group *compute.NetworkEndpointGroup, body *compute.NetworkEndpointGroupsAttachEndpointsRequest,
) (func(), error) {
	if err := c.checkEndpoints(at, group, body.NetworkEndpoints); err != nil {
		return nil, err
	}
	endpoints := slices.Clone(c.live.endpoints[at])
	present := make(map[string]bool, len(endpoints))
	for _, e := range endpoints {
		present[endpointKey(e)] = true
	}
	var added []ref
	for _, e := range body.NetworkEndpoints {
		if err := c.admitEndpoint(at, group, e); err != nil {
			return nil, err
		}
		switch {
		case !present[endpointKey(e)]:
			present[endpointKey(e)] = true
			endpoints = append(endpoints, e)
			added = append(added, instanceOf(at, e))
		case !c.opts.IgnoreRepeatedAttach:
			return nil, errAlreadyMember(instanceOf(at, e), at)
		}
	}
	return func() {
		c.setEndpoints(at, group, endpoints)
		c.probes.restart(at, added...)
	}, checkCount(fieldEndpoints, endpoints, maxEndpointsPerGroup)
}

// admitEndpoint checks an endpoint against its VM, and spells it as lists do.
func (c *Cloud) admitEndpoint(at ref, group *compute.NetworkEndpointGroup, e *compute.NetworkEndpoint) error {
	vm, err := c.kinds.instances.require(instanceOf(at, e))
	if err != nil {
		return err
	}
	i := slices.IndexFunc(vm.NetworkInterfaces, func(nic *compute.NetworkInterface) bool {
		return refOf(nic.Subnetwork) == refOf(group.Subnetwork)
	})
	if i < 0 {
		return errWrongSubnetwork(instanceOf(at, e), group.Subnetwork, primaryNIC(vm).Subnetwork)
	}
	primary := vm.NetworkInterfaces[i].NetworkIP
	if cmp.Or(e.IpAddress, primary) != primary {
		return errInvalid(fieldEndpointIP, e.IpAddress, "Must be the primary internal IP address of the instance.")
	}
	e.Instance, e.IpAddress = instanceName(e), primary
	return nil
}

func (c *Cloud) detachEndpoints(
	at ref, group *compute.NetworkEndpointGroup, body *compute.NetworkEndpointGroupsDetachEndpointsRequest,
) (func(), error) {
	if err := c.checkEndpoints(at, group, body.NetworkEndpoints); err != nil {
		return nil, err
	}
	endpoints := slices.Clone(c.live.endpoints[at])
	var detached []ref
	for _, named := range body.NetworkEndpoints {
		before := len(endpoints)
		endpoints = slices.DeleteFunc(endpoints, func(e *compute.NetworkEndpoint) bool {
			return instanceName(e) == instanceName(named) && cmp.Or(named.IpAddress, e.IpAddress) == e.IpAddress
		})
		switch {
		case len(endpoints) < before:
			detached = append(detached, instanceOf(at, named))
		case !c.opts.IgnoreDetachOfNonMember:
			return nil, errInvalid(fieldEndpointInstance, named.Instance,
				"The endpoint is not in the network endpoint group.")
		}
	}
	return func() {
		c.setEndpoints(at, group, endpoints)
		c.startDraining(at, detached)
	}, nil
}

// dropEndpointsOf takes a deleted VM out of every endpoint group.
func (c *Cloud) dropEndpointsOf(vm ref) {
	isVM := func(e *compute.NetworkEndpoint) bool { return instanceName(e) == vm.name() }
	for at, endpoints := range c.live.endpoints {
		if at.scope() == vm.scope() && slices.ContainsFunc(endpoints, isVM) {
			group := *c.live.endpointGroups.get(at)
			c.setEndpoints(at, &group, slices.DeleteFunc(slices.Clone(endpoints), isVM))
		}
	}
}

// isStale reports whether an endpoint's IP is not that of the VM that now has its name.
func (w *world) isStale(group ref, e *compute.NetworkEndpoint) bool {
	vm := w.instances.get(instanceOf(group, e))
	hasIP := func(nic *compute.NetworkInterface) bool { return nic.NetworkIP == e.IpAddress }
	return vm != nil && e.IpAddress != "" && !slices.ContainsFunc(vm.NetworkInterfaces, hasIP)
}

// instancesNamed returns the names of the VMs in an attach or a detach, and nil for any other write.
func instancesNamed(r *request) []string {
	if r.verb() != verbAttach && r.verb() != verbDetach {
		return nil
	}
	// Both bodies have this form. The handler reports a malformed one.
	body, err := decode[compute.NetworkEndpointGroupsAttachEndpointsRequest](r.body)
	if err != nil {
		return nil
	}
	var names []string
	for _, e := range body.NetworkEndpoints {
		names = append(names, instanceName(e))
	}
	return names
}

func (c *Cloud) listEndpoints(r *request) (any, error) {
	q, err := parseListQuery[compute.NetworkEndpointWithHealthStatus](r, c.opts.PageSize)
	if err != nil {
		return nil, err
	}
	if len(r.body) > 0 {
		body, err := decode[compute.NetworkEndpointGroupsListEndpointsRequest](r.body)
		if err != nil {
			return nil, err
		}
		if cmp.Or(body.HealthStatus, "SKIP") != "SKIP" {
			return nil, errNotModelled("healthStatus", body.HealthStatus)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := c.kinds.endpointGroups.lookUp(r.at); err != nil {
		return nil, err
	}
	var rows table[compute.NetworkEndpointWithHealthStatus]
	for _, e := range c.live.endpoints[r.at] {
		// Only the endpoints of a loaded group of another type have ports.
		key := r.at.child(endpointKey(e), strconv.FormatInt(e.Port, 10))
		rows.set(key, &compute.NetworkEndpointWithHealthStatus{NetworkEndpoint: e})
	}
	items, token := q.page(rows.under(r.at, q.after))
	return newListReply(r, "networkEndpointGroupsListNetworkEndpoints", items, token), nil
}
