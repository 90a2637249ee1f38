package services

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

func schemes() map[string]edit { return map[string]edit{"external": external, "internal": internal} }

func forbidden() fake.Fault { return fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"} }

// during runs the sync of "web", and something else after a delay.
func (r *rig) during(delay time.Duration, meanwhile func()) (err error) {
	var syncing sync.WaitGroup
	syncing.Go(func() { err = r.reconcile("web") })
	time.Sleep(delay)
	meanwhile()
	syncing.Wait()
	return err
}

func (r *rig) expectMessage(name string, parts ...string) {
	r.t.Helper()
	message := meta.FindStatusCondition(r.service(name).Status.Conditions, loadbalancer.ConditionInSync).Message
	if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) }) {
		r.t.Errorf("the condition says %q, want %q", message, parts)
	}
}

// admitted returns the clients whose traffic to a TCP port arrives.
func (r *rig) admitted(ip netip.Addr, port uint16) string {
	return fmt.Sprint(slices.DeleteFunc(clients(), func(client netip.Addr) bool {
		_, err := r.cloud.Route(fake.Flow{Source: client, IP: ip, Protocol: "TCP", Port: port})
		return err != nil
	}))
}

func TestAnUndoneEditKeepsTheIP(t *testing.T) {
	moves := map[string][2]edit{
		"type": {internal, external},
		"tier": {annotation(keyTier, "Standard"), annotation(keyTier, "Premium")},
	}
	for name, move := range moves {
		for delay := time.Second; delay < 30*time.Second; delay += 3 * time.Second {
			inRig(t, fake.Options{OperationLatency: 3 * time.Second}, func(r *rig) {
				r.serve("web")
				ip, rule := r.ip("web").String(), r.rulesOf("web")[0]
				r.dropGuards()
				r.edit("web", move[0])
				var before []fake.Call
				r.must(r.during(delay, func() {
					before = r.cloud.Calls()
					r.edit("web", move[1])
				}))
				r.converge()
				if !slices.Contains(methods(before), "forwardingRules.delete") && r.rulesOf("web")[0].Id != rule.Id {
					r.t.Errorf("%s: an undo after %s did not keep the rule", name, delay)
				}
				if !slices.Contains(methods(before), "addresses.delete") {
					r.expectIP("web", ip)
				}
				r.expectAtRest()
			})
		}
	}
}

func TestANodeThatComesBackIsNotRemoved(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		node := r.addNode("returning", region+"-a", nodeTag)
		r.converge()
		r.removeNode(node.Name)
		r.addNodes(1)
		r.expectWrites(func() {
			r.must(r.during(time.Second/2, func() { r.must(r.cluster.nodes.Add(node)) }))
		}, "targetPools.addInstance")
	})
}

func TestTheSafePartsOfARefusedEditGoAhead(t *testing.T) {
	for name, scheme := range schemes() {
		for refusal, refused := range map[loadbalancer.Reason]edit{
			loadbalancer.ReasonAddressUnavailable: onIP("192.0.2.7"),
			loadbalancer.ReasonInvalidService:     onIP("192.0.2"),
		} {
			t.Run(name+"/"+string(refusal), func(t *testing.T) {
				inRig(t, fake.Options{}, func(r *rig) {
					r.serve("web", scheme)
					ip := r.ip("web")
					r.edit("web", refused, sources("192.0.2.0/24"), sticky)
					r.expectWrites(func() { r.reconcileAll() }, "firewalls.patch")
					r.expectCondition("web", refusal)
					r.expectMessage("web", "These changes wait", "the session affinity")

					// Wider ranges wait, and repairs do not.
					r.edit("web", sources())
					r.expectWrites(func() { r.reconcileAll() })
					r.expectMessage("web", "the source ranges")
					r.edit("web", sources("192.0.2.0/24"))
					r.reconcileAll()
					r.deleteRuleByHand("web")
					r.expectWrites(r.drift, "forwardingRules.insert")
					r.expectEvent(loadbalancer.ReasonDriftRepaired, "create forwarding rule")
					byHand(r, r.api().Firewalls.Delete(project, "k8s-fw-"+r.base("web")))
					r.expectWrites(r.drift, "firewalls.insert")
					if got := r.admitted(ip, 80); got != "[192.0.2.1]" {
						r.t.Errorf("the admitted clients are %s", got)
					}
				})
			})
		}
	}
}

func TestRangesMeantForAnInternalBalancerDoNotOpenAnExternalOne(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", sources("192.0.2.0/24"), annotation(keyInterruptions, "never"))
		r.edit("web", internal, sources())
		r.refused("web", loadbalancer.ReasonInterruptionRefused, "the type")
		byHand(r, r.api().Firewalls.Delete(project, "k8s-fw-"+r.base("web")))
		r.expectWrites(r.drift)
	})
}

