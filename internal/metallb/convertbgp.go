package metallb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The defaults of MetalLB's fields.
const (
	defaultPeerPort      = 179
	defaultBFDInterval   = 300
	defaultBFDMultiplier = 3
)

func (c *converter) addBGP() {
	profiles, communities := map[string]*bfd{}, map[string]string{}
	for _, o := range ofKind(c.objects, kindBFD) {
		profiles[o.Name] = c.bfdOf(o)
	}
	for _, o := range ofKind(c.objects, kindCommunity) {
		for _, alias := range specOf[communitySpec](c, o).Communities {
			communities[alias.Name] = alias.Value
		}
	}
	for _, o := range ofKind(c.objects, kindPeer) {
		c.addPeer(o, profiles)
	}
	for _, o := range ofKind(c.objects, kindBGP) {
		c.addRoute(o, communities)
	}
	for _, p := range c.file.Pools {
		for _, addresses := range p.ranges {
			if p.bgp != nil && !c.hasPeerFor(p, addresses.From()) {
				c.note(p.source, "%s is not announced: it needs a peer of its own IP family", addresses)
			}
		}
	}
}

func (c *converter) hasPeerFor(p *pool, addr netip.Addr) bool {
	return slices.ContainsFunc(c.peers(), func(to peer) bool {
		return (len(p.Peers) == 0 || slices.Contains(p.Peers, to.Name)) &&
			strings.Contains(to.Address, ":") == addr.Is6()
	})
}

func (c *converter) peers() []peer { return ptr.Deref(c.file.BGP, speaker{}).Peers }

func (c *converter) bfdOf(o Object) *bfd {
	spec := specOf[bfdSpec](c, o)
	receive := cmp.Or(spec.ReceiveInterval, defaultBFDInterval)
	transmit := cmp.Or(spec.TransmitInterval, defaultBFDInterval)
	if receive != transmit {
		c.note(o, "the longer of its two intervals is used for both")
	}
	return &bfd{fmt.Sprintf("%dms", max(receive, transmit)), cmp.Or(spec.DetectMultiplier, defaultBFDMultiplier)}
}

func seconds(d metav1.Duration) string {
	if d.Duration == 0 {
		return ""
	}
	return fmt.Sprintf("%.0fs", d.Seconds())
}

func (c *converter) addPeer(o Object, profiles map[string]*bfd) {
	spec := specOf[peerSpec](c, o)
	if spec.PeerAddress == "" || spec.PeerASN == 0 {
		c.note(o, "it is left out, because a peer needs spec.peerAddress and spec.peerASN")
		return
	}
	c.file.BGP = cmp.Or(c.file.BGP, &speaker{ASN: spec.MyASN})
	p := peer{
		Name: o.Name, Address: spec.PeerAddress, ASN: spec.PeerASN, SourceAddress: spec.SourceAddress,
		Directors: c.texts(o, spec.NodeSelectors), BFD: profiles[spec.BFDProfile],
		HoldTime: seconds(spec.HoldTime), KeepaliveTime: seconds(spec.KeepaliveTime),
		Multihop: spec.EBGPMultiHop, GracefulRestart: spec.EnableGracefulRestart,
	}
	if spec.PeerPort != defaultPeerPort {
		p.Port = spec.PeerPort
	}
	if local := cmp.Or(spec.LocalASN, spec.MyASN); local != c.file.BGP.ASN {
		p.LocalASN = local
	}
	// An internal peer may be anywhere, but BFD has another port for one that is not a neighbour.
	if spec.MyASN == spec.PeerASN && p.BFD == nil {
		p.Multihop = true
	} else if spec.MyASN == spec.PeerASN && !p.Multihop {
		c.note(o, "it is taken for a neighbour of the directors: if it is not, set multihop")
	}
	if spec.BFDProfile != "" && p.BFD == nil {
		c.note(o, "it has no BFD, because there is no BFDProfile %s", spec.BFDProfile)
	}
	if spec.DualStackAddressFamily {
		c.note(o, "spec.dualStackAddressFamily is not carried over: add a peer of the other IP family")
	}
	if spec.Password != "" || spec.PasswordSecret.Name != "" {
		p.PasswordKey = o.Name
		c.note(o, "its password is not copied: put it into the Secret holdfast-bgp, under the key %s", o.Name)
	}
	c.file.BGP.Peers = append(c.file.BGP.Peers, p)
}

func (c *converter) addRoute(o Object, aliases map[string]string) {
	spec := specOf[bgpSpec](c, o)
	if ptr.Deref(spec.AggregationLength, 32) != 32 || ptr.Deref(spec.AggregationLengthV6, 128) != 128 {
		c.note(o, "its aggregation length is not carried over: each address is announced by itself")
	}
	if len(spec.NodeSelectors) > 0 {
		c.note(o, "spec.nodeSelectors is not carried over: choose the directors among the nodes %q",
			c.texts(o, spec.NodeSelectors))
	}
	var peers, communities []string
	for _, name := range spec.Peers {
		if slices.ContainsFunc(c.peers(), func(p peer) bool { return p.Name == name }) {
			peers = append(peers, name)
		} else {
			c.note(o, "there is no peer %s", name)
		}
	}
	for _, name := range spec.Communities {
		communities = append(communities, cmp.Or(aliases[name], name))
	}
	if len(c.peers()) == 0 || len(spec.Peers) > 0 && len(peers) == 0 {
		c.note(o, "it is left out, because it has no peer")
		return
	}
	for _, p := range c.poolsOf(o, spec.advertisementSpec) {
		switch {
		case p.bgp == nil:
			p.bgp, p.Announce, p.Peers, p.Communities, p.LocalPreference = &o, "bgp", peers, communities, spec.LocalPref
		case !slices.Equal(p.Communities, communities) || p.LocalPreference != spec.LocalPref:
			c.note(o, "it is left out for pool %s, which has the attributes of %s", p.Name, p.bgp)
		case len(p.Peers) == 0 || len(peers) == 0:
			p.Peers = nil
		default:
			p.Peers = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Peers, peers))))
		}
	}
}
