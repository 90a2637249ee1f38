package fake_test

import (
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestDefaultTier(t *testing.T) {
	h := start(t, fake.Options{DefaultTier: "STANDARD"})
	equal(h, get(h, h.Projects.Get(project)).DefaultNetworkTier, "STANDARD")
	h.external()
	h.do(h.insertAddress(&compute.Address{Name: "vip"}))
	equal(h, h.rule("web").NetworkTier, "STANDARD")
	equal(h, get(h, h.Addresses.Get(project, region, "vip")).NetworkTier, "STANDARD")

	check := &compute.HealthCheck{
		Name:               "check",
		Type:               "GRPC_WITH_TLS",
		GrpcTlsHealthCheck: &compute.GRPCTLSHealthCheck{},
	}
	h.do(
		h.HealthChecks.Insert(project, check),
		h.RegionBackendServices.Insert(project, region, service("ilb", "INTERNAL")),
	)
	address := &compute.Address{Name: "private", AddressType: "INTERNAL", Subnetwork: subnetURL}
	rule := internalRule("ilb", "", "80")
	h.refuse(h.insertAddress(address), "400 badRequest")
	h.refuse(h.insertRule(rule), "400 badRequest")
	address.NetworkTier, rule.NetworkTier = "PREMIUM", "PREMIUM"
	h.do(h.insertAddress(address), h.insertRule(rule))
}

func TestRoutesOfASharedVPC(t *testing.T) {
	h := start(t, fake.Options{NetworkProject: "host"})
	insert := func(route compute.Route) write {
		route.DestRange = "10.1.0.0/24"
		return h.Routes.Insert("host", &route)
	}
	h.refuse(insert(compute.Route{Name: "vm", NextHopInstance: zoneURL + "instances/a"}), "Cross-project")
	h.refuse(insert(compute.Route{Name: "outside", NextHopIp: "10.9.9.9"}), "resource.nextHopIp")
	ip := get(h, h.Instances.Get(project, zone, "a")).NetworkInterfaces[0].NetworkIP
	h.do(
		insert(compute.Route{Name: "ip", NextHopIp: ip}),
		insert(compute.Route{Name: "free", NextHopIp: "127.128.9.9"}),
	)
	equal(h, get(h, h.Routes.Get("host", "ip")).Warnings, nil)
	equal(h, get(h, h.Routes.Get("host", "free")).Warnings[0].Code, "NEXT_HOP_ADDRESS_NOT_ASSIGNED")
}

func TestSharedAddressIsNoNextHop(t *testing.T) {
	h := start(t, fake.Options{})
	h.internal()
	route := func(rule string) write {
		hop := regionURL + "forwardingRules/" + rule
		return h.Routes.Insert(project, &compute.Route{Name: rule, DestRange: "10.1.0.0/24", NextHopIlb: hop})
	}
	vip := &compute.Address{
		Name:        "vip",
		AddressType: "INTERNAL",
		Subnetwork:  subnetURL,
		Purpose:     "SHARED_LOADBALANCER_VIP",
	}
	h.do(route("ilb"), h.insertAddress(vip), h.insertRule(internalRule("shared", "vip", "80")))
	h.refuse(route("shared"), "SHARED_LOADBALANCER_VIP")
}

func TestHostOperationsCanBeDenied(t *testing.T) {
	h := start(t, fake.Options{NetworkProject: "host", DenyHostOperations: true})
	op := get(h, h.Firewalls.Insert("host", allow("web", "tcp", "80")))
	fails(h, h.GlobalOperations.Wait("host", op.Name), "403 forbidden: Required 'compute.globalOperations.get'")
	fails(h, h.GlobalOperations.Get("host", op.Name), "403 forbidden")
	fails(h, h.GlobalOperations.List("host"), "403 forbidden: Required 'compute.globalOperations.list'")
	fails(h, h.GlobalOperations.AggregatedList("host"), "403 forbidden")
	h.cloud.Settle()
	get(h, h.Firewalls.Get("host", "web"))
	h.do(h.insertPool("web"))
	equal(h, len(get(h, h.RegionOperations.List(project, region)).Items), 1)
}

func TestFilteredOperationListsAreDear(t *testing.T) {
	inBubble(t, fake.Options{PastOperations: 250_000}, func(h *harness) {
		running := h.GlobalOperations.AggregatedList(project).Filter("status ne DONE")
		for range 3 {
			get(h, running)
		}
		fails(h, running, "403 rateLimitExceeded")
		get(h, h.GlobalOperations.AggregatedList(project))
		time.Sleep(time.Minute)
		get(h, running)
	})
	h := start(t, fake.Options{PastOperations: 10_000, Quotas: map[fake.Quota]int{fake.QuotaFilteredItems: 0}})
	get(h, h.RegionOperations.List(project, region).Filter("status ne DONE"))
}

func TestOtherNetworksMayUseTheSameIPs(t *testing.T) {
	const (
		ip         = "127.128.0.5" // the first after the VMs'
		network    = projectURL + "global/networks/lab"
		subnetwork = regionURL + "subnetworks/lab"
	)
	h := start(t, fake.Options{})
	h.load(fake.State{
		Addresses: []*compute.Address{{
			SelfLink: regionURL + "addresses/lab", Address: ip, AddressType: "INTERNAL", Subnetwork: subnetwork,
		}},
		ForwardingRules: []*compute.ForwardingRule{{
			SelfLink: regionURL + "forwardingRules/lab", IPAddress: ip, Ports: []string{"80"},
			LoadBalancingScheme: "INTERNAL", Network: network, Subnetwork: subnetwork,
		}},
		Instances: []*compute.Instance{{
			SelfLink:          zoneURL + "instances/lab",
			NetworkInterfaces: []*compute.NetworkInterface{{Network: network, NetworkIP: "127.128.0.6"}},
		}},
	})
	flow := h.internal()
	equal(h, flow.IP.String(), ip)
	h.reaches(flow, "a", "b")
	h.do(
		h.insertAddress(&compute.Address{Name: "vip", Address: ip, AddressType: "INTERNAL", Subnetwork: subnetURL}),
		h.insertRule(internalRule("next", "127.128.0.6", "80")),
	)
	equal(h, get(h, h.Addresses.Get(project, region, "vip")).Users, []string{regionURL + "forwardingRules/ilb"})
	equal(h, get(h, h.Addresses.Get(project, region, "lab")).Users, []string{regionURL + "forwardingRules/lab"})
}
