package fake_test

import (
	"slices"
	"testing"

	"google.golang.org/api/cloudresourcemanager/v1"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestTestIamPermissions(t *testing.T) {
	h := start(t, fake.Options{NetworkProject: "host"})
	manager, err := cloudresourcemanager.NewService(t.Context(), option.WithHTTPClient(h.cloud.Client()))
	if err != nil {
		t.Fatal(err)
	}
	const list, create = "compute.firewalls.list", "compute.firewalls.create"
	h.cloud.DenyPermissions("host", create)
	for _, test := range []struct {
		project     string
		asked, want []string
	}{
		{project, []string{list, create}, []string{list, create}},
		{"host", []string{list, create}, []string{list}},
		{"unknown", []string{list}, nil},
		{project, []string{"compute.firewalls.*"}, nil},
		{project, slices.Repeat([]string{list}, 101), nil},
	} {
		request := &cloudresourcemanager.TestIamPermissionsRequest{Permissions: test.asked}
		reply, err := manager.Projects.TestIamPermissions(test.project, request).Do()
		if (err != nil) != (test.want == nil) || err == nil && !slices.Equal(reply.Permissions, test.want) {
			t.Errorf("%s, %.2q: got %v, %v; want %q", test.project, test.asked, reply, err, test.want)
		}
	}
}

func TestQuotasAreListedWithTheirUsage(t *testing.T) {
	h := start(t, fake.Options{NetworkProject: "host", Quotas: map[fake.Quota]int{fake.QuotaAddresses: 7}})
	address := &compute.Address{SelfLink: regionURL + "addresses/a", Address: "127.64.0.9"}
	if err := h.cloud.Load(fake.State{Addresses: []*compute.Address{address}}); err != nil {
		t.Fatal(err)
	}
	lists := func(quotas []*compute.Quota, metric fake.Quota, usage, limit float64) bool {
		return slices.ContainsFunc(quotas, func(q *compute.Quota) bool {
			return q.Metric == string(metric) && q.Usage == usage && q.Limit == limit
		})
	}
	if !lists(get(h, h.Regions.Get(project, region)).Quotas, fake.QuotaAddresses, 1, 7) {
		t.Error("the region does not list one of seven addresses")
	}
	if !lists(get(h, h.Projects.Get("host")).Quotas, fake.QuotaFirewalls, 0, -1) ||
		lists(get(h, h.Projects.Get(project)).Quotas, fake.QuotaFirewalls, 0, -1) {
		t.Error("the firewalls' quota is not the host project's alone")
	}
}

func TestARegionalGroupOfAProxyHoldsItsVMs(t *testing.T) {
	h := start(t, fake.Options{})
	theirs, ours := regionURL+"instanceGroups/theirs", zoneURL+"instanceGroups/ours"
	if err := h.cloud.Load(fake.State{
		InstanceGroups: []*compute.InstanceGroup{{SelfLink: theirs}, {SelfLink: ours}},
		GroupMembers:   map[string][]string{theirs: {zoneURL + "instances/a"}},
		BackendServices: []*compute.BackendService{
			{SelfLink: projectURL + "global/backendServices/proxy", Backends: []*compute.Backend{{Group: theirs}}},
			{SelfLink: regionURL + "backendServices/ours", Backends: []*compute.Backend{{Group: ours}}},
		},
	}); err != nil {
		t.Fatal(err)
	}
	if listed := get(h, h.BackendServices.List(project)).Items; len(listed) != 1 || listed[0].Name != "proxy" {
		t.Errorf("the global backend services are %v", listed)
	}
	for vm, refused := range map[string]bool{"a": true, "b": false} {
		_, err := h.InstanceGroups.AddInstances(project, zone, "ours", &compute.InstanceGroupsAddInstancesRequest{
			Instances: []*compute.InstanceReference{{Instance: zoneURL + "instances/" + vm}},
		}).Do()
		h.cloud.Settle()
		if (err != nil) != refused {
			t.Errorf("adding %s gives %v", vm, err)
		}
	}
}
