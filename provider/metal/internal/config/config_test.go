package config

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func sample(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/holdfast.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func open(t *testing.T, text string) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "holdfast.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Open(path)
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	file, err := open(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return file.Current()
}

func TestValuesAndDefaults(t *testing.T) {
	c := mustParse(t, sample(t))
	var ranges []string
	for _, pool := range c.Pools {
		for _, addresses := range pool.Ranges {
			ranges = append(ranges, addresses.String())
		}
	}
	plane := c.ControlPlane
	for _, check := range [][2]any{
		{strings.Join(ranges, " "), "192.0.2.10-192.0.2.20 2001:db8::1-2001:db8::ff 198.51.100.1-198.51.100.254 " +
			"203.0.113.8-203.0.113.11 203.0.113.99-203.0.113.99"},
		{c.VRRP.RouterID, uint8(100)}, {c.VRRP.AdvertInterval, 200 * time.Millisecond},
		{c.Traffic.UDPDrainTimeout, 10 * time.Second},
		{c.Pools[0].AutoAssign, true}, {c.Pools[1].AutoAssign, false}, {c.Traffic.TCPDrainTimeout, 5 * time.Minute},
		{plane.Instances[0].RouterID, uint8(51)}, {plane.Instances[1].RouterID, uint8(52)},
		{plane.Instances[0].VirtualIPs[0], netip.MustParseAddr("192.0.2.5")},
		{
			plane.VirtualServers[0],
			VirtualServer{
				Address:       netip.MustParseAddrPort("192.0.2.5:6443"),
				Scheduler:     "rr",
				CheckInterval: 500 * time.Millisecond,
			},
		},
		{
			plane.Backends,
			[]netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443"), netip.MustParseAddrPort("192.0.2.2:7443")},
		},
	} {
		if !reflect.DeepEqual(check[0], check[1]) {
			t.Errorf("got %v, want %v", check[0], check[1])
		}
	}
}

func TestTheFileDecidesTheFamilyOfTheAdverts(t *testing.T) {
	const pools = "pools: {name: p, addresses: 'fd00::/120'}\n"
	for text, want := range map[string]string{
		pools:                            "IPv4",
		pools + "vrrp: {ipFamily: ipv6}": "IPv6",
		pools + "vrrp: {unicastPeers: 'fd01::1'}": "IPv6",
		pools +
			"vrrp: {unicastPeers: 'fd01::1', ipFamily: IPv4}": "vrrp.ipFamily: the unicast peers are IPv6",
		"controlPlane: {vrrpInstances: {virtualIPs: ['fd00::1']}}":                 "IPv6",
		"controlPlane: {vrrpInstances: {virtualIPs: ['fd00::1', 192.0.2.1]}}":      "IPv4",
		"controlPlane: {vrrpInstances: {virtualIPs: ['fd00::1'], ipFamily: IPv4}}": "IPv4",
	} {
		var got string
		switch c, err := Parse("file", text); {
		case err != nil:
			got = strings.TrimPrefix(err.Error(), "file:2: ")
		case len(c.Pools) > 0:
			got = string(c.VRRP.IPFamily)
		default:
			got = string(c.ControlPlane.Instances[0].IPFamily)
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestAsPeopleSaveIt(t *testing.T) {
	clean := sample(t)
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"comments":         "# ours\n" + strings.ReplaceAll(clean, "\n", " # why\n"),
		"document markers": "---\n" + clean + "\n---\n",
		"spaces in ranges": strings.Replace(clean, "10-192", "10 - 192", 1),
		"quoted values":    strings.NewReplacer("false", `"False"`, "5m", `"300s"`).Replace(clean),
	} {
		if !reflect.DeepEqual(mustParse(t, text), mustParse(t, clean)) {
			t.Errorf("%s makes a difference", name)
		}
	}
}

func TestEveryFaultIsReportedWithItsField(t *testing.T) {
	_, err := open(t, `pools:
  - name: a
    addresses: [192.0.2.0/24, 192.0.2.9, 192.0.2.20-192.0.2.10, 10.0.0.1/8, "fd00::1%x\n}"]
  - {name: a, adresses: []}
vrrp: {interface: "eth0\nnotify x", advertInterval: 1, routerID: 150}
traffic: {snat: none, snat: vip, Scheduler: rr}
controlPlane:
  vrrpInstances:
    - {virtualIPs: [192.0.2.5], authPass: secret, unicastPeers: [192.0.2.1, "fd00::1"]}
    - {virtualIPs: [10.1.0.1], routerID: 51, advertInterval: 15ms, virtualRouterID: 3}
  virtualServers:
    - {address: 10.1.0.2, forwarding: DR, checkInterval: -1s, port: 0}
    - {address: 10.1.0.1, lbKind: TUN}
`)
	for _, want := range []string{
		"holdfast.yaml:3: pools[0].addresses[1]: overlaps", "pools[0].addresses[2]:", "pools[0].addresses[3]:",
		"pools[0].addresses[4]:",
		":4: pools[1].name: another pool", "pools[1].adresses: unknown key", "pools[1].addresses: is required",
		":5: vrrp.interface:", "vrrp.advertInterval: \"1\" is not a duration with its unit",
		"vrrp.routerID: router ID 150 is also used by vrrp.localRouterIDs",
		"traffic.snat: \"none\" is not one of [vip node]", "traffic.snat: the key is given twice",
		"traffic.Scheduler: unknown key: write scheduler",
		"vrrpInstances[0].authPass: VRRPv3 has no password", "vrrpInstances[0].unicastPeers: the source and all peers",
		"virtualIPs[0]: 192.0.2.5 is inside pool a",
		"vrrpInstances[1].routerID: router ID 51 is also used", "steps of 10ms",
		"virtualRouterID: unknown key: write routerID",
		"virtualServers[0].address: 10.1.0.2 is not among", "loop between directors",
		"virtualServers[0].checkInterval:", "virtualServers[0].port:",
		"virtualServers[1].lbKind: unknown key: write forwarding", "controlPlane.backends: needs an API server",
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("no %q in:\n%v", want, err)
		}
	}
	for text, want := range map[string]string{
		"":                           "there is nothing to do",
		"services: {classes: [a b]}": "services.classes[0]: \"a b\" is not a class",
		"services: {classes: [], withoutClass: false}": "nothing is served",
		"pools: [":                  "line 1",
		"hello":                     "expected keys and values",
		sample(t) + "---\nvrrp: {}": "second document",
		strings.Repeat("#", 1<<20):  "larger than 256 KiB",
	} {
		if _, err := open(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q gives %v, want %q", text, err, want)
		}
	}
}

func TestABadVersionNeverReplacesAGoodOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, err := open(t, sample(t))
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		changes := make(chan struct{}, 10)
		go file.Watch(ctx, func() { changes <- struct{}{} })
		for _, step := range []struct {
			text           string
			pools, changes int
			faulty         bool
		}{{"pools: 7", 2, 0, true}, {"", 2, 0, true}, {"pools: {name: one, addresses: 192.0.2.1}", 1, 1, false}} {
			if err := os.WriteFile(file.path, []byte(step.text), 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(5 * pollInterval)
			if len(file.Current().Pools) != step.pools || len(changes) != step.changes ||
				(file.Fault() != nil) != step.faulty {
				t.Errorf("after %q: %d pools, %d changes, %v",
					step.text, len(file.Current().Pools), len(changes), file.Fault())
			}
		}
	})
}

func TestASchedulerThatThePlaneLacksIsRefusedByName(t *testing.T) {
	const text = `traffic: {dataPlane: %s, scheduler: lc}
controlPlane:
  vrrpInstances: {virtualIPs: 192.0.2.5}
  virtualServers: {address: 192.0.2.5, scheduler: nq}
  backends: 192.0.2.1`
	mustParse(t, fmt.Sprintf(text, "ipvs"))
	const want = "file:1: traffic.scheduler: the data plane nftables has no scheduler lc: " +
		"write one of [mh rr wrr sh]\n" +
		"file:4: controlPlane.virtualServers[0].scheduler: the data plane nftables has no scheduler nq"
	if _, err := Parse("file", fmt.Sprintf(text, "NFTables")); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}
