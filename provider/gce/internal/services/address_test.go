package services

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

func (r *rig) deleteRuleByHand(name string) {
	byHand(r, r.api().ForwardingRules.Delete(project, region, r.base(name)))
}

func (r *rig) expectIP(name, want string) {
	r.t.Helper()
	if got := r.ip(name).String(); got != want {
		r.t.Fatalf("%s has IP %s, want %s", name, got, want)
	}
}

func TestWithoutAddressQuota(t *testing.T) {
	for name, edits := range map[string][]edit{"external": nil, "local": {local(30000)}, "internal": {internal}} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{
				Quotas: map[fake.Quota]int{fake.QuotaAddresses: 0, fake.QuotaInternalAddresses: 0},
			}, func(r *rig) {
				r.serve("web", edits...)
				ip := r.ip("web").String()
				r.expectEvent(loadbalancer.ReasonEphemeralIP)
				r.expectAtRest()

				// A rule is never changed while its IP cannot be held.
				r.edit("web", ports("80", "443"))
				r.guard("web").flows, r.guards["web"].mayInterrupt = nil, name == "internal"
				r.expectWrites(func() {
					if err := r.reconcile("web"); reasonOf(err) != loadbalancer.ReasonQuotaExceeded {
						r.t.Errorf("got %v, want the quota", err)
					}
				}, "addresses.insert", "addresses.insert")

				r.cloud.SetQuota(fake.QuotaAddresses, -1)
				r.cloud.SetQuota(fake.QuotaInternalAddresses, -1)
				r.converge()
				r.expectIP("web", ip)
				r.expectAtRest()
				r.deleteAll()
			})
		})
	}
}

func TestALostIPIsReplacedWithAWarning(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", local(30000))
		old := r.ip("web")
		r.deleteRuleByHand("web")
		byHand(r, r.api().Addresses.Delete(project, region, r.base("web")))
		r.drift()
		r.expectEvent(loadbalancer.ReasonIPLost, old.String())
		if r.ip("web") == old {
			r.t.Errorf("the status still has %s", old)
		}
		r.expectAtRest()
	})
}

func TestTheStatusIPIsUsedWhileItIsHeldAndFree(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		ip := r.reserve(compute.Address{Name: "users-ip"})
		r.serve("web", onIP(ip))
		r.edit("web", onIP(""))
		r.expectWrites(r.converge)
		r.deleteRuleByHand("web")
		r.expectWrites(r.drift, "forwardingRules.insert")
		r.expectIP("web", ip)

		r.serve("other", onIP(ip), ports("443"))
		r.deleteRuleByHand("web")
		r.drift()
		r.expectEvent(loadbalancer.ReasonIPLost, ip)
		r.expectAtRest()
	})
}

func TestAnUnreservedInternalIPIsTakenBack(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", internal)
		ip := r.ip("web").String()
		r.deleteRuleByHand("web")
		byHand(r, r.api().Addresses.Delete(project, region, r.base("web")))
		r.drift()
		r.expectIP("web", ip)
		r.expectAtRest()
	})
}

func TestABadAddressIsRefusedBeforeAnyWrite(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		standard := r.reserve(compute.Address{Name: "users-standard", NetworkTier: "STANDARD"})
		inside := r.reserve(compute.Address{
			Name: "users-inside", AddressType: "INTERNAL", Subnetwork: r.opts.Cloud.Subnetwork.URL(),
		})
		r.serve("web")
		r.serve("inside", internal)
		for _, bad := range []struct{ service, ip, says string }{
			{"web", "192.0.2.7", "is not a reserved address"},
			{"web", standard, "has tier STANDARD"},
			{"web", inside, "is internal"},
			{"inside", standard, "is external"},
			{"inside", "192.0.2.7", "is outside subnetwork default"},
		} {
			r.edit(bad.service, onIP(bad.ip))
			r.refused(bad.service, loadbalancer.ReasonAddressUnavailable, bad.ip, bad.says)
		}
		r.edit("inside", onIP(""), annotation(keySubnet, "nowhere"))
		r.refused("inside", loadbalancer.ReasonInvalidService, "no subnetwork nowhere")
	})
}

func TestAnInternalIPThatAVMHasIsRefused(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", internal)
		r.edit("web", onIP(r.cloud.Dump().Instances[0].NetworkInterfaces[0].NetworkIP))
		r.guards["web"].mayInterrupt = true
		if err := r.reconcile("web"); reasonOf(err) != loadbalancer.ReasonAddressUnavailable {
			r.t.Errorf("got %v", err)
		}
		r.edit("web", onIP(""))
		r.expectWrites(r.converge)
	})
}

func TestAnAddressReservedAMomentAgoIsFound(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("first")
		r.serve("web", onIP(r.reserve(compute.Address{Name: "users-ip"})))
		r.expectAtRest()
	})
}

