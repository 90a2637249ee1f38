package fake_test

import (
	"net/netip"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func ipv6Address(name, addressType string) *compute.Address {
	address := &compute.Address{Name: name, AddressType: addressType, IpVersion: "IPV6", Subnetwork: subnetURL}
	if addressType == "EXTERNAL" {
		address.Ipv6EndpointType = "NETLB"
	}
	return address
}

func promotion(name, addressType string, ip netip.Addr) *compute.Address {
	address := &compute.Address{Name: name, AddressType: addressType, Address: ip.String(), PrefixLength: 96}
	if addressType == "INTERNAL" {
		address.Subnetwork = subnetURL
	}
	return address
}

func TestDualStackSubnetworksAndVMs(t *testing.T) {
	h := start(t, fake.Options{})
	h.contains(h.cloud.EnableInstanceIPv6(zone, "a").Error(), "no IPv6 range")
	h.contains(h.cloud.AddVM(fake.VM{Zone: zone, Name: "a", DualStack: true}).Error(), "no IPv6 range")
	h.must(h.cloud.EnableSubnetworkIPv6("default", "EXTERNAL"))
	h.must(h.cloud.EnableSubnetworkIPv6("other", "INTERNAL"))
	h.contains(h.cloud.EnableSubnetworkIPv6("other", "EXTERNAL").Error(), "cannot be changed")
	subnetwork := get(h, h.Subnetworks.Get(project, region, "default"))
	equal(h, []string{subnetwork.StackType, subnetwork.Ipv6AccessType, subnetwork.ExternalIpv6Prefix},
		[]string{"IPV4_IPV6", "EXTERNAL", "2001:db8:ffff:1:0:0:0:0/64"})

	h.must(h.cloud.EnableInstanceIPv6(zone, "a"))
	h.do(h.Instances.Insert(project, zone, &compute.Instance{
		Name: "d", MachineType: "e2-micro", Disks: []*compute.AttachedDisk{{Boot: true}},
		NetworkInterfaces: []*compute.NetworkInterface{{Subnetwork: otherSubnetURL, StackType: "IPV4_IPV6"}},
	}))
	nic := func(vm string) *compute.NetworkInterface {
		return get(h, h.Instances.Get(project, zone, vm)).NetworkInterfaces[0]
	}
	equal(h, nic("a").Ipv6AccessConfigs[0].ExternalIpv6, "2001:db8:ffff:1:7f80:2::")
	equal(h, nic("d").Ipv6Address, "fd20:db8:ffff:1:7f80:8002::")
}

func TestIPv6RuleValidation(t *testing.T) {
	type rule = compute.ForwardingRule
	inBothSchemes(t, func(t *testing.T, scheme string) {
		h := start(t, fake.Options{})
		ipv4, ipv6 := h.dualStack(scheme)
		tests := map[string]func(*rule){
			"subnetwork must be specified": func(r *rule) { r.Subnetwork = "" },
			"IPv6 IP space":                func(r *rule) { r.Subnetwork = otherSubnetURL },
			"PREMIUM":                      func(r *rule) { r.NetworkTier = "STANDARD" },
			"does not model":               func(r *rule) { r.IpCollection = "ours" },
			"the rule's ipVersion":         func(r *rule) { r.IPAddress = ipv4.IP.String() },
			"first address":                func(r *rule) { r.IPAddress = ipv6.IP.Next().String() + "/96" },
			"outside the IPv6 range":       func(r *rule) { r.IPAddress = "2001:db8:9::/96" },
		}
		opposite := "EXTERNAL"
		if scheme == "EXTERNAL" {
			opposite = "INTERNAL"
			h.do(h.insertPool("web"))
			tests["ends in /96"] = func(r *rule) { r.IPAddress = ipv6.IP.String() }
			tests["not allocated"] = func(r *rule) { r.IPAddress = "2001:db8:ffff:1:1::/96" }
			tests["in-use"] = func(r *rule) { r.IPAddress = ipv6.IP.String() + "/96" }
			tests["takes a network"] = func(r *rule) { r.Network = networkURL }
			tests["needs a backend service"] = func(r *rule) {
				r.BackendService, r.Target, r.Ports = "", regionURL+"targetPools/web", nil
			}
		} else {
			tests["TCP or UDP"] = func(r *rule) { r.IPProtocol, r.Ports, r.AllPorts = "L3_DEFAULT", nil, true }
			tests["409"] = func(r *rule) { r.IPAddress = ipv6.IP.String() }
			tests["of the rule's ipVersion"] = func(r *rule) { r.IpVersion, r.IPAddress = "", ipv6.IP.String() }
		}
		h.must(h.cloud.EnableSubnetworkIPv6("other", opposite))
		for want, spoil := range tests {
			next := ipv6Rule("next", scheme, "")
			spoil(next)
			h.refuse(h.insertRule(next), want)
		}
	})
}

func TestIPv6AddressValidation(t *testing.T) {
	h := start(t, fake.Options{})
	_, flow := h.dualStack("EXTERNAL")
	for want, spoil := range map[string]func(*compute.Address){
		"ipv6EndpointType":       func(a *compute.Address) { a.Ipv6EndpointType = "" },
		"no EXTERNAL IPv6 range": func(a *compute.Address) { a.Subnetwork = otherSubnetURL },
		"no INTERNAL IPv6 range": func(a *compute.Address) { a.AddressType, a.Ipv6EndpointType = "INTERNAL", "" },
		"takes an endpoint type": func(a *compute.Address) { a.AddressType = "INTERNAL" },
		"takes a purpose":        func(a *compute.Address) { a.Purpose = "GCE_ENDPOINT" },
		"PREMIUM":                func(a *compute.Address) { a.NetworkTier = "STANDARD" },
		"Must be 96":             func(a *compute.Address) { a.PrefixLength = 64 },
	} {
		address := ipv6Address("new", "EXTERNAL")
		spoil(address)
		h.refuse(h.insertAddress(address), want)
	}
	for want, spoil := range map[string]func(*compute.Address){
		"Must be 96":             func(a *compute.Address) { a.PrefixLength = 0 },
		"address and ipVersion":  func(a *compute.Address) { a.IpVersion = "IPV6" },
		"address and subnetwork": func(a *compute.Address) { a.Subnetwork = subnetURL },
		"without a mask":         func(a *compute.Address) { a.Address += "/96" },
		"first address":          func(a *compute.Address) { a.Address += "1" },
		"not allocated":          func(a *compute.Address) { a.Address = "2001:db8:ffff:1:1::" },
	} {
		address := promotion("promoted", "EXTERNAL", flow.IP)
		spoil(address)
		h.refuse(h.insertAddress(address), want)
	}
	forVM := ipv6Address("vm", "EXTERNAL")
	forVM.Ipv6EndpointType = "VM"
	h.do(h.insertAddress(forVM))
	h.refuse(h.insertRule(ipv6Rule("next", "EXTERNAL", "vm")), "must be NETLB")
}

func TestAPromotedIPv6RangeOutlivesItsRule(t *testing.T) {
	inBothSchemes(t, func(t *testing.T, scheme string) {
		h := start(t, fake.Options{})
		_, flow := h.dualStack(scheme)
		spelt := h.rule("six").IPAddress
		h.contains(spelt, ":ffff:1:7f40:")
		h.contains(spelt, ":0:0/96")
		h.do(h.insertAddress(promotion("kept", scheme, flow.IP)))
		again := map[string]string{"EXTERNAL": "412", "INTERNAL": "409"}[scheme]
		h.refuse(h.insertAddress(promotion("again", scheme, flow.IP)), again)
		kept := get(h, h.Addresses.Get(project, region, "kept"))
		equal(h, []string{kept.Address, kept.IpVersion, kept.Status, kept.Subnetwork},
			[]string{flow.IP.String(), "IPV6", "IN_USE", subnetURL})

		h.do(h.ForwardingRules.Delete(project, region, "six"), h.insertRule(ipv6Rule("next", scheme, "kept")))
		equal(h, h.rule("next").IPAddress, spelt)
	})
}

func TestRulesShareAReservedIPv6Range(t *testing.T) {
	inBothSchemes(t, func(t *testing.T, scheme string) {
		h := start(t, fake.Options{})
		h.dualStack(scheme)
		address := ipv6Address("shared", scheme)
		if scheme == "INTERNAL" {
			address.Purpose = "SHARED_LOADBALANCER_VIP"
		}
		h.do(h.insertAddress(address), h.insertRule(ipv6Rule("tcp", scheme, "shared")))
		second := ipv6Rule("udp", scheme, h.rule("tcp").IPAddress)
		h.refuse(h.insertRule(second), "conflict")
		second.IPProtocol = "UDP"
		h.do(h.insertRule(second))
	})
}

func TestIPv6TrafficNeedsItsOwnFirewallsAndVMs(t *testing.T) {
	inBubble(t, fake.Options{}, func(h *harness) {
		ipv4, ipv6 := h.dualStack("EXTERNAL")
		h.drops(ipv6, "no firewall admits it")
		h.do(h.Firewalls.Insert(project, allowFrom("six", "80", "2001:db8:1::/48")))
		h.reaches(ipv6, "a", "b")
		h.reaches(fake.Flow{Source: ipv6.Source, IP: ipv6.IP.Next(), Protocol: "TCP", Port: 80}, "a", "b")
		h.drops(fake.Flow{Source: netip.MustParseAddr("2001:db8:2::"), IP: ipv6.IP, Protocol: "TCP", Port: 80},
			"no firewall admits it")
		h.drops(fake.Flow{Source: ipv4.Source, IP: ipv6.IP, Protocol: "TCP", Port: 80}, "different IP families")

		h.do(h.attach("nodes", "c"))
		h.drops(ipv6, "c has no IPv6 address")
		h.do(h.Firewalls.Insert(project, allowFrom("six-probes", "10256", "::/0")))
		h.reaches(ipv6, "a", "b")
		conn := h.connectToA(ipv6)
		h.do(h.ForwardingRules.Delete(project, region, "modern"))
		equal(h, conn.Err(), nil)
	})
}

func TestProbeRangesDependOnSchemeAndFamily(t *testing.T) {
	ranges := map[string]struct{ ipv4, ipv6 []string }{
		"EXTERNAL": {[]string{"35.191.0.0/16", "209.85.204.0/22"}, []string{"2600:1901:8001::/48"}},
		"INTERNAL": {[]string{"35.191.0.0/16", "130.211.0.0/22"}, []string{"2600:2d00:1:b029::/64"}},
	}
	inBothSchemes(t, func(t *testing.T, scheme string) {
		for admitted, sources := range ranges {
			h := start(t, fake.Options{})
			ipv4, _ := h.dualStack(scheme)
			h.do(
				h.detach("b"),
				h.Firewalls.Patch(project, "modern-probes", &compute.Firewall{SourceRanges: sources.ipv4}),
				h.Firewalls.Insert(project, allowFrom("six-probes", "10256", sources.ipv6...)),
			)
			want := "UNHEALTHY"
			if admitted == scheme {
				want = "HEALTHY"
			}
			statuses := h.health()
			equal(h, []string{statuses[0].HealthState, statuses[1].Ipv6HealthState}, []string{want, want})
			h.reaches(ipv4, "a")
		}
	})
}

func TestIPv6OverLoopbackSockets(t *testing.T) {
	inBothSchemes(t, func(t *testing.T, scheme string) {
		h := listen(t, fake.Options{})
		_, flow := h.dualStack(scheme)
		if !fake.Endpoint(flow.IP, flow.Port).Addr().IsLoopback() {
			t.Fatalf("%s has no loopback endpoint", flow.IP)
		}
		client := fake.IPv6Client(netip.MustParseAddr("127.0.0.1"))
		equal(h, client.String(), "2001:db8::7f00:1")
		datagrams, firewall := ipv6Rule("udp", scheme, ""), allowFrom("six", "80", client.String())
		datagrams.IPProtocol = "UDP"
		firewall.Allowed = append(firewall.Allowed, &compute.FirewallAllowed{IPProtocol: "udp", Ports: []string{"80"}})
		h.do(h.detach("b"), h.insertRule(datagrams), h.Firewalls.Insert(project, firewall))
		c := h.dialA(flow)
		h.dialA(fake.Flow{IP: netip.MustParsePrefix(h.rule("udp").IPAddress).Addr(), Protocol: "UDP", Port: 80})

		h.do(h.Firewalls.Patch(project, "six", &compute.Firewall{SourceRanges: []string{"2001:db8:1::/48"}}))
		equal(h, c.vm(), "")
	})
}
