package fake

import (
	"cmp"
	"slices"

	"google.golang.org/api/compute/v1"
)

const (
	maxInstanceTags = 64
	machineType     = "e2-standard-4"
)

type scopedInstances struct {
	Instances []*compute.Instance `json:"instances"`
	Warning   *scopeWarning       `json:"warning"`
}

func (c *Cloud) serveInstances() *kind[compute.Instance] {
	k := &kind[compute.Instance]{
		cloud: c, scopeKind: zonal, collection: instances, noun: "instance",
		table: func(w *world) *table[compute.Instance] { return &w.instances },
		header: func(vm *compute.Instance) header {
			return header{&vm.Id, &vm.Kind, &vm.Name, &vm.Description, &vm.SelfLink, &vm.CreationTimestamp, &vm.Zone}
		},
		admit:  c.admitInstance,
		stored: c.instanceStored,
	}
	k.serveLifecycle()
	serveAction(k, "setTags", c.setTags)
	serveAggregatedList(k, func(vms []*compute.Instance, warning *scopeWarning) scopedInstances {
		return scopedInstances{vms, warning}
	})
	return k
}

// admitInstance takes a VM with a boot disk and one NIC, and starts it. Disks and machine types are not modelled.
func (c *Cloud) admitInstance(p proposal[compute.Instance]) error {
	vm := p.next
	switch {
	case vm.MachineType == "":
		return errInvalid("resource.machineType", "", "A machine type must be specified.")
	case !slices.ContainsFunc(vm.Disks, func(disk *compute.AttachedDisk) bool { return disk.Boot }):
		return errInvalid("resource.disks", "", "A boot disk must be specified.")
	case len(vm.NetworkInterfaces) != 1 || vm.NetworkInterfaces[0].NetworkIP != "":
		return errNotModelled("resource.networkInterfaces", len(vm.NetworkInterfaces))
	}
	nic := vm.NetworkInterfaces[0]
	subnetwork, err := c.kinds.subnetworks.follow(p.at, "resource.networkInterfaces.subnetwork", &nic.Subnetwork)
	if err != nil {
		return err
	}
	nic.Network, vm.Status = subnetwork.Network, running
	vm.Tags = c.newTags(cmp.Or(vm.Tags, &compute.Tags{}).Items)
	if err := c.ips.assign(&nic.NetworkIP, poolOf(subnetwork)); err != nil {
		return err
	}
	switch nic.StackType {
	case "", ipv4Only:
		return nil
	case dualStack:
		return giveIPv6(nic, subnetwork)
	}
	return errNotModelled("resource.networkInterfaces.stackType", nic.StackType)
}

func (c *Cloud) instanceRef(zone, name string) ref {
	return projectRef(c.opts.Project).child(zonal, zone, instances, name)
}

func (c *Cloud) instanceStored(at ref, old, next *compute.Instance) {
	c.edit(func(w *world) { w.ipv6Instances.set(at, next) })
	if next != nil {
		c.ips.spend(parseIP(primaryNIC(next).NetworkIP), c.live.instanceSpace(next))
		return
	}
	if old != nil && c.opts.DropDeletedEndpoints {
		c.dropEndpointsOf(at)
	}
	for groupRef, links := range c.live.members {
		if old != nil && refersTo(links, at) {
			group := *c.live.groups.get(groupRef)
			c.setMembers(groupRef, &group, without(links, at))
		}
	}
}

func primaryNIC(vm *compute.Instance) *compute.NetworkInterface {
	if len(vm.NetworkInterfaces) == 0 {
		return &compute.NetworkInterface{}
	}
	return vm.NetworkInterfaces[0]
}

// isRunning also holds for a VM that was loaded without a status.
func isRunning(vm *compute.Instance) bool {
	return vm != nil && (vm.Status == running || vm.Status == "")
}

func (c *Cloud) newTags(items []string) *compute.Tags {
	if len(items) == 0 {
		return &compute.Tags{Fingerprint: emptyFingerprint}
	}
	return &compute.Tags{Items: slices.Clone(items), Fingerprint: c.newFingerprint()}
}

func (c *Cloud) setTags(at ref, vm *compute.Instance, body *compute.Tags) (func(), error) {
	if vm.Tags != nil && body.Fingerprint != vm.Tags.Fingerprint {
		return nil, errFingerprint()
	}
	vm.Tags = c.newTags(body.Items)
	return func() { c.kinds.instances.set(at, vm) }, checkTags("tags.items", body.Items, maxInstanceTags)
}