func TestAFailingEditDoesNotHoldBackNarrowerRanges(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.cloud.Break(fake.Outage{Method: "forwardingRules.insert", Fault: forbidden()})
		r.edit("web", ports("80", "443"), sources("192.0.2.0/24"))
		r.reconcileAll()
		r.expectCondition("web", loadbalancer.ReasonPermissionDenied)
		if got := r.admitted(r.ip("web"), 80); got != "[192.0.2.1]" {
			r.t.Errorf("the admitted clients are %s", got)
		}
	})
}

func TestThePortsOfARefusedServiceAreRepaired(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", ports("80", "443"))
		r.edit("web", onIP("192.0.2.7"))
		name := "k8s-fw-" + r.base("web")
		expectPorts := func(want ...string) {
			r.drift()
			if got := r.firewall(name).Allowed[0].Ports; !slices.Equal(slices.Sorted(slices.Values(got)), want) {
				r.t.Errorf("the firewall admits %v, want %v", got, want)
			}
		}
		for _, tampered := range []string{"1-60000", "443"} {
			allowed := []*compute.FirewallAllowed{{IPProtocol: "tcp", Ports: []string{tampered}}}
			byHand(r, r.api().Firewalls.Patch(project, name, &compute.Firewall{Allowed: allowed}))
			expectPorts("443", "80")
		}
		r.edit("web", ports("443"))
		expectPorts("443")
	})
}

func TestAFailingReadThatOnlyTheEditNeedsDoesNotHoldBackNarrowerRanges(t *testing.T) {
	for method, edits := range map[string][2]edit{
		"targetPools.getHealth": {local(30000), sticky}, "subnetworks.get": {internal, onIP("127.128.0.200")},
	} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web", edits[0])
			r.cloud.Break(fake.Outage{Method: method})
			r.edit("web", edits[1], sources("192.0.2.0/24"))
			r.expectWrites(func() { r.reconcileAll() }, "firewalls.patch")
		})
	}
}

func noFinalizers(s *v1.Service) { s.Finalizers = nil }

func TestADroppedFinalizer(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*rig)
		stays  bool
	}{
		"is put back":    {func(r *rig) { r.edit("web", noFinalizers) }, true},
		"and a deletion": {func(r *rig) { r.must(r.store(r.service("web"), nil)) }, false},
		"and a new type": {func(r *rig) { r.edit("web", noFinalizers, clusterIP) }, false},
		"beside another": {
			func(r *rig) { r.edit("web", noFinalizers, finalizer("example.com/other"), deleted) }, false,
		},
	} {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			r.dropGuards()
			c.change(r)
			r.awaitQueue()
			if c.stays && !servicehelpers.HasLBFinalizer(r.service("web")) || len(r.leaks()) > 0 {
				r.t.Errorf("%s: the Service is %v, and %v leak", name, r.service("web"), r.leaks())
			}
		})
	}
}

func TestADeletionStopsWhenTheTypeComesBack(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		ip := r.ip("web").String()
		r.edit("web", clusterIP)
		back := func() { r.edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer }) }
		if r.during(time.Second/2, back) == nil {
			r.t.Errorf("the deletion succeeded, so the stock controller would remove the finalizer")
		}
		r.converge()
		r.expectIP("web", ip)
		r.expectAtRest()
	})
}

// restore replaces a Service by one with a new UID, while no controller runs.
func (r *rig) restore(name string, edits ...edit) {
	r.dropGuards()
	r.must(r.cluster.services.Delete(r.service(name)))
	r.add(name, edits...)
	r.restart()
}

func publishing(ips ...netip.Addr) edit {
	return func(s *v1.Service) { s.Status.LoadBalancer = *statusOf(ips) }
}

func TestARestoredServiceTakesItsIPBackThroughAnyCrash(t *testing.T) {
	claims := map[string]func(netip.Addr) edit{
		"spec":   func(ip netip.Addr) edit { return onIP(ip.String()) },
		"status": func(ip netip.Addr) edit { return publishing(ip) },
	}
	for name, scheme := range schemes() {
		for field, claim := range claims {
			t.Run(name+"/"+field, func(t *testing.T) {
				for nth, happened := 1, true; happened && !t.Failed(); nth++ {
					inRig(t, fake.Options{}, func(r *rig) {
						r.serve("web", scheme, local(30000))
						ip := r.ip("web")
						r.restore("web", scheme, local(30001), claim(ip))
						r.guards["web"] = &guard{ips: []netip.Addr{ip}, mayInterrupt: true}
						happened = r.syncWith(diesWaiting, nth)
						r.converge()
						r.expectEvent(loadbalancer.ReasonInterrupting, "an earlier Service of this name")
						r.expectIP("web", ip.String())
						r.expectAtRest()
						r.deleteAll()
					})
				}
			})
		}
	}
}

