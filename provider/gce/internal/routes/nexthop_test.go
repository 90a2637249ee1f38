package routes

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	routecontroller "k8s.io/cloud-provider/controllers/route"
	"k8s.io/component-base/metrics/prometheus/controllers"
	_ "k8s.io/controller-manager/pkg/features/register" // The route controller reads these gates.

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

const (
	otherUID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	otherIP  = "127.128.0.99"
	// syncPeriod is longer than VMs are cached, so each pass sees the cloud as it is.
	syncPeriod = time.Minute
)

func sharedVPC() fake.Options {
	return fake.Options{NetworkProject: "host", OperationLatency: time.Second}
}

// hostRoute returns a route of cluster "prod" in the Shared VPC host.
func hostRoute(nodeUID, cidr, nextHopIP string) *compute.Route {
	return &compute.Route{
		SelfLink:    links + "host/global/routes/prod-" + nodeUID,
		Network:     links + "host/global/networks/default",
		Description: description,
		DestRange:   cidr,
		NextHopIp:   nextHopIP,
	}
}

// runController starts the stock route controller, and returns a function that
// waits for its next pass and checks that the Node's network is available.
func (f fixture) runController(t *testing.T) (awaitPass func()) {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	client := kubefake.NewClientset(f.node)
	factory := informers.NewSharedInformerFactory(client, 0)
	_, clusterCIDR, _ := net.ParseCIDR("10.64.0.0/14")
	controller, err := routecontroller.New(f.Routes, client, factory.Core().V1().Nodes(), "prod",
		[]*net.IPNet{clusterCIDR})
	if err != nil {
		t.Fatal(err)
	}
	factory.Start(ctx.Done())
	go controller.Run(ctx, syncPeriod, controllers.NewControllerManagerMetrics("test"))

	next := time.Now().Add(syncPeriod * 3 / 4)
	return func() {
		t.Helper()
		time.Sleep(time.Until(next))
		next = next.Add(syncPeriod)
		node, err := client.CoreV1().Nodes().Get(ctx, f.node.Name, metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if got := node.Status.Conditions; len(got) != 1 || got[0].Reason != "RouteCreated" {
			t.Errorf("the Node's conditions are %v, want RouteCreated", got)
		}
	}
}

func (f fixture) writes() (methods []string) {
	for _, call := range f.cloud.Calls() {
		if call.Kind == fake.Write {
			methods = append(methods, call.Method)
		}
	}
	return methods
}

func TestTheStockControllerUnderSharedVPC(t *testing.T) {
	replaced := []string{"routes.delete", "routes.insert"}
	for name, test := range map[string]struct {
		change func(fixture)
		writes []string
	}{
		"nothing changes": {change: func(fixture) {}},
		"the zone is down": {change: func(f fixture) {
			f.cloud.Break(fake.Outage{Zone: providertest.Zone})
		}},
		"the VM is not found": {change: func(f fixture) {
			f.cloud.RemoveInstance(providertest.Zone, "vm")
		}},
		"the VM gets another IP": {writes: replaced, change: func(f fixture) {
			f.cloud.EditVM("vm", func(vm *compute.Instance) { vm.NetworkInterfaces[0].NetworkIP = otherIP })
		}},
		"a deleted Node has left a route": {writes: replaced[:1], change: func(f fixture) {
			f.cloud.MustLoad(fake.State{Routes: []*compute.Route{hostRoute(otherUID, "10.64.2.0/24", f.vmIP())}})
		}},
		"a deleted Node had the same pod CIDR": {writes: replaced[:1], change: func(f fixture) {
			f.cloud.MustLoad(fake.State{Routes: []*compute.Route{hostRoute(otherUID, podCIDR, otherIP)}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, sharedVPC())
				awaitPass := f.runController(t)
				awaitPass()
				wantIP := f.vmIP()
				test.change(f)
				if len(f.cloud.Dump().Instances) > 0 {
					wantIP = f.vmIP()
				}

				for range 2 {
					awaitPass()
					if diff := gocmp.Diff(append([]string{"routes.insert"}, test.writes...), f.writes()); diff != "" {
						t.Errorf("writes (-want +got):\n%s", diff)
					}
					if routes := f.cloud.Dump().Routes; len(routes) != 1 || routes[0].NextHopIp != wantIP {
						t.Errorf("the routes are %+v, want one to %s", routes, wantIP)
					}
				}
			})
		})
	}
}

