package services

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

func TestTheDefaultBackendIsForNewServicesOnly(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("old")
		r.serve("old-db", internal)
		r.opts.Cloud.DefaultBackend = "endpoint-groups"
		r.expectAtRest()
		r.serve("new")
		r.serve("opted-out", classic)
		if !r.isOnGroups("new") || r.isOnGroups("opted-out") {
			r.t.Errorf("on endpoint groups: new %t, opted-out %t", r.isOnGroups("new"), r.isOnGroups("opted-out"))
		}

		// Neither the key nor the loss of its rule or its annotation moves a balancer.
		r.serve("opted-in", groups)
		r.edit("opted-in", annotation(keyBackend, ""))
		r.deleteRuleByHand("old")
		r.restart()
		r.expectWrites(r.converge, "forwardingRules.insert")
		r.opts.Cloud.DefaultBackend = ""
		r.expectAtRest()
	})
}

func TestAMoveKeepsTheRuleAndSaysWhatItDoesNotPromise(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		conn := r.connect("web", "TCP", 80)
		r.edit("web", groups, annotation(keyInterruptions, "never"))
		r.converge()
		r.expectEvent(loadbalancer.ReasonMoving, "does not promise that open connections survive", "ingress-gce")
		r.expectEvent(loadbalancer.ReasonRollbackUnsafe, "plan --rollback")
		r.must(conn.Err())
		r.expectAtRest()
	})
}

// ingress-gce takes a Service whose rule has upstream's name and points at an external backend service.
func TestANewRuleDoesNotHaveTheNameThatIngressGCELooksFor(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", dualStack)
		for _, rule := range r.rulesOf("web") {
			if slices.Contains([]string{"", "-ipv6"}, strings.TrimPrefix(rule.Name, r.base("web"))) {
				r.t.Errorf("a rule is named %s", rule.Name)
			}
		}
	})
}

func TestAMoveThatGCERefusesWaitsUnderPolicyNever(t *testing.T) {
	for name, c := range map[string]struct{ before, move []edit }{
		"back to a pool":          {[]edit{groups}, []edit{classic}},
		"to endpoint groups":      {[]edit{internal}, []edit{groups}},
		"back to instance groups": {[]edit{internal, groups}, []edit{classic}},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("web", append(c.before, annotation(keyInterruptions, "never"))...)
				r.edit("web", c.move...)
				if err := r.reconcile("web"); reasonOf(err) != loadbalancer.ReasonInterruptionRefused {
					r.t.Fatalf("the move ended with %v", err)
				}
				r.expectMessage("web", "the backend")
				r.expectWrites(r.drift)

				// The balancer that serves still follows the nodes.
				r.addNode("node-new", region+"-a", nodeTag)
				r.drift()
				r.expectNodes("web", r.nodeNames()...)

				r.guard("web").mayInterrupt = true
				r.edit("web", annotation(keyInterruptions, ""))
				r.converge()
				r.expectAtRest()
			})
		})
	}
}

// The docs warn of this gap.
func TestASwapOfGroupsHasAGapIfRemovalsComeFirst(t *testing.T) {
	inRig(t, lagging(bothReadings()[1]), func(r *rig) {
		r.serve("db", internal)
		r.dropGuards()
		r.edit("db", groups)
		r.syncNow("db")
		r.expectNodes("db")
		time.Sleep(r.lag)
		r.expectNodes("db", r.nodeNames()...)
	})
}

func TestTheWayBackWaitsForANodeWithAPod(t *testing.T) {
	for name, obstruct := range map[string]func(*rig){
		"another balancer's group": func(r *rig) { r.takeForAnotherBalancer("node-0") },
		"a zone that fails":        func(r *rig) { r.cloud.Break(fake.Outage{Zone: region + "-a", Kind: fake.Write}) },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, bothReadings()[1], func(r *rig) {
				r.placePods("db", "node-0")
				r.serve("db", internal, groups, local(30000))
				obstruct(r)
				r.guard("db").only = []string{"node-0"}
				r.edit("db", classic)
				if err := r.reconcile("db"); err == nil {
					r.t.Errorf("the move went ahead")
				}
				time.Sleep(time.Minute)
				r.expectNodes("db", "node-0")
			})
		})
	}
}

