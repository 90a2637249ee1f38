package fake

import (
	"cmp"
	"math"
	"net/http"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake/internal/filter"
)

const maxGroupSize = 2000

func (c *Cloud) serveGroups() *kind[compute.InstanceGroup] {
	k := &kind[compute.InstanceGroup]{
		cloud: c, scopeKind: zonal, collection: instanceGroups, noun: "instanceGroup", quota: QuotaInstanceGroups,
		table: func(w *world) *table[compute.InstanceGroup] { return &w.groups },
		header: func(g *compute.InstanceGroup) header {
			return header{&g.Id, &g.Kind, &g.Name, &g.Description, &g.SelfLink, &g.CreationTimestamp, &g.Zone}
		},
		echo:   func(g *compute.InstanceGroup) { g.ForceSendFields = []string{"Size"} },
		admit:  c.admitGroup,
		usedBy: c.serviceWithBackend,
		stored: func(at ref, _, next *compute.InstanceGroup) {
			if next == nil {
				c.edit(func(w *world) { delete(w.members, at) })
			}
		},
	}
	k.serveLifecycle()
	serveAction(k, "addInstances", c.addGroupMembers)
	serveAction(k, "removeInstances", c.removeGroupMembers)
	serveAction(k, "setNamedPorts", c.setNamedPorts)
	k.serve(http.MethodPost, "/*/listInstances", "listInstances", Read, c.listGroupMembers)
	return k
}

func (c *Cloud) admitGroup(p proposal[compute.InstanceGroup]) error {
	group := p.next
	group.Size, group.Subnetwork, group.Fingerprint = 0, "", c.newFingerprint()
	if group.Network != "" {
		if _, err := c.kinds.networks.follow(p.at, fieldNetwork, &group.Network); err != nil {
			return err
		}
	}
	return checkNamedPorts(group.NamedPorts)
}

func checkNamedPorts(ports []*compute.NamedPort) error {
	for _, port := range ports {
		if err := cmp.Or(
			checkName("namedPorts.name", port.Name),
			checkRange("namedPorts.port", port.Port, 1, math.MaxUint16),
		); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cloud) setNamedPorts(
	at ref, group *compute.InstanceGroup, body *compute.InstanceGroupsSetNamedPortsRequest,
) (func(), error) {
	if body.Fingerprint != "" && body.Fingerprint != group.Fingerprint {
		return nil, errFingerprint()
	}
	group.NamedPorts, group.Fingerprint = body.NamedPorts, c.newFingerprint()
	return func() { c.kinds.groups.set(at, group) }, checkNamedPorts(body.NamedPorts)
}

// setMembers stores a group with its members. It takes ownership of both.
func (c *Cloud) setMembers(at ref, group *compute.InstanceGroup, links []string) {
	group.Size = int64(len(links))
	c.kinds.groups.set(at, group)
	c.edit(func(w *world) {
		w.members[at] = links
		if len(links) == 0 {
			delete(w.members, at)
		}
	})
}

func (c *Cloud) addGroupMembers(
	at ref, group *compute.InstanceGroup, body *compute.InstanceGroupsAddInstancesRequest,
) (func(), error) {
	vms, err := c.namedMembers(at, body.Instances)
	if err != nil {
		return nil, err
	}
	present := refSet(c.live.members[at])
	if len(present) == 0 {
		group.Subnetwork = ""
	}
	for _, vm := range vms {
		if present[vm] {
			return nil, errAlreadyMember(vm, at)
		}
		if err := c.admitGroupMember(at, group, vm); err != nil {
			return nil, err
		}
	}
	links, added := c.withMembers(c.live.members[at], vms)
	if balanced := c.live.balancedGroups(""); balanced[at] {
		if err := c.live.checkSoleBalancedGroup(at, links, balanced); err != nil {
			return nil, err
		}
	}
	return func() {
		c.setMembers(at, group, links)
		c.probes.restart(at, added...)
	}, checkCount(instances, links, maxGroupSize)
}

// admitGroupMember checks a VM. The first member fixes the group's network and subnetwork.
func (c *Cloud) admitGroupMember(at ref, group *compute.InstanceGroup, member ref) error {
	if member.scope() != at.scope() {
		return errInvalid(instances, member, "The instance must be in the zone of the instance group.")
	}
	vm, err := c.kinds.instances.require(member)
	if err != nil {
		return err
	}
	nic := primaryNIC(vm)
	group.Network, group.Subnetwork = cmp.Or(group.Network, nic.Network), cmp.Or(group.Subnetwork, nic.Subnetwork)
	if refOf(group.Network) != refOf(nic.Network) || refOf(group.Subnetwork) != refOf(nic.Subnetwork) {
		return errWrongSubnetwork(member, group.Subnetwork, nic.Subnetwork)
	}
	return nil
}

func (c *Cloud) removeGroupMembers(
	at ref, group *compute.InstanceGroup, body *compute.InstanceGroupsRemoveInstancesRequest,
) (func(), error) {
	vms, err := c.namedMembers(at, body.Instances)
	if err != nil {
		return nil, err
	}
	present := refSet(c.live.members[at])
	for _, vm := range vms {
		if !present[vm] {
			return nil, errNotFound(vm)
		}
	}
	return func() {
		c.setMembers(at, group, without(c.live.members[at], vms...))
		c.startDraining(at, vms)
	}, nil
}

func (c *Cloud) listGroupMembers(r *request) (any, error) {
	if expression := r.query.Get("filter"); expression != "" && !filter.IsRegexForm(expression) {
		return nil, errBadFilter(expression)
	}
	q, err := parseListQuery[compute.InstanceWithNamedPorts](r, c.opts.PageSize)
	if err != nil {
		return nil, err
	}
	body := &compute.InstanceGroupsListInstancesRequest{}
	if len(r.body) > 0 {
		if body, err = decode[compute.InstanceGroupsListInstancesRequest](r.body); err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	group, err := c.kinds.groups.lookUp(r.at)
	if err != nil {
		return nil, err
	}
	var members table[compute.InstanceWithNamedPorts]
	for _, link := range c.live.members[r.at] {
		member := &compute.InstanceWithNamedPorts{Instance: link, NamedPorts: group.NamedPorts}
		if vm := c.live.instances.get(refOf(link)); vm != nil {
			member.Status = vm.Status
		}
		if body.InstanceState != running || member.Status == running {
			members.set(refOf(link), member)
		}
	}
	items, token := q.page(members.under("projects", q.after))
	return newListReply(r, "instanceGroupsListInstances", items, token), nil
}
