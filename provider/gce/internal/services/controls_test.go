package services

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

func TestEventsNameTheResourceAndTheField(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", ports("80", "443"))
		base := r.base("web")
		r.expectEvent(loadbalancer.ReasonCreated, "create forwarding rule "+base, "IPAddress "+r.ip("web").String(),
			"ports [80-443]")
		r.edit("web", ports("80"), sticky)
		r.converge()
		r.expectEvent(loadbalancer.ReasonUpdated, "update firewall k8s-fw-"+base+": allowed TCP:80,443 -> TCP:80")
		r.expectEvent(loadbalancer.ReasonPortStillForwarded, "TCP 443", "another allow rule")
		r.expectEvent(loadbalancer.ReasonDeleted, "delete target pool "+base+": sessionAffinity NONE -> CLIENT_IP")
		r.expectEvent(loadbalancer.ReasonUpdated,
			fmt.Sprintf("update forwarding rule %[1]s: target %[1]s-swap -> %[1]s", base))
	})
}

func TestOtherSpellingsAreNoDifference(t *testing.T) {
	inRig(t, fake.Options{OmitDefaultAffinity: true}, func(r *rig) {
		r.serve("one")
		r.serve("many", ports("443", "80", "81"), sources("192.0.2.0/24", "198.51.100.0/24"))
		r.alter(func(s *fake.State) { s.ForwardingRules[0].PortRange = "80" })
		r.edit("one", unsticky, clusterPolicy, sources("0.0.0.0/0"), annotation(keyTier, "Premium"),
			onIP(r.ip("one").String()))
		r.edit("many", ports("81", "443", "80"), sources(),
			annotation(v1.AnnotationLoadBalancerSourceRangesKey, " 198.51.100.7/24, 192.0.2.0/24,192.0.2.0/24,"))
		r.restart()
		r.expectWrites(r.converge)
	})
}

func TestABadServiceSaysWhatToChangeAndDisturbsNoOther(t *testing.T) {
	var scattered []string
	for i := range 101 {
		scattered = append(scattered, strconv.Itoa(1000+2*i))
	}
	for says, bad := range map[string]edit{
		"use TCP or UDP":                    ports("80/SCTP"),
		"has no IPv4 range":                 sources("2001:db8::/32"),
		"which is not a CIDR":               sources("192.0.2.1"),
		"write the address itself":          onIP("my-address"),
		"write exactly Premium or Standard": annotation(keyTier, "standard"),
		"write unavoidable, never or":       annotation(keyInterruptions, "sometimes"),
		"write true or false":               annotation(keyPaused, "maybe"),
		"101 separate runs":                 ports(scattered...),
	} {
		t.Run(says, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("good")
				r.serve("live")
				delete(r.guards, "live")
				r.add("new", bad)
				r.edit("live", bad)
				r.refused("new", loadbalancer.ReasonInvalidService, says)
				r.refused("live", loadbalancer.ReasonInvalidService, says)
				r.must(r.reconcile("good"))
				events := len(r.said(loadbalancer.ReasonInvalidService))
				if r.reconcile("new") == nil || len(r.said(loadbalancer.ReasonInvalidService)) != events {
					r.t.Errorf("the Warning was repeated")
				}
			})
		})
	}
}

func TestSpellingsThatUpstreamReadsAsOffAreOffWithAWarning(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("outside", annotation(keyType, "INTERNAL"), annotation("holdfast-lb.io/pause", "true"),
			sources("192.0.2.0/24", "2001:db8::/32"))
		r.serve("inside", internal, annotation(keyGlobal, "True"), annotation(keyShare, "yes"),
			annotation(keySubnet, " Other\n"), annotation(keyInterruptions, " Never "))
		r.serve("older", annotation("cloud.google.com/load-balancer-type", "internal"))
		for _, says := range []string{`"INTERNAL"`, "holdfast-lb.io/pause means nothing", "IPv6", `"True"`, `"yes"`} {
			r.expectEvent(loadbalancer.ReasonSettingIgnored, says)
		}
		outside, inside, older := r.rulesOf("outside")[0], r.rulesOf("inside")[0], r.rulesOf("older")[0]
		if outside.Target == "" || inside.AllowGlobalAccess || inside.Subnetwork == older.Subnetwork ||
			older.BackendService == "" {
			r.t.Errorf("rules: %+v, %+v, %+v", outside, inside, older)
		}
	})
}

