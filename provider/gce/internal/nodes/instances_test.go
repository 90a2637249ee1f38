package nodes

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

func newNode(name string) *v1.Node {
	node := providertest.Node(name)
	node.Spec = v1.NodeSpec{Taints: []v1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}}
	return node
}

func withProviderID(id string) *v1.Node {
	node := providertest.Node("vm")
	node.Spec.ProviderID = id
	return node
}

func singleZone(cloud *providertest.Cloud) *Instances {
	return NewInstances(inventory.New(cloud.API, model.Config(providertest.Cluster()), false), false)
}

func metadata(t *testing.T, instances *Instances, node *v1.Node) *cloudprovider.InstanceMetadata {
	t.Helper()
	got, err := instances.InstanceMetadata(t.Context(), node)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestMetadata(t *testing.T) {
	cloud := providertest.NewCloud(t, fake.Options{})
	cloud.AddInstance(providertest.OtherZone, "vm")
	cloud.EditVM("vm", func(vm *compute.Instance) {
		vm.MachineType = "zones/us-central1-b/machineTypes/n2-standard-4"
		vm.NetworkInterfaces = []*compute.NetworkInterface{
			{
				NetworkIP:     "10.0.0.2",
				Ipv6Address:   "fd20:0:0:0:0:0:0:0",
				AccessConfigs: []*compute.AccessConfig{{NatIP: "203.0.113.2"}, {}},
			},
			{
				NetworkIP:         "10.1.0.2",
				Ipv6AccessType:    "EXTERNAL",
				Ipv6AccessConfigs: []*compute.AccessConfig{{ExternalIpv6: "2001:db8::"}},
			},
		}
	})
	cluster := providertest.Cluster()
	cluster.MultiZone = true
	ipv4 := []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: "10.0.0.2"},
		{Type: v1.NodeExternalIP, Address: "203.0.113.2"},
		{Type: v1.NodeInternalIP, Address: "10.1.0.2"},
	}
	ipv6 := []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: "fd20::"},
		{Type: v1.NodeInternalIP, Address: "2001:db8::"},
	}

	for name, tc := range map[string]struct {
		node      *v1.Node
		ipv6First bool
	}{
		"by name":                    {node: newNode("vm")},
		"by host name":               {node: newNode("vm.c.acme.internal")},
		"by provider ID":             {node: withProviderID("gce://acme/us-central1-b/vm")},
		"the ID's project is unused": {node: withProviderID("gce://other/us-central1-b/vm")},
		"IPv6 first":                 {node: newNode("vm"), ipv6First: true},
	} {
		t.Run(name, func(t *testing.T) {
			want := &cloudprovider.InstanceMetadata{
				ProviderID: "gce://acme/us-central1-b/vm", InstanceType: "n2-standard-4",
				Zone: "us-central1-b", Region: "us-central1", NodeAddresses: slices.Concat(ipv4, ipv6),
			}
			if tc.ipv6First {
				want.NodeAddresses = slices.Concat(ipv6, ipv4)
			}
			got := metadata(t, NewInstances(inventory.New(cloud.API, model.Config(cluster), false), tc.ipv6First),
				tc.node)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestMultiProjectFollowsTheProviderID(t *testing.T) {
	cloud := providertest.NewCloud(t, fake.Options{})
	cloud.AddInstance(providertest.Zone, "vm")
	cluster, node := providertest.Cluster(), providertest.Node("vm")
	cluster.Project = "control-plane"
	got := metadata(t, NewInstances(inventory.New(cloud.API, model.Config(cluster), true), false), node)
	if got.ProviderID != node.Spec.ProviderID {
		t.Errorf("found %s, want %s", got.ProviderID, node.Spec.ProviderID)
	}
}

func TestOnlyCertaintyDeletesANode(t *testing.T) {
	forbidden := fake.Fault{Status: 403, Reason: "forbidden", Message: "no permission"}
	for name, tc := range map[string]struct {
		node         *v1.Node
		failing      string
		fault        fake.Fault
		project      string
		multiProject bool
		exists       bool
		err          string
	}{
		"running": {node: providertest.Node("vm"), exists: true},
		"listing forbidden": {
			node: providertest.Node("vm"), failing: "instances.list", fault: forbidden, exists: true,
		},
		"deleted":                  {node: providertest.Node("gone")},
		"deleted, by name":         {node: newNode("gone")},
		"deleted, a name's prefix": {node: providertest.Node("v")},
		"read forbidden": {
			node: providertest.Node("gone"), failing: "instances.get", fault: forbidden, err: "no permission",
		},
		"read fails": {node: providertest.Node("gone"), failing: "instances.get", err: "instances.get"},
		"404 unconfirmed": {
			node: providertest.Node("gone"), failing: "instances.list", fault: forbidden, err: "no permission",
		},
		"zones unknown": {
			node: newNode("gone"), failing: "regions.get", fault: forbidden, err: "no permission",
		},
		"in a zone not searched": {node: newNode("far"), err: "set multizone"},
		"no such project":        {node: withProviderID("gce://typo/us-central1-a/vm"), project: "typo", err: "typo"},
		"no such zone":           {node: withProviderID("gce://acme/mars-north1-a/vm"), err: "mars-north1-a"},
		"another project's": {
			node: withProviderID("gce://other/us-central1-a/gone"), err: "--enable-multi-project",
		},
		"maybe another project's": {node: newNode("gone"), multiProject: true, err: "no provider ID"},
		"another cloud's":         {node: withProviderID("aws:///eu-west-1a/i-1"), err: "gce://PROJECT/ZONE/NAME"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := providertest.NewCloud(t, fake.Options{})
				cloud.AddInstance(providertest.Zone, "vm")
				cloud.AddInstance(providertest.OtherZone, "far")
				cloud.Fail(tc.failing, tc.fault)
				cluster := providertest.Cluster()
				if tc.project != "" {
					cluster.Project = tc.project
				}
				exists, err := NewInstances(inventory.New(cloud.API, model.Config(cluster), tc.multiProject), false).
					InstanceExists(t.Context(), tc.node)
				if tc.err != "" {
					providertest.WantError(t, err, tc.err)
				} else if err != nil || exists != tc.exists {
					t.Errorf("got %t, %v; want %t", exists, err, tc.exists)
				}
			})
		})
	}
}

