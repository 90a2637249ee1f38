package services

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// within syncs a Service, which must succeed in so much virtual time.
func (r *rig) within(limit time.Duration, name string) {
	r.t.Helper()
	began := time.Now()
	if err := r.reconcile(name); err != nil || time.Since(began) > limit {
		r.t.Fatalf("the sync of %s took %s on the virtual clock: %v", name, time.Since(began), err)
	}
}

// expectNodes checks which VMs a Service's port 80 reaches, once the probes have caught up.
func (r *rig) expectNodes(name string, want ...string) {
	r.t.Helper()
	time.Sleep(2 * probeDelay)
	flow := fake.Flow{Source: clients()[0], IP: r.ip(name), Protocol: "TCP", Port: 80}
	if got, err := r.cloud.Route(flow); !slices.Equal(got, want) {
		r.t.Fatalf("%s sends to %v, want %v: %v", name, got, want, err)
	}
}

// nodesChanged does what the informer does for any change of nodes.
func (r *rig) nodesChanged() { r.nodeChanged(nil, nil) }

func (r *rig) setDraining(timeout time.Duration) {
	r.alter(func(s *fake.State) {
		for _, backend := range s.BackendServices {
			backend.ConnectionDraining = &compute.ConnectionDraining{DrainingTimeoutSec: int64(timeout.Seconds())}
		}
	})
	r.drift()
}

func TestAFailingZoneStopsNothingElse(t *testing.T) {
	for name, outage := range map[string]fake.Outage{"503": {}, "hang": {Hang: true}, "unknown": {UnknownZone: true}} {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/restarts=", restarts), func(t *testing.T) {
				inRig(t, fake.Options{}, func(r *rig) {
					r.serve("outside")
					r.serve("inside", internal)
					outage.Zone = region + "-c"
					end := r.cloud.Break(outage)
					if restarts {
						r.restart()
						r.expectWrites(r.converge)
					}
					r.addNode("new-a", region+"-a", nodeTag)
					r.addNode("new-c", region+"-c", nodeTag)
					r.drift()
					for _, name := range []string{"outside", "inside"} {
						r.edit(name, sources("192.0.2.0/24"))
						r.within(3*time.Second, name)
						r.expectNodes(name, "new-a", "node-0", "node-1", "node-2")
						r.expectCondition(name, loadbalancer.ReasonInSync)
						r.add("new-"+name, annotation(keyType, r.service(name).Annotations[keyType]))
						r.within(6*time.Second, "new-"+name)
					}
					if _, err := r.reader().Describe(r.ctx, r.service("inside"), 10); err != nil {
						r.t.Errorf("status: %v", err)
					}

					// No event says that the zone is back.
					end()
					time.Sleep(time.Minute)
					r.expectAtRest()
				})
			})
		}
	}
}

func TestAZoneThatBeginsToHangDelaysTheFirstInternalServiceOnlyBriefly(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("outside")
		r.cloud.Break(fake.Outage{Zone: region + "-c", Hang: true})
		r.add("inside", internal)
		r.within(12*time.Second, "inside")
		r.expectNodes("inside", "node-0", "node-1")
	})
}

func TestAReplacedBackendServiceKeepsTheMembersOfAFailingZone(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.removeNode("node-0")
		r.removeNode("node-2")
		r.serve("web", internal, annotation(keyShare, "true"))
		r.guard("web").mayInterrupt = true
		r.cloud.Break(fake.Outage{Zone: region + "-b"})
		r.drift()
		r.edit("web", annotation(keyShare, ""))
		r.converge()
		r.expectNodes("web", "node-1")
	})
}

func TestTheLastInternalServiceGoesDuringAnOutage(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", internal)
		r.cloud.Break(fake.Outage{Zone: region + "-c", For: time.Minute})
		r.edit("web", deleted)
		r.within(15*time.Second, "web")
		time.Sleep(5 * time.Minute)
		r.deleteAll()
	})
}

func TestASlowOperationHoldsUpOnlyItsService(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("slow")
			r.serve("other")
			r.cloud.Break(fake.Outage{
				Resource: r.base("slow"), Kind: fake.Write, Fault: fake.Fault{OperationLatency: time.Hour},
			})
			r.addNodes(1)
			r.nodesChanged()
			time.Sleep(5 * time.Second)
			if restarts {
				r.restart()
			}
			r.addNodes(1)
			r.nodesChanged()
			r.expectNodes("other", r.nodeNames()...)
			r.deleteRuleByHand("other")
			r.must(r.driftPass(r.ctx))
			r.expectNodes("other", r.nodeNames()...)
		})
	}
}

