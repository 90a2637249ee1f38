package podcidr

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
)

// podIPv6Bits is the part of an interface's /96 that upstream gives to pods.
const podIPv6Bits = 112

// podCIDRs returns a range of the VM's first interface for each family of
// the Service ranges, in their order. Without any, that is IPv4.
func (f Families) podCIDRs(vm inventory.VM, rangeName string) ([]string, error) {
	if len(vm.Interfaces) == 0 {
		return nil, fmt.Errorf("VM %s has no network interface", vm.ID)
	}
	families := f.Services
	if len(families) == 0 {
		families = Ranges{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}
	}
	cidrs := make([]netip.Prefix, len(families))
	for i, family := range families {
		var err error
		if family.Addr().Is4() {
			cidrs[i], err = ipv4Range(vm.Interfaces[0], rangeName)
		} else {
			cidrs[i], err = ipv6Range(vm.Interfaces[0])
		}
		if err != nil {
			return nil, fmt.Errorf("the first interface of VM %s %w", vm.ID, err)
		}
	}
	return texts(cidrs), nil
}

// ipv4Range does not guess among several aliases: a pod CIDR is for good.
func ipv4Range(nic inventory.Interface, rangeName string) (netip.Prefix, error) {
	aliases := slices.DeleteFunc(slices.Clone(nic.Aliases), func(alias inventory.Alias) bool {
		return !alias.Range.Addr().Is4()
	})
	if len(aliases) == 0 {
		return netip.Prefix{}, errors.New("has no alias IP range")
	}
	if len(aliases) > 1 {
		aliases = slices.DeleteFunc(aliases, func(alias inventory.Alias) bool {
			return rangeName == "" || alias.RangeName != rangeName
		})
	}
	if len(aliases) != 1 {
		return netip.Prefix{}, errors.New(
			"has several alias IP ranges; set secondary-range-name in gce.conf to select one")
	}
	return aliases[0].Range, nil
}

func ipv6Range(nic inventory.Interface) (netip.Prefix, error) {
	if !nic.IPv6.Is6() {
		return netip.Prefix{}, errors.New("has no IPv6 address")
	}
	return netip.PrefixFrom(nic.IPv6, podIPv6Bits).Masked(), nil
}
