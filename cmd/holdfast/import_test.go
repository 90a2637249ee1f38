package main

import (
	"regexp"
	"strings"
	"testing"
)

const importedFile = `# BFDProfile fast: spec.echoMode is not carried over
# BGPAdvertisement upstream: its aggregation length is not carried over: each address is announced by itself
# BGPPeer tor: its password is not copied: put it into the Secret holdfast-bgp, under the key tor
# BGPPeer tor: spec.vrf is not carried over
# BGPPeer unnumbered: it is left out, because a peer needs spec.peerAddress and spec.peerASN
# BGPPeer unnumbered: spec.dynamicASN is not carried over
# BGPPeer unnumbered: spec.interface is not carried over
# ConfigMap config: it is not read
# IPAddressPool public: 2001:db8:f00::-2001:db8:f00::3 is not announced: it needs a peer of its own IP family
# L2Advertisement office: of spec.interfaces only eth1 is carried over, because a pool has one
bgp:
  asn: 64512
  peers:
  - address: 198.51.100.1
    asn: 64500
    bfd:
      interval: 150ms
      multiplier: 3
    gracefulRestart: true
    holdTime: 90s
    name: tor
    passwordKey: tor
pools:
- addresses:
  - 192.0.2.0-192.0.2.255
  avoidBuggyIPs: true
  directors:
  - rack=a
  fallBack: true
  interface: eth1
  name: office.lan
  namespaces:
  - shop
  priority: 50
  serviceSelectors:
  - tier in (edge,web)
- addresses:
  - 203.0.113.10-203.0.113.20
  - 2001:db8:f00::-2001:db8:f00::3
  announce: bgp
  autoAssign: false
  communities:
  - 65535:65281
  - large:1:2:3
  localPreference: 200
  name: public
traffic:
  dataPlane: nftables
`

func TestImportCarriesOverOrNamesEverySetting(t *testing.T) {
	output, err := runOn(t, nil, "", "import", "metallb", "-f", "testdata/metallb.yaml")
	file := regexp.MustCompile(`(?m)^warning: .*\n`).ReplaceAllString(output, "")
	if err != nil || file != importedFile || strings.Count(output, "warning: ") != strings.Count(file, "# ") {
		t.Errorf("%v:\n%s", err, output)
	}
}

const onePool = `{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: p}, `

func TestImportAsChartValues(t *testing.T) {
	output, err := runOn(t, nil, onePool+`spec: {addresses: [224.0.0.1/32], "a\nb": 1}}`,
		"import", "metallb", "--values", "-f", "-")
	if err != nil || !strings.Contains(output, "\nprovider: metal\nmetal:\n  config:\n    pools:\n") {
		t.Errorf("%v:\n%s", err, output)
	}
	wantAll(t, output, `# IPAddressPool p: spec.a\nb is not carried over`, "no advertisement applies",
		"# Holdfast refuses the file until this is corrected: holdfast.yaml:3: pools[0].addresses[0]")
}

func TestImportRefusesWhatMetalLBWould(t *testing.T) {
	for input, want := range map[string]string{
		onePool + `spec: {addresses: [192.0.2.1]}}`:                   `IPAddressPool p: "192.0.2.1" is neither`,
		onePool + `spec: {addresses: 192.0.2.0/24}}`:                  "spec.addresses cannot be a value",
		`{apiVersion: metallb.io/v1beta2, kind: BgpPeer}`:             "write the kind as BGPPeer",
		onePool + `Spec: {addresses: [192.0.2.0/24]}}`:                `unknown field "Spec"`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}}`: "there is no IPAddressPool",
	} {
		if _, err := runOn(t, nil, input, "import", "metallb", "-f", "-"); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", input, err, want)
		}
	}
}
