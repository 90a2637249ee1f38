package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

// A crash is one run of a sweep: a change that is interrupted after so many writes.
type crash struct {
	*rig

	after int
	// hit says whether the change had that many writes.
	hit bool
}

// sweep runs scenario with the kill after the first write, then after the
// second, and so on until there is no write left to kill after.
func sweep(t *testing.T, scenario func(*testing.T, *crash)) {
	const fewestWrites, mostWrites = 5, 30
	r := newRig(t, gce.Options{
		Nodes: 3, Cloud: fake.Options{OperationLatency: operationLatency / 5, ProbeIdlePools: true},
	})
	r.start(t)
	for after := 1; after <= mostWrites; after++ {
		c, ran := &crash{rig: r, after: after}, false
		if !t.Run(fmt.Sprintf("after write %d", after), func(t *testing.T) { ran = true; scenario(t, c) }) {
			return
		}
		if ran && !c.hit {
			if after <= fewestWrites {
				t.Errorf("the sweep ended after %d writes, so it has missed some", after-1)
			}
			return
		}
	}
	t.Errorf("the change takes more than %d writes", mostWrites)
}

// interrupt makes a change, and kills the controller once the chosen write has
// taken effect but before it can know. Without a kill, done ends the wait.
// observe is called after every write, also those of the next process.
func (c *crash) interrupt(t *testing.T, change func(), done func() error, observe func(fake.Call)) {
	t.Helper()
	var writes atomic.Int64
	victim := c.controller
	c.Cloud.OnChange(func(call fake.Call) {
		observe(call)
		if writes.Add(1) == int64(c.after) {
			victim.Kill()
		}
	})
	t.Cleanup(c.stopObserving)

	change()
	err := victim.Await(bounded(t), done)
	c.hit = errors.Is(err, manager.ErrEnded) && writes.Load() >= int64(c.after)
	if c.hit {
		c.start(t)
		return
	}
	must(t, err)
}

func (c *crash) stopObserving() {
	c.Cloud.OnChange(nil)
	c.Cloud.Settle()
}

// ensuredAgain returns a check that the current process has finished one more sync,
// and also the writes that wait for the settle time.
func (c *crash) ensuredAgain(t *testing.T, name string) func() error {
	before, ctx := c.count(t, manager.EnsureCalls()), bounded(t)
	return func() error {
		count, err := c.controller.Count(ctx, manager.EnsureCalls())
		if err != nil {
			return err
		}
		if count == before {
			return errors.New("the Service has not been synced")
		}
		_, err = controlplane.ServedIP(c.get(t, name))
		return err
	}
}

// wantWhole checks that the cloud holds one external balancer, and nothing besides.
func (c *crash) wantWhole(t *testing.T) {
	t.Helper()
	var kinds []string
	for _, name := range c.resourceNames() {
		kind, _, _ := strings.Cut(name, "/")
		kinds = append(kinds, kind)
	}
	want := []string{"addresses", "firewalls", "firewalls", "forwardingRules", "httpHealthChecks", "targetPools"}
	if !slices.Equal(kinds, want) {
		t.Errorf("the cloud holds %q, want one each of %q", c.resourceNames(), want)
	}
}

func (c *crash) cleanUp(t *testing.T, b balancer) {
	t.Helper()
	c.stopObserving()
	c.delete(t, b.Name)
	c.awaitGone(t, b.Name)
	c.wantOnly(t)
}

func TestKilledWhileCreating(t *testing.T) {
	sweep(t, func(t *testing.T, c *crash) {
		var firstIP atomic.Pointer[string]
		c.interrupt(t, func() { c.create(t, "web") }, c.ensuredAgain(t, "web"), func(fake.Call) {
			for _, address := range c.Cloud.Dump().Addresses {
				firstIP.CompareAndSwap(nil, &address.Address)
			}
		})

		b := c.awaitServed(t, "web")
		if first := firstIP.Load(); first == nil || netip.MustParseAddr(*first) != b.ip {
			t.Errorf("the Service has the IP %s, which is not the first that was reserved", b.ip)
		}
		c.wantWhole(t)
		wantUnbroken(t, probe(t, b.targets()...))
		c.cleanUp(t, b)
	})
}

func TestKilledWhileChangingAffinity(t *testing.T) {
	sweep(t, func(t *testing.T, c *crash) {
		b := c.serve(t, "web")
		traffic, rule := probe(t, b.targets()...), c.rule(t, b)
		change := func() { c.update(t, b.Name, affinity(v1.ServiceAffinityClientIP)) }
		c.interrupt(t, change, c.ensuredAgain(t, b.Name), func(call fake.Call) {
			if _, err := c.Cloud.Route(gce.Flow(b.ip, tcp(80))); err != nil {
				t.Errorf("port 80 is dark after %s: %v", call.Method, err)
			}
		})

		must(t, c.controller.AwaitCount(bounded(t), manager.EnsureCalls(), 1))
		c.awaitServed(t, b.Name)
		c.hasAffinity("CLIENT_IP")(t, b)
		c.wantSameFront(t, b, rule.Id)
		c.wantWhole(t)
		wantUnbroken(t, traffic)
		c.cleanUp(t, b)
	})
}

func TestKilledWhileDeleting(t *testing.T) {
	sweep(t, func(t *testing.T, c *crash) {
		b := c.serve(t, "web")
		c.interrupt(t, func() { c.delete(t, b.Name) }, func() error { return c.checkGone(t.Context(), b.Name) },
			func(call fake.Call) {
				if strings.HasSuffix(call.Method, ".insert") {
					t.Errorf("the deletion created %s", call.Resource)
				}
			})
		c.awaitGone(t, b.Name)
		c.wantOnly(t)
	})
}
