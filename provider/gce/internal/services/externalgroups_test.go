package services

import (
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const (
	externalPrefix = "infra-x7k2p"
	mastersA       = externalPrefix + "-master-a"
	mastersB       = externalPrefix + "-master-b"
	zoneOfMasters  = region + "-a"
)

// withExternalGroups runs a test with the prefix set. No write of the controller's may touch such a group.
func withExternalGroups(t *testing.T, test func(*rig)) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.ExternalGroupsPrefix = externalPrefix
		r.restart()
		test(r)
		for _, call := range r.cloud.Calls() {
			if call.Kind == fake.Write && strings.HasPrefix(path.Base(call.Resource), externalPrefix) {
				t.Errorf("%s wrote to %s", call.Method, call.Resource)
			}
		}
	})
}

// setGroup makes a group as its owner would, with exactly these VMs.
func (r *rig) setGroup(zone, name string, vms ...string) string {
	r.t.Helper()
	const api = "https://www.googleapis.com/compute/v1/"
	at := path.Join("projects", project, "zones", zone, "instanceGroups", name)
	inZone := api + path.Dir(path.Dir(at))
	group := &compute.InstanceGroup{Name: name, Zone: inZone, SelfLink: api + at}
	links := []string{}
	for _, vm := range vms {
		links = append(links, inZone+"/instances/"+vm)
	}
	r.must(r.cloud.Load(fake.State{
		InstanceGroups: []*compute.InstanceGroup{group}, GroupMembers: map[string][]string{at: links},
	}))
	return group.SelfLink
}

// balanceAPI puts groups behind the API servers' own balancer, which keeps their VMs out of any other.
func (r *rig) balanceAPI(groups ...string) {
	r.t.Helper()
	byHand(r, r.api().HealthChecks.Insert(project, &compute.HealthCheck{
		Name: "users-api", Type: "TCP", TcpHealthCheck: &compute.TCPHealthCheck{Port: 6443},
	}))
	backend := &compute.BackendService{
		Name: "users-api", LoadBalancingScheme: "INTERNAL",
		HealthChecks: []string{"projects/" + project + "/global/healthChecks/users-api"},
	}
	for _, group := range groups {
		backend.Backends = append(backend.Backends, &compute.Backend{Group: group})
	}
	byHand(r, r.api().RegionBackendServices.Insert(project, region, backend))
}

func (r *rig) addMaster() { r.addNode("master-0", zoneOfMasters, nodeTag) }

// expectExternal checks which external groups the Service's backend service has.
func (r *rig) expectExternal(name string, want ...string) {
	r.t.Helper()
	var got []string
	backend := find(r.cloud.Dump().BackendServices, func(b *compute.BackendService) bool {
		return b.Name == r.base(name)
	})
	for _, attached := range backend.Backends {
		if group := path.Base(attached.Group); group != groupName {
			got = append(got, group)
		}
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("the external groups of %s (-want +got):\n%s", name, diff)
	}
}

func TestNodesInExternalGroupsAreServedThroughThem(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.addMaster()
		r.addNode("master-1", region+"-b", nodeTag)
		r.cloud.AddInstance(zoneOfMasters, "stranger", nodeTag)
		r.balanceAPI(r.setGroup(zoneOfMasters, mastersA, "master-0"), r.setGroup(region+"-b", mastersB, "master-1"))
		r.setGroup(zoneOfMasters, externalPrefix+"-bootstrap")
		r.setGroup(zoneOfMasters, externalPrefix+"-2-master-a", "stranger")

		r.serve("web", internal)
		r.serve("outside")
		r.expectServed("web")
		r.expectServed("outside")
		r.expectExternal("web", mastersA, mastersB)
		if warnings := r.said(loadbalancer.ReasonNodesLeftOut); len(warnings) > 0 {
			t.Errorf("every node is served, but it says %v", warnings)
		}

		r.restart()
		r.expectWrites(r.converge)
		r.expectWrites(r.drift)

		r.addNodes(1)
		r.expectWrites(r.converge, "instanceGroups.addInstances", "targetPools.addInstance")
		r.expectServed("web")

		r.edit("web", deleted)
		r.converge()
		r.drift()
		groups := r.cloud.Dump().InstanceGroups
		if len(groups) != 4 || find(groups, func(g *compute.InstanceGroup) bool { return g.Name == groupName }) != nil {
			t.Errorf("%d groups are left, want exactly the four external ones", len(groups))
		}
	})
}