func TestShutdown(t *testing.T) {
	for status, want := range map[string]bool{
		"RUNNING": false, "STAGING": false, "STOPPING": false, "TERMINATED": true, "SUSPENDED": true,
	} {
		cloud := providertest.NewCloud(t, fake.Options{})
		cloud.AddInstance(providertest.Zone, "vm")
		cloud.EditVM("vm", func(vm *compute.Instance) { vm.Status = status })
		instances, node := singleZone(cloud), providertest.Node("vm")
		if got, err := instances.InstanceShutdown(t.Context(), node); err != nil || got != want {
			t.Errorf("%s: shut down is %t, %v; want %t", status, got, err, want)
		}
		if exists, err := instances.InstanceExists(t.Context(), node); err != nil || !exists {
			t.Errorf("%s: exists is %t, %v; want true", status, exists, err)
		}
	}
}

func TestUnmanagedNodesAreLeftAlone(t *testing.T) {
	cloud := providertest.NewCloud(t, fake.Options{})
	instances, fresh, old := singleZone(cloud), newNode("gone"), providertest.Node("gone")
	fresh.Labels = map[string]string{"components.gke.io/gke-unmanaged-node": "true"}
	old.Labels = fresh.Labels

	if got := metadata(t, instances, fresh); got != nil {
		t.Errorf("a new Node got %+v, want nil", got)
	}
	if diff := cmp.Diff(&cloudprovider.InstanceMetadata{}, metadata(t, instances, old)); diff != "" {
		t.Errorf("an initialised Node (-want +got):\n%s", diff)
	}
	if exists, err := instances.InstanceExists(t.Context(), old); err != nil || !exists {
		t.Errorf("exists is %t, %v; want true", exists, err)
	}
	if stopped, err := instances.InstanceShutdown(t.Context(), old); err != nil || stopped {
		t.Errorf("shut down is %t, %v; want false", stopped, err)
	}
	if calls := cloud.Methods(); len(calls) > 0 {
		t.Errorf("called %v", calls)
	}
}

func TestAPassOverNodesCostsOneListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := providertest.NewCloud(t, fake.Options{PageSize: 30, CallLatency: time.Second})
		for i := range 50 {
			cloud.AddInstance(providertest.Zone, fmt.Sprint("node-", i))
			cloud.AddInstance(providertest.Zone, fmt.Sprint("other-", i))
		}
		cluster := providertest.Cluster()
		cluster.NodeInstancePrefix = "node-"
		instances := NewInstances(inventory.New(cloud.API, model.Config(cluster), false), false)

		var pass sync.WaitGroup
		for i := range 50 {
			pass.Go(func() {
				_, err := instances.InstanceMetadata(t.Context(), providertest.Node(fmt.Sprint("node-", i)))
				if err != nil {
					t.Error(err)
				}
			})
		}
		pass.Wait()
		if diff := cmp.Diff([]string{"instances.list", "instances.list"}, cloud.Methods()); diff != "" {
			t.Errorf("calls (-want +got):\n%s", diff)
		}
		if got := metadata(t, instances, providertest.Node("other-1")); got.Zone != providertest.Zone {
			t.Errorf("a Node without the prefix got %+v", got)
		}
	})
}

func TestListingsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := providertest.NewCloud(t, fake.Options{})
		cloud.AddInstance(providertest.Zone, "vm")
		instances, node := singleZone(cloud), providertest.Node("vm")
		metadata(t, instances, node)
		cloud.RemoveInstance(providertest.Zone, "vm")
		time.Sleep(30 * time.Second)
		if exists, err := instances.InstanceExists(t.Context(), node); err != nil || exists {
			t.Errorf("exists is %t, %v; want false", exists, err)
		}
	})
}

func TestAListingHidesNoLaterVM(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := providertest.NewCloud(t, fake.Options{})
		cloud.AddInstance(providertest.Zone, "vm")
		instances := singleZone(cloud)
		metadata(t, instances, providertest.Node("vm"))

		cloud.AddInstance(providertest.Zone, "later")
		if exists, err := instances.InstanceExists(t.Context(), providertest.Node("later")); err != nil || !exists {
			t.Errorf("a VM newer than the listing: exists is %t, %v; want true", exists, err)
		}
		cloud.EditVM("vm", func(vm *compute.Instance) { vm.NetworkInterfaces[0].NetworkIP = "10.9.9.9" })
		for _, node := range []*v1.Node{newNode("vm"), providertest.Node("vm")} {
			if got := metadata(t, instances, node).NodeAddresses[0].Address; got != "10.9.9.9" {
				t.Errorf("a recreated VM has the address %s, want 10.9.9.9", got)
			}
		}
	})
}
