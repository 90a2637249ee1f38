package config

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-lb/holdfast/internal/metal/bird"
)

// The limits of BGP's timers, from RFC 4271, and those of BFD's that BIRD can keep.
const (
	minHoldTime    = 3 * time.Second
	maxHoldTime    = math.MaxUint16 * time.Second
	minBFDInterval = 10 * time.Millisecond

	defaultBFDInterval   = 100 * time.Millisecond
	defaultBFDMultiplier = 3
)

// Speaker is the directors' side of BGP. It is off without Peers.
type Speaker struct {
	// ListenPort is 0 for the default.
	ListenPort uint16
	Peers      []Peer
}

// Peer is a router, and the directors that open a session to it.
type Peer struct {
	// Settings lacks the password, which is the contents of the Secret's key PasswordKey.
	bird.Settings
	PasswordKey string
	Directors   Selectors
}

// Route is how a pool's addresses are announced by BGP.
type Route struct {
	// Peers is empty for all.
	Peers []string
	bird.Attributes
}

func (r *Route) keys() keys {
	return keys{
		"peers":           func(f field) { r.Peers = list(f, field.objectName) },
		"localPreference": func(f field) { r.LocalPreference = new(number[uint32](f, 0)) },
		"communities": func(f field) {
			r.Communities = list(f, func(f field) bird.Community {
				return scalar(f, "a community such as 64512:100, or a large one such as 64512:1:100",
					bird.ParseCommunity)
			})
		},
	}
}

func (s *Speaker) read(f field) {
	var asn uint32
	f.object(keys{
		"asn":        func(f field) { asn = number[uint32](f, 1) },
		"listenPort": func(f field) { s.ListenPort = number[uint16](f, 1) },
		"peers":      func(f field) { s.Peers = list(f, field.peer) },
	}, "asn", "peers")
	for i := range s.Peers {
		s.Peers[i].LocalASN = cmp.Or(s.Peers[i].LocalASN, asn)
	}
}

func (f field) peer() (p Peer) {
	f.object(keys{
		"name":            func(f field) { p.Name = f.objectName() },
		"address":         func(f field) { p.Address = f.address() },
		"port":            func(f field) { p.Port = number[uint16](f, 1) },
		"asn":             func(f field) { p.ASN = number[uint32](f, 1) },
		"localASN":        func(f field) { p.LocalASN = number[uint32](f, 1) },
		"sourceAddress":   func(f field) { p.Source = f.address() },
		"directors":       func(f field) { p.Directors = list(f, field.selector) },
		"multihop":        func(f field) { p.Multihop = f.boolean() },
		"gracefulRestart": func(f field) { p.GracefulRestart = f.boolean() },
		"holdTime":        func(f field) { p.HoldTime = f.seconds(minHoldTime) },
		"keepaliveTime":   func(f field) { p.KeepaliveTime = f.seconds(time.Second) },
		"bfd":             func(f field) { p.BFD = f.bfd() },
		"passwordKey": func(f field) {
			p.PasswordKey = scalar(f, "a key of a Secret", func(text string) (string, bool) {
				return text, len(validation.IsConfigMapKey(text)) == 0
			})
		},
	}, "name", "address", "asn")
	if p.Source.IsValid() && p.Address.IsValid() && p.Source.Is4() != p.Address.Is4() {
		f.failAt(f.path+".sourceAddress", "it is not of the IP family of %s", p.Address)
	}
	if hold := cmp.Or(p.HoldTime, bird.DefaultHoldTime); p.KeepaliveTime > hold/2 {
		f.failAt(f.path+".keepaliveTime", "must be at most half of the hold time, which is %s", hold)
	}
	return p
}

func (f field) seconds(shortest time.Duration) time.Duration {
	return scalar(f, fmt.Sprintf("a whole number of seconds with its unit, from %s to %s", shortest, maxHoldTime),
		func(text string) (time.Duration, bool) {
			value, err := time.ParseDuration(text)
			return value, err == nil && value >= shortest && value <= maxHoldTime && value%time.Second == 0
		})
}

// bfd reads the timers, or a boolean for the default ones.
func (f field) bfd() bird.BFD {
	timers := bird.BFD{Interval: defaultBFDInterval, Multiplier: defaultBFDMultiplier}
	if f.node.Kind == yaml.ScalarNode {
		if !f.boolean() {
			return bird.BFD{}
		}
		return timers
	}
	f.object(keys{
		"multiplier": func(f field) { timers.Multiplier = number[uint8](f, 1) },
		"interval": func(f field) {
			timers.Interval = cmp.Or(f.duration(time.Minute), defaultBFDInterval)
			if timers.Interval < minBFDInterval {
				f.fail("must be at least %s", minBFDInterval)
			}
		},
	})
	return timers
}

func (c *Config) checkBGP(d *document) {
	peers := map[string]Peer{}
	for i, peer := range c.BGP.Peers {
		if _, taken := peers[peer.Name]; taken && peer.Name != "" {
			d.failAt(fmt.Sprintf("bgp.peers[%d].name", i), "another peer is named %s", peer.Name)
		}
		peers[peer.Name] = peer
	}
	for i, pool := range c.Pools {
		path, route := fmt.Sprintf("pools[%d]", i), pool.Route
		hasRoute := len(route.Peers)+len(route.Communities) > 0 || route.LocalPreference != nil
		switch {
		case pool.Announce != BGP && hasRoute:
			d.failAt(path+".announce", "must be bgp in a pool with peers, communities or localPreference")
		case pool.Announce == BGP && len(peers) == 0:
			d.failAt(path+".announce", "needs bgp.peers")
		}
		for j, name := range route.Peers {
			if _, known := peers[name]; !known && name != "" {
				d.failAt(fmt.Sprintf("%s.peers[%d]", path, j), "bgp.peers has none named %s", name)
			}
		}
	}
}

// AnnouncedTo reports whether the pool's addresses of a peer's IP family are sent to that peer.
func (p Pool) AnnouncedTo(peer string) bool {
	return p.Announce == BGP && (len(p.Route.Peers) == 0 || slices.Contains(p.Route.Peers, peer))
}
