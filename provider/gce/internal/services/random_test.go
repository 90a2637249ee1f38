package services

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// TestRandomHistories plays edits, node changes, drift, faults and crashes on
// three Services that are synced side by side from one view, stale or not. The
// guards run after every write. -rapid.seed replays a history's draws, though
// the order of concurrent writes may differ.
func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			flip := func(label string) bool { return rapid.Bool().Draw(t, label) }
			h := history{T: t, rig: newRig(t, fake.Options{
				Seed: rapid.Uint64().Draw(t, "seed"), PageSize: rapid.SampledFrom([]int{0, 2}).Draw(t, "page size"),
				RefuseInUseAddressDelete: flip("refuse"), ErrorsInOperations: flip("errors in operations"),
				OmitDefaultAffinity: flip("omit"), EarlyWait: flip("early"), ProbeIdlePools: flip("probe idle"),
			})}
			defer h.close()
			h.opts.Cloud.DenyFirewalls = flip("deny")
			h.restart()
			h.addNodes(2)
			h.usersIP = h.reserve(compute.Address{Name: "users-ip"})

			moves := []func(){
				h.editService, h.editService, h.editService, h.editService, h.removeService, h.changeNodes,
				h.tamper, h.syncWithFaults, h.crash, h.crash, h.sync, h.rest,
			}
			for range rapid.IntRange(8, 30).Draw(t, "moves") {
				moves[uniform(t, len(moves), "move")]()
			}
			h.rest()
			h.deleteAll()
		})
	})
}

// uniform draws evenly, where rapid would favour small numbers.
func uniform(t *rapid.T, n int, label string) int {
	return rand.New(rand.NewPCG(rapid.Uint64().Draw(t, label), 0)).IntN(n)
}

type history struct {
	*rapid.T
	*rig
	usersIP string
}

func pick[E any](h *history, label string, choices ...E) E {
	return choices[uniform(h.T, len(choices), label)]
}

func (h *history) editService() {
	name := pick(h, "service", "a", "b", "c")
	if h.service(name) == nil {
		h.add(name, pick(h, "scheme", edit(internal), external, external))
	}
	before := h.service(name)
	if !loadbalancer.WantedBy(before) {
		return
	}
	ips := []string{"", h.usersIP}
	for _, other := range h.serviceNames() {
		if ip := h.ip(other); ip.IsValid() {
			ips = append(ips, ip.String())
		}
	}
	somePorts := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"80", "443", "81", "100", "8080", "53", "22", "53/UDP", "443/UDP"}), 1, 7, rapid.ID)
	for range pick(h, "edits", 1, 1, 2, 3) {
		h.edit(name, pick(h, "edit",
			ports(somePorts.Draw(h.T, "ports")...), ports(pick(h, "port", "80", "443", "100", "53/UDP")), sticky, unsticky,
			local(pick[int32](h, "check port", 30000, 30001)), clusterPolicy,
			sources(pick(h, "sources", nil, []string{"192.0.2.0/24"}, []string{"192.0.2.0/24", "198.51.100.0/24"})...),
			onIP(pick(h, "ip", ips...)), pick(h, "scheme", edit(internal), external),
			annotation(keyTier, pick(h, "tier", "", "Standard", "Premium")), annotation(keyGlobal, pick(h, "global", "", "true")),
			annotation(keyShare, pick(h, "share", "", "true")), annotation(keySubnet, pick(h, "subnet", "", "other")),
			annotation(keyInterruptions, pick(h, "interruptions", "", "never", "allowed")),
		))
	}
	after := h.service(name)
	h.Logf("%s: %v %+v", name, after.Annotations, after.Spec)

	h.mu.Lock()
	defer h.mu.Unlock()
	if guard := h.guards[name]; guard != nil {
		if mayMove(before, after) {
			guard.ip, guard.mayInterrupt = netip.Addr{}, true
		}
		guard.mayInterrupt = guard.mayInterrupt || mayReplaceRules(before) || mayReplaceRules(after)
	}
}

func mayMove(before, after *v1.Service) bool {
	return before.Spec.LoadBalancerIP != after.Spec.LoadBalancerIP ||
		slices.ContainsFunc([]string{keyType, keyTier, keySubnet}, func(key string) bool { return before.Annotations[key] != after.Annotations[key] })
}

func mayReplaceRules(service *v1.Service) bool {
	return service.Annotations[keyInterruptions] == "allowed" || isInternal(service) && service.Annotations[keyShare] == "true"
}

func (h *history) removeService() {
	if name := pick(h, "service", "a", "b", "c"); h.service(name) != nil {
		h.Logf("%s goes", name)
		h.edit(name, pick(h, "how", edit(deleted), deleted, clusterIP))
	}
}

