package e2e

import (
	"fmt"
	"path"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
)

// Each controller runs under upstream's client name, as it does with kops.
func TestNewNodeUnderServiceAccounts(t *testing.T) {
	testNewNode(t, gce.Options{ServiceAccounts: true})
}

func TestNewNodeUnderTheChart(t *testing.T) { testNewNode(t, gce.Options{}) }

func testNewNode(t *testing.T, opts gce.Options) {
	const name, zone, podCIDR = "fresh", gce.Region + "-b", "10.244.7.0/24"
	r := newRig(t, opts)
	r.start(t, "--leader-elect=true", "--cluster-name=e2e", "--cluster-cidr=10.244.0.0/16",
		"--route-reconciliation-period=500ms")

	r.Cloud.AddInstance(zone, name, gce.NodeTag)
	nodes := r.Client.CoreV1().Nodes()
	uninitialised := v1.Taint{
		Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule,
	}
	node, err := nodes.Create(t.Context(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.NodeSpec{Taints: []v1.Taint{uninitialised}, PodCIDR: podCIDR, PodCIDRs: []string{podCIDR}},
	}, metav1.CreateOptions{})
	must(t, err)

	t.Run("it is initialised", func(t *testing.T) {
		address := v1.NodeAddress{
			Type: v1.NodeInternalIP, Address: r.Cloud.Dump().Instances[0].NetworkInterfaces[0].NetworkIP,
		}
		got := r.awaitNode(t, name, func(node *v1.Node) bool {
			return slices.Contains(node.Status.Addresses, address) &&
				!slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
					return taint.MatchTaint(&uninitialised)
				})
		})
		if diff := cmp.Diff(
			[]string{
				"gce://" + path.Join(gce.Project, zone, name), gce.Region, zone,
				path.Base(r.Cloud.Dump().Instances[0].MachineType),
			},
			[]string{
				got.Spec.ProviderID, got.Labels[v1.LabelTopologyRegion], got.Labels[v1.LabelTopologyZone],
				got.Labels[v1.LabelInstanceTypeStable],
			},
		); diff != "" {
			t.Errorf("provider ID, region, zone and machine type (-want +got):\n%s", diff)
		}
	})

	t.Run("it gets its route", func(t *testing.T) {
		r.awaitNode(t, name, func(node *v1.Node) bool {
			return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
				return c.Type == v1.NodeNetworkUnavailable && c.Status == v1.ConditionFalse
			})
		})
		route, err := r.Cloud.API.Routes.Get(gce.Project, "e2e-"+string(node.UID)).Do()
		must(t, err)
		if route.DestRange != podCIDR || path.Base(route.NextHopInstance) != name {
			t.Errorf("the route sends %s to %s", route.DestRange, route.NextHopInstance)
		}
	})

	t.Run("it serves a Service", func(t *testing.T) {
		b := r.serve(t, "web")
		wantUnbroken(t, probe(t, b.targets()...))
		r.delete(t, b.Name)
		r.awaitGone(t, b.Name)
		r.wantOnly(t)
	})
}

func (r *rig) awaitNode(t *testing.T, name string, ready func(*v1.Node) bool) (node *v1.Node) {
	t.Helper()
	r.eventually(t, func() (err error) {
		node, err = r.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		if err == nil && !ready(node) {
			return fmt.Errorf("the Node has the spec %v and the status %v", node.Spec, node.Status)
		}
		return err
	})
	return node
}
