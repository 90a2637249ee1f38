//go:build linux

package netlab

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// Tracked is a conntrack entry.
type Tracked struct {
	// State is empty for UDP.
	State           string
	Client, Backend netip.AddrPort
	Timeout         time.Duration
}

var (
	trackedLine = regexp.MustCompile(
		`(?m)^\w+ +\d+ (\d+) (?:([A-Z_]+) )?src=(\S+) dst=\S+ sport=(\d+) dport=\d+ .*?src=(\S+) dst=\S+ sport=(\d+) `)
	// A rule names a back end in a map of DNAT, or in the name of a chain that it goes to.
	backendInRule = regexp.MustCompile(`\d+ : ([0-9a-f.:]+) \. (\d+)|goto to/\w+/[^/]+/\d+/([^/]+)/(\d+)`)
)

func parseEndpoint(address, port string) netip.AddrPort {
	// The regular expressions match nothing else.
	endpoint, _ := netip.ParseAddrPort("[" + address + "]:" + port)
	if !endpoint.IsValid() {
		endpoint, _ = netip.ParseAddrPort(address + ":" + port)
	}
	return endpoint
}

// Tracked returns the host's conntrack entries for connections to an address.
func (h *Host) Tracked(ctx context.Context, protocol Protocol, service netip.AddrPort) ([]Tracked, error) {
	var output []byte
	// Not Run, whose output would have the summary on standard error in the middle of some entry.
	err := h.Do(func() (err error) {
		output, err = exec.CommandContext(ctx, "conntrack", "--dump", "--proto", string(protocol),
			"--orig-dst", service.Addr().String(), "--orig-port-dst", fmt.Sprint(service.Port())).Output()
		return err
	})
	var entries []Tracked
	for _, match := range trackedLine.FindAllStringSubmatch(string(output), -1) {
		timeout, _ := time.ParseDuration(match[1] + "s")
		entries = append(entries, Tracked{
			Timeout: timeout, State: match[2],
			Client: parseEndpoint(match[3], match[4]), Backend: parseEndpoint(match[5], match[6]),
		})
	}
	return entries, err
}

// Family returns the family of the nftables table that serves an address.
func Family(addr netip.Addr) string {
	if addr.Is4() {
		return "ip"
	}
	return "ip6"
}

// Chain returns the name of the chain that picks a pod for an address.
func Chain(protocol Protocol, service netip.AddrPort) string {
	return fmt.Sprintf("%s/%s/%d", protocol, strings.ReplaceAll(service.Addr().String(), ":", "_"), service.Port())
}

// Picked returns the back ends that a chain picks from, or nil if there is no such chain. A node has port 0.
func (h *Host) Picked(ctx context.Context, family, table, chain string) (map[netip.AddrPort]bool, error) {
	rules, err := h.Run(ctx, "nft", "list", "chain", family, table, chain)
	if err != nil {
		if strings.Contains(rules, "No such file or directory") {
			return nil, nil
		}
		return nil, err
	}
	picked := map[netip.AddrPort]bool{}
	for _, match := range backendInRule.FindAllStringSubmatch(rules, -1) {
		picked[parseEndpoint(match[1]+strings.ReplaceAll(match[3], "_", ":"), match[2]+match[4])] = true
	}
	return picked, nil
}

// NATDestinations is Destinations for the data plane nftables. A back end has weight 1 if the rules
// of a table pick it, and weight 0 if it only has conntrack entries that are not closed.
func (h *Host) NATDestinations(
	ctx context.Context, table string, protocol Protocol, service netip.AddrPort,
) (map[netip.AddrPort]Destination, error) {
	picked, err := h.Picked(ctx, Family(service.Addr()), table, Chain(protocol, service))
	if picked == nil {
		return nil, err
	}
	found := map[netip.AddrPort]Destination{}
	for backend := range picked {
		found[backend] = Destination{Weight: 1}
	}
	entries, err := h.Tracked(ctx, protocol, service)
	for _, entry := range entries {
		destination := found[entry.Backend]
		switch {
		case entry.Backend == service, entry.State == "CLOSE":
			continue
		case entry.State == "ESTABLISHED":
			destination.Active++
		default:
			destination.Inactive++
		}
		found[entry.Backend] = destination
	}
	return found, err
}
