//go:build linux

package netlab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// Interface is the name of every machine's and pod's own interface.
	Interface = "eth0"

	bridge  = "bridge"
	tunnel  = "overlay"
	gateway = 254
	// podMTU leaves room for VXLAN's headers.
	podMTU = 1450
)

// LAN returns the IPv4 address with a given number on the machines' segment.
func LAN(number int) netip.Addr { return address("192.0.2.%d", number) }

// LAN6 is LAN for IPv6.
func LAN6(number int) netip.Addr { return address("2001:db8::%d", number) }

func address(format string, numbers ...any) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf(format, numbers...))
}

// Network is machines on one switch, and the pods behind them. It is not safe
// for concurrent use, but its hosts are.
type Network struct {
	fabric   *Host
	machines []*Machine
	hosts    []*Host
	ports    int
}

// Machine is a host that is plugged into the switch.
type Machine struct {
	*Host

	number  int
	network *Network
	pods    int
}

// New returns a network with nothing but its switch. Close it when done.
func New() (*Network, error) {
	n := &Network{}
	var err error
	n.fabric, err = n.addHost("switch")
	if err != nil {
		return nil, err
	}
	// With no querier, snooping would drop the groups of VRRP and of connection sync.
	link := &netlink.Bridge{
		LinkAttrs: netlink.LinkAttrs{Name: bridge, Flags: net.FlagUp}, MulticastSnooping: new(false),
	}
	if err := n.fabric.links.LinkAdd(link); err != nil {
		return nil, errors.Join(fmt.Errorf("add the bridge: %w", err), n.Close())
	}
	return n, nil
}

func (n *Network) addHost(name string) (*Host, error) {
	host, err := newHost(name)
	if host != nil {
		n.hosts = append(n.hosts, host)
	}
	return host, err
}

// Switch returns the host that has the bridge.
func (n *Network) Switch() *Host { return n.fabric }

// Close lets go of every namespace.
func (n *Network) Close() error {
	var errs []error
	for _, host := range n.hosts {
		errs = append(errs, host.close())
	}
	return errors.Join(errs...)
}

// AddMachine adds a machine whose addresses end in number.
func (n *Network) AddMachine(name string, number int) (*Machine, error) {
	host, err := n.addHost(name)
	if err != nil {
		return nil, err
	}
	host.IPv4, host.IPv6 = LAN(number), LAN6(number)
	m := &Machine{Host: host, number: number, network: n}
	n.machines = append(n.machines, m)
	if err := cable(n.fabric, name, host, 1500); err != nil {
		return nil, err
	}
	return m, errors.Join(m.Attach(), host.configure(24, 64, LAN(gateway), LAN6(gateway)))
}

// AddRouter adds the machine that the others have as their gateway.
func (n *Network) AddRouter() (*Machine, error) {
	host, err := n.addHost("router")
	if err != nil {
		return nil, err
	}
	host.IPv4, host.IPv6 = LAN(gateway), LAN6(gateway)
	m := &Machine{Host: host, number: gateway, network: n}
	return m, errors.Join(cable(n.fabric, m.Name, host, 1500), m.Attach(),
		host.AddAddress(Interface, netip.PrefixFrom(host.IPv4, 24)),
		host.AddAddress(Interface, netip.PrefixFrom(host.IPv6, 64)))
}

// cable joins the Interface of a host to a new port of another.
func cable(upstream *Host, port string, host *Host, mtu int) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = port, mtu
	link := netlink.NewVeth(attrs)
	link.PeerName, link.PeerNamespace = Interface, netlink.NsFd(host.namespace)
	if err := upstream.links.LinkAdd(link); err != nil {
		return fmt.Errorf("join %s to %s: %w", host.Name, upstream.Name, err)
	}
	return errors.Join(upstream.SetLink(port, true), host.SetLink(Interface, true))
}

func (h *Host) configure(bits4, bits6 int, gateway4, gateway6 netip.Addr) error {
	return errors.Join(
		h.AddAddress(Interface, netip.PrefixFrom(h.IPv4, bits4)),
		h.AddAddress(Interface, netip.PrefixFrom(h.IPv6, bits6)),
		h.Route(netip.PrefixFrom(netip.IPv4Unspecified(), 0), gateway4),
		h.Route(netip.PrefixFrom(netip.IPv6Unspecified(), 0), gateway6),
	)
}

