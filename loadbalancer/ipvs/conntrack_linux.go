package ipvs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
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

// forgetVIPs spares the entries with DNAT, which are those of the nftables plane.
func (*linuxKernel) forgetVIPs(vips []netip.Addr) error {
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	var held []conntrack.Entry
	err = table.List(false, func(entry conntrack.Entry) {
		if entry.Zone == holderZone && slices.Contains(vips, entry.Server.Addr()) {
			held = append(held, entry)
		}
	})
	return errors.Join(err, table.Delete(held))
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
