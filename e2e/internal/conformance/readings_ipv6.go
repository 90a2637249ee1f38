package conformance

import (
	"context"
	"errors"
	"net/http"
	"path"

	"google.golang.org/api/compute/v1"
)

const (
	ipv6Version   = "IPV6"
	ipv6RangeBits = 96
)

func ipv6Readings() []reading {
	needing := func(accessType string, r reading) reading {
		r.ipv6AccessType = accessType
		return r
	}
	return []reading{
		needing(schemeExternal, ask("ipv6-rule-without-version", refused, func(t *trial) string {
			address := t.do(t.ipv6Address(compute.Address{Ipv6EndpointType: "NETLB"}))
			return t.try(t.rule(compute.ForwardingRule{
				BackendService: t.externalBackend(), IPAddress: address, IPProtocol: "TCP", PortRange: "1",
				Subnetwork: t.ipv6Subnetwork,
			})).verdict()
		})),
		needing(schemeExternal, ask("promote-ipv6-with-version", refused, func(t *trial) string {
			return t.promoteIPv6(compute.Address{IpVersion: ipv6Version}).verdict()
		})),
		needing(schemeExternal, ask("promote-ipv6-with-subnetwork", refused, func(t *trial) string {
			return t.promoteIPv6(compute.Address{Subnetwork: t.ipv6Subnetwork}).verdict()
		})),
		needing(schemeExternal, ask("reserve-released-external-ipv6", refused, func(t *trial) string {
			ip := t.releasedIP(t.ipv6Address(compute.Address{Ipv6EndpointType: "NETLB"}))
			again := compute.Address{Address: ip.String(), PrefixLength: ipv6RangeBits, Ipv6EndpointType: "NETLB"}
			return t.try(t.address(again)).verdict()
		})),
		needing(schemeExternal, ask("ipv6-health", "ipv6HealthState", (*trial).ipv6Health)),
		needing(schemeInternal, ask("shared-internal-ipv6", accepted, func(t *trial) string {
			address := t.ipv6Address(compute.Address{AddressType: schemeInternal, Purpose: sharedPurpose})
			if !t.try(address).ok() {
				return refused
			}
			rule := compute.ForwardingRule{
				BackendService: t.emptyBackend(), LoadBalancingScheme: schemeInternal, IPAddress: address.link,
				IPProtocol: "TCP", Ports: []string{"1"},
			}
			t.do(t.ipv6Rule(rule))
			rule.Ports = []string{"2"}
			return t.try(t.ipv6Rule(rule)).verdict()
		})),
		needing(schemeInternal, ask("internal-ipv6-l3-default", refused, func(t *trial) string {
			return t.try(t.ipv6Rule(compute.ForwardingRule{
				BackendService:      t.backend(compute.BackendService{Protocol: anyProtocol}),
				LoadBalancingScheme: schemeInternal, IPProtocol: "L3_DEFAULT", AllPorts: true,
			})).verdict()
		})),
	}
}

// findIPv6Subnetwork returns the URL of a subnetwork of the nodes' network with that access type, or "".
func (s *Suite) findIPv6Subnetwork(ctx context.Context, accessType string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.opts.Timeout)
	defer cancel()
	collection := path.Join("projects", s.site.networkProject(), "regions", s.site.region, "subnetworks")
	subnetworks, err := list[compute.Subnetwork](ctx, s.cloud, http.MethodGet, collection, "")
	for _, subnetwork := range subnetworks {
		if subnetwork.Ipv6AccessType == accessType && pathOf(subnetwork.Network) == pathOf(s.site.network) {
			return subnetwork.SelfLink, nil
		}
	}
	return "", err
}

// ipv6Address reserves a new range.
func (t *trial) ipv6Address(a compute.Address) write {
	a.IpVersion, a.Subnetwork = ipv6Version, t.ipv6Subnetwork
	return t.address(a)
}

func (t *trial) ipv6Rule(r compute.ForwardingRule) write {
	r.IpVersion, r.Subnetwork = ipv6Version, t.ipv6Subnetwork
	return t.rule(r)
}

func (t *trial) externalIPv6Rule(backend string) string {
	return t.do(t.ipv6Rule(compute.ForwardingRule{BackendService: backend, IPProtocol: "TCP", PortRange: "1"}))
}

// promoteIPv6 reserves the ephemeral range of an external rule.
func (t *trial) promoteIPv6(a compute.Address) outcome {
	ip := t.ipOf(t.externalIPv6Rule(t.externalBackend()))
	a.Address, a.PrefixLength, a.Ipv6EndpointType = ip.String(), ipv6RangeBits, "NETLB"
	return t.try(t.address(a))
}

// ipv6Health names the fields that have the health of a member under an IPv6 rule.
func (t *trial) ipv6Health() string {
	group := t.endpointGroup(t.site.nodes[0].vm)
	backend := t.externalBackend(group)
	t.externalIPv6Rule(backend)
	if t.err != nil {
		return ""
	}
	var status *compute.HealthStatus
	t.fail(until(t.ctx, t.pause(), func() error {
		health, err := call[compute.BackendServiceGroupHealth](t.ctx, t.cloud, http.MethodPost, backend+"/getHealth",
			compute.ResourceGroupReference{Group: group})
		if len(health.HealthStatus) == 0 {
			return errors.Join(errors.New("the member has no health status"), err)
		}
		status = health.HealthStatus[0]
		return nil
	}))
	switch {
	case status == nil:
		return ""
	case status.Ipv6HealthState == "":
		return "healthState"
	}
	return either(status.HealthState == "", "ipv6HealthState", "Both")
}
