package services

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// endpoints returns the sorted VMs in a Service's endpoint groups.
func (r *rig) endpoints(name string) []string {
	var vms []string
	for group, endpoints := range r.cloud.Dump().NetworkEndpoints {
		for _, endpoint := range endpoints {
			if strings.Contains(group, r.base(name)) {
				vms = append(vms, path.Base(endpoint.Instance))
			}
		}
	}
	slices.Sort(vms)
	return vms
}

func (r *rig) expectEndpoints(name string, want ...string) {
	r.t.Helper()
	if got := r.endpoints(name); !slices.Equal(got, want) {
		r.t.Fatalf("the endpoint groups of %s hold %v, want %v", name, got, want)
	}
}

func (r *rig) endpointGroup(name, zone string) string {
	return find(r.cloud.Dump().NetworkEndpointGroups, func(group *compute.NetworkEndpointGroup) bool {
		return strings.HasPrefix(group.Name, r.base(name)) && path.Base(group.Zone) == zone
	}).Name
}

func (r *rig) connect(name, protocol string, port uint16) *fake.Connection {
	r.t.Helper()
	conn, err := r.cloud.Connect(fake.Flow{Source: clients()[0], IP: r.ip(name), Protocol: protocol, Port: port})
	r.must(err)
	return conn
}

func inBothReadings(t *testing.T, test func(*rig)) {
	t.Helper()
	for _, opts := range bothReadings() {
		inRig(t, opts, test)
	}
}

func TestANodeThatLosesItsPodDrains(t *testing.T) {
	for scheme, ofScheme := range schemes() {
		t.Run(scheme, func(t *testing.T) {
			inBothReadings(t, func(r *rig) {
				r.placePods("web", "node-0")
				// An external balancer tracks UDP only with affinity.
				tracked := map[string]edit{"external": sticky, "internal": ofScheme}[scheme]
				r.serve("web", groups, ofScheme, local(30000), tracked, ports("80", "53/UDP"))
				open := []*fake.Connection{r.connect("web", "TCP", 80), r.connect("web", "UDP", 53)}

				writes := methods(r.calls(fake.Write, func() {
					r.placePods("web", "node-1")
					time.Sleep(draining - time.Second)
				}))
				if !slices.Equal(writes, []string{attach, detach}) {
					r.t.Errorf("the move of a pod wrote %v", writes)
				}
				r.expectEndpoints("web", "node-1")
				for _, conn := range open {
					r.must(conn.Err())
				}
				time.Sleep(10 * time.Second)
				if open[0].Err() == nil {
					r.t.Errorf("the connection has outlived the draining")
				}
				r.expectAtRest()
			})
		})
	}
}

func TestADrainHoldsUpNeitherTheNextPodNorAnEdit(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.addNode("node-3", region+"-a", nodeTag)
		r.placePods("web", "node-0", "node-1")
		r.serve("web", groups, local(30000), annotation(keyDraining, "1h"))
		r.placePods("web", "node-1")
		time.Sleep(5 * time.Second)
		r.placePods("web", "node-1", "node-3")
		time.Sleep(2 * time.Second)
		r.expectEndpoints("web", "node-1", "node-3")
		r.edit("web", ports("80", "443"))
		r.within(3*time.Second, "web")

		r.restart()
		r.placePods("web", "node-1", "node-2", "node-3")
		r.within(3*time.Second, "web")
		r.expectEndpoints("web", "node-1", "node-2", "node-3")
	})
}

func TestAPodThatComesBackWhileItsNodeDrainsGetsTrafficAgain(t *testing.T) {
	inBothReadings(t, func(r *rig) {
		r.placePods("web", "node-0", "node-1")
		r.serve("web", groups, local(30000))
		r.placePods("web", "node-1")
		time.Sleep(5 * time.Second)
		r.placePods("web", "node-0", "node-1")
		time.Sleep(draining + 15*time.Second)
		r.expectAtRest()
	})
}

func TestTheOnlyPodCanBeStartedAgainOnItsNode(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.placePods("web", "node-0")
		r.serve("web", groups, local(30000))
		r.expectWrites(func() {
			r.placePods("web")
			r.rest()
			r.placePods("web", "node-0")
			r.rest()
		})
		r.expectAtRest()
	})
}