func TestInterruptions(t *testing.T) {
	t.Run("never refuses, and keeps following the nodes", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web", annotation(keyInterruptions, "never"))
			r.edit("web", annotation(keyTier, "Standard"), sticky)
			r.refused("web", loadbalancer.ReasonInterruptionRefused, "networkTier PREMIUM -> STANDARD")
			r.addNodes(1)
			r.removeNode("node-0")
			r.expectWrites(func() { r.reconcileAll() }, "targetPools.addInstance", "targetPools.removeInstance")
			r.edit("web", annotation(keyTier, ""))
			r.converge()
			r.expectAtRest()
		})
	})
	t.Run("the Warning comes before the first write", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			r.dropGuards()
			r.edit("web", annotation(keyTier, "Standard"))
			writes := r.calls(fake.Write, r.converge)
			warned := r.expectEvent(loadbalancer.ReasonInterrupting).calls
			if warned > slices.Index(r.cloud.Calls(), writes[0]) {
				r.t.Errorf("the Warning came after call %d", warned)
			}
		})
	})
	t.Run("allowed restores one exact rule under the usual name", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			r.dropGuards()
			for _, step := range []edit{
				ports("80", "443", "8080"), ports("443"), annotation(keyInterruptions, "allowed"),
			} {
				r.edit("web", step)
				r.converge()
			}
			rules := r.rulesOf("web")
			if len(rules) != 1 || rules[0].Name != r.base("web") || rules[0].PortRange != "443-443" {
				r.t.Errorf("rules: %+v", rules)
			}
			r.expectAtRest()
		})
	})
}

func TestPausedStopsEveryWrite(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.edit("web", annotation(keyPaused, "true"), sticky)
		byHand(r, r.api().Firewalls.Delete(project, "k8s-fw-"+r.base("web")))
		r.addNodes(1)
		ip := r.ip("web").String()
		r.expectWrites(func() {
			r.converge()
			r.drift()
			r.must(r.UpdateLoadBalancer(r.ctx, "", r.service("web"), nil))
		})
		r.expectCondition("web", loadbalancer.ReasonPaused)
		r.expectIP("web", ip)

		// Work by hand is seen on resuming, without waiting for a drift pass.
		r.deleteRuleByHand("web")
		r.edit("web", annotation(keyPaused, "false"))
		r.converge()
		r.expectAtRest()

		r.edit("web", annotation(keyPaused, "true"), deleted)
		r.refused("web", loadbalancer.ReasonPaused)
		r.edit("web", annotation(keyPaused, ""))
		r.deleteAll()
	})
}

func TestPausingStopsAPlanHalfWay(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.edit("web", sticky)
		r.cloud.OnChange(func(fake.Call) { r.edit("web", annotation(keyPaused, "true")) })
		r.expectWrites(r.converge, "targetPools.insert")
	})
}

func TestTheConditionIsFalseUntilAChangeIsDone(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"an edit":                   func(r *rig) { r.edit("web", sticky) },
		"an edit while it was down": func(r *rig) { r.edit("web", sticky); r.restart() },
		"drift": func(r *rig) {
			r.dropGuards()
			r.deleteRuleByHand("web")
			r.restart()
		},
	} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			change(r)
			var states []string
			r.cloud.OnChange(func(fake.Call) {
				condition := meta.FindStatusCondition(r.service("web").Status.Conditions, report.ConditionInSync)
				states = append(states, string(condition.Status)+" "+condition.Reason)
			})
			r.converge()
			if !slices.Equal(slices.Compact(states), []string{"False Syncing"}) {
				r.t.Errorf("%s: the condition at each write: %q", name, states)
			}
			r.expectCondition("web", loadbalancer.ReasonInSync)
		})
	}
}