func TestADrainHoldsUpNoServiceAndEndsBeforeItsGroupIsDetached(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("one", internal)
			r.serve("two", internal)
			r.setDraining(10 * time.Minute)
			attached := func() int { return len(r.cloud.Dump().BackendServices[0].Backends) }
			r.removeNode("node-0")
			r.nodesChanged()
			r.expectNodes("one", "node-1", "node-2")
			if restarts {
				r.restart()
			}
			r.addNode("node-new", region+"-b", nodeTag)
			for _, name := range []string{"one", "two"} {
				r.edit(name, sticky)
				r.within(3*time.Second, name)
			}
			r.expectNodes("two", "node-1", "node-2", "node-new")
			time.Sleep(9 * time.Minute)
			if attached() != 3 {
				r.t.Errorf("the group was detached while it drained")
			}
			time.Sleep(15 * time.Minute)
			if attached() != 2 {
				r.t.Errorf("the empty group is still attached")
			}
		})
	}
}

func TestAStuckAdditionToAGroupHoldsUpNoService(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("one", internal)
			r.serve("two", internal)
			r.serve("outside")
			r.cloud.Break(fake.Outage{Method: "*.addInstances", Fault: fake.Fault{OperationLatency: time.Hour}})
			r.addNodes(1)
			r.nodesChanged()
			time.Sleep(5 * time.Second)
			if restarts {
				r.restart()
			}
			for _, name := range []string{"one", "two"} {
				r.edit(name, sources("192.0.2.0/24"))
				r.within(3*time.Second, name)
			}
			r.edit("outside", deleted)
			r.within(20*time.Second, "outside")
		})
	}
}

func TestAZoneWhoseWritesFailIsTriedOnceForAllServices(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.cloud.OnChange(nil)
		for i := range 20 {
			r.add(fmt.Sprint("web-", i), internal)
		}
		r.converge()
		end := r.cloud.Break(fake.Outage{Zone: region + "-c", Kind: fake.Write})
		r.addNode("new-c", region+"-c", nodeTag)
		r.nodesChanged()
		if writes := r.calls(fake.Write, func() { time.Sleep(time.Minute) }); len(writes) > 30 {
			r.t.Errorf("%d writes in a minute", len(writes))
		}
		r.expectEvent(loadbalancer.ReasonNodesLeftOut, "(new-c)")
		r.edit("web-0", sticky)
		r.within(3*time.Second, "web-0")
		end()
		time.Sleep(time.Minute)
		r.expectAtRest()
	})
}

func TestWhatTheLastServiceLeftIsDeletedAfterARestart(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", internal)
		end := r.cloud.Break(fake.Outage{Method: "instanceGroups.delete", Fault: forbidden()})
		r.edit("web", deleted)
		r.converge()
		r.restart()
		end()
		r.drift()
		r.deleteAll()
	})
}

func TestTheLastMembersKeepTheirTagsAndPlace(t *testing.T) {
	replaceNodes := func(r *rig, name string, tags ...string) {
		for _, old := range r.nodeNames() {
			r.removeNode(old)
		}
		r.addNode(name, region+"-a", tags...)
	}
	t.Run("when the API refuses their successor", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.opts.Cloud.NodeTags = nil
			r.restart()
			replaceNodes(r, "old-1", "old")
			r.serve("web", internal)
			replaceNodes(r, "new-1", "new")
			r.takeForAnotherBalancer("new-1")
			r.converge()
			r.expectNodes("web", "old-1")
		})
	})
	t.Run("when no firewall admits their successor", func(t *testing.T) {
		for _, scheme := range schemes() {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("web", scheme)
				replaceNodes(r, "untagged")
				r.reconcileAll()
				r.expectNodes("web", "node-0", "node-1", "node-2")
			})
		}
	})
}

func TestAnAddressThatCannotBeReleasedStopsNothingElse(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("dead")
		r.serve("other")
		end := r.cloud.Break(fake.Outage{Method: "addresses.delete", Fault: forbidden()})
		r.edit("dead", deleted)
		r.reconcileAll()
		r.expectCondition("dead", loadbalancer.ReasonPermissionDenied)
		r.must(r.store(r.service("dead"), nil)) // Someone removes its finalizer.

		r.serve("new")
		r.drift()
		r.expectServed("other")
		r.expectServed("new")
		end()
		time.Sleep(5 * time.Minute)
		r.expectAtRest()
	})
}

func TestManyDeletionsCostOneCallEachAndLetAnEditPass(t *testing.T) {
	inRig(t, fake.Options{CallLatency: 20 * time.Millisecond}, func(r *rig) {
		r.cloud.OnChange(nil)
		r.limits = cloudapi.Limits{ReadsPerMinute: 200, WritesPerMinute: 200}
		r.restart()
		r.addServices(60)
		r.add("other")
		r.converge()
		time.Sleep(time.Minute)
		before := len(r.cloud.Calls())
		var deleting sync.WaitGroup
		for _, name := range r.serviceNames()[1:] {
			r.edit(name, deleted)
			deleting.Go(func() { r.must(r.reconcile(name)) })
		}
		time.Sleep(10 * time.Second)
		r.edit("other", sources("192.0.2.0/24"))
		r.within(3*time.Second, "other")
		deleting.Wait()
		r.awaitQueue()

		called := methods(r.cloud.Calls()[before:])
		deletes := slices.DeleteFunc(slices.Clone(called), func(m string) bool {
			return !strings.HasSuffix(m, ".delete")
		})
		if len(deletes) != 60*4 || slices.Contains(called, "globalOperations.aggregatedList") {
			r.t.Errorf("%d deletes of 240 resources, among %v",
				len(deletes), slices.Compact(slices.Sorted(slices.Values(called))))
		}
	})
}