func TestAClusterOfMastersNeedsNoGroupOfItsOwn(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		for _, name := range r.nodeNames() {
			r.removeNode(name)
		}
		r.addMaster()
		r.setGroup(zoneOfMasters, mastersA, "master-0")
		r.serve("web", internal)
		r.expectServed("web")
		if groups := r.cloud.Dump().InstanceGroups; len(groups) != 1 {
			t.Errorf("there are %d groups", len(groups))
		}

		// With no node at all, the last members are kept.
		r.removeNode("master-0")
		r.reconcileAll()
		r.expectExternal("web", mastersA)

		// The guard sees to it that the group is detached only once the worker serves.
		r.addNodes(1)
		r.converge()
		r.expectServed("web")
		r.expectExternal("web")

		r.edit("web", deleted)
		r.converge()
		if groups := r.cloud.Dump().InstanceGroups; len(groups) != 1 || groups[0].Name != mastersA {
			t.Errorf("%d groups are left, want only the external one", len(groups))
		}
	})
}

func TestANodeMovesFromOurGroupToAnExternalOne(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.addMaster()
		r.serve("one", internal)
		r.serve("two", internal)
		r.setGroup(zoneOfMasters, mastersA, "master-0")
		r.expectWrites(r.drift,
			"instanceGroups.removeInstances", "regionBackendServices.patch", "regionBackendServices.patch")
		r.expectServed("one")
		r.expectExternal("two", mastersA)

		// Its owner takes it out again.
		r.setGroup(zoneOfMasters, mastersA)
		r.drift()
		r.expectServed("one")
		r.expectExternal("two")
	})
}

func TestTheOnlyNodeIsNotMovedToAnExternalGroup(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.removeNode("node-1")
		r.removeNode("node-2")
		r.serve("web", internal)
		r.setGroup(zoneOfMasters, mastersA, "node-0")
		r.expectWrites(r.drift)
		r.expectServed("web")
	})
}

func TestAMasterThatJoinsItsGroupUnseenIsServed(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.balanceAPI(r.setGroup(zoneOfMasters, mastersA))
		r.serve("web", internal)
		r.addMaster()
		r.setGroup(zoneOfMasters, mastersA, "master-0")
		r.converge()
		time.Sleep(5 * time.Minute)
		r.expectServed("web")
	})
}

func TestOfOverlappingExternalGroupsTheOneInUseIsAttached(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.addMaster()
		r.setGroup(zoneOfMasters, externalPrefix+"-all", "master-0", "node-0")
		r.balanceAPI(r.setGroup(zoneOfMasters, mastersA, "master-0"))
		r.serve("web", internal)
		r.expectServed("web")
		r.expectExternal("web", mastersA)
	})
}

func TestAnExternalGroupThatIsRefusedHoldsUpNoOtherNode(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		workers := r.nodeNames()
		r.addMaster()
		r.setGroup(zoneOfMasters, mastersA, "master-0")
		r.balanceAPI(r.setGroup(zoneOfMasters, "users-masters", "master-0"))
		r.serve("web", internal)
		if got, err := r.cloud.Route(r.guards["web"].flows[0]); !slices.Equal(got, workers) {
			t.Errorf("traffic goes to %v, want %v: %v", got, workers, err)
		}
		r.expectEvent(loadbalancer.ReasonNodesLeftOut, "master-0")
	})
}

func TestAFailingZoneKeepsItsExternalGroup(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.addMaster()
		r.balanceAPI(r.setGroup(zoneOfMasters, mastersA, "master-0"))
		r.serve("web", internal)
		r.cloud.Break(fake.Outage{Zone: zoneOfMasters})
		r.expectWrites(r.drift)
		r.restart()
		r.expectWrites(r.converge)
	})
}

func TestAnEmptiedExternalGroupStaysWhileItDrains(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.addMaster()
		r.setGroup(zoneOfMasters, mastersA, "master-0")
		r.serve("web", internal)
		r.alter(func(s *fake.State) {
			s.BackendServices[0].ConnectionDraining = &compute.ConnectionDraining{DrainingTimeoutSec: 300}
		})
		r.removeNode("master-0")
		r.setGroup(zoneOfMasters, mastersA)
		r.expectWrites(r.drift)
		time.Sleep(6 * time.Minute)
		r.expectExternal("web")
	})
}

func TestAnExternalGroupIsDetachedOnlyAfterOursIsRefilled(t *testing.T) {
	withExternalGroups(t, func(r *rig) {
		r.addMaster()
		r.setGroup(zoneOfMasters, mastersA, "master-0")
		r.serve("web", internal)
		// Draining keeps our emptied groups attached, so that no patch has to wait for the new worker.
		r.alter(func(s *fake.State) {
			s.BackendServices[0].ConnectionDraining = &compute.ConnectionDraining{DrainingTimeoutSec: 3600}
		})
		for _, worker := range []string{"node-0", "node-1", "node-2"} {
			r.removeNode(worker)
		}
		r.drift()
		r.guard("web")

		r.cloud.Break(fake.Outage{Method: "instanceGroups.addInstances", Hang: true, For: 3 * time.Second})
		r.removeNode("master-0")
		r.addNode("worker", zoneOfMasters, nodeTag)
		r.converge()
		r.expectServed("web")
		r.expectExternal("web")
	})
}