func TestAServiceWhosePodsWaitForADrainSaysSo(t *testing.T) {
	for cause, c := range map[string]struct {
		cloud fake.Options
		next  string
	}{
		"until they have drained": {next: "node-0"},
		"while zone":              {fake.Options{SerialEndpointOperations: true}, "node-3"},
	} {
		inRig(t, c.cloud, func(r *rig) {
			r.addNode("node-3", region+"-a", nodeTag)
			r.placePods("web", "node-0")
			r.serve("web", groups, local(30000), annotation(keyDraining, "5m"))
			r.placePods("web", "node-1")
			time.Sleep(10 * time.Second)
			r.placePods("web", c.next)
			time.Sleep(time.Minute)
			r.expectCondition("web", loadbalancer.ReasonNodesLeftOut)
			r.expectMessage("web", c.next, cause)
			time.Sleep(10 * time.Minute)
			r.expectAtRest()
		})
	}
}

func TestAServiceWithoutPodsGetsItsIPAndThenFollowsThem(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.placePods("web")
		r.add("web", groups, local(30000))
		r.converge()
		r.expectEndpoints("web")
		r.expectCondition("web", loadbalancer.ReasonInSync)
		r.expectWrites(func() { r.placePods("web", "node-2"); r.rest() }, attach)
		r.expectAtRest()
	})
}

func TestPolicyClusterUsesAStableSubset(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.addNodes(57)
		r.serve("web", groups, internal)
		r.serve("other", groups, internal)
		members := r.endpoints("web")
		for group, endpoints := range r.cloud.Dump().NetworkEndpoints {
			if len(endpoints) != 8 {
				r.t.Errorf("%s has %d members, want a third of 24", group, len(endpoints))
			}
		}
		if slices.Equal(members, r.endpoints("other")) {
			r.t.Errorf("two Services use the same nodes")
		}
		r.edit("other", deleted)
		r.converge()

		r.addNodes(9)
		r.restart()
		r.expectWrites(r.converge)
		r.removeNode(members[0])
		r.expectWrites(r.converge, attach, detach)
	})
}

func TestNodesMayBeInAnySubnetAndInAnotherBalancersGroup(t *testing.T) {
	for scheme, ofScheme := range schemes() {
		t.Run(scheme, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.addVM(fake.VM{Zone: region + "-a", Name: "node-far", Subnetwork: "other", Tags: []string{nodeTag}})
				r.takeForAnotherBalancer("node-0")
				r.serve("web", groups, ofScheme)
				r.expectServed("web")
				if left := r.said(loadbalancer.ReasonNodesLeftOut); len(left) > 0 {
					r.t.Errorf("nodes are left out: %v", left)
				}
			})
		})
	}
}

func TestAVMThatIsMadeAgainIsAttachedAgain(t *testing.T) {
	inBothReadings(t, func(r *rig) {
		r.serve("web", groups)
		r.cloud.AddInstance(region+"-b", "takes-an-ip")
		r.addNode("node-1", region+"-b", nodeTag)
		r.drift()
		time.Sleep(2 * draining)
		r.expectAtRest()
	})
}