func TestSharingAnIP(t *testing.T) {
	for name, scheme := range map[string]edit{"external": external, "internal": internal} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.serve("first", scheme)
				ip := r.ip("first").String()
				r.serve("second", scheme, onIP(ip), ports("100"))

				r.edit("second", ports("80", "100"))
				r.refused("second", loadbalancer.ReasonPortClash, "Service default/first", "TCP 80")
				r.edit("second", ports("100"))

				// The new ports lie on both sides of the other Service's.
				r.edit("first", ports("80", "81", "443"))
				r.converge()
				r.expectAtRest()

				r.edit("first", deleted)
				r.converge()
				if addresses := r.cloud.Dump().Addresses; len(addresses) != 1 || addresses[0].Address != ip {
					r.t.Fatalf("the shared address was released")
				}
				r.expectAtRest()
				r.deleteAll()
			})
		})
	}
}

func TestOfTwoServicesThatRaceForAPortOneWins(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		ip := r.reserve(compute.Address{Name: "users-ip"})
		r.add("a", onIP(ip))
		r.add("b", onIP(ip))
		failures := r.reconcileAll()
		if len(failures) != 1 {
			r.t.Fatalf("failures: %v", failures)
		}
		for loser, err := range failures {
			if reasonOf(err) != loadbalancer.ReasonPortClash || r.firewall("k8s-fw-"+r.base(loser)) != nil {
				r.t.Errorf("%s got %v, and firewall %v", loser, err, r.firewall("k8s-fw-"+r.base(loser)))
			}
		}
		r.deleteAll()
	})
}

func TestAnAddressThatAnotherServiceOnlyNamesIsKept(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("old")
		ip := r.ip("old").String()
		r.add("new", onIP(ip))
		r.refused("new", loadbalancer.ReasonPortClash)
		r.edit("old", deleted)
		r.must(r.reconcile("old"))
		r.converge()
		r.expectIP("new", ip)
		r.deleteAll()
	})
}

func TestTheOldIPIsHeldUntilTheNewOneServes(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		old := r.ip("web").String()
		byHand(r, r.api().Addresses.Delete(project, region, r.base("web")))
		r.edit("web", annotation(keyTier, "Standard"))
		r.failing("forwardingRules.insert", 1000, fake.Fault{Status: 403, Reason: "forbidden"})
		if r.reconcile("web") == nil {
			r.t.Fatalf("the move succeeded")
		}
		r.cloud.Intercept(nil)
		r.edit("web", annotation(keyTier, ""))
		r.converge()
		r.expectIP("web", old)
		r.expectAtRest()
	})
}

// lendingTransport reports a VM as the user of one address. The fake has no
// way to attach one.
type lendingTransport struct {
	http.RoundTripper
	address string
}

func (l lendingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.RoundTripper.RoundTrip(request)
	if err != nil || !strings.Contains(request.URL.Query().Get("fields"), "users") {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	name := `"name":"` + l.address + `"`
	lent := strings.ReplaceAll(string(body), name,
		name+`,"users":["projects/acme/zones/us-central1-a/instances/bastion"]`)
	response.Body = io.NopCloser(strings.NewReader(lent))
	return response, err
}

func (r *rig) restartWithAddressOnAVM(name string) {
	r.restart()
	api, err := cloudapi.New(r.ctx, cloudapi.Options{
		HTTPClient: &http.Client{Transport: lendingTransport{r.cloud.Client().Transport, name}},
	})
	r.must(err)
	r.Balancers.opts.API = api
}

func TestAnAddressThatAVMHasIsNotMovedTo(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.edit("web", onIP(r.reserve(compute.Address{Name: "users-ip"})))
		r.restartWithAddressOnAVM("users-ip")
		r.refused("web", loadbalancer.ReasonAddressUnavailable, "instances/bastion")
	})
}

func TestAStatusIPThatAVMHasTakenIsLost(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		ip := r.reserve(compute.Address{Name: "users-ip"})
		r.serve("web", onIP(ip))
		r.edit("web", onIP(""))
		r.deleteRuleByHand("web")
		r.restartWithAddressOnAVM("users-ip")
		r.converge()
		r.expectEvent(loadbalancer.ReasonIPLost, ip)
		r.expectAtRest()
	})
}

func TestAReservationThatAVMHasTakenIsNotReleased(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.deleteRuleByHand("web")
		r.restartWithAddressOnAVM(r.base("web"))
		r.edit("web", deleted)
		r.converge()
		if len(r.cloud.Dump().Addresses) != 1 {
			r.t.Errorf("the VM's address was released")
		}
	})
}

func TestAnAddressGoesWhenTheLastServiceStopsNamingIt(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("old", internal)
		r.add("new", onIP(r.ip("old").String()))
		r.edit("old", deleted)
		r.reconcileAll()
		if len(r.cloud.Dump().Addresses) != 1 {
			r.t.Fatalf("the named address was released")
		}
		r.edit("new", onIP(""))
		r.converge()
		r.expectAtRest()
	})
}
