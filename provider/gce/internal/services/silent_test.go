package services

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// The tests in this file are of mistakes that would otherwise stop traffic without a word.

const acmeLinks = "https://www.googleapis.com/compute/v1/projects/acme/"

func TestMistypedNodeTagsAreRefused(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("outside")
		r.serve("inside", internal, local(30000))
		r.opts.Cloud.NodeTags = []string{"acme-nod"}
		r.restart()
		r.add("new")
		for _, name := range r.serviceNames() {
			if _, err := r.reader().Preview(r.ctx, r.service(name)); reasonOf(err) != loadbalancer.ReasonNoNodeTags {
				r.t.Errorf("the preview of %s: %v", name, err)
			}
			r.refused(name, loadbalancer.ReasonNoNodeTags, "acme-nod]")
		}
		r.addNodes(1)
		r.reconcileAll()
		r.expectNodes("outside", r.nodeNames()...)
		r.expectNodes("inside", r.nodeNames()...)
	})
}

func TestANodeThatIsScaledDownStaysUntilItGoes(t *testing.T) {
	for name, scheme := range schemes() {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				node := r.addNode("old", region+"-a", nodeTag)
				r.serve("web", scheme)
				node = node.DeepCopy()
				node.Spec.Taints = []v1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}}
				node.DeletionTimestamp = new(metav1.Now())
				r.must(r.cluster.nodes.Update(node))
				r.expectWrites(r.drift)
				r.edit("web", sticky)
				r.converge()
				r.expectNodes("web", "node-0", "node-1", "node-2", "old")

				r.removeNode("old")
				r.addNodes(1)
				r.drift()
				r.expectAtRest()
				if repairs := r.said(loadbalancer.ReasonDriftRepaired); len(repairs) > 0 {
					r.t.Errorf("following the nodes was reported as drift: %v", repairs)
				}
			})
		})
	}
}

func TestTheProviderIDDecidesAndNodesThatAreLeftOutAreNamed(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.cloud.AddInstance(region+"-b", "vm", nodeTag)
		r.cloud.AddInstance(region+"-b", "alias", nodeTag)
		r.addNode("untagged", region+"-a")
		for name, id := range map[string]string{
			"alias": "gce://acme/us-central1-b/vm", "gone": "gce://acme/us-central1-b/gone",
			"abroad": "gce://acme/europe-west1-b/vm", "odd": "aws:///i-1",
		} {
			r.must(r.cluster.nodes.Add(&v1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: id},
			}))
		}
		r.serve("web")
		r.expectNodes("web", "node-0", "node-1", "node-2", "vm")
		for name, cause := range map[string]string{
			"gone": "no VM", "abroad": "managed zones", "odd": "provider ID", "untagged": "node-tags",
		} {
			r.expectEvent(loadbalancer.ReasonNodesLeftOut, "("+name+")", cause)
		}
	})
}

func TestABalancerWithoutMembersIsNotInSync(t *testing.T) {
	for _, scheme := range schemes() {
		inRig(t, fake.Options{}, func(r *rig) {
			for _, name := range r.nodeNames() {
				r.removeNode(name)
			}
			r.add("web", scheme)
			r.converge()
			r.expectCondition("web", loadbalancer.ReasonNodesLeftOut)
			r.addNodes(1)
			r.converge()
			r.expectAtRest()
		})
	}
}

func TestTheProjectsDefaultTierPlaysNoPart(t *testing.T) {
	inRig(t, fake.Options{DefaultTier: "STANDARD"}, func(r *rig) {
		r.serve("inside", internal)
		r.serve("outside")
		if tier := r.rulesOf("outside")[0].NetworkTier; tier != "PREMIUM" {
			r.t.Errorf("the tier is %s", tier)
		}
		r.expectAtRest()
	})
}

func TestALostClusterIDIsRecovered(t *testing.T) {
	expectRecovery := func(r *rig) {
		r.storedID = ""
		r.restart()
		r.expectWrites(r.converge)
		r.expectEvent(loadbalancer.ReasonClusterIDRecovered, testID)
		if r.storedID != testID {
			r.t.Errorf("the stored ID is %q", r.storedID)
		}
	}
	inUpstreamCluster(t, true, expectRecovery)
	for _, scheme := range schemes() {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web", scheme, local(30000))
			expectRecovery(r)
		})
	}
	// Another cluster's balancers in the project are no evidence.
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("theirs")
		r.must(r.cluster.services.Delete(r.service("theirs")))
		r.storedID = ""
		r.restart()
		r.serve("web")
		if r.storedID == testID {
			r.t.Errorf("the other cluster's ID was taken")
		}
	})
}