func TestDriftOfEndpointGroupsIsRepaired(t *testing.T) {
	const zone = region + "-a"
	endpoint := func(vm string) []*compute.NetworkEndpoint { return []*compute.NetworkEndpoint{{Instance: vm}} }
	detachNode := func(r *rig) {
		byHand(r, r.api().NetworkEndpointGroups.DetachNetworkEndpoints(project, zone, r.endpointGroup("web", zone),
			&compute.NetworkEndpointGroupsDetachEndpointsRequest{NetworkEndpoints: endpoint("node-0")}))
	}
	attachStranger := func(r *rig) {
		r.cloud.AddInstance(zone, "stranger", nodeTag)
		byHand(r, r.api().NetworkEndpointGroups.AttachNetworkEndpoints(project, zone, r.endpointGroup("web", zone),
			&compute.NetworkEndpointGroupsAttachEndpointsRequest{NetworkEndpoints: endpoint("stranger")}))
	}
	for name, tamper := range map[string]func(*rig){
		"a member is detached": detachNode,
		"a VM is attached":     attachStranger,
		"a member is swapped":  func(r *rig) { detachNode(r); attachStranger(r) },
		"a group leaves the backend service": func(r *rig) {
			r.patchBackendByHand("web", compute.BackendService{Backends: r.backendOf("web").Backends[1:]})
		},
		"the check is changed": func(r *rig) {
			byHand(r, r.api().RegionHealthChecks.Patch(project, region, r.base("web"),
				&compute.HealthCheck{HttpHealthCheck: &compute.HTTPHealthCheck{Port: 9}}))
		},
		"the IPv6 rule is deleted": func(r *rig) {
			byHand(r, r.api().ForwardingRules.Delete(project, region, r.base("web")+"-v6"))
		},
		"the IPv6 firewall is deleted": func(r *rig) {
			byHand(r, r.api().Firewalls.Delete(project, "k8s-fw-"+r.base("web")+"-v6"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("web", dualStack)
				ips := r.ips("web")
				tamper(r)
				r.drift()
				r.expectEvent(loadbalancer.ReasonDriftRepaired)
				time.Sleep(draining)
				r.expectAtRest()
				if !slices.Equal(ips, r.ips("web")) {
					r.t.Errorf("the IPs went from %v to %v", ips, r.ips("web"))
				}
			})
		})
	}
}

func TestADriftPassReadsABoundedNumberOfGroups(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		for i := range 40 {
			r.add(fmt.Sprint("web-", i), groups)
		}
		r.converge()
		read := map[string]bool{}
		for range 2 {
			var reads []fake.Call
			r.expectWrites(func() { reads = r.calls(fake.Read, r.drift) })
			if len(reads) > 80 {
				r.t.Errorf("a pass made %d reads", len(reads))
			}
			for _, call := range reads {
				if call.Method == "networkEndpointGroups.listNetworkEndpoints" {
					read[call.Resource] = true
				}
			}
		}
		if len(read) != 120 {
			r.t.Errorf("two passes have read the members of %d groups, want all 120", len(read))
		}
	})
}

func TestAFailingZoneHoldsUpOnlyItsOwnEndpointGroup(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", groups)
		end := r.cloud.Break(fake.Outage{Zone: region + "-b"})
		r.restart()
		r.addNode("node-new", region+"-a", nodeTag)
		r.edit("web", ports("80", "443"))
		r.add("new", groups)
		r.converge()
		r.expectNodes("web", "node-0", "node-1", "node-2", "node-new")
		r.expectNodes("new", "node-0", "node-2", "node-new")
		end()
		time.Sleep(5 * time.Minute)
		r.expectAtRest()
	})
}

func TestWithoutEndpointSlicesEveryNodeIsAMemberAndNothingMoves(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.pods.denied = "endpointslices is forbidden"
		r.placePods("new", "node-1")
		r.serve("new", groups, local(30000))
		r.expectEvent(loadbalancer.ReasonPermissionDenied, "Every node", "forbidden")
		r.expectEndpoints("new", "node-0", "node-1", "node-2")
		r.expectServed("new")

		r.serve("old", local(30001))
		r.edit("old", groups)
		r.refused("old", loadbalancer.ReasonPermissionDenied, "EndpointSlices")
	})
}

func TestARoleWithoutEndpointGroupsStillServesClassicBalancers(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.cloud.Break(fake.Outage{Method: "networkEndpointGroups.*", Fault: forbidden()})
		r.cloud.Break(fake.Outage{Method: "regionHealthChecks.*", Fault: forbidden()})
		r.serve("web")
		r.serve("db", internal)
		r.drift()
		r.expectAtRest()

		r.edit("web", groups)
		r.refused("web", loadbalancer.ReasonPermissionDenied, "endpoint-groups")
		r.edit("web", sources("192.0.2.0/24"))
		r.expectWrites(func() { _ = r.reconcile("web") }, "firewalls.patch")
		r.deleteAll()
	})
}
