package services

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// effect is what a change may do to traffic and to the IP.
type effect int

const (
	hitless effect = iota
	// reshapes drops a rule, but none that has a kept port.
	reshapes
	// undocumented is hitless if the API allows an undocumented call, and interrupts if not.
	undocumented
	interrupts
	moves
)

// A change starts from the Service "web" at rest, unless it creates it.
type change struct {
	name   string
	before []edit
	// pods are the nodes that have the Service's pods, if not all do. Only those may get its traffic.
	pods []string
	// apply is the change, if edits are not enough.
	apply   func(*rig)
	edits   []edit
	creates bool
	effect  effect
	// swapsGroups marks a change that adds and removes members in one write, because the API allows no other way.
	swapsGroups bool
	// writes are the methods of an undisturbed run, if they are worth pinning.
	writes []string
}

func changes() []change { return slices.Concat(classicChanges(), endpointGroupChanges()) }

func classicChanges() []change {
	poolSwap := []string{"targetPools.insert", "forwardingRules.setTarget", "targetPools.delete"}
	checkSwap := []string{
		"httpHealthChecks.insert", "firewalls.insert", "targetPools.removeHealthCheck", "targetPools.addHealthCheck",
		"firewalls.delete", "httpHealthChecks.delete",
	}
	furtherRule := []string{"forwardingRules.insert", "firewalls.patch"}
	firewallOnly := []string{"firewalls.patch"}
	replaceNode := func(r *rig) { r.removeNode("node-0"); r.addNode("node-new", region+"-b", nodeTag) }
	return []change{
		{name: "create", creates: true, writes: []string{
			"addresses.insert", "httpHealthChecks.insert", "firewalls.insert", "firewalls.insert", "targetPools.insert",
			"forwardingRules.insert",
		}},
		{
			name:    "create local mixed",
			creates: true,
			edits:   []edit{local(30000), sticky, ports("53", "53/UDP"), annotation(keyTier, "Standard")},
		},
		{name: "affinity", edits: []edit{sticky}, writes: slices.Concat(poolSwap, poolSwap)},
		{name: "affinity with two rules", before: []edit{sticky, ports("53", "53/UDP")}, edits: []edit{unsticky}},
		{name: "to local", edits: []edit{local(30000)}, writes: checkSwap},
		{name: "to cluster", before: []edit{local(30000)}, edits: []edit{clusterPolicy}, writes: checkSwap},
		{name: "check port", before: []edit{local(30000)}, edits: []edit{local(30001)},
			writes: []string{"firewalls.patch", "httpHealthChecks.patch", "firewalls.patch"}},
		{name: "port removed", before: []edit{ports("80", "443")}, edits: []edit{ports("80")}, writes: firewallOnly},
		{
			name:   "port added inside",
			before: []edit{ports("80", "443")},
			edits:  []edit{ports("80", "100", "443")},
			writes: firewallOnly,
		},
		{name: "port added outside", edits: []edit{ports("80", "443")}, writes: furtherRule},
		{name: "second protocol", edits: []edit{ports("80", "80/UDP")}, writes: furtherRule},
		{
			name:   "protocol removed",
			before: []edit{ports("80", "53/UDP")},
			edits:  []edit{ports("53/UDP")},
			effect: reshapes,
		},
		{name: "port replaced", edits: []edit{ports("81")}, effect: reshapes},
		{
			name:   "sources",
			before: []edit{sources("192.0.2.0/24")},
			edits:  []edit{sources("198.51.100.0/24", "192.0.2.0/25")},
			writes: firewallOnly,
		},
		{name: "nodes", apply: replaceNode, writes: []string{"targetPools.addInstance", "targetPools.removeInstance"}},
		{name: "node tags", apply: func(r *rig) {
			for _, name := range r.nodeNames() {
				r.removeNode(name)
			}
			r.addNode("blue-0", region+"-a", "blue")
			r.opts.Cloud.NodeTags = nil
			r.restart()
		}},
		{
			name:  "everything at once",
			edits: []edit{sticky, local(30000), ports("80", "443", "53/UDP"), sources("192.0.2.0/24")},
		},
		{
			name:   "exact shape",
			before: []edit{ports("80", "443")},
			edits:  []edit{ports("80"), annotation(keyInterruptions, "allowed")},
			effect: interrupts,
		},
		{name: "tier", before: []edit{local(30000)}, edits: []edit{annotation(keyTier, "Standard")}, effect: moves},
		{
			name:   "another IP",
			effect: moves,
			apply:  func(r *rig) { r.edit("web", onIP(r.reserve(compute.Address{Name: "users-ip"}))) },
		},
		{name: "delete", edits: []edit{deleted}, effect: reshapes},
		{
			name:   "change of type",
			before: []edit{local(30000), ports("80", "53/UDP")},
			edits:  []edit{clusterIP},
			effect: reshapes,
		},

		{name: "internal create", creates: true, edits: []edit{internal}},
		{
			name:    "internal create many mixed",
			creates: true,
			edits:   []edit{internal, local(30000), ports("1", "2", "3", "10", "20", "30", "53/UDP")},
		},
		{name: "internal create shared", creates: true, edits: []edit{internal, annotation(keyShare, "true")}},
		{
			name:   "internal affinity",
			before: []edit{internal},
			edits:  []edit{sticky},
			writes: []string{"regionBackendServices.patch"},
		},
		{name: "internal to local", before: []edit{internal}, edits: []edit{local(30000)}},
		{name: "internal to cluster", before: []edit{internal, local(30000)}, edits: []edit{clusterPolicy}},
		{
			name:   "internal global access",
			before: []edit{internal},
			edits:  []edit{annotation(keyGlobal, "true")},
			writes: []string{"forwardingRules.patch"},
		},
		{
			name:   "internal port removed",
			before: []edit{internal, ports("80", "443")},
			edits:  []edit{ports("80")},
			writes: firewallOnly,
		},
		{name: "internal port added", before: []edit{internal}, edits: []edit{ports("80", "443")}, writes: furtherRule},
		{name: "internal second protocol", before: []edit{internal}, edits: []edit{ports("80", "53/UDP")}},
		{name: "internal other protocol", before: []edit{internal}, edits: []edit{ports("53/UDP")}, effect: reshapes},
		{name: "internal nodes", before: []edit{internal}, apply: replaceNode,
			writes: []string{
				"instanceGroups.addInstances", "instanceGroups.removeInstances", "regionBackendServices.patch",
			}},
		{
			name:   "internal shared affinity",
			before: []edit{internal, annotation(keyShare, "true")},
			edits:  []edit{sticky},
			effect: interrupts,
		},
		{
			name:   "internal subnet",
			before: []edit{internal},
			edits:  []edit{annotation(keySubnet, "other")},
			effect: moves,
		},
		{name: "to internal", edits: []edit{internal}, effect: moves},
		{name: "to external", before: []edit{internal}, edits: []edit{external}, effect: moves},
		{name: "to external, local", before: []edit{internal, local(30000)}, edits: []edit{external}, effect: moves},
		{
			name:   "internal delete",
			before: []edit{internal, ports("80", "53/UDP")},
			edits:  []edit{deleted},
			effect: reshapes,
		},
	}
}

