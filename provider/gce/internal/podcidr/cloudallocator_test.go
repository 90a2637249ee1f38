package podcidr

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

const alias = "10.64.1.0/24"

// fixture is a VM with an alias range and an IPv6 address, and its Node.
type fixture struct {
	CloudAllocator
	t     *testing.T
	cloud *providertest.Cloud
	node  *v1.Node
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, cloud: providertest.NewCloud(t, fake.Options{}), node: providertest.Node("vm")}
	f.VMs = inventory.New(f.cloud.API, model.Config(providertest.Cluster()), false)
	f.cloud.AddInstance(providertest.Zone, "vm")
	f.setInterface("fd20:1:0:0:0:0:0:0", &compute.AliasIpRange{IpCidrRange: alias})
	return f
}

func (f *fixture) setInterface(ipv6 string, aliases ...*compute.AliasIpRange) {
	f.cloud.EditVM("vm", func(vm *compute.Instance) {
		vm.NetworkInterfaces[0].Ipv6Address, vm.NetworkInterfaces[0].AliasIpRanges = ipv6, aliases
	})
}

func (f *fixture) start() {
	f.Client = kubefake.NewSimpleClientset(f.node)
	factory := informers.NewSharedInformerFactory(f.Client, 0)
	f.Nodes = factory.Core().V1().Nodes().TypedInformer()
	go f.Run(f.t.Context())
	factory.Start(f.t.Context().Done())
}

// settled returns the Node once every retry has had its turn.
func (f *fixture) settled() *v1.Node {
	time.Sleep(2 * lastRetry)
	node, err := f.Client.CoreV1().Nodes().Get(f.t.Context(), "vm", metav1.GetOptions{})
	if err != nil {
		f.t.Fatal(err)
	}
	return node
}

func (f *fixture) warnings() string {
	events, err := f.Client.CoreV1().Events("").List(f.t.Context(), metav1.ListOptions{})
	if err != nil {
		f.t.Fatal(err)
	}
	var all strings.Builder
	for _, event := range events.Items {
		all.WriteString(event.Reason + " " + event.Message + "\n")
	}
	return all.String()
}

func TestAllocation(t *testing.T) {
	twoAliases := func(f *fixture) {
		f.setInterface("", &compute.AliasIpRange{IpCidrRange: "10.9.0.1/32"}, &compute.AliasIpRange{
			IpCidrRange: alias, SubnetworkRangeName: "pods",
		})
	}
	for name, tc := range map[string]struct {
		services, rangeName string
		setUp               func(*fixture)
		want                []string
		warning             string
	}{
		"IPv4 by default": {want: []string{alias}},
		"dual stack":      {services: "10.0.0.0/16,fd00::/112", want: []string{alias, "fd20:1::/112"}},
		"IPv6 first":      {services: "fd00::/112, 10.0.0.0/16", want: []string{"fd20:1::/112", alias}},
		"IPv6 only":       {services: "fd00::/112", want: []string{"fd20:1::/112"}},
		"a named range":   {setUp: twoAliases, rangeName: "pods", want: []string{alias}},
		"only the condition": {
			setUp: func(f *fixture) { f.node.Spec.PodCIDRs = []string{alias} }, want: []string{alias},
		},
		"several ranges": {setUp: twoAliases, warning: "secondary-range-name"},
		"no range":       {setUp: func(f *fixture) { f.setInterface("") }, warning: "no alias IP range"},
		"half of a dual stack": {
			setUp: twoAliases, rangeName: "pods", services: "10.0.0.0/16,fd00::/112", warning: "no IPv6 address",
		},
		"no VM": {
			setUp: func(f *fixture) { f.cloud.RemoveInstance(providertest.Zone, "vm") }, warning: reasonNotAvailable,
		},
		"an earlier VM's range": {
			setUp: func(f *fixture) { f.node.Spec.PodCIDRs = []string{"10.64.2.0/24"} },
			want:  []string{"10.64.2.0/24"}, warning: "delete the Node",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				f.RangeName = tc.rangeName
				if err := f.Families.Services.Set(tc.services); err != nil {
					t.Fatal(err)
				}
				if tc.setUp != nil {
					tc.setUp(f)
				}
				f.start()
				node, warnings, works := f.settled(), f.warnings(), tc.warning == ""
				if !slices.Equal(node.Spec.PodCIDRs, tc.want) {
					t.Errorf("the pod CIDRs are %v, want %v", node.Spec.PodCIDRs, tc.want)
				}
				if networkAvailable(node) != works {
					t.Errorf("the conditions are %v, want the network available: %t", node.Status.Conditions, works)
				}
				if !strings.Contains(warnings, tc.warning) || works != (warnings == "") {
					t.Errorf("the warnings are %q, want %q", warnings, tc.warning)
				}
			})
		})
	}
}

func TestALateRangeIsPickedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.setInterface("")
		f.start()
		f.settled()
		f.setInterface("", &compute.AliasIpRange{IpCidrRange: alias})
		if got := f.settled().Spec.PodCIDR; got != alias {
			t.Errorf("the pod CIDR is %q, want %s", got, alias)
		}
	})
}

func TestALateProviderIDIsPickedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.node.Spec.ProviderID = ""
		f.start()
		if got := f.settled().Spec.PodCIDR; got != "" {
			t.Fatalf("the pod CIDR is %s before the Node has a provider ID", got)
		}
		_, err := f.Client.CoreV1().Nodes().Update(t.Context(), providertest.Node("vm"), metav1.UpdateOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if got := f.settled().Spec.PodCIDR; got != alias {
			t.Errorf("the pod CIDR is %q, want %s", got, alias)
		}
	})
}

func TestFinishedAndUnmanagedNodesCostNoRead(t *testing.T) {
	for name, edit := range map[string]func(*v1.Node){
		"finished": func(node *v1.Node) {
			node.Spec.PodCIDRs = []string{alias}
			node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse}}
		},
		"unmanaged": func(node *v1.Node) {
			node.Labels = map[string]string{"components.gke.io/gke-unmanaged-node": "true"}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			edit(f.node)
			f.start()
			f.settled()
			if calls := f.cloud.Methods(); len(calls) > 0 {
				t.Errorf("%s: called %v", name, calls)
			}
		})
	}
}

func TestBadServiceRangesAreRefused(t *testing.T) {
	providertest.WantError(t, new(Ranges).Set("10.0.0.0"), "not a CIDR")
	providertest.WantError(t, new(Ranges).Set("10.0.0.0/16,10.1.0.0/16"), "each IP family")
}
