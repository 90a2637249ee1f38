package fake

import (
	"cmp"
	"net/http"
	"net/netip"
	"strings"

	"google.golang.org/api/compute/v1"
)

const (
	fieldRuleIP = "resource.IPAddress"

	maxRulesPerInternalIP = 10
)

// ipOfRule returns a rule's IPv4 address, or the start of its IPv6 range. It is zero if the rule has no literal.
func ipOfRule(rule *compute.ForwardingRule) netip.Addr {
	if ip := parseIP(strings.TrimSuffix(rule.IPAddress, ipv6RangeSuffix)); ip.Is6() {
		return ip
	}
	return parseIP(rule.IPAddress)
}

// resolveRuleIP turns a rule's IPAddress, which may be a literal, an address's
// name or its URL, into the literal.
func (c *Cloud) resolveRuleIP(at ref, rule *compute.ForwardingRule) (netip.Addr, error) {
	if reference := rule.IPAddress; !ipOfRule(rule).IsValid() {
		if !strings.Contains(reference, "/") {
			reference = at.scope().child(addresses, reference).link()
		}
		address, err := c.kinds.addresses.follow(at, fieldRuleIP, &reference)
		if err != nil {
			return netip.Addr{}, err
		}
		rule.IPAddress = address.Address
	}
	ip := ipOfRule(rule)
	if !ip.IsValid() || ip.Is6() != (rule.IpVersion == ipv6Version) {
		return ip, errInvalid(fieldRuleIP, rule.IPAddress, "The address must be of the rule's ipVersion.")
	}
	for _, address := range c.live.addresses.byIP[ip] {
		space := c.live.addressSpace(c.live.addresses.get(address))
		if c.operations.inTransit(address) && space.overlaps(c.live.ruleSpace(rule)) {
			return ip, errNotReady(address)
		}
	}
	return ip, nil
}

func (c *Cloud) admitExternalIP(at ref, rule *compute.ForwardingRule) error {
	if rule.Network != "" || rule.Subnetwork != "" {
		return errInvalid(fieldNetwork, rule.Network, "Only an internal forwarding rule takes a network or subnetwork.")
	}
	if rule.IPAddress == "" {
		return c.ips.assign(&rule.IPAddress, ipPool{prefix: c.opts.ExternalRange})
	}
	ip, err := c.resolveRuleIP(at, rule)
	if err != nil {
		return err
	}
	return c.checkExternalRuleIP(ip, rule)
}

func (c *Cloud) checkExternalRuleIP(ip netip.Addr, rule *compute.ForwardingRule) error {
	switch address := c.live.addresses.withIP(ip); {
	case address == nil && c.live.rules.withIP(ip) != nil, address != nil && c.portConflict(ip, rule) != "":
		return errInvalid(fieldRuleIP, ip,
			"Specified IP address is in-use and would result in a conflict.").delivered(inEither)
	case address == nil, address.AddressType == internal:
		return errNotAllocated(fieldRuleIP, ip)
	case cmp.Or(address.NetworkTier, premiumTier) != rule.NetworkTier:
		return errTierMismatch(rule.NetworkTier)
	}
	return c.checkL3DefaultBesidePool(ip, rule)
}

// checkL3DefaultBesidePool refuses whichever of the two rules comes second.
func (c *Cloud) checkL3DefaultBesidePool(ip netip.Addr, rule *compute.ForwardingRule) error {
	if c.opts.AllowL3DefaultBesidePool {
		return nil
	}
	for _, at := range c.live.rules.byIP[ip] {
		other := c.live.rules.get(at)
		if rule.IPProtocol == l3Default && other.Target != "" || other.IPProtocol == l3Default && rule.Target != "" {
			return errInvalid(fieldRuleIP, ip,
				"An L3_DEFAULT forwarding rule cannot share an IP address with one that has a target pool.")
		}
	}
	return nil
}

func (c *Cloud) admitInternalIP(at ref, rule *compute.ForwardingRule) error {
	if err := checkInternalTier(rule.NetworkTier); err != nil {
		return err
	}
	subnetwork, err := c.admitSubnetwork(at, &rule.Network, &rule.Subnetwork)
	if err != nil {
		return err
	}
	if rule.IPAddress == "" {
		return c.ips.assign(&rule.IPAddress, poolOf(subnetwork))
	}
	ip, err := c.resolveRuleIP(at, rule)
	if err != nil {
		return err
	}
	return c.checkInternalRuleIP(ip, rule, subnetwork)
}

func (c *Cloud) checkInternalRuleIP(ip netip.Addr, rule *compute.ForwardingRule, subnetwork *compute.Subnetwork) error {
	held := c.live.holdersOf(ip, c.live.ruleSpace(rule))
	switch address, sharers := held.address, len(held.rules); {
	case sharers > 0 && (address == nil || address.Purpose != sharedVIP):
		return errIPInUse(ip)
	case address == nil:
		return c.checkFreeInternalIP(fieldRuleIP, ip, subnetwork)
	case refOf(address.Subnetwork) != refOf(rule.Subnetwork):
		return errOutsideSubnetwork(fieldRuleIP, ip)
	case sharers >= maxRulesPerInternalIP:
		return errInvalid(fieldRuleIP, ip,
			"At most 10 forwarding rules may share an internal IP address.").delivered(inEither)
	}
	if other := c.portConflict(ip, rule); other != "" {
		return refusal(http.StatusBadRequest, "invalidResourceUsage",
			"Invalid resource usage: 'Forwarding rule's port range is conflicting with forwarding rule: %s'.",
			other.name()).delivered(inEither)
	}
	return nil
}

// portConflict returns a rule on the IP that shares the protocol and a port with rule, or "".
func (c *Cloud) portConflict(ip netip.Addr, rule *compute.ForwardingRule) ref {
	for _, at := range c.live.holdersOf(ip, c.live.ruleSpace(rule)).rules {
		other := c.live.rules.get(at)
		if protocolOf(other) == rule.IPProtocol && len(portsOf(other).intersect(portsOf(rule))) > 0 {
			return at
		}
	}
	return ""
}