func TestTheConditionIsWrittenOnlyWhenItChanges(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		editing := func(change edit) func() { return func() { r.edit("web", change) } }
		for _, step := range []struct {
			name    string
			change  func()
			patches int
		}{
			{"an edit that needs no step", editing(annotation("example.com/team", "a")), 0},
			{"a new node", func() { r.addNodes(1) }, 0},
			{"a new node and a restart", func() { r.addNodes(1); r.restart() }, 0},
			{"an edit that begins and ends", editing(sticky), 2},
			{"a refused edit", editing(onIP("192.0.2.7")), 1},
			{"an edit that has to wait too", editing(unsticky), 1},
			{"an edit that is refused likewise", editing(annotation("example.com/team", "b")), 0},
			{"its correction", editing(onIP("")), 1},
		} {
			before := r.patchCount()
			step.change()
			r.reconcileAll()
			r.drift()
			if got := r.patchCount() - before; got != step.patches {
				r.t.Errorf("%s: %d patches, want %d", step.name, got, step.patches)
			}
		}
		r.edit("web", clusterIP)
		r.converge()
		condition := meta.FindStatusCondition(r.service("web").Status.Conditions, report.ConditionInSync)
		if condition != nil {
			r.t.Errorf("a ClusterIP Service has %+v", condition)
		}
	})
}

func TestResourceAnnotations(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.AnnotateServices = true
		r.restart()
		r.add("web")
		for _, step := range []struct {
			edit          edit
			pool, backend string
		}{{external, r.base("web"), ""}, {internal, "", r.base("web")}, {clusterIP, "", ""}} {
			r.edit("web", step.edit)
			r.converge()
			got := r.service("web").Annotations
			if got[planner.AnnotationTargetPool] != step.pool || got[planner.AnnotationBackendService] != step.backend {
				r.t.Errorf("annotations: %v", got)
			}
			r.expectAtRest()
		}
	})
}

// With policy Local, a node without a pod must get nothing while pools are
// swapped, even if a pool is not probed until a rule points at it.
func TestAffinityChangeKeepsTrafficOnNodesWithPods(t *testing.T) {
	for _, opts := range bothReadings() {
		inRig(t, opts, func(r *rig) {
			r.cloud.SetProbeAnswer(func(vm string, _ int) bool { return vm == "node-1" })
			r.serve("web", local(30000))
			r.guard("web").only = []string{"node-1"}
			r.edit("web", sticky)
			r.converge()
			if pools := r.cloud.Dump().TargetPools; len(pools) != 1 || len(pools[0].Instances) != 3 {
				r.t.Errorf("pools: %+v", pools)
			}
		})
	}
}

func TestAffinityChangeKeepsTrafficOnNodesWithPodsThroughAnyCrash(t *testing.T) {
	for _, specs := range [][]string{{"80"}, {"80", "53/UDP"}} {
		for what := range mishaps {
			for nth, happened := 1, true; happened && !t.Failed(); nth++ {
				inRig(t, fake.Options{}, func(r *rig) {
					r.cloud.SetProbeAnswer(func(vm string, _ int) bool { return vm == "node-1" })
					r.serve("web", local(30000), ports(specs...))
					r.guard("web").only = []string{"node-1"}
					r.edit("web", sticky)
					happened = r.syncWith(what, nth)
					r.converge()
					pools := r.cloud.Dump().TargetPools
					if r.t.Failed() || len(pools) != 1 || len(pools[0].Instances) != 3 {
						r.t.Errorf("after mishap %d at write %d, the pools are %+v", what, nth, pools)
					}
				})
			}
		}
	}
}

