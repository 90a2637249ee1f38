package fake_test

import (
	"strconv"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestRuleEcho(t *testing.T) {
	h := start(t, fake.Options{})
	h.do(h.insertPool("web"), h.insertAddress(&compute.Address{Name: "vip"}))
	ip := get(h, h.Addresses.Get(project, region, "vip")).Address
	const link = "https://compute.googleapis.com/compute/v1/projects/123456789012/regions/us-central1/addresses/vip"
	for i, reference := range []string{ip, "vip", link} {
		port := strconv.Itoa(80 + i)
		sent := poolRule("r"+port, reference, "", port)
		sent.Labels = map[string]string{"dropped": "yes"}
		h.do(h.insertRule(sent))
		got := h.rule(sent.Name)
		equal(
			h,
			[]string{
				got.IPAddress,
				got.PortRange,
				got.IPProtocol,
				got.NetworkTier,
				got.LoadBalancingScheme,
				got.Target,
				got.Region + "/",
			},
			[]string{ip, port + "-" + port, "TCP", "PREMIUM", "EXTERNAL", regionURL + "targetPools/web", regionURL},
		)
		equal(h, got.Labels, nil)
		equal(h, h.rule(strconv.FormatUint(got.Id, 10)).Name, sent.Name)
	}
	address := get(h, h.Addresses.Get(project, region, "vip"))
	equal(h, address.Status, "IN_USE")
	equal(h, len(address.Users), 3)
	h.do(h.insertRule(poolRule("wide", "", "UDP", "")))
	equal(h, h.rule("wide").PortRange, "1-65535")
}

func TestRuleValidation(t *testing.T) {
	h := start(t, fake.Options{})
	h.external()
	h.internal()
	for want, edit := range map[string]func(*compute.ForwardingRule){
		"resource.name":        func(r *compute.ForwardingRule) { r.Name = "Web" },
		"409 alreadyExists":    func(r *compute.ForwardingRule) { r.Name = "web" },
		"resource.description": func(r *compute.ForwardingRule) { r.Description = strings.Repeat("x", 2049) },
		"resource.IPProtocol":  func(r *compute.ForwardingRule) { r.IPProtocol = "tcp" },
		"resource.portRange":   func(r *compute.ForwardingRule) { r.PortRange = "90-80" },
		"Only one of":          func(r *compute.ForwardingRule) { r.AllPorts = true },
		"takes only portRange": func(r *compute.ForwardingRule) { r.PortRange, r.Ports = "", []string{"80"} },
		"404 notFound":         func(r *compute.ForwardingRule) { r.Target += "-gone" },
		"URL is malformed":     func(r *compute.ForwardingRule) { r.Target = "web" },
		"not allocated":        func(r *compute.ForwardingRule) { r.IPAddress = "127.64.9.9" },
		"Global access":        func(r *compute.ForwardingRule) { r.AllowGlobalAccess = true },
	} {
		rule := poolRule("bad", "", "TCP", "80")
		edit(rule)
		h.refuse(h.insertRule(rule), want)
	}
	for want, edit := range map[string]func(*compute.ForwardingRule){
		"At most 5":               func(r *compute.ForwardingRule) { r.Ports = numbered("%d", 6) },
		"single port":             func(r *compute.ForwardingRule) { r.Ports = []string{"80-81"} },
		"needs ports or allPorts": func(r *compute.ForwardingRule) { r.Ports, r.PortRange = nil, "80" },
		"service protocol TCP":    func(r *compute.ForwardingRule) { r.IPProtocol = "UDP" },
		"custom-mode":             func(r *compute.ForwardingRule) { r.Subnetwork = "" },
		"outside the network":     func(r *compute.ForwardingRule) { r.IPAddress = "127.128.200.1" },
		"IP_IN_USE":               func(r *compute.ForwardingRule) { r.IPAddress = "127.128.0.2" },
	} {
		rule := internalRule("bad", "", "80")
		edit(rule)
		h.refuse(h.insertRule(rule), want)
	}
}

func TestExternalIPIsSharedOnlyWhileReserved(t *testing.T) {
	h := start(t, fake.Options{})
	ip := h.external().IP.String()
	h.refuse(h.insertRule(poolRule("next", ip, "TCP", "81")), "would result in a conflict")
	h.refuse(h.insertAddress(&compute.Address{Name: "vip", Address: ip, NetworkTier: "STANDARD"}), "network tier")
	h.do(h.insertAddress(&compute.Address{Name: "vip", Address: ip}))
	h.refuse(h.insertAddress(&compute.Address{Name: "again", Address: ip}),
		"400 invalid: Invalid value for field 'resource.address': '"+ip+"'. Specified IP address is already reserved.")
	h.refuse(h.insertRule(poolRule("next", ip, "TCP", "70-80")), "would result in a conflict")
	h.do(h.insertRule(poolRule("next", ip, "TCP", "81-90")), h.insertRule(poolRule("udp", ip, "UDP", "80")))

	h.do(h.Addresses.Delete(project, region, "vip"))
	for _, rule := range []string{"web", "next", "udp"} {
		h.do(h.ForwardingRules.Delete(project, region, rule))
	}
	h.refuse(h.insertAddress(&compute.Address{Name: "vip", Address: ip}), "not allocated")
	h.do(h.insertRule(poolRule("web", "", "TCP", "80")))
	if h.rule("web").IPAddress == ip {
		t.Errorf("the released IP %s was handed out again", ip)
	}
}

func TestInternalIPIsSharedOnlyWithThePurpose(t *testing.T) {
	h := start(t, fake.Options{})
	ip := h.internal().IP.String()
	reserve := func(purpose string) write {
		return h.insertAddress(
			&compute.Address{
				Name:        "vip",
				Address:     ip,
				AddressType: "INTERNAL",
				Subnetwork:  subnetURL,
				Purpose:     purpose,
			},
		)
	}
	const inUse = "operation 409 IP_IN_USE_BY_ANOTHER_RESOURCE"
	h.refuse(reserve("SHARED_LOADBALANCER_VIP"), inUse)
	h.do(reserve(""))
	h.refuse(h.insertRule(internalRule("next", ip, "81")), inUse)

	h.do(
		h.ForwardingRules.Delete(project, region, "ilb"),
		h.Addresses.Delete(project, region, "vip"),
		reserve("SHARED_LOADBALANCER_VIP"),
	)
	h.do(h.insertRule(internalRule("first", ip, "80", "443")))
	h.refuse(h.insertRule(internalRule("next", ip, "443")), "conflicting with forwarding rule: first")
	for _, port := range numbered("%d", 9) {
		h.do(h.insertRule(internalRule("r"+port, ip, port)))
	}
	h.refuse(h.insertRule(internalRule("next", ip, "81")), "At most 10")
}

func TestRefuseInUseAddressDelete(t *testing.T) {
	h := start(t, fake.Options{RefuseInUseAddressDelete: true})
	h.do(h.insertAddress(&compute.Address{Name: "vip", Address: h.external().IP.String()}))
	h.refuse(h.Addresses.Delete(project, region, "vip"), "400 resourceInUseByAnotherResource")
	h.do(h.ForwardingRules.Delete(project, region, "web"), h.Addresses.Delete(project, region, "vip"))
}

func TestRulePatch(t *testing.T) {
	h := start(t, fake.Options{})
	h.internal()
	before := h.rule("ilb")
	patch := func(r *compute.ForwardingRule) write { return h.ForwardingRules.Patch(project, region, "ilb", r) }
	h.do(
		patch(&compute.ForwardingRule{AllowGlobalAccess: true}),
		patch(&compute.ForwardingRule{AllowGlobalAccess: false}),
	)
	equal(h, h.rule("ilb").AllowGlobalAccess, true)
	h.do(patch(&compute.ForwardingRule{ForceSendFields: []string{"AllowGlobalAccess"}}))
	equal(h, h.rule("ilb").AllowGlobalAccess, false)
	equal(h, h.rule("ilb").Id, before.Id)
	h.refuse(patch(&compute.ForwardingRule{Fingerprint: before.Fingerprint}), "412 conditionNotMet")
	h.refuse(patch(&compute.ForwardingRule{Ports: []string{"81"}}), "'resource.ports'. The field cannot be changed")
	h.refuse(patch(&compute.ForwardingRule{Description: "new"}), "cannot be changed")
}

func TestSetTarget(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.external()
	h.internal()
	h.do(h.insertPool("next", "c"), h.setTarget("targetPools/next"))
	h.reaches(flow, "c")
	h.refuse(h.setTarget("backendServices/ilb"), "scheme")
	nlb := service("nlb", "EXTERNAL", "nodes")
	nlb.HealthChecks = []string{regionURL + "healthChecks/check"}
	h.do(h.insertRegionalCheck(), h.insertService(nlb), h.setTarget("backendServices/nlb"))
	equal(h, h.rule("web").Target, "")
	h.reaches(flow, "a", "b")
	h.refuse(h.setTarget("targetPools/next"), "cannot be changed")
}
