//go:build linux

package netlab

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/cloudflare/ipvs"
)

// Protocol is a transport protocol, as package net names it.
type Protocol string

// The protocols that the lab speaks.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Destination is a real server in the kernel's IPVS table.
type Destination struct {
	Weight, Active, Inactive int
}

// Destinations returns the real servers of a virtual service, or nil if there
// is no such service. It asks netlink, because /proc/net/ip_vs skips entries
// when several network namespaces use IPVS.
func (h *Host) Destinations(protocol Protocol, service netip.AddrPort) (map[netip.AddrPort]Destination, error) {
	var client ipvs.Client
	if err := h.Do(func() (err error) {
		client, err = ipvs.New()
		return err
	}); err != nil {
		return nil, fmt.Errorf("%s: connect to IPVS: %w", h.Name, err)
	}
	if closer, ok := client.(io.Closer); ok {
		defer closer.Close()
	}
	key := ipvs.Service{Address: service.Addr(), Port: service.Port(), Family: ipvs.INET6, Protocol: ipvs.TCP}
	if service.Addr().Is4() {
		key.Family = ipvs.INET
	}
	if protocol == UDP {
		key.Protocol = ipvs.UDP
	}
	// The library reports an empty list as a missing file.
	services, err := client.Services()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: read the IPVS table: %w", h.Name, err)
	}
	if !slices.ContainsFunc(services, func(s ipvs.ServiceExtended) bool {
		return s.Address == key.Address && s.Port == key.Port && s.Protocol == key.Protocol
	}) {
		return nil, nil
	}
	destinations, err := client.Destinations(key)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: read the destinations of %s: %w", h.Name, service, err)
	}
	found := map[netip.AddrPort]Destination{}
	for _, d := range destinations {
		found[netip.AddrPortFrom(d.Address, d.Port)] = Destination{
			Weight: int(d.Weight), Active: int(d.ActiveConnections), Inactive: int(d.InactiveConnections),
		}
	}
	return found, nil
}