func (h *history) changeNodes() {
	names := h.nodeNames()
	if len(names) > 1 && pick(h, "remove", true, false) {
		h.removeNode(pick(h, "node", names...))
	} else {
		h.addNodes(1)
	}
}

// tamper changes one resource by hand, and does not tell the controller.
func (h *history) tamper() {
	h.cloud.Settle()
	state, ctx, api := h.cloud.Dump(), context.Background(), h.api()
	var changes []func() error
	for _, f := range state.Firewalls {
		changes = append(changes, func() error { return cloudapi.Write(ctx, h.operator, api.Firewalls.Delete(project, f.Name)) }, func() error {
			return cloudapi.Write(ctx, h.operator, api.Firewalls.Patch(project, f.Name, &compute.Firewall{SourceRanges: []string{"203.0.113.0/24"}}))
		})
	}
	for _, f := range state.ForwardingRules {
		changes = append(changes, func() error {
			return cloudapi.Write(ctx, h.operator, api.ForwardingRules.Delete(project, region, f.Name))
		})
	}
	for _, p := range state.TargetPools {
		if len(p.Instances) > 1 {
			members := &compute.TargetPoolsRemoveInstanceRequest{Instances: []*compute.InstanceReference{{Instance: p.Instances[0]}}}
			changes = append(changes, func() error {
				return cloudapi.Write(ctx, h.operator, api.TargetPools.RemoveInstance(project, region, p.Name, members))
			})
		}
	}
	for _, c := range state.HTTPHealthChecks {
		changes = append(changes, func() error {
			return cloudapi.Write(ctx, h.operator, api.HttpHealthChecks.Patch(project, c.Name, &compute.HttpHealthCheck{Port: 9}))
		})
	}
	if len(changes) == 0 {
		return
	}
	// Traffic may now be broken, but no IP may be lost.
	h.mu.Lock()
	for _, guard := range h.guards {
		guard.flows = nil
	}
	h.mu.Unlock()
	h.Logf("by hand: %+v", h.calls(fake.Write, func() { h.must(pick(h, "tampering", changes...)()) }))
}

func (h *history) sync() { h.Logf("sync: %v", h.reconcileAll()) }

func (h *history) crash() {
	what, nth := mishap(uniform(h.T, int(mishaps), "mishap")), 1+uniform(h.T, 8, "write")
	h.Logf("mishap %d at write %d", what, nth)
	h.syncWith(what, nth)
}

func (h *history) syncWithFaults() {
	faults := append(passingFaults(), fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"})
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(rapid.Uint64().Draw(h.T, "faults"), 0))
	h.cloud.Intercept(func(call fake.Call) *fake.Fault {
		mu.Lock()
		defer mu.Unlock()
		// Permissions do not come and go between two reads.
		if fault := faults[dice.IntN(len(faults))]; dice.IntN(6) == 0 && (fault.Reason != "forbidden" || call.Kind == fake.Write) {
			return &fault
		}
		return nil
	})
	h.sync()
	h.cloud.Intercept(nil)
}

// rest lets the controller work undisturbed, and checks where it ends.
func (h *history) rest() {
	h.cloud.Settle()
	// One Service's change can free a port or an address for another.
	var failures map[string]error
	for pass := 0; ; pass++ {
		if writes := h.calls(fake.Write, func() { h.must(h.driftPass(h.ctx)); failures = h.reconcileAll() }); len(writes) == 0 {
			break
		} else if pass == 3 {
			h.Fatalf("still writing: %+v", writes)
		}
	}
	time.Sleep(2 * probeDelay)
	h.Logf("at rest: %v", failures)

	for _, name := range h.serviceNames() {
		err, refused := failures[name]
		if !refused {
			if loadbalancer.WantedBy(h.service(name)) {
				h.expectServed(name)
				h.guard(name).mayInterrupt = mayReplaceRules(h.service(name))
			}
			continue
		}
		service, reason := h.service(name), reasonOf(err)
		explained := map[loadbalancer.Reason]bool{
			loadbalancer.ReasonAddressUnavailable:  service.Spec.LoadBalancerIP != "",
			loadbalancer.ReasonPortClash:           len(h.cluster.ServicesOn(h.ip(name))) > 1 || service.Spec.LoadBalancerIP != "",
			loadbalancer.ReasonInterruptionRefused: service.Annotations[keyInterruptions] == "never",
		}
		if !explained[reason] {
			h.Fatalf("%s fails: %v", name, err)
		}
		h.expectCondition(name, reason)
	}
	if len(failures) == 0 {
		h.expectAtRest()
	}
}
