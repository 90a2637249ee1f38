package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/holdfast-lb/holdfast/internal/metal/bird"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

func TestWhatADirectorAnnouncesToWhom(t *testing.T) {
	cfg, err := config.Parse("file", `traffic: {dataPlane: nftables}
pools:
  - {name: lan, addresses: 192.0.2.10}
  - {name: all, addresses: 203.0.113.0/31, announce: bgp}
  - {name: some, addresses: 198.51.100.1, announce: bgp, peers: b}
bgp:
  asn: 1
  peers:
    - {name: a, address: 10.0.0.1, asn: 2, passwordKey: windows}
    - {name: b, address: 10.0.0.2, asn: 2, passwordKey: missing, directors: rack=here}
    - {name: c, address: 10.0.0.3, asn: 2, directors: rack=there}`)
	dir := t.TempDir()
	err = errors.Join(err, os.WriteFile(filepath.Join(dir, "windows"), []byte("\ufeffa b\r\n"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	// An edit has taken the second address out of its pool.
	in := inputs{placement: placement{cfg: cfg, serviceLink: vrrp.Link{Name: "eth0"}}}
	in.services = stateOf("a", []*v1.Service{
		assigned(t, "lan", "192.0.2.10", "pool=lan", 80, 80), assigned(t, "stray", "203.0.113.9", "pool=all", 80, 80),
		assigned(t, "some", "198.51.100.1", "pool=some", 80, 80),
	}, podsOnNodeA, serviceState{})
	announcing := speakerInput{in.placement, labels.Set{"rack": "here"}, buildDesired(in).announced}

	want, err := announcing.birdConfig(dir)
	var got []string
	for _, peer := range want.Peers {
		for _, export := range peer.Exports {
			got = append(got, fmt.Sprintf("%s %q %t %v", peer.Name, peer.Password, peer.Incomplete, export.Prefixes))
		}
	}
	if !slices.Equal(got, []string{
		`a "a b" false [203.0.113.0/31 203.0.113.9/32]`,
		`b "" true [203.0.113.0/31 203.0.113.9/32]`, `b "" true [198.51.100.1/32]`,
	}) || !strings.Contains(fmt.Sprint(err), "the password of peer b") {
		t.Errorf("got %q: %v", got, err)
	}

	s := &speaker{}
	s.sessions.Store(&[]bird.Session{
		{Peer: "a", Address: vip(1), State: bird.Established}, {Peer: "b", Address: vip(2), State: "Active"},
	})
	if mute := s.yield(clusterView{}, announcing, nil, time.Now()); !slices.Equal(mute, []string{"/some"}) {
		t.Errorf("%q is not announced", mute)
	}
}
