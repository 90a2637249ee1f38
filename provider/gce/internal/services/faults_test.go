package services

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// passingFaults are those that a retry gets past.
func passingFaults() []fake.Fault {
	return []fake.Fault{
		{LoseReply: true},
		{Status: http.StatusInternalServerError},
		{Status: http.StatusServiceUnavailable, InOperation: true},
		{Status: http.StatusTooManyRequests, Reason: "tooManyRequests"},
		{Status: http.StatusForbidden, Reason: "rateLimitExceeded"},
		{Status: http.StatusForbidden, Reason: "rateLimitExceeded", InOperation: true},
		{Status: http.StatusBadRequest, Reason: "resourceNotReady"},
		{Status: http.StatusBadRequest, Reason: "resourceNotReady", InOperation: true},
	}
}

// failing makes the first calls of a method, or of every method for "", fail.
func (r *rig) failing(method string, times int, fault fake.Fault) {
	var mu sync.Mutex
	seen := map[string]int{}
	r.cloud.Intercept(func(call fake.Call) *fake.Fault {
		mu.Lock()
		defer mu.Unlock()
		seen[call.Method+call.Resource]++
		if (method == "" || call.Method == method) && seen[call.Method+call.Resource] <= times {
			return &fault
		}
		return nil
	})
}

func TestPassingFaultsAreRetriedAndAppliedOnce(t *testing.T) {
	for _, fault := range passingFaults() {
		t.Run(fmt.Sprintf("%+v", fault), func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				var applied atomic.Int64
				r.cloud.OnChange(func(fake.Call) { applied.Add(1) })
				r.failing("", 2, fault)
				r.serve("web")
				if applied.Load() != 6 {
					r.t.Errorf("%d writes took effect, want 6", applied.Load())
				}
				r.cloud.Intercept(nil)
				r.expectAtRest()
			})
		})
	}
}

func TestStaleFingerprintIsReadAgain(t *testing.T) {
	for _, inOperation := range []bool{false, true} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web", internal)
			r.failing("regionBackendServices.patch", 2, fake.Fault{
				Status: http.StatusPreconditionFailed, Reason: "conditionNotMet", InOperation: inOperation,
			})
			r.edit("web", sticky)
			reads := slices.DeleteFunc(methods(r.calls(fake.Read, r.converge)), func(m string) bool {
				return m != "regionBackendServices.get"
			})
			if len(reads) != 3 {
				r.t.Errorf("the fingerprint was read %d times, want 3", len(reads))
			}
			r.expectAtRest()
		})
	}
}

func TestLastingFaultsBecomeWarnings(t *testing.T) {
	for reason, fault := range map[loadbalancer.Reason]fake.Fault{
		loadbalancer.ReasonQuotaExceeded: {
			Status:      http.StatusForbidden,
			Reason:      "quotaExceeded",
			Message:     "Quota 'TARGET_POOLS' exceeded.",
			InOperation: true,
		},
		loadbalancer.ReasonPermissionDenied: {
			Status:  http.StatusForbidden,
			Reason:  "forbidden",
			Message: "Required 'compute.targetPools.create' permission",
		},
		loadbalancer.ReasonCloudError: {Status: http.StatusInternalServerError, Message: "Internal error"},
	} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.failing("targetPools.insert", 1000, fault)
			r.add("web")
			if err := r.reconcile("web"); reasonOf(err) != reason {
				r.t.Fatalf("got %v, want reason %s", err, reason)
			}
			r.expectEvent(reason, fault.Message)
			r.expectCondition("web", reason)
			r.cloud.Intercept(nil)
			r.converge()
			r.expectAtRest()
		})
	}
}

func TestFailedReadsRemoveNothing(t *testing.T) {
	for _, method := range []string{
		"forwardingRules.list", "targetPools.list", "addresses.list", "instances.list", "regions.get",
	} {
		inRig(t, fake.Options{PageSize: 1}, func(r *rig) {
			r.serve("one")
			r.serve("two")
			r.restart()
			// Where there are several pages, the first arrives.
			var calls atomic.Int64
			r.cloud.Intercept(func(call fake.Call) *fake.Fault {
				if call.Method == method && (calls.Add(1) > 1 || method == "regions.get") {
					return &fake.Fault{}
				}
				return nil
			})
			r.expectWrites(func() {
				// A zone that cannot be listed fails no Service: its members are left as they are.
				if failures := r.reconcileAll(); (len(failures) == 2) == (method == "instances.list") {
					r.t.Errorf("with %s failing, the syncs returned %v", method, failures)
				}
			})
		})
	}
}

func TestEmptyAnswersRemoveNoMember(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.NodeTags = nil
		r.restart()
		for _, name := range r.nodeNames() {
			r.removeNode(name)
		}
		r.addNode("blue-0", region+"-a", "blue")
		r.addNode("green-0", region+"-b", "green")
		r.serve("web")
		r.serve("inside", internal)
		r.dropGuards()

		r.cloud.RemoveInstance(region+"-b", "green-0") // Its Node remains.
		r.expectWrites(func() { r.must(r.reconcile("web")); r.restart(); r.must(r.reconcile("web")) })
		r.removeNode("blue-0")
		r.removeNode("green-0")
		r.expectWrites(r.converge)
	})
}

func TestAffinityChangeKeepsAMemberThatIsInDoubt(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		// The VMs of two zones are now out of sight, though their Nodes remain.
		r.opts.Cloud.MultiZone = false
		r.restart()
		r.guard("web").only = r.nodeNames()
		r.edit("web", sticky)
		r.converge()
		r.expectAtRest()
	})
}

