package fake

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	"google.golang.org/api/compute/v1"
)

// A VM, an address or a rule has a /96 of its subnetwork's /64. The fake puts an IPv4 address into the
// 32 bits between the two. That makes each range unique, and gives it a loopback address to listen on.

const (
	ipv4Version = "IPV4"
	ipv6Version = "IPV6"
	ipv4Only    = "IPV4_ONLY"
	dualStack   = "IPV4_IPV6"

	ipv6RangeBits   = 96
	ipv6RangeSuffix = "/96"
)

// ipv6RangeIn returns the first address of the /96 that embeds an IPv4 address.
func ipv6RangeIn(subnetwork netip.Prefix, embedded netip.Addr) netip.Addr {
	octets := subnetwork.Addr().As16()
	copy(octets[8:12], embedded.AsSlice())
	return netip.AddrFrom16(octets)
}

// embeddedIPv4 is the inverse of ipv6RangeIn. It returns an IPv4 address as it is.
func embeddedIPv4(ip netip.Addr) netip.Addr {
	if !ip.Is6() {
		return ip
	}
	octets := ip.As16()
	return netip.AddrFrom4([4]byte(octets[8:12]))
}

// rangeStart returns the first address of an IPv6 address's /96, under which the
// holder of the range is indexed. It returns an IPv4 address as it is.
func rangeStart(ip netip.Addr) netip.Addr {
	if !ip.Is6() {
		return ip
	}
	return netip.PrefixFrom(ip, ipv6RangeBits).Masked().Addr()
}

// spellRange writes a range as Compute does in rules and subnetworks, with every zero group.
func spellRange(prefix netip.Prefix) string {
	octets := prefix.Addr().As16()
	var groups []string
	for i := 0; i < len(octets); i += 2 {
		groups = append(groups, fmt.Sprintf("%x", binary.BigEndian.Uint16(octets[i:])))
	}
	return fmt.Sprintf("%s/%d", strings.Join(groups, ":"), prefix.Bits())
}

// ipv6PrefixOf returns a subnetwork's /64 if it has that access type, and otherwise the zero Prefix.
func ipv6PrefixOf(subnetwork *compute.Subnetwork, accessType string) netip.Prefix {
	if subnetwork.Ipv6AccessType != accessType {
		return netip.Prefix{}
	}
	text := subnetwork.ExternalIpv6Prefix
	if accessType == internal {
		text = subnetwork.InternalIpv6Prefix
	}
	prefix, _ := parseRange(text)
	return prefix
}

// assignIPv6 returns the start of an unspent /96. Storing the resource spends it.
func (c *Cloud) assignIPv6(subnetwork netip.Prefix) (netip.Addr, error) {
	// Even an internal range embeds an external IP, since no client can ask for one of those by number.
	var embedded string
	err := c.ips.assign(&embedded, ipPool{prefix: c.opts.ExternalRange})
	return ipv6RangeIn(subnetwork, parseIP(embedded)), err
}

// ipv6Of returns a VM's IPv6 address, or the zero Addr if it has none.
func ipv6Of(vm *compute.Instance) netip.Addr {
	nic := primaryNIC(vm)
	if nic.Ipv6Address == "" && len(nic.Ipv6AccessConfigs) > 0 {
		return parseIP(nic.Ipv6AccessConfigs[0].ExternalIpv6)
	}
	return parseIP(nic.Ipv6Address)
}

// hasFamilyOf reports whether a VM can take packets for an IP.
func hasFamilyOf(vm *compute.Instance, ip netip.Addr) bool {
	return !ip.Is6() || ipv6Of(vm).IsValid()
}

// giveIPv6 makes a NIC dual-stack, with the access type of its subnetwork.
func giveIPv6(nic *compute.NetworkInterface, subnetwork *compute.Subnetwork) error {
	prefix := ipv6PrefixOf(subnetwork, subnetwork.Ipv6AccessType)
	if !prefix.IsValid() {
		return errInvalid("resource.networkInterfaces.stackType", dualStack, "The subnetwork has no IPv6 range.")
	}
	ip := ipv6RangeIn(prefix, parseIP(nic.NetworkIP)).String()
	nic.StackType, nic.Ipv6AccessType = dualStack, subnetwork.Ipv6AccessType
	if nic.Ipv6AccessType == internal {
		nic.Ipv6Address, nic.InternalIpv6PrefixLength = ip, ipv6RangeBits
		return nil
	}
	nic.Ipv6AccessConfigs = []*compute.AccessConfig{{
		Kind: "compute#accessConfig", Name: "external-ipv6", Type: "DIRECT_IPV6", NetworkTier: premiumTier,
		ExternalIpv6: ip, ExternalIpv6PrefixLength: ipv6RangeBits,
	}}
	return nil
}
