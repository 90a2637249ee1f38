package services

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

func (r *rig) addServices(count int) {
	for i := range count {
		r.add(fmt.Sprintf("web-%d", i))
	}
}

func (r *rig) expectCost(what string, maxReads, wantWrites int, action func()) {
	r.t.Helper()
	var reads []fake.Call
	writes := r.calls(fake.Write, func() { reads = r.calls(fake.Read, action) })
	if len(reads) > maxReads || len(writes) != wantWrites {
		r.t.Errorf("%s cost %d reads and %d writes, want at most %d and exactly %d: %v",
			what, len(reads), len(writes), maxReads, wantWrites,
			slices.Compact(slices.Sorted(slices.Values(methods(reads)))))
	}
}

func TestCostFollowsWhatChanged(t *testing.T) {
	inRig(t, fake.Options{CallLatency: 20 * time.Millisecond}, func(r *rig) {
		r.cloud.OnChange(nil)
		r.addNodes(47)
		r.addServices(100)
		began := time.Now()
		r.expectCost("creating all", 120, 402, func() { r.reconcileAll() })
		// The clock is virtual, so this counts dependent operations.
		if chain := int(time.Since(began) / time.Second); chain != 3 {
			r.t.Errorf("creation is %d operations deep, want 3", chain)
		}
		r.restart()
		r.expectCost("a restart", 16, 0, r.converge)
		r.expectCost("a drift pass", 15, 0, r.drift)
		r.addNodes(1)
		r.expectCost("a new node", 3, 100, r.converge)
		r.removeNode("node-0")
		r.expectCost("a node's removal", 100, 100, r.converge)
	})
}

func TestServicesThatWaitForQuotaAddNoReadsToADriftPass(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.failing("targetPools.insert", 1000, fake.Fault{Status: http.StatusForbidden, Reason: "quotaExceeded"})
		r.addServices(20)
		r.drift()
		r.drift() // This one makes the firewalls, which needed the IPs.
		r.expectCost("a drift pass", 15, 20, r.drift)
		r.cloud.Intercept(nil)
		r.drift()
		r.expectAtRest()
	})
}

func TestAFailingAffinityChangeReadsEachMembersHealthOnce(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", local(30000))
		r.failing("targetPools.insert", 1000, fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"})
		r.edit("web", sticky)
		reads := methods(r.calls(fake.Read, func() { r.reconcileAll() }))
		health := slices.DeleteFunc(reads, func(m string) bool { return m != "targetPools.getHealth" })
		if len(health) != 3 {
			r.t.Errorf("%d reads of the health of 3 members", len(health))
		}
	})
}

func TestTheViewHasABoundedAge(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.deleteRuleByHand("web")
		r.expectCost("a sync from the view", 0, 0, r.converge)
		time.Sleep(2 * time.Minute)
		r.expectWrites(r.converge, "forwardingRules.insert")
	})
}

func TestMembersGoInBatches(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.cloud.OnChange(nil)
		r.addNodes(1300)
		r.add("web")
		adds := slices.DeleteFunc(methods(r.calls(fake.Write, r.converge)), func(m string) bool {
			return m != "targetPools.addInstance"
		})
		if len(adds) != 2 {
			r.t.Errorf("%d calls added 1,103 members", len(adds))
		}
		for _, name := range r.nodeNames()[1:] {
			r.removeNode(name)
		}
		r.expectWrites(r.converge, "targetPools.removeInstance", "targetPools.removeInstance")
		r.expectAtRest()
	})
}

// holdFirst blocks the first call of a method until the result is called.
func (r *rig) holdFirst(method string) (release func()) {
	held, first := make(chan struct{}), make(chan struct{}, 1)
	first <- struct{}{}
	r.cloud.Intercept(func(call fake.Call) *fake.Fault {
		if call.Method == method {
			select {
			case <-first:
				<-held
			default:
			}
		}
		return nil
	})
	return func() { close(held) }
}

func TestANewServiceDoesNotWaitForAListing(t *testing.T) {
	for name, pass := range map[string]func(*rig){
		"restart": func(r *rig) { _ = r.reconcile("old") },
		"drift":   func(r *rig) { _ = r.driftPass(r.ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("old")
				if name == "restart" {
					r.restart()
				}
				release := r.holdFirst("targetPools.list")
				var passing sync.WaitGroup
				passing.Go(func() { pass(r) })
				synctest.Wait()

				r.add("new")
				began := time.Now()
				r.must(r.reconcile("new"))
				if waited := time.Since(began); waited > 10*time.Second {
					r.t.Errorf("it took %s on the virtual clock", waited)
				}
				// The listing began before those writes, and must not undo them in the view.
				release()
				passing.Wait()
				r.expectWrites(r.converge)
				r.expectAtRest()
			})
		})
	}
}

func TestALowQuotaSlowsButCausesNoStorm(t *testing.T) {
	inRig(t, fake.Options{
		CallLatency: 20 * time.Millisecond, ReadsPerMinute: 60, WritesPerMinute: 40, ConcurrentOperations: 20,
	}, func(r *rig) {
		r.cloud.OnChange(nil)
		r.addServices(100)
		r.converge()
		calls := r.cloud.Calls()
		refused := slices.DeleteFunc(slices.Clone(calls), func(call fake.Call) bool {
			return call.Status != http.StatusForbidden
		})
		r.t.Logf("%d of %d calls were refused", len(refused), len(calls))
		if len(refused)*2 > len(calls)-len(refused) {
			r.t.Errorf("more than one call was refused for every two that passed")
		}
		r.expectAtRest()
	})
}

func TestClientSideLimitsKeepUnderTheQuota(t *testing.T) {
	inRig(t, fake.Options{ReadsPerMinute: 120, WritesPerMinute: 60, ConcurrentOperations: 5}, func(r *rig) {
		r.limits = cloudapi.Limits{ReadsPerMinute: 120, WritesPerMinute: 60, Operations: 5}
		r.restart()
		r.addServices(40)
		r.converge()
		at := slices.IndexFunc(r.cloud.Calls(), func(call fake.Call) bool {
			return call.Status == http.StatusForbidden
		})
		if at >= 0 {
			r.t.Errorf("refused: %+v", r.cloud.Calls()[at])
		}
	})
}
