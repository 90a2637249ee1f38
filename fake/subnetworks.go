package fake

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/api/compute/v1"
)

type scopedSubnetworks struct {
	Subnetworks []*compute.Subnetwork `json:"subnetworks"`
	Warning     *scopeWarning         `json:"warning"`
}

func (c *Cloud) serveSubnetworks() *kind[compute.Subnetwork] {
	k := &kind[compute.Subnetwork]{
		cloud: c, scopeKind: regional, collection: subnetworks, noun: "subnetwork",
		table: func(w *world) *table[compute.Subnetwork] { return &w.subnetworks },
		header: func(s *compute.Subnetwork) header {
			return header{&s.Id, &s.Kind, &s.Name, &s.Description, &s.SelfLink, &s.CreationTimestamp, &s.Region}
		},
	}
	k.serveReads()
	serveAggregatedList(k, func(found []*compute.Subnetwork, warning *scopeWarning) scopedSubnetworks {
		return scopedSubnetworks{found, warning}
	})
	return k
}

// AddSubnetwork adds an IPv4-only subnetwork to the network "default". Its internal
// IPv4 balancers get sockets only if the range is in 127.0.0.0/8.
func (c *Cloud) AddSubnetwork(name string, ipv4 netip.Prefix) error {
	if !validName.MatchString(name) || !ipv4.IsValid() || !ipv4.Addr().Is4() {
		return fmt.Errorf("subnetwork %q with range %s: want a resource name and an IPv4 range", name, ipv4)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if at := c.subnetworkRef(name); c.live.subnetworks.get(at) != nil {
		return errAlreadyExists(at)
	}
	overlaps := func(s *compute.Subnetwork) bool {
		return refOf(s.Network) == c.networkRef() && rangeOf(s).Overlaps(ipv4)
	}
	if other := c.live.subnetworks.find(overlaps); other != "" {
		return fmt.Errorf("the range %s overlaps that of subnetwork %s", ipv4, other.name())
	}
	network := *c.live.networks.get(c.networkRef())
	network.Subnetworks = append(slices.Clone(network.Subnetworks), c.createSubnetwork(name, ipv4.Masked()).link())
	c.kinds.networks.set(c.networkRef(), &network)
	return nil
}

func (c *Cloud) createSubnetwork(name string, ipv4 netip.Prefix) ref {
	at := c.subnetworkRef(name)
	c.kinds.subnetworks.create(at, &compute.Subnetwork{
		Network: c.networkRef().link(), IpCidrRange: ipv4.String(), GatewayAddress: ipv4.Addr().Next().String(),
		Purpose: "PRIVATE", StackType: ipv4Only, Fingerprint: c.newFingerprint(),
	})
	return at
}

// EnableSubnetworkIPv6 makes a subnetwork dual-stack, and leaves its VMs as they are. accessType
// is "EXTERNAL", for a /64 of 2001:db8:ffff::/48, or "INTERNAL", for one of fd20:db8:ffff::/48.
// As in Compute, it cannot be changed afterwards.
func (c *Cloud) EnableSubnetworkIPv6(name, accessType string) error {
	if err := checkEnum("ipv6AccessType", accessType, external, internal); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	at := c.subnetworkRef(name)
	old, err := c.kinds.subnetworks.lookUp(at)
	switch {
	case err != nil:
		return err
	case old.Ipv6AccessType == accessType:
		return nil
	case old.Ipv6AccessType != "":
		return errImmutable("ipv6AccessType")
	}
	next := *old
	next.StackType, next.Ipv6AccessType, next.Fingerprint = dualStack, accessType, c.newFingerprint()
	if prefix := spellRange(c.live.freeIPv6Prefix(accessType)); accessType == internal {
		next.InternalIpv6Prefix = prefix
	} else {
		next.ExternalIpv6Prefix = prefix
	}
	c.kinds.subnetworks.set(at, &next)
	return nil
}

func (w *world) freeIPv6Prefix(accessType string) netip.Prefix {
	format := "2001:db8:ffff:%x::/64"
	if accessType == internal {
		format = "fd20:db8:ffff:%x::/64"
	}
	for n := 1; ; n++ {
		prefix := netip.MustParsePrefix(fmt.Sprintf(format, n))
		if w.subnetworks.find(func(s *compute.Subnetwork) bool { return ipv6PrefixOf(s, accessType) == prefix }) == "" {
			return prefix
		}
	}
}

// admitSubnetwork resolves a resource's subnetwork, and its network, which defaults to the subnetwork's.
func (c *Cloud) admitSubnetwork(at ref, network, subnetwork *string) (*compute.Subnetwork, error) {
	if *subnetwork == "" {
		return nil, errInvalid(fieldSubnetwork, "", "A subnetwork must be specified in a custom-mode network.")
	}
	found, err := c.kinds.subnetworks.follow(at, fieldSubnetwork, subnetwork)
	if err != nil {
		return nil, err
	}
	*network = cmp.Or(*network, found.Network)
	if _, err := c.kinds.networks.follow(at, fieldNetwork, network); err != nil {
		return nil, err
	}
	if refOf(*network) != refOf(found.Network) {
		return nil, errInvalid(fieldSubnetwork, *subnetwork, "The subnetwork is not in the resource's network.")
	}
	return found, nil
}