func TestEditsGoAheadWhileNodesKeepJoining(t *testing.T) {
	for name, scheme := range schemes() {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("old", scheme)
				r.add("new", scheme, noFinalizers)
				var joining sync.WaitGroup
				joining.Go(func() {
					for i := range 40 {
						r.addNode(fmt.Sprint("joining-", i), region+"-a", nodeTag)
						r.nodesChanged()
						time.Sleep(time.Second)
					}
				})
				time.Sleep(5500 * time.Millisecond)
				r.edit("old", ports("80", "443"))
				r.within(4*time.Second, "old")
				r.edit("new", finalizer("service.kubernetes.io/load-balancer-cleanup"))
				r.within(6*time.Second, "new")
				joining.Wait()
				r.awaitQueue()
				time.Sleep(2 * probeDelay)
				r.expectAtRest()
			})
		})
	}
}

// takeForAnotherBalancer puts VMs of zone a in a group that someone else's backend service uses.
func (r *rig) takeForAnotherBalancer(names ...string) {
	const zone, links = region + "-a", "https://www.googleapis.com/compute/v1/projects/acme/"
	byHand(r, r.api().InstanceGroups.Insert(project, zone, &compute.InstanceGroup{Name: "theirs"}))
	for _, name := range names {
		vms := []*compute.InstanceReference{{Instance: links + "zones/" + zone + "/instances/" + name}}
		byHand(r, r.api().InstanceGroups.AddInstances(project, zone, "theirs",
			&compute.InstanceGroupsAddInstancesRequest{Instances: vms}))
	}
	byHand(r, r.api().HealthChecks.Insert(project,
		&compute.HealthCheck{Name: "theirs", Type: "TCP", TcpHealthCheck: &compute.TCPHealthCheck{Port: 9}}))
	byHand(r, r.api().RegionBackendServices.Insert(project, region, &compute.BackendService{
		Name: "theirs", LoadBalancingScheme: "INTERNAL", HealthChecks: []string{links + "global/healthChecks/theirs"},
		Backends: []*compute.Backend{{Group: links + "zones/" + zone + "/instanceGroups/theirs"}},
	}))
}

func TestAVMInAnotherBalancersGroupIsLeftOut(t *testing.T) {
	for _, opts := range bothReadings() {
		for _, exists := range []bool{false, true} {
			inRig(t, opts, func(r *rig) {
				r.add("web", internal)
				if exists {
					r.converge()
				}
				r.addNode("good", region+"-a", nodeTag)
				r.addNode("taken", region+"-a", nodeTag)
				r.takeForAnotherBalancer("taken")
				r.converge()
				r.expectEvent(loadbalancer.ReasonNodesLeftOut, "(taken)", "at most one load-balanced")
				r.expectNodes("web", "good", "node-0", "node-1", "node-2")

				// The only successor cannot join, so the last members stay.
				for _, name := range []string{"good", "node-0", "node-1", "node-2"} {
					r.removeNode(name)
				}
				r.converge()
				time.Sleep(3 * time.Minute)
				r.expectNodes("web", "good", "node-0", "node-1", "node-2")
			})
		}
	}
}

func TestNodesReplacedInOtherZonesLeaveNoServiceEmpty(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.removeNode("node-1")
		r.removeNode("node-2")
		r.serve("quick", internal)
		r.serve("late", internal)
		r.removeNode("node-0")
		r.addNode("node-new", region+"-b", nodeTag)
		r.must(r.reconcile("quick"))
		r.awaitQueue()
		r.expectNodes("late", "node-0")
		r.converge()
		r.expectAtRest()
	})
}

func TestAFirstIPIsPublishedOnceItServes(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.DenyFirewalls = true
		r.restart()
		r.cloud.Break(fake.Outage{Resource: "*-deny", Fault: forbidden()})
		r.add("web")
		r.reconcileAll()
		r.expectCondition("web", loadbalancer.ReasonPermissionDenied)
		r.expectNodes("web", r.nodeNames()...)
	})
}

func TestAMovedIPIsPublishedBeforeTheOldOneIsReleased(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.dropGuards()
		r.cloud.Break(fake.Outage{Method: "addresses.delete", Fault: fake.Fault{OperationLatency: time.Hour}})
		r.edit("web", annotation(keyTier, "Standard"))
		r.must(r.during(time.Minute, func() { r.expectNodes("web", r.nodeNames()...) }))
	})
}