func TestDriftIsRepairedInPlace(t *testing.T) {
	const nodeCheck = "k8s-" + testID + "-node"
	traffic := func(r *rig) string { return "k8s-fw-" + r.base("web") }
	editFirewall := func(body compute.Firewall) func(*rig) {
		return func(r *rig) { byHand(r, r.api().Firewalls.Patch(project, traffic(r), &body)) }
	}
	vm := []*compute.InstanceReference{{Instance: "projects/acme/zones/us-central1-a/instances/node-0"}}
	detachCheck := func(r *rig) {
		byHand(r,
			r.api().TargetPools.RemoveHealthCheck(project, region, r.base("web"),
				&compute.TargetPoolsRemoveHealthCheckRequest{
					HealthChecks: []*compute.HealthCheckReference{
						{HealthCheck: "global/httpHealthChecks/" + nodeCheck},
					},
				}))
	}
	patched := []string{"firewalls.patch"}
	for _, drift := range []struct {
		says   string
		scheme edit
		tamper func(*rig)
		writes []string
	}{
		{
			"create firewall", external, func(r *rig) { byHand(r, r.api().Firewalls.Delete(project, traffic(r))) },
			[]string{"firewalls.insert"},
		},
		{
			"-http-hc", external, func(r *rig) { byHand(r, r.api().Firewalls.Delete(project, nodeCheck+"-http-hc")) },
			[]string{"firewalls.insert"},
		},
		{"sourceRanges", external, editFirewall(compute.Firewall{SourceRanges: []string{"10.0.0.0/8"}}), patched},
		{"disabled true -> false", external, editFirewall(compute.Firewall{Disabled: true}), patched},
		{"priority 2000 -> 1000", external, editFirewall(compute.Firewall{Priority: 2000}), patched},
		{
			"targetTags (none)", external,
			func(r *rig) { r.alter(func(s *fake.State) { firewallIn(*s, traffic(r)).TargetTags = nil }) }, patched,
		},
		{
			"allowed ALL", external,
			editFirewall(compute.Firewall{Allowed: []*compute.FirewallAllowed{{IPProtocol: "all"}}}), patched,
		},
		{"instances added [us-central1-a/node-0]", external, func(r *rig) {
			byHand(r,
				r.api().TargetPools.RemoveInstance(project, region, r.base("web"),
					&compute.TargetPoolsRemoveInstanceRequest{Instances: vm}))
		}, []string{"targetPools.addInstance"}},
		{"port 9 -> 10256", external, func(r *rig) {
			byHand(r, r.api().HttpHealthChecks.Patch(project, nodeCheck, &compute.HttpHealthCheck{Port: 9}))
		}, []string{"httpHealthChecks.patch"}},
		{"create HTTP health check", external, func(r *rig) {
			detachCheck(r)
			byHand(r, r.api().HttpHealthChecks.Delete(project, nodeCheck))
		}, []string{"httpHealthChecks.insert", "targetPools.addHealthCheck"}},
		{
			"create forwarding rule", external, func(r *rig) { r.deleteRuleByHand("web") },
			[]string{"forwardingRules.insert"},
		},
		{"target elsewhere ->", external, func(r *rig) {
			byHand(r, r.api().TargetPools.Insert(project, region, &compute.TargetPool{Name: "elsewhere"}))
			byHand(r, r.api().ForwardingRules.SetTarget(project, region, r.base("web"), &compute.TargetReference{
				Target: "regions/us-central1/targetPools/elsewhere",
			}))
		}, []string{"forwardingRules.setTarget"}},
		{
			"create forwarding rule", internal, func(r *rig) { r.deleteRuleByHand("web") },
			[]string{"forwardingRules.insert"},
		},
		{
			"instances added", internal,
			func(r *rig) { r.dropGuards(); r.cloud.AddInstance(region+"-a", "node-0", nodeTag) },
			[]string{"instanceGroups.addInstances"},
		},
		{"type TCP -> HTTP", internal, func(r *rig) {
			byHand(r, r.api().HealthChecks.Update(project, nodeCheck, &compute.HealthCheck{
				Name: nodeCheck, Type: "TCP", TcpHealthCheck: &compute.TCPHealthCheck{Port: 9},
			}))
		}, []string{"healthChecks.patch"}},
	} {
		t.Run(drift.says, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("web", drift.scheme)
				ip := r.ip("web").String()
				drift.tamper(r)
				r.expectWrites(r.drift, drift.writes...)
				r.expectEvent(loadbalancer.ReasonDriftRepaired, drift.says)
				r.expectIP("web", ip)
				r.expectServed("web")
			})
		})
	}
}

func TestRemovalIsNeverDecidedFromTheCache(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		// The view knows of neither the released address nor the check's other user.
		byHand(r, r.api().Addresses.Delete(project, region, r.base("web")))
		byHand(r, r.api().TargetPools.Insert(project, region, &compute.TargetPool{
			Name: "users-pool", HealthChecks: []string{"global/httpHealthChecks/k8s-" + testID + "-node"},
		}))
		r.guard("web")
		r.edit("web", ports("81"), local(30000))
		r.converge()
		r.expectAtRest()
		if r.firewall("k8s-"+testID+"-node-http-hc") == nil {
			r.t.Errorf("the probe firewall of the user's pool is gone")
		}
	})
}
