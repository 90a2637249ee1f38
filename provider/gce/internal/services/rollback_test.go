package services

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
)

// For the same Services, we must make what upstream made: every name, and every
// field that it sends. That is stricter than the comparisons it would run on
// taking over again.
func TestWhatWeCreatePassesUpstreamsComparisons(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, upstreamRanges())
		defer r.close()
		upstream := readUpstreamState(r)
		r.must(r.cloud.Load(fake.State{Instances: upstream.cloud.Instances, Addresses: upstream.cloud.Addresses}))
		for _, node := range upstream.Nodes {
			r.must(r.cluster.nodes.Add(node))
		}
		for _, service := range upstream.Services {
			fresh := service.DeepCopy()
			fresh.Status = v1.ServiceStatus{}
			r.must(r.cluster.services.Add(fresh))
		}
		r.converge()

		// Each side's IPs are its own, so ours are respelled as theirs.
		var ips []string
		for _, service := range upstream.Services {
			ips = append(ips, r.ip(service.Name).String()+`"`, service.Status.LoadBalancer.Ingress[0].IP+`"`)
			ips = append(ips, r.ip(service.Name).String()+`\"`, service.Status.LoadBalancer.Ingress[0].IP+`\"`)
		}
		text, err := json.Marshal(r.cloud.Dump())
		r.must(err)
		var ours fake.State
		r.must(json.Unmarshal([]byte(strings.NewReplacer(ips...).Replace(string(text))), &ours))

		// Upstream does not compare this firewall's destination.
		firewallIn(upstream.cloud, sharedProbes).DestinationRanges = nil
		serverSide := []string{
			"Id", "Kind", "CreationTimestamp", "Fingerprint", "LabelFingerprint", "ForceSendFields", "Size",
			"ProxyHeader",
		}
		options := []cmp.Option{
			cmpopts.EquateEmpty(),
			cmpopts.SortSlices(strings.Compare),
			cmpopts.SortSlices(func(a, b *compute.Backend) bool { return a.Group < b.Group }),
			cmp.FilterPath(func(p cmp.Path) bool {
				return slices.Contains(serverSide, strings.TrimPrefix(p.Last().String(), "."))
			}, cmp.Ignore()),
			cmpopts.IgnoreFields(fake.State{}, "Addresses", "Networks", "Subnetworks"),
			cmpopts.IgnoreFields(compute.InstanceGroup{}, "Network", "Subnetwork"),
			cmpopts.IgnoreFields(compute.BackendService{}, "Port"),
			cmpopts.IgnoreFields(compute.ForwardingRule{}, "Description"),
			cmpopts.IgnoreFields(compute.TargetPool{}, "Description"),
		}
		if diff := cmp.Diff(upstream.cloud, ours, options...); diff != "" {
			t.Errorf("-upstream +ours:\n%s", diff)
		}

		// Those descriptions that it does not compare also name the cluster and the UID.
		want := `{"kubernetes.io/service-name":"default/plain","holdfast-lb.io/cluster-id":"5f2c9d1e7a3b4c60",` +
			`"holdfast-lb.io/service-uid":"2f53f9e4-7fea-4572-b3ef-e51cbd1b76b7"}`
		w := world{&ours, r}
		address := find(ours.Addresses, func(a *compute.Address) bool { return a.Name == r.base("plain") })
		for _, got := range []string{w.rule("plain").Description, w.pool("plain").Description, address.Description} {
			if got != want {
				t.Errorf("description %s, want %s", got, want)
			}
		}
	})
}

// reader reads the cloud as the command line does.
func (r *rig) reader() *gce.Reconciler {
	cfg := r.opts.Cloud
	cfg.ClusterID = testID
	reader := gce.NewReconciler(cfg, r.operator, r.cluster)
	r.must(reader.Reload(r.ctx))
	return reader
}

// obstacles returns what plan --rollback finds.
func (r *rig) obstacles(name string) []gce.Obstacle {
	obstacles, err := r.reader().Rollback(r.ctx, r.service(name))
	r.must(err)
	return obstacles
}

func TestGoingBackIsClearedOnlyWhenNothingIsPending(t *testing.T) {
	standard := annotation("cloud.google.com/network-tier", "Standard")
	for _, c := range []struct {
		name, problem string
		later         bool
		prepare       func(*rig)
	}{
		{"between two rules", "no forwarding rule", false, func(r *rig) { r.deleteRuleByHand("web") }},
		{
			"a refused move", "changes its IP", false,
			func(r *rig) { r.edit("web", annotation(keyInterruptions, "never"), standard) },
		},
		{"a finished move", "never releases", true, func(r *rig) { r.edit("web", standard); r.converge() }},
	} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.add("web")
			if found := r.obstacles("web"); len(found) > 0 {
				r.t.Errorf("a Service that has nothing yet: %+v", found)
			}
			r.converge()
			c.prepare(r)
			if found := r.obstacles("web"); len(found) != 1 || !strings.Contains(found[0].Problem, c.problem) ||
				found[0].Later != c.later {
				r.t.Errorf("%s: %+v", c.name, found)
			}
		})
	}
}
