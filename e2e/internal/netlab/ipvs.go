//go:build linux

package netlab

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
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
// is no such service. It reads /proc, and so shares no code with the agent.
func (h *Host) Destinations(protocol Protocol, service netip.AddrPort) (map[netip.AddrPort]Destination, error) {
	var table []byte
	if err := h.Do(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/ip_vs")
		return err
	}); err != nil {
		return nil, fmt.Errorf("%s: read the IPVS table: %w", h.Name, err)
	}
	var found map[netip.AddrPort]Destination
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		switch {
		case len(fields) < 2:
		case found == nil:
			if address, err := parseHexAddress(fields[1]); err == nil && address == service && strings.EqualFold(fields[0], string(protocol)) {
				found = map[netip.AddrPort]Destination{}
			}
		case fields[0] != "->":
			return found, nil
		default:
			var d Destination
			var target, method string
			if _, err := fmt.Sscanf(line, " -> %s %s %d %d %d", &target, &method, &d.Weight, &d.Active, &d.Inactive); err != nil {
				return nil, fmt.Errorf("parse %q: %w", line, err)
			}
			address, err := parseHexAddress(target)
			if err != nil {
				return nil, fmt.Errorf("parse %q: %w", line, err)
			}
			found[address] = d
		}
	}
	return found, nil
}

// parseHexAddress reads C0000201:0050 and [2001:0db8::0001]:0050.
func parseHexAddress(text string) (netip.AddrPort, error) {
	colon := strings.LastIndexByte(text, ':')
	port, err := strconv.ParseUint(text[colon+1:], 16, 16)
	if err != nil {
		return netip.AddrPort{}, err
	}
	raw, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(text[:max(colon, 0)], "[]"), ":", ""))
	address, ok := netip.AddrFromSlice(raw)
	if err != nil || !ok {
		return netip.AddrPort{}, fmt.Errorf("%q is not an address", text)
	}
	return netip.AddrPortFrom(address, uint16(port)), nil
}
