package fake

import (
	"cmp"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake/internal/schema"
)

// This file has the methods with which a test changes VMs without the API.

// VM describes an instance for AddVM.
type VM struct {
	Zone, Name string
	// Subnetwork is the name of its NIC's subnetwork. The default is "default".
	Subnetwork string
	// Tags are its network tags.
	Tags []string
	// DualStack gives it an IPv6 address too, for which its subnetwork must have IPv6.
	DualStack bool
}

// AddInstance creates a RUNNING VM with one NIC in the subnetwork "default". It
// replaces a VM of that name as if RemoveInstance had been called first.
func (c *Cloud) AddInstance(zone, name string, tags ...string) {
	_ = c.AddVM(VM{Zone: zone, Name: name, Tags: tags}) // That subnetwork always exists.
}

// AddVM is AddInstance with a choice of subnetwork and stack.
func (c *Cloud) AddVM(vm VM) error {
	defer c.plane.reconcile()
	c.mu.Lock()
	defer c.mu.Unlock()
	subnetwork, err := c.kinds.subnetworks.lookUp(c.subnetworkRef(cmp.Or(vm.Subnetwork, defaultName)))
	if err != nil {
		return err
	}
	nic := &compute.NetworkInterface{
		Kind: "compute#networkInterface", Name: "nic0", StackType: ipv4Only, Fingerprint: c.newFingerprint(),
		Network: cmp.Or(subnetwork.Network, c.networkRef().link()), Subnetwork: refOf(subnetwork.SelfLink).link(),
	}
	// In a full subnetwork the VM goes without an IP, which load balancing does not need.
	_ = c.ips.assign(&nic.NetworkIP, poolOf(subnetwork))
	if vm.DualStack {
		if err := giveIPv6(nic, subnetwork); err != nil {
			return err
		}
	}
	at := c.instanceRef(vm.Zone, vm.Name)
	c.kinds.instances.set(at, nil)
	c.kinds.instances.create(at, &compute.Instance{
		Status: running, CanIpForward: true, LabelFingerprint: emptyFingerprint,
		MachineType:       at.scope().child("machineTypes", machineType).link(),
		NetworkInterfaces: []*compute.NetworkInterface{nic},
		Tags:              c.newTags(vm.Tags),
	})
	c.probes.restart(at, everyone)
	return nil
}

// EnableInstanceIPv6 makes a VM dual-stack. Its subnetwork must have IPv6.
func (c *Cloud) EnableInstanceIPv6(zone, name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := c.instanceRef(zone, name)
	old, err := c.kinds.instances.lookUp(at)
	if err != nil {
		return err
	}
	vm := schema.Clone(old)
	nic := primaryNIC(vm)
	subnetwork, err := c.kinds.subnetworks.lookUp(refOf(nic.Subnetwork))
	if err != nil {
		return err
	}
	if err := giveIPv6(nic, subnetwork); err != nil {
		return err
	}
	c.kinds.instances.set(at, vm)
	return nil
}

// RemoveInstance deletes a VM if it exists. The VM leaves its instance groups, but stays
// listed in target pools and, without Options.DropDeletedEndpoints, in endpoint groups.
func (c *Cloud) RemoveInstance(zone, name string) {
	defer c.plane.reconcile()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kinds.instances.set(c.instanceRef(zone, name), nil)
}
