package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestFaultsOfSegmentsGroupsAndBGP(t *testing.T) {
	const (
		nftables = "\ntraffic: {dataPlane: nftables}"
		pool     = "pools: {name: p, addresses: 192.0.2.10-192.0.2.20"
		peer     = pool + "}" + nftables + "\nbgp: {asn: 1, peers: {name: tor, address: 192.0.2.1, asn: 2, "
	)
	for text, want := range map[string]string{
		pool + ", interface: eth1}":                            "pools[0].interface: needs traffic.dataPlane: nftables",
		pool + "}\nvrrp: {groupRouterIDs: 201}":                "vrrp.groupRouterIDs: needs traffic.dataPlane",
		pool + "}\nbgp: {asn: 1, peers: {name: a}}":            "bgp: needs traffic.dataPlane",
		pool + "}\nvrrp: {groupRouterIDs: 200-201}" + nftables: "router ID 200 is also used by vrrp.localRouterIDs",
		pool + ", gateway: 192.0.2.1}":                         "interface: is required with gateway",
		pool + ", gateway: [192.0.2.1, 192.0.2.2]}":            "at most one gateway",
		pool + `, interface: "a\"b"}`:                          "is not an interface name",
		pool + ", exclude: 192.0.2.0/24}":                      "leaves the pool no address",
		pool + ", serviceSelectors: {matchLabels: {a: b}}}":    "expected a label selector such as",
		pool + ", priority: -1}":                               "a number from 0 to 4294967295",
		pool + ", announce: bgp}":                              "needs bgp.peers",
		pool + ", communities: 1:2}":                           "announce: must be bgp",
		pool + ", communities: 70000:2}":                       "is not a community",
		pool + ", peers: nobody}":                              "bgp.peers has none named nobody",
		peer + "holdTime: 1s}}":                                "from 3s to",
		peer + "keepaliveTime: 50s}}":                          "at most half of the hold time",
		peer + "passwordKey: ../token}}":                       "is not a key of a Secret",
		peer + `sourceAddress: "2001:db8::1"}}`:                "not of the IP family",
		peer + "bfd: {interval: 1ms}}}":                        "must be at least 10ms",
		"pools: [{name: a, addresses: 10.0.0.1, interface: e, gateway: 10.0.0.9}, " +
			"{name: b, addresses: 10.0.0.2, interface: e}]": "pools[1].interface: an earlier pool on e",
		"pools: [{name: a, addresses: 10.0.0.9}, " +
			"{name: b, addresses: [10.0.0.1-10.0.0.5, 10.0.0.9], exclude: 10.0.0.3}]": "addresses[1]: overlaps",
	} {
		if _, err := Parse("file", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngives %v, want %q", text, err, want)
		}
	}
}

func TestAnotherPoolMayHaveWhatOneExcludes(t *testing.T) {
	cfg := mustParse(t, `pools:
  - {name: wide, addresses: 10.0.0.0/16, exclude: 10.0.1.0/24}
  - {name: narrow, addresses: 10.0.1.0-10.0.1.255}`)
	if got := fmt.Sprint(cfg.Pools[0].Ranges); got != "[10.0.0.1-10.0.0.255 10.0.2.0-10.0.255.254]" {
		t.Errorf("the pool has %s", got)
	}
}
