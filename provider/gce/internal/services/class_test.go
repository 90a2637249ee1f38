package services

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// In the tests of this file, nothing plays the stock controller unless they say so.

func ourClass(s *v1.Service) { s.Spec.LoadBalancerClass = new(lbclass.Default) }

func noClass(s *v1.Service) { s.Spec.LoadBalancerClass = nil }

func loadBalancer(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer }

// startWith restarts the controller, which hears of every Service as from its informer's first list.
func (r *rig) startWith(selector lbclass.Selector) {
	r.opts.Cloud.Services = selector
	r.restart()
	for _, service := range r.cluster.allServices() {
		r.serviceChanged(service, service)
	}
	r.rest()
}

func classAndClassless() lbclass.Selector {
	return lbclass.Selector{Classes: []string{lbclass.Default}}
}

func classOnly() lbclass.Selector {
	return lbclass.Selector{Classes: []string{lbclass.Default}, SkipClassless: true}
}

func (r *rig) rest() {
	r.awaitQueue()
	time.Sleep(2 * probeDelay)
	r.awaitQueue()
}

func (r *rig) createWithClass(name string, edits ...edit) {
	r.add(name, append(edits, ourClass, noFinalizers)...)
	r.serviceChanged(nil, r.service(name))
	r.rest()
}

// expectFlows is expectServed for a Service with a class, on its first port.
func (r *rig) expectFlows(name string) {
	r.t.Helper()
	r.expectCondition(name, loadbalancer.ReasonInSync)
	port := uint16(r.service(name).Spec.Ports[0].Port)
	vms, err := r.cloud.Route(fake.Flow{Source: clients()[0], IP: r.ip(name), Protocol: "TCP", Port: port})
	if !slices.Equal(vms, r.nodeNames()) {
		r.t.Fatalf("%s sends to %v, want %v: %v", name, vms, r.nodeNames(), err)
	}
}

func (r *rig) expectFinalizers(name string, want ...string) {
	r.t.Helper()
	if got := r.service(name).Finalizers; !slices.Equal(got, want) {
		r.t.Errorf("%s has the finalizers %v, want %v", name, got, want)
	}
}

func TestTheLifeOfAServiceWithOurClass(t *testing.T) {
	toClusterIP := func(s *v1.Service) { clusterIP(s); noClass(s) }
	for name, c := range map[string]struct {
		last   edit
		unseen bool
	}{
		"deleted":                {deleted, false},
		"deleted while we sleep": {deleted, true},
		"of another type":        {toClusterIP, false},
		"of another type since":  {toClusterIP, true},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				// Our class goes before what would leave a Service to ingress-gce.
				r.opts.Cloud.HandOverExternal = true
				r.startWith(classAndClassless())
				r.createWithClass("web")
				r.expectFlows("web")
				r.edit("web", ports("81"), noFinalizers)
				r.addNodes(1)
				r.rest()
				r.expectFlows("web")
				r.expectFinalizers("web", lbclass.Finalizer)
				patches := r.patchCount()
				r.expectWrites(func() { r.startWith(classAndClassless()) })
				if r.patchCount() != patches {
					r.t.Errorf("a restart patched the Service")
				}

				if c.unseen {
					r.kill()
				}
				r.edit("web", c.last)
				if c.unseen {
					r.startWith(classAndClassless())
				}
				r.rest()
				r.expectFinalizers("web")
				if leaks := r.leaks(); len(leaks) > 0 {
					r.t.Errorf("leaked %v", leaks)
				}
			})
		})
	}
}

func TestAServiceWithOurClassIsRetriedAndResumed(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.startWith(classOnly())
		r.createWithClass("web", annotation(keyAddresses, "users-ip"))
		r.expectCondition("web", loadbalancer.ReasonAddressUnavailable)
		r.reserve(compute.Address{Name: "users-ip"})
		r.cloud.Break(fake.Outage{Method: "forwardingRules.insert", Fault: forbidden(), For: 90 * time.Second})
		time.Sleep(3 * time.Minute)
		r.expectFlows("web")

		r.edit("web", annotation(keyPaused, "true"), deleted)
		r.expectWrites(r.rest)
		r.edit("web", annotation(keyPaused, ""))
		r.rest()
		r.expectFinalizers("web")
	})
}

func TestABalancerStaysWhenItsServiceIsNoLongerOursToServe(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("classless")
		r.startWith(classAndClassless())
		r.createWithClass("mistyped")
		r.createWithClass("handed-back")
		r.kill()
		r.edit("handed-back", noClass)
		patches := r.patchCount()
		r.expectWrites(func() {
			r.startWith(lbclass.Selector{Classes: []string{"holdfast-lb.io/bl"}, SkipClassless: true})
			r.edit("classless", sticky)
			r.drift()
			r.edit("classless", deleted)
			r.rest()
		})
		if r.patchCount() != patches {
			r.t.Errorf("%d patches", r.patchCount()-patches)
		}
		// Our finalizer must not keep them for ever.
		for _, name := range []string{"mistyped", "handed-back"} {
			r.edit(name, deleted)
			r.rest()
			r.expectFinalizers(name)
			if rules := r.rulesOf(name); len(rules) > 0 {
				r.t.Errorf("%s has left a rule", name)
			}
		}
	})
}

func TestAServiceThatComesBackWithOurClassKeepsItsBalancer(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.startWith(classAndClassless())
		r.serve("web")
		ip := r.ip("web")
		r.dropGuards()
		r.expectWrites(func() {
			r.edit("web", clusterIP, loadBalancer, ourClass)
			// The stock controller takes it for a Service that wants no balancer.
			r.must(r.reconcile("web"))
			r.rest()
		})
		r.expectIP("web", ip.String())
		r.expectFinalizers("web", lbclass.Finalizer)
	})
}

func TestBesideUpstreamNothingOfItsIsChangedOrRemoved(t *testing.T) {
	inUpstreamCluster(t, true, func(r *rig) {
		r.guardAll()
		theirs, state := r.cluster.allServices(), r.cloud.Dump()
		r.startWith(classOnly())
		r.createWithClass("trial")
		r.createWithClass("trial-inside", internal)
		r.drift()
		for _, name := range []string{"trial", "trial-inside"} {
			r.expectFlows(name)
			r.edit(name, deleted)
		}
		r.rest()
		r.drift()
		if diff := cmp.Diff(state, r.cloud.Dump()); diff != "" {
			r.t.Errorf("-before +after:\n%s", diff)
		}
		for _, service := range theirs {
			if r.service(service.Name) != service {
				r.t.Errorf("%s was patched", service.Name)
			}
		}
	})
}

// The other controller may have read that a shared resource exists, and be about to use it.
func TestBesideAnotherControllerUnusedSharedResourcesStay(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.startWith(classOnly())
		r.createWithClass("outside")
		r.createWithClass("inside", internal)
		r.edit("outside", deleted)
		r.edit("inside", deleted)
		r.rest()
		r.drift()
		state := r.cloud.Dump()
		got := []int{
			len(state.ForwardingRules), len(state.Addresses), len(state.HTTPHealthChecks), len(state.HealthChecks),
			len(state.Firewalls), len(state.InstanceGroups),
		}
		if want := []int{0, 0, 1, 1, 2, 3}; !slices.Equal(got, want) {
			r.t.Errorf("rules, addresses, checks of both kinds, firewalls and groups: %v, want %v", got, want)
		}
	})
}
