package ipvs

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// connection is an open TCP connection in IPVS's table.
type connection struct {
	client, server, backend netip.AddrPort
	expires                 time.Duration
}

// translated returns the client's address after SNAT, assuming that its source port was kept.
func (c connection) translated() netip.AddrPort {
	return netip.AddrPortFrom(c.server.Addr(), c.client.Port())
}

// takeOver creates conntrack entries for the connections that IPVS has synced from a
// former master. A client's next packet would create one too, but a client that waits
// for an answer sends nothing, and the back end's packets are addressed only to the VIP.
func (d *Director) takeOver(ctx context.Context, vips []netip.Addr) error {
	table, err := d.kernel.connectionTable()
	if err != nil {
		return err
	}
	defer table.Close()
	connections, err := readConnections(ctx, table, vips)
	if err != nil {
		return fmt.Errorf("read IPVS's connections: %w", err)
	}
	return d.kernel.track(ctx, unambiguous(connections))
}

// unambiguous leaves out connections that would look alike to their back end.
// The former master moved one of them to another port, and a wrong guess would
// send one client the other's data.
func unambiguous(connections []connection) []connection {
	clients := map[[2]netip.AddrPort]netip.AddrPort{}
	for _, c := range connections {
		key := [2]netip.AddrPort{c.translated(), c.backend}
		if other, seen := clients[key]; !seen {
			clients[key] = c.client
		} else if other != c.client {
			clients[key] = netip.AddrPort{}
		}
	}
	return slices.DeleteFunc(connections, func(c connection) bool {
		return clients[[2]netip.AddrPort{c.translated(), c.backend}] != c.client
	})
}

// readConnections parses /proc/net/ip_vs_conn, the only list of IPVS's
// connections, and returns those to the given VIPs.
func readConnections(ctx context.Context, table io.Reader, vips []netip.Addr) ([]connection, error) {
	var connections []connection
	lines := bufio.NewScanner(table)
	for ctx.Err() == nil && lines.Scan() {
		// Pro FromIP FPrt ToIP TPrt DestIP DPrt State Expires
		words := strings.Fields(lines.Text())
		if len(words) < 9 || Protocol(words[0]) != TCP ||
			!slices.Contains([]string{"ESTABLISHED", "CLOSE_WAIT", "FIN_WAIT"}, words[7]) {
			continue
		}
		client, clientErr := parseEndpoint(words[1], words[2])
		server, serverErr := parseEndpoint(words[3], words[4])
		backend, backendErr := parseEndpoint(words[5], words[6])
		seconds, secondsErr := strconv.Atoi(words[8])
		if err := errors.Join(clientErr, serverErr, backendErr, secondsErr); err != nil {
			return nil, fmt.Errorf("line %q: %w", lines.Text(), err)
		}
		if slices.Contains(vips, server.Addr()) {
			connections = append(connections, connection{
				client: client, server: server, backend: backend, expires: time.Duration(seconds) * time.Second,
			})
		}
	}
	return connections, errors.Join(lines.Err(), ctx.Err())
}

// parseEndpoint parses a hexadecimal address and port. An IPv6 address also has colons.
func parseEndpoint(address, port string) (netip.AddrPort, error) {
	octets, _ := hex.DecodeString(strings.ReplaceAll(address, ":", ""))
	addr, ok := netip.AddrFromSlice(octets)
	number, err := strconv.ParseUint(port, 16, 16)
	if err != nil || !ok {
		return netip.AddrPort{}, fmt.Errorf("%s %s is no address and port", address, port)
	}
	return netip.AddrPortFrom(addr, uint16(number)), nil
}