func TestAMoveThatIsUndoneDuringAZoneOutageKeepsTraffic(t *testing.T) {
	inRig(t, bothReadings()[1], func(r *rig) {
		r.serve("db", internal)
		end := r.cloud.Break(fake.Outage{Zone: region + "-b"})
		for _, backend := range []edit{groups, classic} {
			r.edit("db", backend)
			r.converge()
		}
		end()
		time.Sleep(10 * time.Minute)
		r.expectAtRest()
	})
}

func TestAnUndoneMoveLeavesNothingBehind(t *testing.T) {
	for scheme, ofScheme := range schemes() {
		t.Run(scheme, func(t *testing.T) {
			for delay := 500 * time.Millisecond; delay < 6*time.Second; delay += time.Second {
				inRig(t, bothReadings()[1], func(r *rig) {
					r.serve("web", ofScheme)
					r.edit("web", groups)
					_ = r.during(delay, func() { r.edit("web", classic) })
					r.converge()
					r.expectAtRest()
				})
			}
		})
	}
}

func TestAnotherPersonsGroupInTheBackendServiceRefusesAMove(t *testing.T) {
	inRig(t, bothReadings()[1], func(r *rig) {
		r.serve("db", internal)
		theirs := &compute.Backend{Group: r.setGroup(region+"-a", "legacy")}
		r.patchBackendByHand("db", compute.BackendService{Backends: append(r.backendOf("db").Backends, theirs)})
		r.restart()
		r.edit("db", groups)
		r.refused("db", loadbalancer.ReasonForeignTarget, "someone else")
	})
}

func TestRollbackKnowsEndpointGroups(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", dualStack)
		found := r.obstacles("web")
		if len(found) != 1 || !found[0].Outage || !strings.Contains(found[0].Remedy, "take IPv6 out") {
			r.t.Fatalf("the obstacles are %+v", found)
		}
		r.guard("web").mayInterrupt = true
		r.edit("web", ipv4Only, classic)
		r.converge()
		if found := r.obstacles("web"); len(found) > 0 {
			r.t.Errorf("after the remedy, the obstacles are %+v", found)
		}
	})
}

func TestRollbackSafeModeMakesNoEndpointGroups(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("earlier", groups)
		r.opts.Cloud.RollbackSafe, r.opts.Cloud.DefaultBackend = true, "endpoint-groups"
		r.expectAtRest()
		r.serve("web", dualStack)
		if r.isOnGroups("web") {
			r.t.Errorf("a new Service has got endpoint groups")
		}
		r.edit("web", groups)
		r.refused("web", loadbalancer.ReasonRollbackRefused, "rollback-safe")
		r.add("new", ipv6Only)
		r.refused("new", loadbalancer.ReasonRollbackRefused, "rollback-safe")
	})
}

func TestBothBackendsShareAnIP(t *testing.T) {
	for scheme, ofScheme := range schemes() {
		t.Run(scheme, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("web", ofScheme, groups)
				ip := onIP(r.ip("web").String())
				r.serve("old", ofScheme, ip, ports("443"))
				r.serve("new", ofScheme, ip, ports("53/UDP"), groups)
				r.expectAtRest()
				r.add("clash", ofScheme, ip, groups)
				r.refused("clash", loadbalancer.ReasonPortClash, "default/web")
				r.edit("clash", deleted)
				r.edit("web", deleted)
				r.converge()
				r.expectAtRest()
				r.deleteAll()
			})
		})
	}
}

func TestEndpointGroupsUnderSharedVPC(t *testing.T) {
	inRig(t, fake.Options{NetworkProject: "host", DenyHostOperations: true}, func(r *rig) {
		r.serve("web", dualStack)
		r.serve("db", dualStack, internalIPv6)
		r.expectAtRest()

		end := r.cloud.Break(fake.Outage{Method: "firewalls.insert", Fault: forbidden()})
		r.add("new", ipv6Only)
		r.converge()
		r.expectEvent(loadbalancer.ReasonManualChange, r.base("new")+"-v6-probes", "2600:1901:8001::/48")
		r.expectEvent(loadbalancer.ReasonManualChange, "k8s-fw-"+r.base("new")+"-v6", "::/0")
		end()
		r.deleteAll()
	})
}

func TestARestoredServiceOnEndpointGroupsTakesBothIPsBack(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", dualStack)
		ips := r.ips("web")
		r.restore("web", dualStack, publishing(ips...))
		r.converge()
		if !slices.Equal(r.ips("web"), ips) {
			r.t.Errorf("the IPs went from %v to %v", ips, r.ips("web"))
		}
		r.expectAtRest()
		r.deleteAll()
	})
}
