package services

import (
	"slices"
	"strconv"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const groupName = "k8s-ig--" + testID

func TestANodeLeavesItsGroupBeforeTheGroupIsDetached(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("one", internal)
		r.serve("two", internal)
		r.removeNode("node-0")
		want := []string{"instanceGroups.removeInstances", "regionBackendServices.patch", "regionBackendServices.patch"}
		writes := r.calls(fake.Write, r.converge)
		if !slices.Equal(methods(writes), want) || !writes[1].Time.After(writes[0].Time) {
			r.t.Errorf("writes %+v, want %v in turn", writes, want)
		}
		r.expectAtRest()
	})
}

func TestOthersSettingsAreKept(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", internal)
		byHand(r,
			r.api().InstanceGroups.SetNamedPorts(project, region+"-a", groupName,
				&compute.InstanceGroupsSetNamedPortsRequest{
					NamedPorts: []*compute.NamedPort{{Name: "port30001", Port: 30001}},
				}))
		byHand(r, r.api().InstanceGroups.Insert(project, region+"-a", &compute.InstanceGroup{Name: "users-group"}))
		r.alter(func(s *fake.State) {
			backend := s.BackendServices[0]
			backend.ConnectionDraining = &compute.ConnectionDraining{DrainingTimeoutSec: 7}
			backend.LogConfig = &compute.BackendServiceLogConfig{Enable: true}
			backend.Backends = append(backend.Backends, &compute.Backend{
				Group: s.InstanceGroups[1].SelfLink, BalancingMode: "CONNECTION",
			})
			for _, attached := range backend.Backends {
				attached.Description = "by hand"
			}
		})
		r.expectWrites(r.drift)

		r.removeNode("node-1")
		r.edit("web", sticky, local(30000))
		r.converge()
		backend := r.cloud.Dump().BackendServices[0]
		kept := slices.DeleteFunc(backend.Backends, func(b *compute.Backend) bool { return b.Description != "by hand" })
		if backend.ConnectionDraining.DrainingTimeoutSec != 7 || !backend.LogConfig.Enable || len(kept) != 3 {
			r.t.Errorf("backend service: %+v", backend)
		}

		r.edit("web", deleted)
		r.converge()
		if groups := r.cloud.Dump().InstanceGroups; len(groups) != 2 || len(groups[0].NamedPorts) != 1 {
			r.t.Errorf("groups: %+v", groups)
		}
	})
}

func TestAGroupWithAnUnlistedUserIsLeft(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", internal)
		r.failing("instanceGroups.delete", 1000, fake.Fault{Status: 400, Reason: "resourceInUseByAnotherResource"})
		r.edit("web", deleted)
		r.converge()
		if leaks := r.leaks(); r.service("web") != nil || len(leaks) != 3 {
			r.t.Errorf("left %v, want the three groups", leaks)
		}
	})
}

func TestUnmanagedGroupsAreOnlyUsed(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.UnmanagedGroups = true
		r.restart()
		byHand(r, r.api().InstanceGroups.Insert(project, region+"-a", &compute.InstanceGroup{Name: groupName + "-1"}))
		r.add("web", internal)
		r.converge()
		if backends := r.cloud.Dump().BackendServices[0].Backends; len(backends) != 1 {
			r.t.Errorf("backends: %+v", backends)
		}
		r.edit("web", deleted)
		r.converge()
		if state := r.cloud.Dump(); len(state.InstanceGroups) != 1 || len(state.GroupMembers) != 0 {
			r.t.Errorf("groups: %+v with %v", state.InstanceGroups, state.GroupMembers)
		}
	})
}

func TestWhichNodesGetTraffic(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.addNode("excluded", region+"-a", nodeTag).Labels = map[string]string{labelExcludedNodes: ""}
		r.addNode("not-excluded", region+"-a", nodeTag).Labels = map[string]string{labelExcludedNodes: "false"}
		r.addNode("other-subnet", region+"-a", nodeTag).Labels = map[string]string{
			"cloud.google.com/gke-node-pool-subnet": "other",
		}
		r.serve("outside")
		r.serve("inside", internal)
		for name, want := range map[string][]string{
			"outside": {"node-0", "node-1", "node-2", "not-excluded", "other-subnet"},
			"inside":  {"node-0", "node-1", "node-2", "not-excluded"},
		} {
			if got, err := r.cloud.Route(r.guards[name].flows[0]); !slices.Equal(got, want) {
				r.t.Errorf("%s sends to %v, want %v: %v", name, got, want, err)
			}
		}
	})
}

func TestWithoutAnyTagNoFirewallIsMade(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.NodeTags = nil
		r.restart()
		r.add("web")
		r.refused("web", loadbalancer.ReasonNoNodeTags, "node-tags")
		r.addNode("blue-pool-0", region+"-a", "blue", "blue-pool", "unrelated")
		r.converge()
		r.expectEvent(loadbalancer.ReasonNodesLeftOut, "node-0")
		if tags := r.firewall("k8s-fw-" + r.base("web")).TargetTags; !slices.Equal(tags, []string{"blue-pool"}) {
			r.t.Errorf("tags: %v", tags)
		}
	})
}

func TestTheEleventhRuleBecomesOneForAllPorts(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		wanted := []string{"1000"}
		r.serve("web", internal, ports(wanted...))
		for i := 1; i <= 10; i++ {
			wanted = append(wanted, strconv.Itoa(1000+i))
			r.guard("web").mayInterrupt = i == 10
			r.edit("web", ports(wanted...))
			r.converge()
		}
		if rules := r.rulesOf("web"); len(rules) != 1 || !rules[0].AllPorts {
			r.t.Errorf("rules: %+v", rules)
		}
		r.expectAtRest()
	})
}

func TestWithoutAConfiguredSubnetworkTheNodesOneIsUsed(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.Subnetwork = cloudapi.Link{}
		r.restart()
		r.serve("web", internal)
		r.expectAtRest()
	})
}

func TestWithUnmanagedFirewallsNodesNeedNoTag(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.NodeTags, r.opts.Cloud.UnmanagedFirewalls = nil, true
		r.restart()
		r.add("web")
		r.converge()
		members := r.cloud.Dump().TargetPools[0].Instances
		if len(members) != 3 || len(r.said(loadbalancer.ReasonNodesLeftOut)) > 0 {
			r.t.Errorf("the pool has %v, want every node and no Warning", members)
		}
	})
}

func TestAServiceWithABadSubnetStillFollowsTheNodes(t *testing.T) {
	for _, subnet := range []string{"nowhere", "not a name"} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web", internal)
			r.edit("web", annotation(keySubnet, subnet))
			r.refused("web", loadbalancer.ReasonInvalidService, subnet)
			r.addNodes(1)
			r.expectWrites(func() { r.reconcileAll() }, "instanceGroups.addInstances")
		})
	}
}

func TestNodesInNoManagedZoneGetAWarning(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.MultiZone = false
		r.restart()
		r.removeNode("node-0")
		r.add("web")
		r.converge()
		r.expectEvent(loadbalancer.ReasonNodesLeftOut, "multizone")
	})
}