func TestARuleThatIsPointedAtABackendServiceStaysOurs(t *testing.T) {
	for _, name := range []func(*rig) string{
		func(*rig) string { return "theirs" }, func(r *rig) string { return r.base("web") },
	} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			byHand(r, r.api().RegionHealthChecks.Insert(project, region,
				&compute.HealthCheck{Name: "theirs", Type: "TCP", TcpHealthCheck: &compute.TCPHealthCheck{Port: 9}}))
			byHand(r, r.api().RegionBackendServices.Insert(project, region,
				&compute.BackendService{
					Name: name(r), HealthChecks: []string{acmeLinks + "regions/us-central1/healthChecks/theirs"},
				}))
			byHand(r, r.api().ForwardingRules.SetTarget(project, region, r.base("web"),
				&compute.TargetReference{Target: acmeLinks + "regions/us-central1/backendServices/" + name(r)}))
			r.restart()
			r.refused("web", loadbalancer.ReasonForeignTarget, "backendServices/"+name(r))
			r.addNodes(1)
			r.expectWrites(r.drift, "targetPools.addInstance")

			r.edit("web", annotation(keyInterruptions, "allowed"))
			r.converge()
			r.expectServed("web")
			r.edit("web", deleted)
			r.converge()
			if leaks := r.leaks(); len(leaks) != 1 {
				r.t.Errorf("left %v, want just their backend service", leaks)
			}
		})
	}
}

func TestADeniedListOfFirewallsDoesNotMeanThatThereAreNone(t *testing.T) {
	for name, c := range map[string]struct {
		restarts bool
		lasts    time.Duration
	}{"while running": {false, time.Minute}, "at the start": {true, time.Second}} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{NetworkProject: "host"}, func(r *rig) {
				r.serve("web")
				if c.restarts {
					r.restart()
				}
				r.cloud.Break(fake.Outage{Method: "firewalls.list", Fault: forbidden(), For: c.lasts})
				r.expectWrites(r.drift)
				r.expectCondition("web", loadbalancer.ReasonInSync)
				r.deleteAll()
			})
		})
	}
	t.Run("a deletion tries the firewalls that it cannot see", func(t *testing.T) {
		inRig(t, fake.Options{NetworkProject: "host"}, func(r *rig) {
			r.serve("web", local(30000))
			r.restart()
			r.cloud.Break(fake.Outage{Method: "firewalls.list", Fault: forbidden()})
			r.deleteAll()
		})
	})
}

func TestFirewallWritesAreConfirmedWithoutTheirOperations(t *testing.T) {
	inRig(t, fake.Options{
		NetworkProject: "host", DenyHostOperations: true, OperationLatency: 5 * time.Second,
	}, func(r *rig) {
		r.serve("web")
		r.edit("web", sources("192.0.2.0/24"))
		r.expectWrites(r.converge, "firewalls.patch")
		r.deleteAll()
	})
}

func TestAnotherNetworksResourcesAreNoClash(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		const ip, regional = "127.128.0.200", acmeLinks + "regions/us-central1/"
		r.must(r.cloud.Load(fake.State{
			Addresses: []*compute.Address{{
				SelfLink: regional + "addresses/users-far", Address: ip, AddressType: "INTERNAL",
				Subnetwork: regional + "subnetworks/far",
			}},
			ForwardingRules: []*compute.ForwardingRule{{
				SelfLink:            regional + "forwardingRules/users-far",
				IPAddress:           ip,
				LoadBalancingScheme: "INTERNAL",
				AllPorts:            true,
				// The network has our network's name, in another project.
				Network:    "https://www.googleapis.com/compute/v1/projects/far/global/networks/default",
				Subnetwork: regional + "subnetworks/far", BackendService: regional + "backendServices/far",
			}},
		}))
		r.serve("web", internal, onIP(ip))
		r.expectAtRest()
		if !slices.ContainsFunc(r.cloud.Dump().Addresses, func(a *compute.Address) bool {
			return a.Name == r.base("web")
		}) {
			r.t.Errorf("%s is not reserved in our network", ip)
		}
		r.deleteAll()
	})
}
