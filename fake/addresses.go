package fake

import (
	"cmp"
	"net/netip"
	"slices"

	"google.golang.org/api/compute/v1"
)

// Values of addressType and loadBalancingScheme, tiers and purposes.
const (
	external     = "EXTERNAL"
	internal     = "INTERNAL"
	premiumTier  = "PREMIUM"
	standardTier = "STANDARD"
	endpointIP   = "GCE_ENDPOINT"
	sharedVIP    = "SHARED_LOADBALANCER_VIP"
)

const (
	fieldAddress    = "resource.address"
	fieldNetwork    = "resource.network"
	fieldSubnetwork = "resource.subnetwork"
	fieldTier       = "resource.networkTier"
)

type scopedAddresses struct {
	Addresses []*compute.Address `json:"addresses"`
	Warning   *scopeWarning      `json:"warning"`
}

func (c *Cloud) serveAddresses() *kind[compute.Address] {
	k := &kind[compute.Address]{
		cloud: c, scopeKind: regional, collection: addresses, noun: "address",
		table: func(w *world) *table[compute.Address] { return &w.addresses },
		header: func(a *compute.Address) header {
			return header{&a.Id, &a.Kind, &a.Name, &a.Description, &a.SelfLink, &a.CreationTimestamp, &a.Region}
		},
		echo:   func(a *compute.Address) { a.ForceSendFields = []string{"Description"} },
		admit:  c.admitAddress,
		usedBy: c.addressUser,
		stored: func(_ ref, _, next *compute.Address) {
			if next != nil {
				c.ips.spend(parseIP(next.Address), c.live.addressSpace(next))
				c.refreshAddress(parseIP(next.Address))
			}
		},
	}
	k.serveLifecycle()
	serveAction(k, "setLabels", c.setAddressLabels)
	serveAggregatedList(k, func(found []*compute.Address, warning *scopeWarning) scopedAddresses {
		return scopedAddresses{found, warning}
	})
	return k
}

func (c *Cloud) admitAddress(p proposal[compute.Address]) error {
	a := p.next
	a.AddressType, a.NetworkTier = cmp.Or(a.AddressType, external), cmp.Or(a.NetworkTier, c.opts.DefaultTier)
	a.Labels, a.LabelFingerprint = nil, emptyFingerprint
	if err := cmp.Or(
		checkEnum("resource.addressType", a.AddressType, external, internal),
		checkEnum(fieldVersion, a.IpVersion, "", ipv4Version, ipv6Version),
	); err != nil {
		return err
	}
	if a.Address != "" && !parseIP(a.Address).IsValid() {
		return errInvalid(fieldAddress, a.Address, "Must be an IPv4 address, or an IPv6 address without a mask.")
	}
	if isIPv6Address(a) {
		return c.admitIPv6Address(p.at, a)
	}
	if a.AddressType == internal {
		return cmp.Or(c.admitInternalAddress(p.at, a), c.checkQuota(QuotaInternalAddresses, p.at))
	}
	return cmp.Or(c.admitExternalAddress(a), c.checkQuota(QuotaAddresses, p.at))
}

func (c *Cloud) admitExternalAddress(a *compute.Address) error {
	if err := checkEnum(fieldTier, a.NetworkTier, premiumTier, standardTier); err != nil {
		return err
	}
	if a.Purpose != "" || a.Subnetwork != "" || a.Network != "" {
		return errInvalid("resource.addressType", a.AddressType,
			"Only an internal address takes a purpose, network or subnetwork.")
	}
	if a.Address == "" {
		return c.ips.assign(&a.Address, ipPool{prefix: c.opts.ExternalRange})
	}
	ip := parseIP(a.Address)
	if c.live.addresses.withIP(ip) != nil {
		return errInvalid(fieldAddress, ip, "Specified IP address is already reserved.").delivered(inEither)
	}
	rule := c.live.rules.withIP(ip)
	if rule == nil || rule.LoadBalancingScheme == internal {
		return errNotAllocated(fieldAddress, ip)
	}
	if cmp.Or(rule.NetworkTier, premiumTier) != a.NetworkTier {
		return errTierMismatch(a.NetworkTier)
	}
	return nil
}

func (c *Cloud) admitInternalAddress(at ref, a *compute.Address) error {
	a.Purpose = cmp.Or(a.Purpose, endpointIP)
	if err := cmp.Or(
		checkEnum("resource.purpose", a.Purpose, endpointIP, sharedVIP),
		checkInternalTier(a.NetworkTier),
	); err != nil {
		return err
	}
	subnetwork, err := c.kinds.subnetworks.follow(at, fieldSubnetwork, &a.Subnetwork)
	if err != nil {
		return err
	}
	if a.Address == "" && isIPv6Address(a) {
		return c.assignIPv6Address(a, subnetwork)
	}
	if a.Address == "" {
		return c.ips.assign(&a.Address, poolOf(subnetwork))
	}
	ip := parseIP(a.Address)
	switch held := c.live.holdersOf(ip, poolOf(subnetwork).space); {
	case held.address != nil:
		return errIPInUse(ip).delivered(inEither)
	case len(held.rules) == 0:
		return c.checkFreeInternalIP(fieldAddress, ip, subnetwork)
	case refOf(c.live.rules.get(held.rules[0]).Subnetwork) != refOf(a.Subnetwork):
		return errOutsideSubnetwork(fieldAddress, ip)
	case a.Purpose == sharedVIP:
		return errIPInUse(ip)
	}
	return nil
}

func (c *Cloud) addressUser(at ref) ref {
	users := c.live.addresses.get(at).Users
	if !c.opts.RefuseInUseAddressDelete || len(users) == 0 {
		return ""
	}
	return refOf(users[0])
}

// refreshAddress makes the status and users of an IP's reservation follow its rules.
func (c *Cloud) refreshAddress(ip netip.Addr) {
	for _, at := range slices.Clone(c.live.addresses.byIP[ip]) {
		address := *c.live.addresses.get(at)
		address.Status, address.Users = "RESERVED", nil
		users := c.live.holdersOf(ip, c.live.addressSpace(&address)).rules
		for _, rule := range slices.Sorted(slices.Values(users)) {
			address.Status, address.Users = "IN_USE", append(address.Users, rule.link())
		}
		c.edit(func(w *world) { w.addresses.set(at, &address) })
	}
}
