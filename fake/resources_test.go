package fake_test

import (
	"slices"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestInUseResourcesCannotBeDeleted(t *testing.T) {
	for inOperation, want := range map[bool]string{
		false: "400 resourceInUseByAnotherResource",
		true:  "operation 400 RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
	} {
		h := start(t, fake.Options{ErrorsInOperations: inOperation})
		h.external()
		h.internal()
		deletes := []write{
			h.TargetPools.Delete(project, region, "web"), h.HttpHealthChecks.Delete(project, "check"),
			h.RegionBackendServices.Delete(project, region, "ilb"), h.HealthChecks.Delete(project, "check"),
			h.InstanceGroups.Delete(project, zone, "nodes"),
		}
		for _, w := range deletes {
			h.refuse(w, want)
		}
		h.do(h.ForwardingRules.Delete(project, region, "web"), h.ForwardingRules.Delete(project, region, "ilb"))
		h.do(deletes...)
		h.refuse(deletes[0], "404 notFound")
	}
}

func TestPoolMembers(t *testing.T) {
	h := start(t, fake.Options{})
	names := numbered("vm-%03d", 201)
	h.refuse(h.insertPool("big", names...), "At most 200")
	h.do(h.insertPool("big", names[:200]...))
	if got := get(h, h.TargetPools.Get(project, region, "big")).Instances; len(got) != 200 || slices.IsSorted(got) {
		t.Errorf("want 200 shuffled members, got %v", got)
	}
	h.refuse(h.removeFromPool("big", numbered("vm-%d", 1001)...), "between 1 and 1000")
	h.refuse(h.addToPool("big", "gone"), "404 notFound")

	h.do(
		h.insertPool("web", "a"),
		h.addToPool("web", "a", "b", "c"),
		h.removeFromPool("web", "c"),
		h.removeFromPool("web", "c"),
	)
	h.cloud.RemoveInstance(zone, "b")
	equal(h, sorted(get(h, h.TargetPools.Get(project, region, "web")).Instances),
		[]string{zoneURL + "instances/a", zoneURL + "instances/b"})
}

func TestPoolHasOneLegacyCheck(t *testing.T) {
	h := start(t, fake.Options{})
	h.external()
	h.do(h.HttpHealthChecks.Insert(project, &compute.HttpHealthCheck{Name: "next"}))
	h.refuse(h.addCheck("web", "next"), "At most 1")
	remove := h.TargetPools.RemoveHealthCheck(project, region, "web", &compute.TargetPoolsRemoveHealthCheckRequest{
		HealthChecks: []*compute.HealthCheckReference{{HealthCheck: "global/httpHealthChecks/check"}},
	})
	h.do(remove, h.addCheck("web", "next"))
	h.refuse(remove, "does not use")
	h.refuse(
		h.TargetPools.Insert(project, region,
			&compute.TargetPool{Name: "p", HealthChecks: []string{"global/healthChecks/check"}}),
		"httpHealthChecks",
	)
}

func TestPoolAffinity(t *testing.T) {
	for omit, want := range map[bool]string{false: "NONE", true: ""} {
		h := start(t, fake.Options{OmitDefaultAffinity: omit})
		h.do(h.TargetPools.Insert(project, region, &compute.TargetPool{Name: "p", SessionAffinity: "NONE"}))
		equal(h, get(h, h.TargetPools.Get(project, region, "p")).SessionAffinity, want)
		h.refuse(
			h.TargetPools.Insert(project, region, &compute.TargetPool{Name: "q", SessionAffinity: "GENERATED_COOKIE"}),
			"400 invalid")
	}
}

func TestFirewallEdits(t *testing.T) {
	h := start(t, fake.Options{})
	sent := allow("f", "TCP", "80")
	sent.SourceRanges, sent.DestinationRanges = []string{"10.0.0.0/8"}, []string{"127.64.0.2"}
	sent.ForceSendFields = []string{"Priority"}
	h.do(
		h.Firewalls.Insert(project, sent),
		h.Firewalls.Patch(project, "f", &compute.Firewall{Description: "new", SourceRanges: []string{}}),
	)
	got := get(h, h.Firewalls.Get(project, "f"))
	equal(h, []string{got.Direction, got.Network, got.Allowed[0].IPProtocol, got.SourceRanges[0], got.Description},
		[]string{"INGRESS", projectURL + "global/networks/default", "tcp", "10.0.0.0/8", "new"})
	equal(h, got.Priority, 0)

	h.do(
		h.Firewalls.Patch(project, "f",
			&compute.Firewall{ForceSendFields: []string{"SourceRanges"}, NullFields: []string{"DestinationRanges"}}),
	)
	got = get(h, h.Firewalls.Get(project, "f"))
	equal(h, got.SourceRanges, []string{"0.0.0.0/0"})
	equal(h, got.DestinationRanges, nil)

	h.do(h.Firewalls.Update(project, "f", allow("f", "udp")))
	got = get(h, h.Firewalls.Get(project, "f"))
	equal(h, got.Priority, 1000)
	equal(h, got.Description, "")
	h.refuse(h.Firewalls.Patch(project, "f", &compute.Firewall{Direction: "EGRESS"}), "cannot be changed")
	h.refuse(
		h.Firewalls.Update(project, "f",
			&compute.Firewall{Name: "f", Denied: []*compute.FirewallDenied{{IPProtocol: "all"}}}),
		"cannot be changed",
	)
}

func TestFirewallValidation(t *testing.T) {
	h := start(t, fake.Options{})
	for want, edit := range map[string]func(*compute.Firewall){
		"At most 100":       func(f *compute.Firewall) { f.Allowed[0].Ports = numbered("%d", 101) },
		"At most 70":        func(f *compute.Firewall) { f.TargetTags = numbered("tag-%d", 71) },
		"At most 5000":      func(f *compute.Firewall) { f.SourceRanges = numbered("2001:db8::%x", 5001) },
		"Mixture of IPv4":   func(f *compute.Firewall) { f.SourceRanges = []string{"::/0", "10.0.0.0/8"} },
		"CIDR range":        func(f *compute.Firewall) { f.SourceRanges = []string{"10.0.0.0/33"} },
		"resource.priority": func(f *compute.Firewall) { f.Priority = 65536 },
		"Exactly one":       func(f *compute.Firewall) { f.Allowed = nil },
		"holds null":        func(f *compute.Firewall) { f.Allowed[0] = nil },
		"IPProtocol":        func(f *compute.Firewall) { f.Allowed[0].IPProtocol = "icmp" },
	} {
		f := allow("f", "tcp", "80")
		edit(f)
		h.refuse(h.Firewalls.Insert(project, f), want)
	}
}

func TestHealthChecks(t *testing.T) {
	h := start(t, fake.Options{})
	h.do(h.HttpHealthChecks.Insert(project, &compute.HttpHealthCheck{Name: "c"}))
	legacy := get(h, h.HttpHealthChecks.Get(project, "c"))
	equal(
		h,
		[]int64{
			legacy.Port,
			legacy.CheckIntervalSec,
			legacy.TimeoutSec,
			legacy.HealthyThreshold,
			legacy.UnhealthyThreshold,
		},
		[]int64{80, 5, 5, 2, 2},
	)
	h.refuse(h.HttpHealthChecks.Patch(project, "c", &compute.HttpHealthCheck{TimeoutSec: 6}), "timeoutSec")
	h.refuse(h.HttpHealthChecks.Patch(project, "c", &compute.HttpHealthCheck{RequestPath: "/a?b"}), "query string")

	h.refuse(
		h.HealthChecks.Insert(project,
			&compute.HealthCheck{Name: "c", Type: "TCP", HttpHealthCheck: &compute.HTTPHealthCheck{}}),
		"protocol block",
	)
	h.do(
		h.HealthChecks.Insert(
			project,
			&compute.HealthCheck{
				Name:            "c",
				Type:            "HTTP",
				HttpHealthCheck: &compute.HTTPHealthCheck{RequestPath: "/healthz"},
			},
		),
		h.HealthChecks.Patch(project, "c", &compute.HealthCheck{HttpHealthCheck: &compute.HTTPHealthCheck{Port: 81}}),
	)
	equal(h, get(h, h.HealthChecks.Get(project, "c")).HttpHealthCheck,
		&compute.HTTPHealthCheck{Port: 81, RequestPath: "/healthz", ProxyHeader: "NONE"})
}

func TestBackendServiceEdits(t *testing.T) {
	h := start(t, fake.Options{})
	h.internal()
	stale := get(h, h.RegionBackendServices.Get(project, region, "ilb"))
	equal(h, []string{stale.SessionAffinity, stale.Backends[0].BalancingMode}, []string{"NONE", "CONNECTION"})
	h.refuse(
		h.RegionBackendServices.Patch(project, region, "ilb", &compute.BackendService{SessionAffinity: "CLIENT_IP"}),
		"412 conditionNotMet")
	h.do(h.RegionBackendServices.Update(project, region, "ilb", stale))
	h.refuse(h.RegionBackendServices.Update(project, region, "ilb", stale), "412 conditionNotMet")
	h.refuse(h.patchService(&compute.BackendService{Protocol: "UDP"}), "protocol of forwarding rule")
	h.refuse(h.patchService(&compute.BackendService{LoadBalancingScheme: "EXTERNAL"}), "cannot be changed")
	h.refuse(
		h.patchService(
			&compute.BackendService{Backends: []*compute.Backend{{Group: "zones/us-central1-a/instanceGroups/nodes"}}}),
		"fully qualified",
	)
}

func TestGroups(t *testing.T) {
	h := start(t, fake.Options{PageSize: 1})
	h.internal()
	h.refuse(h.addToGroup("nodes", "a"), "400 memberAlreadyExists")
	h.refuse(h.removeFromGroup("nodes", "c"), "404 notFound")
	h.do(h.InstanceGroups.Insert(project, zone, &compute.InstanceGroup{Name: "second"}), h.addToGroup("second", "a"))
	attach := h.RegionBackendServices.Insert(project, region, service("second", "INTERNAL", "second"))
	h.refuse(attach, "400 instanceInMultipleLoadBalancedIgs")
	h.do(h.removeFromGroup("second", "a"), attach)
	h.refuse(h.addToGroup("second", "a"), "400 instanceInMultipleLoadBalancedIgs")

	ports := &compute.InstanceGroupsSetNamedPortsRequest{
		NamedPorts: []*compute.NamedPort{
			{Name: "http", Port: 80},
		},
		Fingerprint: get(h, h.InstanceGroups.Get(project, zone, "nodes")).Fingerprint,
	}
	h.do(h.InstanceGroups.SetNamedPorts(project, zone, "nodes", ports))
	h.refuse(h.InstanceGroups.SetNamedPorts(project, zone, "nodes", ports), "412")

	list := h.InstanceGroups.ListInstances(project, zone, "nodes", &compute.InstanceGroupsListInstancesRequest{})
	second := get(h, list.PageToken(get(h, list).NextPageToken))
	equal(
		h,
		second.Items,
		[]*compute.InstanceWithNamedPorts{
			{Instance: zoneURL + "instances/b", Status: "RUNNING", NamedPorts: ports.NamedPorts},
		},
	)
	h.do(h.Instances.Delete(project, zone, "a"))
	equal(h, get(h, h.InstanceGroups.Get(project, zone, "nodes")).Size, 1)
}

func TestRoutes(t *testing.T) {
	h := start(t, fake.Options{})
	route := func(name, destination, vm string) write {
		return h.Routes.Insert(project,
			&compute.Route{Name: name, DestRange: destination, NextHopInstance: "zones/us-central1-a/instances/" + vm})
	}
	h.do(route("good", "2001:db8:0:0::/64", "a"))
	good := get(h, h.Routes.Get(project, "good"))
	equal(h, []string{good.DestRange, good.NextHopInstance}, []string{"2001:db8::/64", zoneURL + "instances/a"})
	h.refuse(route("lost", "10.1.0.0/24", "gone"), "404 notFound")
	h.refuse(route("hides", "127.128.1.0/24", "a"), "hides the address space")
}

func TestTopology(t *testing.T) {
	h := start(t, fake.Options{})
	equal(h, get(h, h.Projects.Get("123456789012")).Name, project)
	equal(h, len(get(h, h.Regions.Get(project, region)).Zones), 3)
	equal(h, get(h, h.Zones.List(project)).Items[0].Region+"/", regionURL)
	equal(h, get(h, h.Subnetworks.Get(project, region, "other")).IpCidrRange, "127.128.128.0/17")
	fails(h, h.Instances.Get(project, "mars-a", "a"),
		"400 invalid: Invalid value for field 'zone': 'mars-a'. Unknown zone.")
	fails(h, h.Instances.Get(project, zone, "a.example"), "400 invalidParameter")
	fails(h, h.Instances.Get("elsewhere", zone, "a"), "404 notFound: The resource 'projects/elsewhere' was not found")
}

func TestSharedVPC(t *testing.T) {
	h := start(t, fake.Options{NetworkProject: "host"})
	f := allow("web", "tcp", "80")
	f.Network = "projects/host/global/networks/default"
	h.refuse(h.Firewalls.Insert(project, f), "Cross-project")
	fails(h, h.Networks.Get(project, "default"), "404")
	h.do(h.Firewalls.Insert("host", f), h.insertPool("web", "a"), h.insertRule(poolRule("web", "", "TCP", "80")))
	h.reaches(h.flowTo("web"), "a")
}