// effectIn settles an effect that depends on how the API is read.
func (c change) effectIn(r *rig) effect {
	switch {
	case c.effect != undocumented:
		return c.effect
	case r.readings.AllowSetTargetFromService && r.readings.AllowBackendTypeChange:
		return hitless
	default:
		return interrupts
	}
}

// begin makes the change, and returns the check of its result.
func (c change) begin(r *rig) (check func()) {
	var ips []netip.Addr
	var rules []*compute.ForwardingRule
	c.effect = c.effectIn(r)
	if c.pods != nil {
		r.placePods("web", c.pods...)
	}
	if c.creates {
		r.add("web")
	} else {
		r.serve("web", c.before...)
		ips, rules = r.ips("web"), r.rulesOf("web")
		guard := r.guard("web")
		guard.mayInterrupt = c.effect >= interrupts
		if c.effect == moves {
			guard.ips = nil
		}
		if c.apply == nil && c.effect < interrupts {
			guard.only = c.pods
		}
	}
	r.edit("web", c.edits...)
	if c.apply != nil {
		c.apply(r)
	}
	return func() {
		r.t.Helper()
		r.expectAtRest()
		if r.service("web") == nil || !loadbalancer.WantedBy(r.service("web")) || c.creates {
			return
		}
		service := r.service("web")
		for _, ip := range ips {
			if hasFamilyOf(service, ip) && slices.Contains(r.ips("web"), ip) == (c.effect == moves) {
				r.t.Fatalf("the IPs went from %s to %s", ips, r.ips("web"))
			}
		}
		for _, rule := range rules {
			if c.effect == hitless && hasFamilyOf(service, ipIn(rule.IPAddress)) &&
				find(r.rulesOf("web"), func(f *compute.ForwardingRule) bool { return f.Id == rule.Id }) == nil {
				r.t.Fatalf("rule %s was replaced", rule.Name)
			}
		}
	}
}

// bothReadings returns the fake with each unverified fact read one way and the other.
func bothReadings() []fake.Options {
	return []fake.Options{
		{PageSize: 2, SerialEndpointOperations: true},
		{
			RefuseInUseAddressDelete: true,
			ErrorsInOperations:       true,
			OmitDefaultAffinity:      true,
			EarlyWait:                true,
			ProbeIdlePools:           true,

			AllowSetTargetFromService: true,
			AllowBackendTypeChange:    true,
			IgnoreRepeatedAttach:      true,
			IgnoreDetachOfNonMember:   true,
			DropDeletedEndpoints:      true,
			EarlyDetach:               true,
		},
	}
}

