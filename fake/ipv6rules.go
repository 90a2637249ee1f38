package fake

import (
	"cmp"
	"net/netip"
	"strings"

	"google.golang.org/api/compute/v1"
)

func (c *Cloud) admitIPv6Rule(at ref, rule *compute.ForwardingRule) error {
	if err := checkIPv6RuleForm(rule); err != nil {
		return err
	}
	network := rule.Network
	subnetwork, err := c.admitSubnetwork(at, &network, &rule.Subnetwork)
	if err != nil {
		return err
	}
	if rule.LoadBalancingScheme == internal {
		rule.Network = network
	}
	prefix := ipv6PrefixOf(subnetwork, rule.LoadBalancingScheme)
	if !prefix.IsValid() {
		return errNoIPv6Space(rule)
	}
	var ip netip.Addr
	if rule.IPAddress == "" {
		ip, err = c.assignIPv6(prefix)
	} else {
		ip, err = c.admitNamedIPv6(at, rule, subnetwork)
	}
	if err != nil {
		return err
	}
	rule.IPAddress = spellRange(netip.PrefixFrom(ip, ipv6RangeBits))
	return nil
}

func checkIPv6RuleForm(rule *compute.ForwardingRule) error {
	isInternal := rule.LoadBalancingScheme == internal
	switch {
	case rule.IpCollection != "":
		return errNotModelled("resource.ipCollection", rule.IpCollection)
	case isInternal && rule.IPProtocol == l3Default:
		return errInvalid("resource.IPProtocol", l3Default, "An internal IPv6 forwarding rule must be TCP or UDP.")
	case !isInternal && rule.Network != "":
		return errInvalid(fieldNetwork, rule.Network, "Only an internal forwarding rule takes a network.")
	case !isInternal && parseIP(rule.IPAddress).Is6():
		return errInvalid(fieldRuleIP, rule.IPAddress, "An external IPv6 address must be a range that ends in /96.")
	}
	return checkIPv6Tier(rule.NetworkTier)
}

func errNoIPv6Space(rule *compute.ForwardingRule) error {
	balancer := "NetLB"
	if rule.LoadBalancingScheme == internal {
		balancer = "ILB"
	}
	return errInvalid(fieldSubnetwork, rule.Subnetwork, "Subnetwork does not have an "+
		strings.ToLower(rule.LoadBalancingScheme)+" IPv6 IP space which is required for IPv6 L4 "+balancer+
		" forwarding rules.")
}

// admitNamedIPv6 checks the range that a rule asks for, and returns its start.
func (c *Cloud) admitNamedIPv6(
	at ref, rule *compute.ForwardingRule, subnetwork *compute.Subnetwork,
) (netip.Addr, error) {
	ip, err := c.resolveRuleIP(at, rule)
	switch {
	case err != nil:
		return ip, err
	case ip != rangeStart(ip):
		return ip, errInvalid(fieldRuleIP, rule.IPAddress, "Must be the first address of a /96 range.")
	case !ipv6PrefixOf(subnetwork, rule.LoadBalancingScheme).Contains(ip):
		return ip, errInvalid(fieldRuleIP, rule.IPAddress, "The address is outside the IPv6 range of the subnetwork.")
	case rule.LoadBalancingScheme == internal:
		return ip, c.checkInternalRuleIP(ip, rule, subnetwork)
	}
	address := c.live.addresses.withIP(ip)
	if address != nil && cmp.Or(address.Ipv6EndpointType, balancerEndpoint) != balancerEndpoint {
		return ip, errInvalid(fieldRuleIP, rule.IPAddress, "The endpoint type of the address must be NETLB.")
	}
	return ip, c.checkExternalRuleIP(ip, rule)
}