// Detach cuts the machine off at the switch. Its carrier stays up, so it cannot tell.
func (m *Machine) Detach() error {
	fabric := m.network.fabric
	return fabric.withLink(m.Name, fabric.links.LinkSetNoMaster)
}

// Unplug takes the machine's carrier away.
func (m *Machine) Unplug() error { return m.network.fabric.SetLink(m.Name, false) }

// Attach undoes Detach and Unplug.
func (m *Machine) Attach() error {
	fabric := m.network.fabric
	return errors.Join(fabric.SetLink(m.Name, true), fabric.withLink(bridge, func(master netlink.Link) error {
		return fabric.withLink(m.Name, func(port netlink.Link) error {
			return fabric.links.LinkSetMaster(port, master)
		})
	}))
}

// RoutePods lets machines reach each other's pods: over the LAN, except that
// the pods of overlaid are behind VXLAN.
func RoutePods(overlaid *Machine, others ...*Machine) error {
	var errs []error
	all := append([]*Machine{overlaid}, others...)
	for _, m := range all {
		errs = append(errs, m.Sysctl("ipv4/ip_forward", "1"), m.Sysctl("ipv6/conf/all/forwarding", "1"),
			m.addTunnel(all))
		for _, peer := range all {
			if peer == m {
				continue
			}
			via := peer.IPv4
			if m == overlaid || peer == overlaid {
				via = peer.TunnelAddress()
			}
			errs = append(errs,
				m.Route(netip.PrefixFrom(address("10.244.%d.0", peer.number), 24), via),
				m.Route(netip.PrefixFrom(address("fd00:244:%d::", peer.number), 48), peer.IPv6))
		}
	}
	return errors.Join(errs...)
}

// TunnelAddress returns the machine's address inside the overlay.
func (m *Machine) TunnelAddress() netip.Addr { return address("172.16.0.%d", m.number) }

func (m *Machine) addTunnel(peers []*Machine) error {
	link := &netlink.Vxlan{
		LinkAttrs: netlink.LinkAttrs{Name: tunnel, Flags: net.FlagUp, MTU: podMTU},
		VxlanId:   1, Port: 4789, SrcAddr: m.IPv4.AsSlice(), Learning: true,
	}
	if err := m.links.LinkAdd(link); err != nil {
		return fmt.Errorf("%s: add the tunnel: %w", m.Name, err)
	}
	errs := []error{m.AddAddress(tunnel, netip.PrefixFrom(m.TunnelAddress(), 24))}
	for _, peer := range peers {
		if peer != m {
			// The all-zero address floods to each peer what has not been learnt.
			errs = append(errs, m.links.NeighAppend(&netlink.Neigh{
				LinkIndex: link.Index, Family: unix.AF_BRIDGE, State: netlink.NUD_PERMANENT, Flags: netlink.NTF_SELF,
				IP: peer.IPv4.AsSlice(), HardwareAddr: make(net.HardwareAddr, 6),
			}))
		}
	}
	return errors.Join(errs...)
}

// AddPod adds a host that is routed through the machine. A machine has room for 63.
func (m *Machine) AddPod() (*Host, error) {
	m.pods++
	pod, err := m.network.addHost(fmt.Sprintf("%s-pod%d", m.Name, m.pods))
	if err != nil {
		return nil, err
	}
	port := fmt.Sprintf("pod%d", m.pods)
	gateway4, gateway6 := address("10.244.%d.%d", m.number, 4*m.pods+1), address("fd00:244:%d:%d::1", m.number, m.pods)
	pod.IPv4, pod.IPv6 = gateway4.Next(), gateway6.Next()
	return pod, errors.Join(
		cable(m.Host, port, pod, podMTU),
		m.AddAddress(port, netip.PrefixFrom(gateway4, 30)),
		m.AddAddress(port, netip.PrefixFrom(gateway6, 64)),
		pod.configure(30, 64, gateway4, gateway6),
	)
}
