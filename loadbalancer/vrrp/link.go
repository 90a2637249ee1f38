package vrrp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"syscall"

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
	// own is the interface's addresses that are no VIPs. The first sets the priority.
	own []netip.Addr
}

const lowestPriority = 150

// priority differs between neighbouring hosts, so that their timers do too and
// only one takes over. All are high, which keeps those timers short.
func (l Link) priority() int {
	if len(l.own) == 0 {
		return lowestPriority
	}
	return lowestPriority + int(l.own[0].As16()[15])*37%100
}

// Find completes a link from the host, which may be holding some of vips. An
// empty name is the default route's interface. The peers may include this host,
// so that all can share one list.
func (l Link) Find(vips []netip.Addr) (Link, error) {
	if l.Name == "" {
		var err error
		l.Name, err = defaultInterface()
		if err != nil {
			return Link{}, err
		}
	}
	device, err := netlink.LinkByName(l.Name)
	if err != nil {
		return Link{}, fmt.Errorf("find interface %s: %w", l.Name, err)
	}
	addresses, err := listAddresses(device)
	if err != nil {
		return Link{}, err
	}
	return l.withAddresses(addresses, vips)
}

// listAddresses asks again if the addresses changed while the kernel listed them.
func listAddresses(device netlink.Link) (addresses []netlink.Addr, err error) {
	const attempts = 5
	for range attempts {
		addresses, err = netlink.AddrList(device, familyAll)
		if !dumpInterrupted(err) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list the addresses of %s: %w", device.Attrs().Name, err)
	}
	return addresses, nil
}

// withAddresses completes the link from the interface's addresses. It must give the same
// result on a master as on a backup, or a restart of the agent would change the priority.
func (l Link) withAddresses(addresses []netlink.Addr, vips []netip.Addr) (Link, error) {
	var senders, singles, others []netip.Addr
	for _, address := range addresses {
		addr, _ := netipx.FromStdIP(address.IP)
		if slices.Contains(l.Peers, addr) {
			l.Peers = slices.DeleteFunc(slices.Clone(l.Peers), func(peer netip.Addr) bool { return peer == addr })
			l.Source = cmp.Or(l.Source, addr)
		}
		switch single := isSingle(address); {
		case slices.Contains(vips, addr), single && (addr.IsLinkLocalUnicast() || address.Flags&flagDeprecated != 0):
			// keepalived added it: VIPs are marked deprecated.
		case single && addr.Is4():
			singles = append(singles, addr)
		case addr.Is6() == l.IPv6 && (addr.Is4() || addr.IsLinkLocalUnicast()):
			// Other IPv6 addresses may be temporary.
			senders = append(senders, addr)
		default:
			others = append(others, addr)
		}
	}
	// A /32 may be a VIP that another program left behind, so it is the last resort.
	if len(senders) == 0 && !l.IPv6 {
		senders = singles[:min(len(singles), 1)]
	}
	switch {
	case len(senders) > 0:
		l.own = slices.Concat(senders, others)
		return l, nil
	case l.IPv6:
		return Link{}, fmt.Errorf("interface %s has no link-local IPv6 address to send adverts from", l.Name)
	default:
		return Link{}, fmt.Errorf(
			"interface %s has no IPv4 address to send adverts from: if no director has, set ipFamily: IPv6", l.Name)
	}
}

func isSingle(address netlink.Addr) bool {
	ones, bits := address.Mask.Size()
	return ones == bits
}

// Owns reports whether an address is the interface's own, and so cannot be a VIP.
func (l Link) Owns(addr netip.Addr) bool { return slices.Contains(l.own, addr) || addr == l.Source }

// Address returns the interface's own address of a family, or the zero value. It prefers one that is not link-local.
func (l Link) Address(ipv6 bool) (found netip.Addr) {
	for _, addr := range l.own {
		if addr.Is6() == ipv6 && (!found.IsValid() || found.IsLinkLocalUnicast()) {
			found = addr
		}
	}
	return found
}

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

// linkAddress is an address on an interface.
type linkAddress struct {
	link string
	addr netip.Addr
}

// linkState is what an interface shows now.
type linkState struct {
	up       bool
	received uint64
}

// readLinks reads the state of the named interfaces, and those of their
// addresses that keepalived could have added.
func (o *observed) readLinks(names []string, m *memo) error {
	o.links = map[string]linkState{}
	devices := map[string]netlink.Link{}
	for _, name := range names {
		device, err := netlink.LinkByName(name)
		if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
			continue
		} else if err != nil {
			return fmt.Errorf("read interface %s: %w", name, err)
		}
		state := linkState{up: device.Attrs().Flags&net.FlagRunning != 0}
		if statistics := device.Attrs().Statistics; statistics != nil {
			state.received = statistics.RxPackets
		}
		o.links[name], devices[name] = state, device
	}
	if m.hasAddresses(o.links) {
		o.present, o.preferred = m.last.present, m.last.preferred
		return nil
	}
	o.present, o.preferred = map[linkAddress]bool{}, map[linkAddress]bool{}
	for name, device := range devices {
		addresses, err := listAddresses(device)
		if err != nil {
			return err
		}
		for _, address := range addresses {
			if addr, ok := netipx.FromStdIP(address.IP); ok && isSingle(address) {
				o.present[linkAddress{name, addr}] = true
				o.preferred[linkAddress{name, addr}] = address.Flags&flagDeprecated == 0
			}
		}
	}
	return nil
}

// removeAddress also succeeds if keepalived was quicker.
func removeAddress(at linkAddress) error {
	device, err := netlink.LinkByName(at.link)
	if err == nil {
		err = netlink.AddrDel(device, &netlink.Addr{IPNet: netipx.AddrIPNet(at.addr)})
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return nil
	}
	return err
}

// deprecateAddress marks an address as deprecated. If keepalived has just removed the address, this
// adds it back, since the kernel has no update-only call. The next sync then removes it as a leftover.
func deprecateAddress(at linkAddress) error {
	const forever = math.MaxUint32
	device, err := netlink.LinkByName(at.link)
	if err == nil {
		err = netlink.AddrReplace(device, &netlink.Addr{
			IPNet: netipx.AddrIPNet(at.addr), PreferedLft: 0, ValidLft: forever,
		})
	}
	return err
}
