package services

import (
	"net/netip"
	"slices"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

func TestALiveClassicServiceIsToldHowToGetIPv6(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("both")
		r.edit("both", dualStack)
		r.expectWrites(r.converge)
		r.expectEvent(loadbalancer.ReasonSettingIgnored, "ipFamilies", keyBackend, "endpoint-groups")

		// An earlier release gave an IPv6-only Service an IPv4 balancer, which stays.
		r.serve("older")
		r.edit("older", ipv6Only)
		r.refused("older", loadbalancer.ReasonInvalidService, "only IPv6", keyBackend)
	})
}

func TestIPv6MustGoBeforeTheWayBack(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", dualStack)
		r.edit("web", classic)
		r.refused("web", loadbalancer.ReasonInvalidService, "take IPv6 out")
		if len(r.ips("web")) != 2 {
			r.t.Errorf("the Service publishes %v", r.ips("web"))
		}
	})
}

func TestSourceRangesOfOneFamilyCloseTheOther(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", dualStack)
		for closed, ranges := range map[string]string{"IPv6": "192.0.2.0/24", "IPv4": "2001:db8:1::/48"} {
			r.edit("web", sources(ranges))
			r.converge()
			r.expectEvent(loadbalancer.ReasonFamilyClosed, "admits no "+closed+" client")
			r.expectAtRest()
		}
	})
}

func TestASubnetWithoutIPv6IsRefusedWithItsCure(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.must(r.cloud.AddSubnetwork("plain", netip.MustParsePrefix("127.200.0.0/24")))
		r.serve("web", groups)
		r.edit("web", dualStack, annotation(keyIPv6Subnet, "plain"))
		r.refused("web", loadbalancer.ReasonAddressUnavailable,
			"gcloud compute networks subnets update plain", "--ipv6-access-type=EXTERNAL")
		r.add("db", dualStack, internal)
		r.refused("db", loadbalancer.ReasonAddressUnavailable, "is not INTERNAL", keyIPv6Subnet)

		r.must(r.cloud.EnableSubnetworkIPv6("plain", "EXTERNAL"))
		r.edit("db", internalIPv6)
		r.converge()
		r.expectAtRest()

		r.edit("web", annotation(keyTier, "Standard"))
		r.refused("web", loadbalancer.ReasonInvalidService, "Premium only")
	})
}

func TestANodeWithoutIPv6IsNamed(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.addVM(fake.VM{Zone: region + "-a", Name: "node-old", Tags: []string{nodeTag}})
		r.serve("web", dualStack)
		r.expectEvent(loadbalancer.ReasonNodesLeftOut, "node-old", "no IPv6 address")
	})
}

func TestTheSubsetHasNodesWithIPv6OrTheServiceSaysThatNoneHas(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.dualStack = false
		replaceAllNodes(r)
		r.addNodes(30)
		r.add("db", internalIPv6, dualStack)
		r.converge()
		r.expectCondition("db", loadbalancer.ReasonNodesLeftOut)
		r.expectMessage("db", "no IPv6 address")

		r.addVM(fake.VM{Zone: region + "-a", Name: "node-six", Tags: []string{nodeTag}, DualStack: true})
		r.converge()
		r.expectCondition("db", loadbalancer.ReasonInSync)
		ip := r.ips("db")[1]
		vms, err := r.cloud.Route(fake.Flow{Source: clientsOf(ip)[0], IP: ip, Protocol: "TCP", Port: 80})
		if !slices.Equal(vms, []string{"node-six"}) {
			r.t.Errorf("IPv6 reaches %v: %v", vms, err)
		}
	})
}

func TestAServiceCanNameAnAddressOfEachFamily(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		want := []netip.Addr{
			ipIn(r.reserve(compute.Address{Name: "users-v4"})),
			ipIn(r.reserve(compute.Address{
				Name:             "users-v6",
				IpVersion:        "IPV6",
				Ipv6EndpointType: "NETLB",
				Subnetwork:       r.opts.Cloud.Subnetwork.URL(),
			})),
		}
		r.serve("web", dualStack, annotation("networking.gke.io/load-balancer-ip-addresses", "users-v6,users-v4"))
		r.serve("dns", ipv6Only, onIP(want[1].String()), ports("53/UDP"))
		if !slices.Equal(r.ips("web"), want) || r.ip("dns") != want[1] {
			r.t.Errorf("the Services publish %v and %v, want %v", r.ips("web"), r.ips("dns"), want)
		}
		r.expectAtRest()
		r.deleteAll()
	})
}

func TestTheIPv6AddressIsKeptLikeTheIPv4One(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", dualStack, annotation("holdfast-lb.io/keep-address", "true"))
		ips := r.ips("web")
		r.edit("web", deleted)
		r.converge()
		for _, ip := range ips {
			if !holds(r.cloud.Dump(), ip) {
				r.t.Errorf("%s was released", ip)
			}
		}
	})
}

func TestDenyFirewallsCloseBothFamilies(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.DenyFirewalls = true
		r.restart()
		r.serve("web", dualStack, local(30000))
		if r.firewall("k8s-fw-"+r.base("web")+"-v6-deny") == nil {
			r.t.Errorf("the IPv6 address has no deny firewall")
		}
		// Traffic reaches only the node with a pod if the probes of both families pass.
		r.pods.denied = "forbidden"
		r.placePods("web", "node-1")
		r.converge()
		r.expectServed("web")
		r.deleteAll()
	})
}
