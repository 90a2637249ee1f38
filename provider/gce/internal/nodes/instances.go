// Package nodes tells the stock node and lifecycle controllers about the VM behind a Node.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
)

// Instances implements cloudprovider.InstancesV2.
type Instances struct {
	vms       *inventory.Inventory
	ipv6First bool
}

// NewInstances returns Instances that list a Node's IPv4 addresses first,
// unless ipv6First.
func NewInstances(vms *inventory.Inventory, ipv6First bool) *Instances {
	return &Instances{vms: vms, ipv6First: ipv6First}
}

// InstanceExists is true for a VM in any state. False deletes the Node, so
// every doubt is an error.
func (i *Instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	if inventory.Unmanaged(node) {
		return true, nil
	}
	if _, err := i.vms.Recent(ctx, node); !errors.Is(err, cloudprovider.InstanceNotFound) {
		return err == nil, err
	}
	if err := i.vms.ConfirmAbsent(ctx, node); err != nil {
		return false, fmt.Errorf("keeping a Node whose VM was not found: %w", err)
	}
	return false, nil
}

// InstanceShutdown reports whether the VM is stopped or suspended.
func (i *Instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	if inventory.Unmanaged(node) {
		return false, nil
	}
	vm, err := i.vms.Recent(ctx, node)
	return vm.Stopped, err
}

// InstanceMetadata describes the Node's VM.
func (i *Instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	isNew := slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Key == cloudproviderapi.TaintExternalCloudProvider
	})
	lookUp := i.vms.Recent
	switch {
	case inventory.Unmanaged(node) && isNew:
		// The node controller skips a new Node on nil, but would dereference
		// nil for any other. There, no addresses means "leave it".
		return nil, nil
	case inventory.Unmanaged(node):
		return &cloudprovider.InstanceMetadata{}, nil
	case isNew:
		// Its labels are written only once, and its VM may have just replaced
		// another of the same name.
		lookUp = i.vms.Fresh
	}
	vm, err := lookUp(ctx, node)
	if err != nil {
		return nil, err
	}
	if len(vm.Interfaces) == 0 {
		return nil, fmt.Errorf("VM %s has no network interface", vm.ID)
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:    vm.ID.String(),
		InstanceType:  vm.MachineType,
		NodeAddresses: i.addresses(vm),
		Zone:          vm.ID.Zone,
		Region:        inventory.RegionOf(vm.ID.Zone),
	}, nil
}

// addresses keeps upstream's order, because the first one is the Node's IP.
func (i *Instances) addresses(vm inventory.VM) []v1.NodeAddress {
	var first, rest []v1.NodeAddress
	add := func(kind v1.NodeAddressType, ip netip.Addr) {
		address := v1.NodeAddress{Type: kind, Address: ip.String()}
		switch {
		case !ip.IsValid():
		case ip.Is6() == i.ipv6First:
			first = append(first, address)
		default:
			rest = append(rest, address)
		}
	}
	for _, nic := range vm.Interfaces {
		add(v1.NodeInternalIP, nic.Internal)
		for _, ip := range nic.External {
			add(v1.NodeExternalIP, ip)
		}
		add(v1.NodeInternalIP, nic.IPv6)
	}
	return append(first, rest...)
}
