package vrrp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

// From the Linux headers, which other systems lack.
const (
	familyAll      = 0
	familyIPv4     = 2
	familyIPv6     = 10
	flagDeprecated = 0x20
)

// Link is where an instance runs on this host.
type Link struct {
	Name string
	// IPv6 says that adverts go over IPv6. VIPs may be of either family.
	IPv6 bool
	// Peers are the other directors, or empty for multicast.
	Peers  []netip.Addr
	Source netip.Addr
	// own is the interface's address.
	own netip.Addr
}

// priority differs between neighbouring hosts, so that their timers do too and
// only one takes over. All are high, which keeps those timers short.
func (l Link) priority() int {
	octets := l.own.As16()
	return 150 + int(octets[15])*37%100
}

// FindLink completes a link from the host. An empty name is the default route's
// interface. The peers may include this host, so that all can share one list.
func FindLink(name string, source netip.Addr, peers []netip.Addr) (Link, error) {
	if name == "" {
		var err error
		if name, err = defaultInterface(); err != nil {
			return Link{}, err
		}
	}
	device, err := netlink.LinkByName(name)
	if err != nil {
		return Link{}, fmt.Errorf("find interface %s: %w", name, err)
	}
	addresses, err := netlink.AddrList(device, familyAll)
	if err != nil {
		return Link{}, fmt.Errorf("list the addresses of %s: %w", name, err)
	}
	link := Link{Name: name, Source: source, Peers: slices.Clone(peers)}
	for _, address := range addresses {
		addr, _ := netipx.FromStdIP(address.IP)
		if slices.Contains(link.Peers, addr) {
			link.Peers = slices.DeleteFunc(link.Peers, func(peer netip.Addr) bool { return peer == addr })
			if !link.Source.IsValid() {
				link.Source = addr
			}
		}
		// IPv4 comes first, oldest first. IPv6 VIPs are marked deprecated.
		if !link.own.IsValid() && addr.IsGlobalUnicast() && address.Flags&flagDeprecated == 0 && (addr.Is4() || !hasIPv4(addresses)) {
			link.own = addr
		}
	}
	if !link.own.IsValid() {
		return Link{}, fmt.Errorf("interface %s has no address", name)
	}
	if link.IPv6 = link.own.Is6(); len(peers) > 0 {
		link.IPv6 = peers[0].Is6()
	}
	return link, nil
}

// hasIPv4 ignores /32 addresses, which on an IPv6 host are VIPs.
func hasIPv4(addresses []netlink.Addr) bool {
	return slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.To4() != nil && !isSingle(a) })
}

func isSingle(address netlink.Addr) bool {
	ones, bits := address.Mask.Size()
	return ones == bits
}

// Owns reports whether an address is the interface's own, and so cannot be a VIP.
func (l Link) Owns(addr netip.Addr) bool { return addr == l.own || addr == l.Source }

func defaultInterface() (string, error) {
	for _, family := range []int{familyIPv4, familyIPv6} {
		routes, err := netlink.RouteList(nil, family)
		if err != nil {
			return "", fmt.Errorf("list the routes: %w", err)
		}
		// The kernel lists the lowest metric first.
		for _, route := range routes {
			if route.Dst == nil || route.Dst.IP.IsUnspecified() && slices.Max(route.Dst.Mask) == 0 {
				if device, err := net.InterfaceByIndex(route.LinkIndex); err == nil {
					return device.Name, nil
				}
			}
		}
	}
	return "", errors.New("there is no default route: name the interface in the file")
}

// presence is an address on an interface.
type presence struct {
	link string
	addr netip.Addr
}

// linkState is what an interface shows now.
type linkState struct {
	up       bool
	received uint64
}

// readLinks returns the state of the named interfaces, and those of their
// addresses that keepalived could have added.
func readLinks(names []string) (map[string]linkState, map[presence]bool, error) {
	states, present := map[string]linkState{}, map[presence]bool{}
	for _, name := range names {
		device, err := netlink.LinkByName(name)
		if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
			continue
		} else if err != nil {
			return nil, nil, fmt.Errorf("read interface %s: %w", name, err)
		}
		state := linkState{up: device.Attrs().Flags&net.FlagRunning != 0}
		if statistics := device.Attrs().Statistics; statistics != nil {
			state.received = statistics.RxPackets
		}
		states[name] = state
		addresses, err := netlink.AddrList(device, familyAll)
		if err != nil {
			return nil, nil, fmt.Errorf("list the addresses of %s: %w", name, err)
		}
		for _, address := range addresses {
			if addr, ok := netipx.FromStdIP(address.IP); ok && isSingle(address) {
				present[presence{name, addr}] = true
			}
		}
	}
	return states, present, nil
}

func removeAddress(at presence) error {
	device, err := netlink.LinkByName(at.link)
	if err == nil {
		err = netlink.AddrDel(device, &netlink.Addr{IPNet: netipx.AddrIPNet(at.addr)})
	}
	return err
}