func TestAnExistingRouteToAnInstanceIsKept(t *testing.T) {
	f := newFixture(t, fake.Options{NetworkProject: "host"})
	route := hostRoute(uid, podCIDR, "")
	route.NextHopInstance = links + "acme/zones/us-central1-a/instances/vm"
	f.cloud.MustLoad(fake.State{Routes: []*compute.Route{route}})

	f.create(t, "prod", podCIDR)
	want := f.to(podCIDR)
	want.Name = "prod-" + uid
	if diff := gocmp.Diff([]*cloudprovider.Route{want}, f.list(t, "prod")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAnIPv6RouteLeadsToTheIPv6Address(t *testing.T) {
	const cidr = "fd00:1::/64"
	f := newFixture(t, fake.Options{NetworkProject: "host"})
	f.node.Spec.PodCIDRs = []string{cidr}
	f.cloud.EditVM("vm", func(vm *compute.Instance) { vm.NetworkInterfaces[0].Ipv6Address = "fd20:1:0:0:0:0:0:0" })
	vm, err := f.vms.Recent(t.Context(), f.node)
	if err != nil {
		t.Fatal(err)
	}
	// The fake's subnetworks have no IPv6 range, so it would refuse an insert.
	route := hostRoute(uid, cidr, "")
	if err := f.setNextHop(route, vm, netip.MustParsePrefix(cidr)); err != nil {
		t.Fatal(err)
	}
	if route.NextHopIp != "fd20:1::" {
		t.Errorf("the next hop is %q", route.NextHopIp)
	}

	route.NextHopIp = "fd20:1:0:0:0:0:0:0"
	f.cloud.MustLoad(fake.State{Routes: []*compute.Route{route}})
	if listed := f.list(t, "prod"); len(listed) != 1 || listed[0].TargetNode != types.NodeName(f.node.Name) {
		t.Errorf("with the next hop spelt in full, the routes are %+v", listed)
	}
}

func TestAVMWithoutTheRoutesFamilyIsAnError(t *testing.T) {
	f := newFixture(t, fake.Options{NetworkProject: "host"})
	providertest.WantError(t, f.CreateRoute(t.Context(), "prod", uid, f.to("fd00:1::/64")), "no address", "fd00:1::/64")
}

// A Node that registers again has a new UID, so its route's name no longer identifies it.
func TestARouteOfAnotherUIDWhileTheVMCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sharedVPC())
		f.cloud.MustLoad(fake.State{Routes: []*compute.Route{hostRoute(otherUID, podCIDR, f.vmIP())}})
		f.cloud.Break(fake.Outage{Zone: providertest.Zone})
		if listed := f.list(t, "prod"); len(listed) > 0 {
			t.Errorf("a route that may or may not be the Node's is listed: %+v", listed[0])
		}

		f.node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: f.vmIP()}}
		if listed := f.list(t, "prod"); len(listed) != 1 || listed[0].TargetNode != types.NodeName(f.node.Name) {
			t.Errorf("the Node reports the next hop's IP, but the routes are %+v", listed)
		}
	})
}

func TestAZoneThatHangsDelaysAListingOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 20
		f := newFixture(t, sharedVPC())
		for i := range count {
			node := providertest.Node(fmt.Sprintf("vm-%d", i))
			node.UID = types.UID(fmt.Sprintf("%08d%s", i, uid[8:]))
			node.Spec.PodCIDRs = []string{fmt.Sprintf("10.65.%d.0/24", i)}
			if err := f.store.Add(node); err != nil {
				t.Fatal(err)
			}
			route := hostRoute(string(node.UID), node.Spec.PodCIDRs[0], otherIP)
			f.cloud.MustLoad(fake.State{Routes: []*compute.Route{route}})
		}
		f.cloud.Break(fake.Outage{Zone: providertest.Zone, Hang: true})

		began := time.Now()
		listed := f.list(t, "prod")
		if took := time.Since(began); took > maxZoneFailures*lookupTimeout {
			t.Errorf("the listing took %s", took)
		}
		owned := slices.DeleteFunc(listed, func(r *cloudprovider.Route) bool { return r.TargetNode == "" })
		if len(owned) != count {
			t.Errorf("%d routes have a Node, want %d", len(owned), count)
		}
	})
}
