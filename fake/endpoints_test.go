package fake_test

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestEndpointGroupValidation(t *testing.T) {
	h := start(t, fake.Options{})
	for want, spoil := range map[string]func(*compute.NetworkEndpointGroup){
		"does not model":               func(g *compute.NetworkEndpointGroup) { g.NetworkEndpointType = "" },
		"no default port":              func(g *compute.NetworkEndpointGroup) { g.DefaultPort = 80 },
		"A network must be specified":  func(g *compute.NetworkEndpointGroup) { g.Network = "" },
		"subnetwork must be specified": func(g *compute.NetworkEndpointGroup) { g.Subnetwork = "" },
		"404 notFound":                 func(g *compute.NetworkEndpointGroup) { g.Subnetwork += "x" },
	} {
		group := endpointGroup("nodes")
		spoil(group)
		h.refuse(h.insertEndpointGroup(group), want)
	}
	h.modern("EXTERNAL")
	h.refuse(h.NetworkEndpointGroups.Delete(project, zone, "nodes"), "400 resourceInUseByAnotherResource")
	h.do(
		h.patchModern(&compute.BackendService{NullFields: []string{"Backends"}}),
		h.NetworkEndpointGroups.Delete(project, zone, "nodes"),
		h.insertEndpointGroup(endpointGroup("nodes")),
	)
	equal(h, h.attached(), nil)
}

func TestEndpointValidation(t *testing.T) {
	h := start(t, fake.Options{})
	h.must(h.cloud.AddVM(fake.VM{Zone: zone, Name: "apart", Subnetwork: "other"}))
	h.do(h.insertEndpointGroup(endpointGroup("nodes")))
	for want, endpoint := range map[string]*compute.NetworkEndpoint{
		"404 notFound":        {Instance: "missing"},
		"name or the URL":     {},
		"takes no port":       {Instance: "a", Port: 80},
		"primary internal IP": {Instance: "a", IpAddress: "127.128.9.9"},
		"does not model":      {Instance: "a", Ipv6Address: "fd20::1"},
		"in the zone":         {Instance: projectURL + "zones/us-central1-b/instances/a"},
		"400 wrongSubnetwork": {Instance: "apart"},
	} {
		h.refuse(h.attachEndpoints("nodes", endpoint), want)
	}
	for _, names := range [][]string{nil, numbered("vm-%d", 501)} {
		h.refuse(h.attach("nodes", names...), "between 1 and 500")
		h.refuse(h.detach(names...), "between 1 and 500")
	}
	h.do(h.attach("nodes", zoneURL+"instances/a"))
	ip := get(h, h.Instances.Get(project, zone, "a")).NetworkInterfaces[0].NetworkIP
	listed := get(h, h.listEndpoints("nodes")).Items[0].NetworkEndpoint
	equal(h, listed, &compute.NetworkEndpoint{Instance: "a", IpAddress: ip})
}

func TestEndpointsArePaged(t *testing.T) {
	h := start(t, fake.Options{})
	names := numbered("vm-%03d", 501)
	for _, name := range names {
		h.cloud.AddInstance(zone, name)
	}
	h.do(h.insertEndpointGroup(endpointGroup("nodes")), h.attach("nodes", names[1:]...), h.attach("nodes", names[0]))
	equal(h, len(get(h, h.listEndpoints("nodes")).Items), 500)
	equal(h, h.attached(), names)
	equal(h, get(h, h.NetworkEndpointGroups.Get(project, zone, "nodes")).Size, 501)
}

func TestRepeatedAttachAndDetach(t *testing.T) {
	h := start(t, fake.Options{})
	h.modern("EXTERNAL")
	h.refuse(h.attach("nodes", "c", "a"), "400 memberAlreadyExists")
	h.refuse(h.detach("a", "c"), "400 invalid")
	equal(h, h.attached(), []string{"a", "b"})

	h = start(t, fake.Options{IgnoreRepeatedAttach: true, IgnoreDetachOfNonMember: true})
	h.modern("EXTERNAL")
	h.do(h.detach("a", "c"), h.attach("nodes", "b", "c"))
	equal(h, h.attached(), []string{"b", "c"})
}

func TestEndpointOfADeletedVM(t *testing.T) {
	h := start(t, fake.Options{})
	flow := h.modern("EXTERNAL")
	h.cloud.RemoveInstance(zone, "a")
	h.cloud.AddInstance(zone, "b", "node")
	equal(h, h.attached(), []string{"a", "b"})
	h.drops(flow, "is empty")
	h.do(h.detach("a"), h.attach("nodes", "b"))
	equal(h, h.attached(), []string{"b", "b"})
	h.reaches(flow, "b")

	h = start(t, fake.Options{DropDeletedEndpoints: true})
	h.modern("EXTERNAL")
	h.do(h.Instances.Delete(project, zone, "a"))
	equal(h, h.attached(), []string{"b"})
}

func TestEndpointOperationsOverlap(t *testing.T) {
	for serial, want := range map[bool]string{false: "DONE", true: "400 resourceNotReady"} {
		inBubble(t, fake.Options{OperationLatency: time.Second, SerialEndpointOperations: serial}, func(h *harness) {
			h.do(h.insertEndpointGroup(endpointGroup("nodes")))
			get(h, h.attach("nodes", "a"))
			h.refuse(h.detach("a"), "400 resourceNotReady")
			h.refuse(h.NetworkEndpointGroups.Delete(project, zone, "nodes"), "400 resourceNotReady")
			h.contains(h.outcome(h.attach("nodes", "b")), want)
			h.cloud.Settle()
			equal(h, len(h.attached()) == 1, serial)
		})
	}
}

