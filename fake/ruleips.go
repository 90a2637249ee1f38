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

// resolveRuleIP turns a rule's IPAddress, which may be a literal, an address's
// name or its URL, into the literal.
func (c *Cloud) resolveRuleIP(at ref, rule *compute.ForwardingRule) (netip.Addr, error) {
	if reference := rule.IPAddress; !parseIP(reference).IsValid() {
		if !strings.Contains(reference, "/") {
			reference = at.scope().child(addresses, reference).link()
		}
		address, err := c.kinds.addresses.follow(at, fieldRuleIP, &reference)
		if err != nil {
			return netip.Addr{}, err
		}
		rule.IPAddress = address.Address
	}
	ip := parseIP(rule.IPAddress)
	if !ip.Is4() {
		return ip, errNotModelled(fieldRuleIP, rule.IPAddress)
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
	switch address := c.live.addresses.withIP(ip); {
	case address == nil && c.live.rules.withIP(ip) != nil, address != nil && c.portConflict(ip, rule) != "":
		return errInvalid(fieldRuleIP, ip,
			"Specified IP address is in-use and would result in a conflict.").delivered(inEither)
	case address == nil, address.AddressType == internal:
		return errNotAllocated(fieldRuleIP, ip)
	case cmp.Or(address.NetworkTier, premiumTier) != rule.NetworkTier:
		return errTierMismatch(rule.NetworkTier)
	}
	return nil
}

func (c *Cloud) admitInternalIP(at ref, rule *compute.ForwardingRule) error {
	subnetwork, err := c.admitRuleSubnetwork(at, rule)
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

func (c *Cloud) admitRuleSubnetwork(at ref, rule *compute.ForwardingRule) (*compute.Subnetwork, error) {
	if err := checkInternalTier(rule.NetworkTier); err != nil {
		return nil, err
	}
	if rule.Subnetwork == "" {
		return nil, errInvalid(fieldSubnetwork, "", "A subnetwork must be specified in a custom-mode network.")
	}
	subnetwork, err := c.kinds.subnetworks.follow(at, fieldSubnetwork, &rule.Subnetwork)
	if err != nil {
		return nil, err
	}
	rule.Network = cmp.Or(rule.Network, subnetwork.Network)
	if _, err := c.kinds.networks.follow(at, fieldNetwork, &rule.Network); err != nil {
		return nil, err
	}
	if refOf(rule.Network) != refOf(subnetwork.Network) {
		return nil, errInvalid(fieldSubnetwork, rule.Subnetwork, "The subnetwork is not in the rule's network.")
	}
	return subnetwork, nil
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
