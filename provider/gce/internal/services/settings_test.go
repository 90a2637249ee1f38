package services

import (
	"slices"
	"testing"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
)

// The tests in this file are of the settings for the whole cluster.

func TestTheDefaultForInterruptionsYieldsToTheAnnotation(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.opts.Cloud.DefaultInterruptions = "never"
		r.restart()
		r.serve("web")
		r.edit("web", internal)
		r.refused("web", loadbalancer.ReasonInterruptionRefused, keyInterruptions)
		r.dropGuards()
		r.edit("web", annotation(keyInterruptions, "unavoidable"))
		r.converge()
		r.expectAtRest()
	})
}

func TestAPauseForEverythingStopsEveryWrite(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("edited", internal, annotation(keyPaused, "false"))
		r.serve("gone")
		r.serve("deleted")
		// A reservation without a Service is released by a task, which no annotation pauses.
		r.deleteRuleByHand("gone")
		r.must(r.cluster.services.Delete(r.service("gone")))
		r.opts.Cloud.Paused = true
		r.restart()
		r.edit("edited", sticky)
		r.edit("deleted", deleted)
		r.add("new")
		r.addNodes(1)
		r.expectWrites(func() {
			r.reconcileAll()
			r.drift()
		})
		for _, name := range r.serviceNames() {
			r.expectCondition(name, loadbalancer.ReasonPaused)
			r.expectMessage(name, "gce.conf")
		}

		r.opts.Cloud.Paused = false
		r.restart()
		r.converge()
		r.expectServed("edited")
		r.expectServed("new")
		if len(r.cloud.Dump().Addresses) != 2 {
			r.t.Errorf("after the pause, the addresses of the two deleted Services are not both released")
		}
	})
}

func (r *rig) blockers(name string) []gce.Obstacle {
	if service := r.service(name); service == nil || !loadbalancer.WantedBy(service) {
		return nil
	}
	return slices.DeleteFunc(r.obstacles(name), func(o gce.Obstacle) bool { return o.Later })
}

func TestAnEventMarksExactlyTheEditsThatMakeARollbackUnsafe(t *testing.T) {
	for _, c := range changes() {
		t.Run(c.name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				c.begin(r)
				earlier := len(r.said(loadbalancer.ReasonRollbackUnsafe))
				r.converge()
				all := len(r.said(loadbalancer.ReasonRollbackUnsafe))
				if blockers := r.blockers("web"); len(blockers) > 0 && all == 0 || len(blockers) == 0 && all > earlier {
					r.t.Errorf("%d Events, %d of them for this change, and the obstacles are %v", all, all-earlier,
						blockers)
				}
				r.restart()
				r.converge()
				if len(r.said(loadbalancer.ReasonRollbackUnsafe)) > all {
					r.t.Errorf("a restart was marked as an edit")
				}
			})
		})
	}
}

func TestRollbackSafeModeLeavesNoObstacle(t *testing.T) {
	for _, c := range classicChanges() {
		t.Run(c.name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				c.begin(r)
				unsafeBefore := len(r.said(loadbalancer.ReasonRollbackUnsafe)) > 0
				r.dropGuards()
				r.opts.Cloud.RollbackSafe = true
				r.restart()
				switch err := r.reconcileAll()["web"]; {
				case reasonOf(err) == loadbalancer.ReasonRollbackRefused:
					r.expectMessage("web", "TCP and UDP", "rollback-safe")
					if len(r.rulesOf("web")) > 1 {
						r.t.Errorf("a refused edit has made a further rule")
					}
				case err != nil:
					r.t.Fatalf("%v", err)
				case len(r.blockers("web")) > 0 && (!unsafeBefore || c.effect != hitless):
					r.t.Errorf("the obstacles are %v", r.blockers("web"))
				default:
					r.converge()
					r.expectAtRest()
				}
			})
		})
	}
}

func TestRollbackSafeModeReshapesOnlyWithAnEdit(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.edit("web", ports("80", "443"))
		r.converge()
		r.opts.Cloud.RollbackSafe = true
		r.restart()
		r.expectWrites(r.converge)

		r.edit("web", ports("80", "443", "8080"), annotation(keyInterruptions, "never"))
		r.refused("web", loadbalancer.ReasonInterruptionRefused)
		r.add("sharer", ports("9000"), onIP(r.ip("web").String()))
		r.refused("sharer", loadbalancer.ReasonRollbackRefused, r.base("web"))
	})
}
