package vrrp

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

const (
	resolved = netlink.NUD_REACHABLE | netlink.NUD_STALE | netlink.NUD_DELAY | netlink.NUD_PROBE
	static   = netlink.NUD_PERMANENT | netlink.NUD_NOARP
)

// neighbours returns the kernel's entry for each address, or an empty one where it has none.
func neighbours(link string, addresses []netip.Addr) ([]netlink.Neigh, error) {
	device, err := netlink.LinkByName(link)
	if err != nil {
		return nil, fmt.Errorf("find interface %s: %w", link, err)
	}
	all, err := netlink.NeighList(device.Attrs().Index, familyAll)
	if err != nil && !dumpInterrupted(err) {
		return nil, fmt.Errorf("list the neighbours on %s: %w", link, err)
	}
	states := map[netip.Addr]int{}
	for _, entry := range all {
		addr, _ := netipx.FromStdIP(entry.IP)
		states[addr] = entry.State
	}
	entries := make([]netlink.Neigh, len(addresses))
	for i, addr := range addresses {
		entries[i] = netlink.Neigh{LinkIndex: device.Attrs().Index, IP: addr.AsSlice(), State: states[addr]}
	}
	return entries, nil
}

// answering returns those of the addresses that another host has answered for.
// It also has the kernel ask for them, by ARP or neighbour discovery, for the next call.
func answering(link string, addresses []netip.Addr) (answered []netip.Addr, err error) {
	entries, err := neighbours(link, addresses)
	for i, entry := range entries {
		if entry.State&(resolved|static) != 0 {
			answered = append(answered, addresses[i])
		}
		if entry.State&static == 0 {
			entry.State, entry.Flags = netlink.NUD_NONE, netlink.NTF_USE
			err = errors.Join(err, netlink.NeighSet(&entry))
		}
	}
	return answered, err
}

// forgetNeighbours drops old answers, and makes the kernel ask at once the next time.
func forgetNeighbours(link string, addresses []netip.Addr) error {
	entries, err := neighbours(link, addresses)
	for _, entry := range entries {
		if entry.State&static != 0 {
			continue
		}
		if deleteErr := netlink.NeighDel(&entry); !errors.Is(deleteErr, fs.ErrNotExist) {
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}