func TestEndpointsSpanSubnetworksAndBalancers(t *testing.T) {
	h := start(t, fake.Options{})
	h.internal()
	flow := h.modern("INTERNAL")
	h.contains(h.cloud.AddSubnetwork("third", netip.MustParsePrefix("127.128.0.0/24")).Error(), "overlaps")
	h.must(h.cloud.AddSubnetwork("third", netip.MustParsePrefix("10.3.0.0/24")))
	h.must(h.cloud.AddVM(fake.VM{Zone: zone, Name: "d", Subnetwork: "third", Tags: []string{"node"}}))
	third := endpointGroup("third")
	third.Subnetwork = regionURL + "subnetworks/third"
	h.do(
		h.insertEndpointGroup(third),
		h.attach("third", "d"),
		h.insertEndpointGroup(endpointGroup("again")),
		h.attach("again", "a"),
		h.patchModern(endpointService("modern", "INTERNAL", "nodes", "third", "again")),
	)
	h.reaches(flow, "a", "b", "d")
}

func TestEndpointGroupsInASharedVPC(t *testing.T) {
	h := start(t, fake.Options{NetworkProject: "host"})
	group := endpointGroup("nodes")
	h.refuse(h.insertEndpointGroup(group), "404 notFound")
	group.Network = "projects/host/global/networks/default"
	group.Subnetwork = "projects/host/regions/us-central1/subnetworks/default"
	h.do(h.insertEndpointGroup(group), h.attach("nodes", "a"))
}

func TestAggregatedListsOfTheNewKinds(t *testing.T) {
	h := start(t, fake.Options{})
	h.internal()
	h.modern("EXTERNAL")
	checks := get(h, h.HealthChecks.AggregatedList(project)).Items
	equal(h, checks["global"].HealthChecks[0].Region, "")
	equal(h, checks["regions/"+region].HealthChecks[0].Region+"/", regionURL)
	equal(h, len(get(h, h.HealthChecks.List(project)).Items), 1)
	equal(h, len(get(h, h.BackendServices.AggregatedList(project)).Items["regions/"+region].BackendServices), 2)

	list := h.NetworkEndpointGroups.AggregatedList(project).Filter(`name eq "no.*"`)
	groups := get(h, list.Fields("items/*/networkEndpointGroups(size)", "unreachables")).Items["zones/"+zone]
	equal(h, groups.NetworkEndpointGroups, []*compute.NetworkEndpointGroup{{Size: 2}})
	h.cloud.Break(fake.Outage{Zone: zone})
	equal(h, len(get(h, list).Unreachables), 1)
	h.refuse(h.attach("nodes", "c"), "503")
}

func TestQuotasOfTheNewKinds(t *testing.T) {
	h := start(t, fake.Options{Quotas: map[fake.Quota]int{
		fake.QuotaEndpointGroups: 1, fake.QuotaExternalBackendServices: 1, fake.QuotaInternalBackendServices: 1,
		fake.QuotaIPv6Ranges: 1, fake.QuotaAddresses: 0,
	}})
	h.dualStack("EXTERNAL")
	h.do(
		h.insertService(endpointService("inside", "INTERNAL")),
		h.patchModern(&compute.BackendService{SessionAffinity: "CLIENT_IP"}),
		h.insertAddress(ipv6Address("first", "EXTERNAL")),
	)
	h.refuse(h.insertEndpointGroup(endpointGroup("more")), string(fake.QuotaEndpointGroups))
	h.refuse(h.insertService(endpointService("more", "EXTERNAL")), string(fake.QuotaExternalBackendServices))
	h.refuse(h.insertService(endpointService("more", "INTERNAL")), string(fake.QuotaInternalBackendServices))
	h.refuse(h.insertAddress(ipv6Address("more", "EXTERNAL")), string(fake.QuotaIPv6Ranges))
}

func TestDumpAndLoadTheNewKinds(t *testing.T) {
	from, to := start(t, fake.Options{}), start(t, fake.Options{Seed: 1})
	ipv4, ipv6 := from.dualStack("EXTERNAL")
	from.do(from.Firewalls.Insert(project, allowFrom("six", "80", "::/0")))
	var dump strings.Builder
	from.raw(http.MethodGet, "/fake/dump", "", &dump)
	equal(to, to.raw(http.MethodPost, "/fake/load", dump.String(), io.Discard), http.StatusNoContent)
	equal(to, to.cloud.Dump(), from.cloud.Dump())
	to.reaches(ipv4, "a", "b")
	to.reaches(ipv6, "a", "b")
	to.do(to.insertRule(ipv6Rule("next", "EXTERNAL", "")))
	equal(to, to.rule("next").IPAddress != to.rule("six").IPAddress, true)

	for group, want := range map[string]string{"missing": "there is no", "nodes": "holds null"} {
		state := fake.State{NetworkEndpoints: map[string][]*compute.NetworkEndpoint{endpointsURL + group: {nil}}}
		to.contains(to.cloud.Load(state).Error(), want)
	}
}
