package services

import (
	"net/netip"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const (
	keyAddresses = "networking.gke.io/load-balancer-ip-addresses"
	keyKeep      = "holdfast-lb.io/keep-address"
	keyExclusive = "holdfast-lb.io/exclusive-address"
)

func (r *rig) addressOn(ip netip.Addr) *compute.Address {
	return find(r.cloud.Dump().Addresses, func(a *compute.Address) bool { return a.Address == ip.String() })
}

func TestANewServiceTakesTheAddressThatItNames(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		other := r.reserve(compute.Address{Name: "users-other"})
		r.add("web", annotation(keyAddresses, "users-v6, users-ip"))
		r.refused("web", loadbalancer.ReasonAddressUnavailable, keyAddresses, "users-ip")
		// The view is older than this address.
		ip := r.reserve(compute.Address{Name: "users-ip"})
		inside := r.reserve(compute.Address{
			Name: "users-inside", AddressType: "INTERNAL", Subnetwork: r.opts.Cloud.Subnetwork.URL(),
		})
		r.add("inside", internal, annotation(keyAddresses, "users-inside"))
		r.converge()
		r.expectIP("web", ip)
		r.expectIP("inside", inside)
		r.expectAtRest()

		r.edit("web", onIP(other))
		r.expectWrites(r.converge)
		r.expectEvent(loadbalancer.ReasonSettingIgnored, "spec.loadBalancerIP is ignored")
		r.add("wrong", annotation(keyAddresses, "users-inside"))
		r.refused("wrong", loadbalancer.ReasonAddressUnavailable, "users-inside", "is internal")
		r.deleteAll()
	})
}

func TestANamedAddressMovesALiveServiceOnlyIfThatAllowsIt(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		old, named := r.ip("web").String(), r.reserve(compute.Address{Name: "users-ip"})
		r.opts.Cloud.DefaultInterruptions = "allowed"
		for value, warning := range map[string]string{"users-ip": keyInterruptions, "no such|name": "not the name"} {
			r.edit("web", annotation(keyAddresses, value))
			r.restart()
			r.expectWrites(r.converge)
			r.expectEvent(loadbalancer.ReasonSettingIgnored, keyAddresses, warning)
		}
		r.edit("web", annotation(keyAddresses, "users-ip"), sticky)
		r.converge()
		r.expectServed("web")
		r.deleteRuleByHand("web")
		r.drift()
		r.expectIP("web", old)

		r.edit("web", annotation(keyInterruptions, "allowed"))
		r.converge()
		r.expectIP("web", named)
		r.edit("web", annotation(keyInterruptions, "never"))
		r.expectWrites(r.converge)
		r.expectAtRest()
	})
}

func TestAKeptAddressOutlivesItsService(t *testing.T) {
	keep := annotation(keyKeep, "true")
	for name, c := range map[string]struct {
		before, last []edit
		ephemeral    bool
	}{
		"external":           {before: []edit{keep}, last: []edit{deleted}},
		"internal":           {before: []edit{keep, internal}, last: []edit{deleted}},
		"asked for late":     {last: []edit{keep, deleted}},
		"withdrawn too late": {before: []edit{keep}, last: []edit{annotation(keyKeep, ""), deleted}},
		"another type":       {last: []edit{keep, clusterIP}},
		"ephemeral":          {last: []edit{keep, deleted}, ephemeral: true},
	} {
		t.Run(name, func(t *testing.T) {
			for nth, happened := 1, true; happened; nth++ {
				inRig(t, fake.Options{}, func(r *rig) {
					r.serve("web", c.before...)
					ip, scheme := r.ip("web"), r.service("web").Annotations[keyType]
					if c.ephemeral {
						byHand(r, r.api().Addresses.Delete(project, region, r.base("web")))
					}
					r.edit("web", c.last...)
					happened = r.syncWith(diesWaiting, nth) && nth < 3
					r.converge()
					r.restart()
					r.serve("bystander")
					r.drift()
					if leaks := r.leaks(); len(leaks) != 1 || r.addressOn(ip) == nil {
						r.t.Fatalf("after a crash at write %d, %v is left, want the address of %s", nth, leaks, ip)
					}
					r.serve("next", onIP(ip.String()), annotation(keyType, scheme))
					r.expectServed("next")
					r.edit("next", deleted)
					r.converge()
					r.drift()
					if r.addressOn(ip) == nil || len(r.said(loadbalancer.ReasonAddressNotKept)) > 0 {
						r.t.Errorf("the next Service did not treat the address as kept")
					}
				})
			}
		})
	}
}

