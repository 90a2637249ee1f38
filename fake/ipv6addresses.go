package fake

import (
	"cmp"
	"net/http"

	"google.golang.org/api/compute/v1"
)

const (
	// balancerEndpoint is the ipv6EndpointType of an external address that a rule can use.
	balancerEndpoint = "NETLB"

	fieldVersion      = "resource.ipVersion"
	fieldPrefixLength = "resource.prefixLength"
	fieldEndpointType = "resource.ipv6EndpointType"
)

func isIPv6Address(a *compute.Address) bool {
	return a.IpVersion == ipv6Version || parseIP(a.Address).Is6()
}

func (c *Cloud) admitIPv6Address(at ref, a *compute.Address) error {
	if err := checkIPv6AddressForm(a); err != nil {
		return err
	}
	a.IpVersion, a.PrefixLength = ipv6Version, ipv6RangeBits
	if a.Address != "" {
		a.Address = parseIP(a.Address).String()
	}
	if a.AddressType == internal {
		return cmp.Or(c.admitInternalAddress(at, a), c.checkQuota(QuotaInternalAddresses, at))
	}
	return cmp.Or(c.admitExternalIPv6Address(at, a), c.checkQuota(QuotaIPv6Ranges, at))
}

func checkIPv6AddressForm(a *compute.Address) error {
	named, ip := a.Address != "", parseIP(a.Address)
	switch {
	case a.IpCollection != "":
		return errNotModelled("resource.ipCollection", a.IpCollection)
	case named && a.IpVersion != "":
		return errInvalid(fieldVersion, a.IpVersion, "Only one of address and ipVersion may be set.")
	case named && ip != rangeStart(ip):
		return errInvalid(fieldAddress, a.Address, "Must be the first address of a /96 range.")
	case (named || a.PrefixLength != 0) && a.PrefixLength != ipv6RangeBits:
		return errInvalid(fieldPrefixLength, a.PrefixLength, "Must be 96 for an IPv6 address.")
	case a.AddressType == internal && a.Ipv6EndpointType != "":
		return errInvalid(fieldEndpointType, a.Ipv6EndpointType, "Only an external address takes an endpoint type.")
	}
	return checkIPv6Tier(a.NetworkTier)
}

func checkIPv6Tier(tier string) error {
	if tier != premiumTier {
		return errInvalid(fieldTier, tier, "IPv6 is only supported in the PREMIUM network tier.")
	}
	return nil
}

func (c *Cloud) admitExternalIPv6Address(at ref, a *compute.Address) error {
	if a.Purpose != "" || a.Network != "" {
		return errInvalid("resource.addressType", a.AddressType, "Only an internal address takes a purpose or network.")
	}
	if a.Address != "" {
		return c.promoteExternalIPv6(a)
	}
	if err := checkEnum(fieldEndpointType, a.Ipv6EndpointType, balancerEndpoint, "VM"); err != nil {
		return err
	}
	subnetwork, err := c.kinds.subnetworks.follow(at, fieldSubnetwork, &a.Subnetwork)
	if err != nil {
		return err
	}
	return c.assignIPv6Address(a, subnetwork)
}

func (c *Cloud) assignIPv6Address(a *compute.Address, subnetwork *compute.Subnetwork) error {
	prefix := ipv6PrefixOf(subnetwork, a.AddressType)
	if !prefix.IsValid() {
		return errInvalid(fieldSubnetwork, a.Subnetwork, "The subnetwork has no "+a.AddressType+" IPv6 range.")
	}
	ip, err := c.assignIPv6(prefix)
	a.Address = ip.String()
	return err
}

// promoteExternalIPv6 reserves a rule's ephemeral range, which tells the subnetwork.
func (c *Cloud) promoteExternalIPv6(a *compute.Address) error {
	ip := parseIP(a.Address)
	rule := c.live.rules.withIP(ip)
	switch {
	case a.Subnetwork != "":
		return errInvalid(fieldSubnetwork, a.Subnetwork,
			"Only one of address and subnetwork may be set for an external address.")
	case c.live.addresses.withIP(ip) != nil:
		return refusal(http.StatusPreconditionFailed, "conditionNotMet",
			"Specified IP address '%s' is already reserved.", ip).delivered(inEither)
	case rule == nil || rule.LoadBalancingScheme == internal:
		return errNotAllocated(fieldAddress, ip)
	}
	a.Subnetwork = rule.Subnetwork
	a.Ipv6EndpointType = cmp.Or(a.Ipv6EndpointType, balancerEndpoint)
	return checkEnum(fieldEndpointType, a.Ipv6EndpointType, balancerEndpoint)
}
