package routes

import (
	"cmp"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

const (
	uid     = "0f8fad5b-d9cb-469f-a165-70867728950e"
	podCIDR = "10.64.1.0/24"
	links   = "https://www.googleapis.com/compute/v1/projects/"
)

// fixture is a cluster with one Node, which goes by its VM's full host name.
type fixture struct {
	*Routes
	cloud *providertest.Cloud
	node  *v1.Node
	store cache.Indexer
}

func newFixture(t *testing.T, opts fake.Options) fixture {
	cloud, cluster, node := providertest.NewCloud(t, opts), providertest.Cluster(), providertest.Node("vm")
	cloud.AddInstance(providertest.Zone, "vm")
	cluster.Network.Project = cmp.Or(opts.NetworkProject, cluster.Project)
	node.Name, node.UID, node.Spec.PodCIDRs = "vm.c.acme.internal", uid, []string{podCIDR}
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	if err := store.Add(node); err != nil {
		t.Fatal(err)
	}
	vms := inventory.New(cloud.API, model.Config(cluster), false)
	return fixture{New(cloud.API, cluster.Network, vms, corelisters.NewNodeLister(store)), cloud, node, store}
}

func (f fixture) vmIP() string { return f.cloud.Dump().Instances[0].NetworkInterfaces[0].NetworkIP }

func (f fixture) to(cidr string) *cloudprovider.Route {
	return &cloudprovider.Route{TargetNode: types.NodeName(f.node.Name), DestinationCIDR: cidr}
}

func (f fixture) create(t *testing.T, cluster, cidr string) {
	t.Helper()
	if err := f.CreateRoute(t.Context(), cluster, uid, f.to(cidr)); err != nil {
		t.Fatal(err)
	}
}

func (f fixture) list(t *testing.T, cluster string) []*cloudprovider.Route {
	t.Helper()
	listed, err := f.ListRoutes(t.Context(), cluster)
	if err != nil {
		t.Fatal(err)
	}
	return listed
}

func TestLifeOfARoute(t *testing.T) {
	const cluster, name = "a-cluster-with-a-very-long-name", "a-cluster-with-a-very-long-" + uid
	for _, host := range []string{"acme", "host"} {
		t.Run("network in "+host, func(t *testing.T) {
			f := newFixture(t, fake.Options{NetworkProject: host})
			f.create(t, cluster, podCIDR)
			f.create(t, cluster, podCIDR)
			want := []*compute.Route{{
				Name:        name,
				SelfLink:    links + host + "/global/routes/" + name,
				Network:     links + host + "/global/networks/default",
				Description: "k8s-node-route", Priority: 1000, DestRange: podCIDR,
				NextHopInstance: links + "acme/zones/us-central1-a/instances/vm",
			}}
			if host != providertest.Project {
				want[0].NextHopInstance, want[0].NextHopIp = "", f.vmIP()
			}
			fromServer := cmpopts.IgnoreFields(compute.Route{}, "Id", "Kind", "CreationTimestamp", "Warnings",
				"ForceSendFields")
			if diff := gocmp.Diff(want, f.cloud.Dump().Routes, fromServer); diff != "" {
				t.Errorf("in the cloud (-want +got):\n%s", diff)
			}

			route := f.to(podCIDR)
			route.Name = name
			if diff := gocmp.Diff([]*cloudprovider.Route{route}, f.list(t, cluster)); diff != "" {
				t.Errorf("listed (-want +got):\n%s", diff)
			}
			for range 2 {
				if err := f.DeleteRoute(t.Context(), cluster, route); err != nil {
					t.Fatal(err)
				}
			}
			if left := f.cloud.Dump().Routes; len(left) > 0 {
				t.Errorf("%d routes are left", len(left))
			}
		})
	}
}

func TestOnlyTheClustersRoutesAreListed(t *testing.T) {
	f := newFixture(t, fake.Options{PageSize: 1})
	route := func(name, description, network string) *compute.Route {
		return &compute.Route{
			SelfLink:    links + "acme/global/routes/" + name,
			Description: description,
			Network:     links + "acme/global/networks/" + network,
			DestRange:   "10.64.9.0/24", NextHopInstance: links + "acme/zones/us-central1-a/instances/gone",
		}
	}
	f.cloud.MustLoad(fake.State{Routes: []*compute.Route{
		route("prod-"+uid, description, "default"),
		route("prod-2-"+uid, description, "default"),
		route("prod-1"+uid[1:], "by hand", "default"),
		route("prod-2"+uid[1:], description, "elsewhere"),
	}})
	want := []*cloudprovider.Route{{Name: "prod-" + uid, TargetNode: "gone", DestinationCIDR: "10.64.9.0/24"}}
	if diff := gocmp.Diff(want, f.list(t, "prod")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	f.cloud.Fail("routes.list", fake.Fault{Status: 403, Reason: "forbidden"})
	_, err := f.ListRoutes(t.Context(), "prod")
	providertest.WantError(t, err, "routes.list")
}

func TestANameTakenByAnotherRouteIsAnError(t *testing.T) {
	f := newFixture(t, fake.Options{})
	f.create(t, "prod", "10.64.2.0/24")
	providertest.WantError(t, f.CreateRoute(t.Context(), "prod", uid, f.to(podCIDR)), "taken", "10.64.2.0/24")
}

func TestEachFamilyGetsARoute(t *testing.T) {
	f := newFixture(t, fake.Options{})
	f.create(t, "prod", podCIDR)
	f.create(t, "prod", "fd00:1::/64")
	if listed := f.list(t, "prod"); len(listed) != 2 {
		t.Errorf("got %d routes, want 2", len(listed))
	}
}

func TestAVMsOwnRangesNeedNoRoute(t *testing.T) {
	f := newFixture(t, fake.Options{})
	f.cloud.EditVM("vm", func(vm *compute.Instance) {
		vm.NetworkInterfaces[0].AliasIpRanges = []*compute.AliasIpRange{{IpCidrRange: podCIDR}}
		vm.NetworkInterfaces[0].Ipv6Address = "fd20:1::"
	})
	f.create(t, "prod", podCIDR)
	f.create(t, "prod", "fd20:1::/112")
	if listed := f.list(t, "prod"); len(listed) > 0 {
		t.Errorf("got %d routes, want none", len(listed))
	}
}