func TestKeepingAnAddressCanBeUndoneAndKeepsOtherLabels(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web")
		r.serve("sharer", ports("81"), onIP(r.ip("web").String()))
		r.expectEvent(loadbalancer.ReasonAddressNotKept, r.base("web"), keyKeep)
		r.alter(func(state *fake.State) { state.Addresses[0].Labels = map[string]string{"team": "shop"} })
		r.edit("sharer", annotation(keyKeep, "true"))
		r.expectWrites(r.converge, "addresses.setLabels")
		r.expectAtRest()
		r.edit("sharer", annotation(keyKeep, "false"))
		r.expectWrites(r.converge, "addresses.setLabels")
		if labels := r.addressOn(r.ip("web")).Labels; len(labels) != 1 || labels["team"] != "shop" {
			r.t.Errorf("the labels are %v", labels)
		}
		r.deleteAll()
	})
}

func TestARoleThatMayNotLabelStopsOnlyTheDeletion(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		end := r.cloud.Break(fake.Outage{Method: "addresses.setLabels", Fault: forbidden()})
		r.add("web", annotation(keyKeep, "true"))
		r.reconcileAll()
		r.expectCondition("web", loadbalancer.ReasonPermissionDenied)
		ip := r.ip("web")
		r.edit("web", deleted)
		r.reconcileAll()
		if _, err := r.cloud.Route(fake.Flow{Source: clients()[0], IP: ip, Protocol: "TCP", Port: 80}); err != nil {
			r.t.Fatalf("the balancer does not serve: %v", err)
		}
		end()
		r.converge()
		if r.service("web") != nil || r.addressOn(ip) == nil {
			r.t.Errorf("the Service is still there, or its address is not")
		}
	})
}

func TestAnExclusiveAddressLacksTheSharedPurpose(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", internal, annotation(keyExclusive, "true"))
		r.serve("shared", internal)
		if purpose := r.addressOn(r.ip("web")).Purpose; purpose != "GCE_ENDPOINT" {
			r.t.Errorf("the purpose is %s", purpose)
		}
		r.edit("shared", annotation(keyExclusive, "true"))
		r.expectWrites(r.converge)
		r.expectEvent(loadbalancer.ReasonSettingIgnored, keyExclusive, "already reserved")
		r.expectAtRest()
		r.edit("web", ports("80", "80/UDP"))
		r.refused("web", loadbalancer.ReasonAddressUnavailable, "one forwarding rule")
	})
}

func TestAnnotationsWithoutEffectAreNamedAndLongValuesCut(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		unused := []string{
			"networking.gke.io/weighted-load-balancing",
			"beta.cloud.google.com/backend-config",
			keyGlobal,
		}
		r.add("web", annotation("example.com/other", "x"), annotation("cloud.google.com/neg-status", "{}"))
		for _, key := range unused {
			r.edit("web", annotation(key, "true"))
		}
		r.converge()
		r.drift()
		for _, key := range unused {
			r.expectEvent(loadbalancer.ReasonSettingIgnored, key)
		}
		if warnings := r.said(loadbalancer.ReasonSettingIgnored); len(warnings) != len(unused) {
			r.t.Errorf("the Warnings are %v", warnings)
		}

		r.edit("web", annotation(keyTier, strings.Repeat("é", 100_000)))
		r.refused("web", loadbalancer.ReasonInvalidService, "éé…", "write exactly Premium or Standard")
		if e := r.expectEvent(loadbalancer.ReasonInvalidService); len(e.Message) > 1024 {
			r.t.Errorf("the Event has %d bytes", len(e.Message))
		}
	})
}
