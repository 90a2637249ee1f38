package bird

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func twoPeers() Config {
	export := Export{Prefixes: []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}}
	peer := func(name, address string) Peer {
		return Peer{
			Settings: Settings{Name: name, Address: netip.MustParseAddr(address), ASN: 64500, LocalASN: 64512},
			Password: `a b;}#\`, Exports: []Export{export},
		}
	}
	return Config{
		RouterID: netip.MustParseAddr("192.0.2.1"), Interfaces: []string{"eth0", "bond0.7"},
		Peers: []Peer{peer("tor", "192.0.2.254"), peer(strings.Repeat("long.name-", 25), "2001:db8::254")},
	}
}

func TestOnlyAChangeThatResetsAnEstablishedSessionIsPutOff(t *testing.T) {
	before, _ := twoPeers().plan("", nil)
	want := twoPeers()
	want.KeepSessions = true
	for i := range want.Peers {
		want.Peers[i].HoldTime = 30 * time.Second
		want.Peers[i].Exports[0].Communities = []Community{{1, 2}}
	}
	after, postponed := want.plan(before, map[string]Session{"peer-tor": {State: Established}})
	if !slices.Equal(postponed, []string{"tor"}) || strings.Count(after, "hold time 30;") != 1 ||
		strings.Count(after, "bgp_community.add((1, 2))") != 2 {
		t.Errorf("%v is put off, and the file is:\n%s", postponed, after)
	}
}

func TestAPeerWhosePasswordIsUnknownStaysAsItIs(t *testing.T) {
	before, _ := twoPeers().plan("", nil)
	want := twoPeers()
	want.Peers[0].Password, want.Peers[0].Incomplete = "", true
	if after, _ := want.plan(before, nil); after != before {
		t.Errorf("the file has become:\n%s", after)
	}
	if first, _ := want.plan("", nil); strings.Count(first, "protocol bgp") != 1 {
		t.Errorf("the first file is:\n%s", first)
	}
}

func TestTextThatBIRDWouldTakeForSyntaxIsRefused(t *testing.T) {
	for _, edit := range []func(*Config){
		func(c *Config) { c.Peers[0].Password = `secret"; passive; #` },
		func(c *Config) { c.Peers[0].Password = "secret\ninclude" },
		func(c *Config) { c.Peers[0].Password = strings.Repeat("secret", 14) },
		func(c *Config) { c.Peers[0].Name = "a' {" },
		func(c *Config) { c.Peers[0].Address = netip.MustParseAddr("fe80::1%;") },
		func(c *Config) { c.Interfaces[0] = `eth*` },
	} {
		want, daemon := twoPeers(), Daemon{Dir: t.TempDir()}
		edit(&want)
		if _, err := daemon.Sync(t.Context(), want); err == nil || strings.Contains(err.Error(), "secret") ||
			daemon.Configured() {
			t.Errorf("%+v gives %v", want, err)
		}
	}
}
