//go:build linux

package netlab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// AddHost adds a host that has no interface yet.
func (n *Network) AddHost(name string) (*Host, error) { return n.addHost(name) }

// Port is the switch's end of a cable.
type Port struct {
	fabric *Host
	name   string
}

// Plug gives a host an interface on a further segment, which is a bridge of its own.
func (n *Network) Plug(h *Host, link, segment string, addresses ...string) (Port, error) {
	n.ports++
	port := Port{n.fabric, fmt.Sprint("port", n.ports)}
	err := n.fabric.links.LinkAdd(&netlink.Bridge{
		LinkAttrs: netlink.LinkAttrs{Name: segment, Flags: net.FlagUp}, MulticastSnooping: new(false),
	})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return port, fmt.Errorf("add the segment %s: %w", segment, err)
	}
	err = n.fabric.withLink(segment, func(master netlink.Link) error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MasterIndex = port.name, master.Attrs().Index
		cable := netlink.NewVeth(attrs)
		cable.PeerName, cable.PeerNamespace = link, netlink.NsFd(h.namespace)
		return n.fabric.links.LinkAdd(cable)
	})
	err = errors.Join(err, n.fabric.SetLink(port.name, true), h.SetLink(link, true))
	for _, address := range addresses {
		err = errors.Join(err, h.AddAddress(link, netip.MustParsePrefix(address)))
	}
	return port, err
}

// Detach cuts the host off from the segment. Its carrier stays up, so it cannot tell.
func (p Port) Detach() error { return p.fabric.withLink(p.name, p.fabric.links.LinkSetNoMaster) }

// HasAnywhere reports whether any of the host's interfaces has an address.
func (h *Host) HasAnywhere(address netip.Addr) (bool, error) {
	addresses, err := h.links.AddrList(nil, netlink.FAMILY_ALL)
	return slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.Equal(address.AsSlice()) }), err
}
