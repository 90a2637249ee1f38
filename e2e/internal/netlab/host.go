//go:build linux

// Package netlab builds networks out of network namespaces, and reads their
// state from the kernel. The namespaces have no names, so they end with the process.
package netlab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Host is a network namespace: a machine, a pod or a switch.
type Host struct {
	Name string
	// IPv4 and IPv6 are the addresses of its Interface.
	IPv4, IPv6 netip.Addr

	namespace netns.NsHandle
	links     *netlink.Handle
}

func newHost(name string) (*Host, error) {
	h := &Host{Name: name}
	err := onOwnThread(func() (err error) {
		h.namespace, err = netns.New()
		if err != nil {
			return err
		}
		h.links, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make the namespace of %s: %w", name, err)
	}
	return h, errors.Join(
		h.SetLink("lo", true),
		h.Sysctl("ipv6/conf/default/accept_dad", "0"),
		// Loose, as systemd sets it. Otherwise it is inherited from the machine.
		h.Sysctl("ipv4/conf/all/rp_filter", "2"),
	)
}

// onOwnThread calls f, which may change its thread's namespace. The thread is
// kept afterwards, because its end would kill the processes that it started.
func onOwnThread(f func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("open the current namespace: %w", err)
	}
	defer home.Close()
	result := f()
	if err := netns.Set(home); err != nil {
		return fmt.Errorf("return to the first namespace: %w", err)
	}
	runtime.UnlockOSThread()
	return result
}

// Do calls f in the host's namespace. Sockets and processes that f makes stay
// there; goroutines that it starts do not.
func (h *Host) Do(f func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(h.namespace); err != nil {
			return fmt.Errorf("enter %s: %w", h.Name, err)
		}
		return f()
	})
}

// DialContext connects from the host to a literal address.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return h.dial(ctx, &net.Dialer{KeepAlive: -1}, network, address)
}

func (h *Host) dial(ctx context.Context, dialer *net.Dialer, network, address string) (conn net.Conn, err error) {
	// A name would be resolved and dialled by other threads, outside the namespace.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial from %s: %w", h.Name, err)
	}
	err = h.Do(func() error {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port on all of the host's addresses.
func (h *Host) Listen(ctx context.Context, port uint16) (listener net.Listener, err error) {
	err = h.Do(func() error {
		listener, err = (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp", fmt.Sprintf(":%d", port))
		return err
	})
	return listener, err
}

// ListenPacket opens a UDP port on all of the host's addresses.
func (h *Host) ListenPacket(ctx context.Context, port uint16) (conn net.PacketConn, err error) {
	err = h.Do(func() error {
		conn, err = new(net.ListenConfig).ListenPacket(ctx, "udp", fmt.Sprintf(":%d", port))
		return err
	})
	return conn, err
}

// Run runs a program to its end, and returns what it printed.
func (h *Host) Run(ctx context.Context, program string, args ...string) (string, error) {
	var output []byte
	err := h.Do(func() (err error) {
		output, err = exec.CommandContext(ctx, program, args...).CombinedOutput()
		return err
	})
	if err != nil {
		err = fmt.Errorf("%s: %s %s: %w: %s", h.Name, program, strings.Join(args, " "), err, output)
	}
	return string(output), err
}

// Sysctl sets one of the host's settings, named by its path under /proc/sys/net.
func (h *Host) Sysctl(name, value string) error {
	return h.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) })
}

// SetLink takes an interface up or down.
func (h *Host) SetLink(name string, up bool) error {
	set := h.links.LinkSetDown
	if up {
		set = h.links.LinkSetUp
	}
	return h.withLink(name, set)
}

// AddAddress gives an interface an address.
func (h *Host) AddAddress(name string, address netip.Prefix) error {
	return h.withLink(name, func(link netlink.Link) error {
		return h.links.AddrReplace(link, &netlink.Addr{IPNet: ipNet(address)})
	})
}

// Has reports whether the host's Interface has an address.
func (h *Host) Has(address netip.Addr) (found bool, err error) {
	err = h.withLink(Interface, func(link netlink.Link) error {
		addresses, err := h.links.AddrList(link, netlink.FAMILY_ALL)
		for _, have := range addresses {
			found = found || have.IP.Equal(address.AsSlice())
		}
		return err
	})
	return found, err
}

// Route sends a range through a gateway.
func (h *Host) Route(to netip.Prefix, via netip.Addr) error {
	if err := h.links.RouteReplace(&netlink.Route{Dst: ipNet(to), Gw: via.AsSlice()}); err != nil {
		return fmt.Errorf("%s: route %s via %s: %w", h.Name, to, via, err)
	}
	return nil
}

func (h *Host) withLink(name string, f func(netlink.Link) error) error {
	link, err := h.links.LinkByName(name)
	if err == nil {
		err = f(link)
	}
	if err != nil {
		return fmt.Errorf("%s: interface %s: %w", h.Name, name, err)
	}
	return nil
}

func (h *Host) close() error {
	h.links.Close()
	return h.namespace.Close()
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// Alias is a further IPv4 address of a host, from which to make TCP connections.
type Alias struct {
	Host    *Host
	Address netip.Addr
	// Port is 0 for one that the kernel chooses.
	Port uint16
}

// DialContext connects from the alias to a literal address.
func (a Alias) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	from := net.TCPAddrFromAddrPort(netip.AddrPortFrom(a.Address, a.Port))
	return a.Host.dial(ctx, &net.Dialer{KeepAlive: -1, LocalAddr: from}, network, address)
}