func TestARestoredService(t *testing.T) {
	t.Run("keeps an ephemeral IP of upstream's", func(t *testing.T) {
		inUpstreamCluster(t, true, func(r *rig) {
			ip := r.ip("plain")
			r.restore("plain", publishing(ip))
			r.converge()
			r.expectIP("plain", ip.String())
			r.expectAtRest()
		})
	})
	t.Run("obeys never", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			r.restore("web", publishing(r.ip("web")), annotation(keyInterruptions, "never"))
			r.refused("web", loadbalancer.ReasonInterruptionRefused)
		})
	})
	t.Run("looks after the old balancer while it may not take over", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			r.restore("web", publishing(r.ip("web")), annotation(keyInterruptions, "never"), sources("192.0.2.0/24"))
			r.addNodes(1)
			r.expectWrites(func() { r.reconcileAll() }, "firewalls.patch", "targetPools.addInstance")
		})
	})
	t.Run("that moves elsewhere leaves no old balancer", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			old := r.service("web")
			r.restore("web", publishing(r.ip("web")), internal)
			r.serviceChanged(old, r.service("web"))
			r.converge()
			time.Sleep(time.Minute)
			if leaks := r.leaks(); len(leaks) != 1 || !strings.Contains(leaks[0], "/addresses/") {
				r.t.Errorf("left %v, want only the old reservation", leaks)
			}
			r.deleteAll()
		})
	})
	t.Run("has an ephemeral IP kept for it", func(t *testing.T) {
		inUpstreamCluster(t, true, func(r *rig) {
			old, ip := r.service("plain"), r.ip("plain")
			r.restore("plain")
			r.guards["plain"] = &guard{ips: []netip.Addr{ip}, mayInterrupt: true}
			r.serviceChanged(old, r.service("plain"))
			r.converge()
			r.expectEvent(loadbalancer.ReasonPreviousIP, ip.String())
		})
	})
	t.Run("leaves another cluster's namesake alone", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			r.storedID = "0123456789abcdef"
			r.restore("web", onIP(r.ip("web").String()))
			r.refused("web", loadbalancer.ReasonPortClash, "another cluster")
		})
	})
	t.Run("is told of an IP that it does not name", func(t *testing.T) {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("web")
			old := r.ip("web").String()
			r.deleteRuleByHand("web") // Only the reservation holds the IP now.
			r.restore("web")
			r.converge()
			r.drift()
			r.expectEvent(loadbalancer.ReasonPreviousIP, old, "spec.loadBalancerIP")
			r.edit("web", onIP(old))
			r.converge()
			r.expectIP("web", old)
			r.expectAtRest()
		})
	})
}

func TestTwoServicesSwapPorts(t *testing.T) {
	for name, scheme := range schemes() {
		for _, kept := range [][2][]string{{}, {{"80"}, {"444"}}} {
			for _, together := range []bool{false, true} {
				t.Run(fmt.Sprint(name, kept, together), func(t *testing.T) {
					inRig(t, fake.Options{}, func(r *rig) {
						r.serve("a", scheme, ports(append(kept[0], "81")...))
						ip := r.ip("a").String()
						r.serve("b", scheme, onIP(ip), ports(append(kept[1], "443")...))
						r.guard("a").mayInterrupt, r.guard("b").mayInterrupt = kept[0] != nil, kept[1] != nil

						r.edit("a", ports(append(kept[0], "443")...))
						if !together {
							r.refused("a", loadbalancer.ReasonPortClash)
						}
						r.edit("b", ports(append(kept[1], "81")...))
						if together {
							r.reconcileAll()
						} else {
							_ = r.reconcile("b") // It is refused until the queue has had a round for a.
							r.awaitQueue()
						}
						time.Sleep(2 * probeDelay)
						r.expectIP("a", ip)
						r.expectAtRest()
					})
				})
			}
		}
	}
}

func TestARemovedPortDoesNotInterruptForAServiceThatWantsIt(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		ip := r.reserve(compute.Address{Name: "users-ip"})
		r.serve("first", onIP(ip), ports("80", "443"))
		r.add("second", onIP(ip), ports("443"))
		r.edit("first", ports("80"))
		r.expectWrites(func() { r.reconcileAll() }, "firewalls.patch")
		r.expectCondition("second", loadbalancer.ReasonPortClash)
	})
}

func TestARefusedServiceClosesAPortThatItHasGivenUp(t *testing.T) {
	for _, scheme := range schemes() {
		inRig(t, fake.Options{}, func(r *rig) {
			r.serve("open", scheme, ports("81"))
			ip := r.ip("open")
			r.serve("holder", scheme, onIP(ip.String()), ports("443"))
			r.edit("open", ports("443"))
			r.add("narrow", scheme, onIP(ip.String()), ports("81"), sources("192.0.2.0/24"))
			r.reconcileAll()
			time.Sleep(2 * probeDelay)
			r.expectCondition("open", loadbalancer.ReasonPortClash)
			if got := r.admitted(ip, 81); got != "[192.0.2.1]" {
				r.t.Errorf("the admitted clients are %s", got)
			}
		})
	}
}
