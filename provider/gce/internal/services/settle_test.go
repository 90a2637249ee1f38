package services

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const settleTime = 30 * time.Second

// lagging makes traffic follow a change only just within the settle time. The rig then runs the controller with that.
func lagging(opts fake.Options) fake.Options {
	opts.TrafficDelay, opts.RemovalsAtOnce = settleTime-time.Second, true
	return opts
}

func replaceAllNodes(r *rig) {
	old := r.nodeNames()
	r.addNodes(3)
	for _, name := range old {
		r.removeNode(name)
	}
}

// The same changes must stop traffic without the settle time, or the lag proves nothing.
func TestTrafficSurvivesALagOnlyWithTheSettleTime(t *testing.T) {
	for _, c := range []change{
		{name: "affinity", edits: []edit{sticky}},
		{name: "all nodes", apply: replaceAllNodes},
		{name: "all internal nodes", before: []edit{internal}, apply: replaceAllNodes},
	} {
		t.Run(c.name, func(t *testing.T) {
			inRig(t, lagging(fake.Options{}), func(r *rig) {
				check := c.begin(r)
				r.converge()
				check()
			})
			for nth := 1; nth <= 3; nth++ {
				inRig(t, lagging(fake.Options{}), func(r *rig) {
					check := c.begin(r)
					r.syncWith(diesUnaware, nth)
					r.converge()
					check()
				})
			}
			inRig(t, lagging(fake.Options{}), func(r *rig) {
				r.opts.SettleTime = 0
				r.restart()
				c.begin(r)
				complaints := &countingT{testingT: r.t}
				r.t = complaints
				r.converge()
				r.t = complaints.testingT
				if complaints.errors == 0 {
					r.t.Errorf("traffic flowed without the settle time too")
				}
			})
		})
	}
}

func (r *rig) syncNow(name string) []string {
	r.t.Helper()
	return methods(r.calls(fake.Write, func() {
		r.must(r.reconcile(name))
		r.awaitQueue()
	}))
}

func (r *rig) writesWithin(d time.Duration) []string {
	return methods(r.calls(fake.Write, func() { time.Sleep(d) }))
}

func TestLeftoversGoAfterTheSettleTimeAndNotBefore(t *testing.T) {
	for name, c := range map[string]struct {
		before, edit edit
		leftover     string
	}{
		"pool":           {external, sticky, "targetPools.delete"},
		"check":          {local(30000), clusterPolicy, "httpHealthChecks.delete"},
		"internal check": {func(s *v1.Service) { internal(s); local(30000)(s) }, clusterPolicy, "healthChecks.delete"},
		"address":        {external, annotation(keyTier, "Standard"), "addresses.delete"},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, lagging(fake.Options{}), func(r *rig) {
				r.serve("web", c.before)
				r.dropGuards()
				r.edit("web", c.edit)
				early := r.syncNow("web")
				r.expectCondition("web", loadbalancer.ReasonSyncing)
				early = append(early, r.writesWithin(settleTime/2)...)
				if r.queue.Busy(keyOf(r.service("web"))) {
					r.t.Errorf("the wait holds a worker")
				}
				// A new process cannot know when traffic moved, so it waits the whole time.
				r.restart()
				early = slices.Concat(early, r.syncNow("web"), r.writesWithin(settleTime-2*time.Second))
				if slices.Contains(early, c.leftover) {
					r.t.Errorf("%s came early: %v", c.leftover, early)
				}
				if late := r.writesWithin(10 * time.Second); !slices.Contains(late, c.leftover) {
					r.t.Errorf("%s did not follow: %v", c.leftover, late)
				}
				r.converge()
				r.expectAtRest()
			})
		})
	}
}

func TestTheSettleTimeDelaysNothingElse(t *testing.T) {
	inRig(t, lagging(fake.Options{}), func(r *rig) {
		r.serve("web", ports("80", "443"))
		r.edit("web", sticky, sources("192.0.2.0/23"))
		if writes := r.syncNow("web"); !slices.Contains(writes, "firewalls.patch") {
			r.t.Errorf("the firewall waits for the old pool: %v", writes)
		}
		r.edit("web", sources("192.0.2.0/24"), ports("80"))
		r.removeNode("node-0")
		want := []string{"firewalls.patch", "targetPools.removeInstance"}
		if writes := r.syncNow("web"); !slices.Equal(slices.Sorted(slices.Values(writes)), want) {
			r.t.Errorf("while the old pool waits, the writes are %v, want %v", writes, want)
		}
		r.edit("web", deleted)
		r.syncNow("web")
		if leaks := r.leaks(); r.service("web") != nil || len(leaks) > 0 {
			r.t.Errorf("the deletion has left %v", leaks)
		}
	})
}