func TestChanges(t *testing.T) {
	for _, c := range changes() {
		for i, opts := range bothReadings() {
			t.Run(fmt.Sprintf("%s/%d", c.name, i), func(t *testing.T) {
				inRig(t, opts, func(r *rig) {
					check := c.begin(r)
					earlier := len(r.eventsSince(0))
					writes := r.calls(fake.Write, r.converge)
					got := methods(writes)
					if c.writes != nil &&
						!slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(c.writes))) {
						r.t.Errorf("writes %v, want %v", got, c.writes)
					}
					steps := slices.DeleteFunc(r.eventsSince(earlier), func(e event) bool {
						return !slices.Contains([]loadbalancer.Reason{
							loadbalancer.ReasonCreated, loadbalancer.ReasonUpdated, loadbalancer.ReasonDeleted,
						}, e.Reason)
					})
					// An undocumented call that is refused changes nothing, and so has no Event.
					if len(steps) != len(writes) && c.effect == c.effectIn(r) {
						r.t.Errorf("%d Events for %d writes: %v", len(steps), len(writes), methods(writes))
					}
					warned := len(r.said(loadbalancer.ReasonInterrupting)) > 0
					if warned != (c.effectIn(r) >= interrupts) {
						r.t.Errorf("warned of an interruption: %t", warned)
					}
					check()
					r.deleteAll()
				})
			})
		}
	}
}

// lagging applies the two halves of a swap together. TestASwapOfGroupsHasAGapIfRemovalsComeFirst has the other reading.
func (c change) lagging(opts fake.Options) fake.Options {
	opts = lagging(opts)
	opts.RemovalsAtOnce = !c.swapsGroups
	return opts
}

// mishap is what happens at one write.
type mishap int

const (
	// diesBefore ends the process before the write reaches the API.
	diesBefore mishap = iota
	// diesUnaware ends it with the write applied and the reply lost.
	diesUnaware
	// diesWaiting ends it so that the next starts while the operation runs.
	diesWaiting
	// losesReply loses the reply, and the process lives.
	losesReply
	mishaps
)

// syncWith syncs every Service with a mishap at the nth write, starts the next
// process if this one died, and reports whether there were that many writes.
func (r *rig) syncWith(what mishap, nth int) bool {
	var writes atomic.Int64
	kill := r.kill
	r.cloud.Intercept(func(call fake.Call) *fake.Fault {
		if call.Kind != fake.Write || writes.Add(1) != int64(nth) {
			return nil
		}
		if what != losesReply {
			kill()
		}
		reachesAPI := map[mishap]bool{diesBefore: false, diesUnaware: true, diesWaiting: true, losesReply: true}
		return &fake.Fault{LoseReply: reachesAPI[what]}
	})
	r.reconcileAll()
	// The queue makes the writes that wait for traffic to settle.
	for waited := time.Duration(0); waited < 8*r.lag && r.ctx.Err() == nil; waited += time.Second {
		time.Sleep(time.Second)
	}
	synctest.Wait() // A call that the dead process had sent may still be arriving.
	r.cloud.Intercept(nil)
	if what != diesWaiting {
		r.cloud.Settle()
	}
	if r.ctx.Err() != nil {
		r.restart()
	}
	return writes.Load() >= int64(nth)
}

func TestCrashSweep(t *testing.T) {
	for _, c := range changes() {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			for what := range mishaps {
				for nth, happened := 1, true; happened && !t.Failed(); nth++ {
					inRig(t, c.lagging(bothReadings()[(nth+int(what))%2]), func(r *rig) {
						defer func() {
							if r.t.Failed() {
								r.t.Logf("mishap %d at write %d", what, nth)
							}
						}()
						check := c.begin(r)
						happened = r.syncWith(what, nth)
						if !happened && nth == 1 {
							r.t.Fatalf("the change made no write")
						}
						r.converge()
						check()
					})
				}
			}
		})
	}
}

// The Service can go while the controller is down, with a create still running.
func TestDeletionAfterACrashLeavesNothing(t *testing.T) {
	for _, c := range changes() {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			for nth, happened := 1, true; happened && !t.Failed(); nth++ {
				inRig(t, lagging(fake.Options{}), func(r *rig) {
					c.begin(r)
					happened = r.syncWith(diesWaiting, nth)
					r.deleteAll()
				})
			}
		})
	}
}

// The guards must be able to fail.
func TestGuardsNoticeADarkPortAndALostIP(t *testing.T) {
	inRig(t, fake.Options{Quotas: map[fake.Quota]int{fake.QuotaAddresses: 0}}, func(r *rig) {
		r.serve("web")
		complaints := &countingT{testingT: r.t}
		r.t = complaints
		r.must(cloudapi.Write(r.ctx, r.operator, r.api().ForwardingRules.Delete(project, region, r.base("web"))))
		r.t = complaints.testingT
		if complaints.errors != 2 {
			r.t.Errorf("%d complaints, want one of the port and one of the IP", complaints.errors)
		}
	})
}

type countingT struct {
	testingT
	errors int
}

func (c *countingT) Errorf(string, ...any) { c.errors++ }
