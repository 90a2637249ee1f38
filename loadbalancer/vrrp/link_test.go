package vrrp

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

// addressesOf reads prefixes. A tilde marks one as deprecated.
func addressesOf(list string) []netlink.Addr {
	var addresses []netlink.Addr
	for text := range strings.FieldsSeq(list) {
		text, deprecated := strings.CutPrefix(text, "~")
		address := netlink.Addr{IPNet: netipx.PrefixIPNet(netip.MustParsePrefix(text))}
		if deprecated {
			address.Flags = flagDeprecated
		}
		addresses = append(addresses, address)
	}
	return addresses
}

func TestALinkIsTheSameOnAMasterAsOnABackup(t *testing.T) {
	const held = "192.0.2.10/32 169.254.77.100/32 ~2001:db8::10/128 fe80::4d:64/128 "
	for _, c := range []struct {
		ipv6            bool
		addresses, want string
	}{
		{false, "192.0.2.1/24 192.0.2.2/24 2001:db8::1/64", "[192.0.2.1 192.0.2.2 2001:db8::1]"},
		{false, "192.0.2.99/32 192.0.2.1/24", "[192.0.2.1]"},
		{false, "192.0.2.1/32 fe80::1/64", "[192.0.2.1 fe80::1]"},
		{false, "2001:db8::1/64 fe80::1/64", "set ipFamily: IPv6"},
		{true, "192.0.2.1/24 2001:db8::1/128 fe80::1/64", "[fe80::1 192.0.2.1 2001:db8::1]"},
		{true, "192.0.2.1/24", "no link-local IPv6 address"},
	} {
		for _, addresses := range []string{c.addresses, held + c.addresses} {
			link, err := Link{Name: "eth0", IPv6: c.ipv6}.withAddresses(addressesOf(addresses), []netip.Addr{vip(10)})
			if got := fmt.Sprint(link.own, err); !strings.Contains(got, c.want) {
				t.Errorf("%s gives %s, want %s", addresses, got, c.want)
			}
		}
	}
}

func TestAHostLeavesItselfOutOfThePeers(t *testing.T) {
	peers := []netip.Addr{vip(1), vip(2)}
	link, err := Link{Peers: peers}.withAddresses(addressesOf("192.0.2.1/24"), nil)
	got := fmt.Sprint(link.Source, link.Peers, peers)
	if err != nil || got != "192.0.2.1 [192.0.2.2] [192.0.2.1 192.0.2.2]" {
		t.Errorf("got %s: %v", got, err)
	}
}
