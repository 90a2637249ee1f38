package ipvs

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

func (*linuxKernel) forgetFlows(key destinationKey) error {
	family := netlink.InetFamily(unix.AF_INET6)
	if key.address.Addr().Is4() {
		family = unix.AF_INET
	}
	if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, flowsOf(key)); err != nil {
		return fmt.Errorf("delete its conntrack entries: %w", err)
	}
	return nil
}

// flowsOf selects what was sent to a virtual server, and is answered by one destination.
type flowsOf destinationKey

func (f flowsOf) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	is := func(want netip.AddrPort, ip net.IP, port uint16) bool {
		addr, _ := netipx.FromStdIP(ip)
		return netip.AddrPortFrom(addr, port) == want
	}
	protocol := map[uint8]Protocol{unix.IPPROTO_TCP: TCP, unix.IPPROTO_UDP: UDP}[flow.Forward.Protocol]
	return protocol == f.server.Protocol &&
		is(f.server.Address, flow.Forward.DstIP, flow.Forward.DstPort) &&
		is(f.address, flow.Reverse.SrcIP, flow.Reverse.SrcPort)
}

func (*linuxKernel) forgetVIPs(vips []netip.Addr) error {
	for family, has := range map[netlink.InetFamily]func(netip.Addr) bool{
		unix.AF_INET: netip.Addr.Is4, unix.AF_INET6: netip.Addr.Is6,
	} {
		if !slices.ContainsFunc(vips, has) {
			continue
		}
		if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, heldFlows(vips)); err != nil {
			return err
		}
	}
	return nil
}

// heldFlows selects what was sent to these VIPs while this host held them.
type heldFlows []netip.Addr

func (f heldFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	addr, _ := netipx.FromStdIP(flow.Forward.DstIP)
	return flow.Zone == holderZone && slices.Contains(f, addr)
}

func (*linuxKernel) localAddresses() (map[netip.Addr]bool, error) {
	addresses, err := net.InterfaceAddrs()
	local := make(map[netip.Addr]bool, len(addresses))
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			local[prefix.Addr()] = true
		}
	}
	return local, err
}