// kubectl replace drops finalizers, and the stock controller does not notice.
func TestAServiceThatLostItsFinalizerIsStillLookedAfter(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("replaced")
		r.edit("replaced", func(s *v1.Service) { s.Finalizers = nil })
		r.add("unclaimed", func(s *v1.Service) { s.Finalizers = nil })
		r.addNodes(1)
		r.expectWrites(func() {
			r.must(r.UpdateLoadBalancer(r.ctx, "", r.service("replaced"), nil))
			r.must(r.UpdateLoadBalancer(r.ctx, "", r.service("unclaimed"), nil))
			r.awaitQueue()
		}, "targetPools.addInstance")
		r.deleteRuleByHand("replaced")
		r.expectWrites(r.drift, "forwardingRules.insert")
	})
}

// Here and below, context.TODO is what the stock controller passes to a node update.
func TestNodeUpdateNeverBringsADeletedBalancerBack(t *testing.T) {
	for delay := time.Duration(0); delay < 8*time.Second; delay += 500 * time.Millisecond {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			stale := r.service("web")
			r.addNodes(1)
			var updates sync.WaitGroup
			updates.Go(func() {
				time.Sleep(delay)
				if err := r.UpdateLoadBalancer(context.TODO(), "", stale, nil); err != nil {
					r.t.Errorf("update: %v", err)
				}
			})
			time.Sleep(500 * time.Millisecond)
			r.deleteAll()
			updates.Wait()
			r.awaitQueue()
			if leaks := r.leaks(); len(leaks) > 0 {
				r.t.Errorf("an update after %s left %v", delay, leaks)
			}
		})
	}
}

func TestStoppingEndsANodeUpdate(t *testing.T) {
	inRig(t, fake.Options{OperationLatency: time.Hour / 2}, func(r *rig) {
		r.serve("web")
		r.addNodes(1)
		r.must(r.UpdateLoadBalancer(context.TODO(), "", r.service("web"), nil))
		synctest.Wait()
		if r.queue.Idle() {
			r.t.Fatalf("no round is under way")
		}
		r.kill()
		synctest.Wait()
		if !r.queue.Idle() {
			r.t.Errorf("the round outlived the process's context")
		}
	})
}

func TestSharedVPC(t *testing.T) {
	denyFirewalls := func(r *rig, kinds ...fake.CallKind) {
		r.cloud.Intercept(func(call fake.Call) *fake.Fault {
			if strings.HasPrefix(call.Method, "firewalls.") && slices.Contains(kinds, call.Kind) {
				return &fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"}
			}
			return nil
		})
	}
	hosted := fake.Options{NetworkProject: "host"}

	t.Run("firewalls go to the host project", func(t *testing.T) {
		inRig(t, hosted, func(r *rig) {
			r.serve("web")
			r.serve("inside", internal)
			if link := r.firewall("k8s-fw-" + r.base("web")).SelfLink; !strings.Contains(link, "/projects/host/") {
				r.t.Errorf("the firewall is %s", link)
			}
			r.expectAtRest()
			r.deleteAll()
		})
	})
	for name, kinds := range map[string][]fake.CallKind{
		"writes denied": {fake.Write}, "reads denied too": {fake.Write, fake.Read},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, hosted, func(r *rig) {
				denyFirewalls(r, kinds...)
				r.add("web", ports("80", "81", "53/UDP"), sources("192.0.2.0/24"))
				r.converge()
				r.expectWrites(r.drift)
				command := fmt.Sprintf(
					"gcloud compute firewall-rules create k8s-fw-%s --project=host --network=default --action=ALLOW "+
						"--rules=tcp:80-81,udp:53 --source-ranges=192.0.2.0/24 --destination-ranges=%[2]s "+
						"--target-tags=acme-node --priority=1000 "+
						`--description='{"kubernetes.io/service-name":"default/web", `+
						`"kubernetes.io/service-ip":"%[2]s"}'`, r.base("web"), r.ip("web"))
				events := r.said(loadbalancer.ReasonManualChange, command)
				if len(events) != 1 || len(r.rulesOf("web")) != 2 {
					r.t.Errorf("%d Events carry %s, and there are %d rules",
						len(events), command, len(r.rulesOf("web")))
				}
				r.expectCondition("web", loadbalancer.ReasonManualChange)

				r.cloud.Intercept(nil)
				time.Sleep(time.Hour)
				r.drift()
				r.expectAtRest()
			})
		})
	}
	t.Run("a deny rule waits until the allow rules win", func(t *testing.T) {
		inRig(t, hosted, func(r *rig) {
			r.serve("web")
			r.opts.Cloud.DenyFirewalls = true
			r.restart()
			r.failing("firewalls.patch", 1000, fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"})
			r.expectWrites(r.converge, "firewalls.patch", "firewalls.patch")
			r.expectEvent(loadbalancer.ReasonManualChange, "firewall-rules update", "--priority=999")
		})
	})
	t.Run("firewall management can be turned off", func(t *testing.T) {
		inRig(t, hosted, func(r *rig) {
			r.opts.Cloud.UnmanagedFirewalls = true
			r.restart()
			r.add("web")
			r.converge()
			r.expectCondition("web", loadbalancer.ReasonInSync)
			r.deleteAll()
			called := methods(r.cloud.Calls())
			if slices.ContainsFunc(called, func(m string) bool { return strings.HasPrefix(m, "firewalls.") }) {
				r.t.Errorf("calls %v", called)
			}
		})
	})
}
