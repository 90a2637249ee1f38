package services

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const sharedProbes = "k8s-" + testID + "-node-http-hc"

// upstreamState is what the upstream provider made for eleven Services, on a
// mock of the API.
type upstreamState struct {
	Nodes    []*v1.Node
	Services []*v1.Service
	cloud    fake.State
}

func readUpstreamState(r *rig) upstreamState {
	text, err := os.ReadFile("testdata/upstream-state.json")
	r.must(err)
	var file struct {
		upstreamState
		Instances, Cloud     []json.RawMessage
		InstanceGroupMembers map[string][]string
	}
	r.must(json.Unmarshal(text, &file))
	collections := map[string][]json.RawMessage{}
	for _, resource := range slices.Concat(file.Instances, file.Cloud) {
		var header struct{ SelfLink string }
		r.must(json.Unmarshal(resource, &header))
		collection := path.Base(path.Dir(header.SelfLink))
		collections[collection] = append(collections[collection], resource)
	}
	text, err = json.Marshal(collections)
	r.must(err)
	r.must(json.Unmarshal(text, &file.cloud))
	file.cloud.GroupMembers = file.InstanceGroupMembers
	return file.upstreamState
}

func upstreamRanges() fake.Options {
	return fake.Options{
		ExternalRange: netip.MustParsePrefix("198.18.0.0/16"), InternalRange: netip.MustParsePrefix("10.128.0.0/16"),
	}
}

// inUpstreamCluster starts on upstream's state, with its one known fault mended.
func inUpstreamCluster(t *testing.T, mend bool, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, upstreamRanges())
		defer r.close()
		state := readUpstreamState(r)
		if mend {
			firewallIn(state.cloud, sharedProbes).DestinationRanges = nil
		}
		r.must(r.cloud.Load(state.cloud))
		for _, node := range state.Nodes {
			r.must(r.cluster.nodes.Add(node))
		}
		for _, service := range state.Services {
			r.must(r.cluster.services.Add(service))
		}
		r.guardAll()
		test(r)
	})
}

func (r *rig) guardAll() {
	for _, name := range r.serviceNames() {
		g := r.guard(name)
		g.flows = slices.DeleteFunc(g.flows, func(flow fake.Flow) bool {
			_, err := r.cloud.Route(flow)
			return err != nil
		})
	}
}

func TestAdoption(t *testing.T) {
	inUpstreamCluster(t, false, func(r *rig) {
		writes := r.calls(fake.Write, r.converge)
		if len(r.serviceNames()) != 11 || len(writes) != 1 || path.Base(writes[0].Resource) != sharedProbes {
			r.t.Fatalf("writes: %+v", writes)
		}
		if destinations := r.firewall(sharedProbes).DestinationRanges; len(destinations) > 0 {
			r.t.Errorf("the shared probe firewall is still pinned to %v", destinations)
		}
		r.expectAtRest()
		r.deleteAll()
		if addresses := r.cloud.Dump().Addresses; len(addresses) != 1 || addresses[0].Name != "users-own" {
			r.t.Errorf("addresses: %+v", addresses)
		}
	})
}

// world is a cloud's state, with look-ups by the name of a Service.
type world struct {
	*fake.State
	r *rig
}

func (w world) traffic(name string) *compute.Firewall {
	return firewallIn(*w.State, "k8s-fw-"+w.r.base(name))
}

func (w world) rule(name string) *compute.ForwardingRule {
	return find(w.ForwardingRules, func(f *compute.ForwardingRule) bool { return f.Name == w.r.base(name) })
}

func (w world) pool(name string) *compute.TargetPool {
	return find(w.TargetPools, func(p *compute.TargetPool) bool { return p.Name == w.r.base(name) })
}

func (w world) denyMode() {
	for _, name := range w.r.serviceNames() {
		if isInternal(w.r.service(name)) {
			continue
		}
		deny := *w.traffic(name)
		deny.Name, deny.SelfLink, deny.Id = deny.Name+"-deny", deny.SelfLink+"-deny", 0
		deny.Allowed = nil
		deny.Denied = []*compute.FirewallDenied{{IPProtocol: "all"}}
		deny.SourceRanges = []string{"0.0.0.0/0"}
		w.Firewalls, w.traffic(name).Priority = append(w.Firewalls, &deny), 999
	}
	firewallIn(*w.State, sharedProbes).Priority = 999
	firewallIn(*w.State, "k8s-"+w.r.base("local")+"-http-hc").Priority = 999
}

func TestVariantsThatAdoptionMeets(t *testing.T) {
	patch := []string{"firewalls.patch"}
	for _, variant := range []struct {
		name   string
		alter  func(world)
		writes []string
	}{
		{"no upstream finalizer", func(w world) {
			w.r.edit("plain", func(s *v1.Service) { s.Finalizers = s.Finalizers[1:] })
		}, nil},
		{
			"single ports",
			func(w world) { w.traffic("ports").Allowed[0].Ports = []string{"443", "80", "81", "82"} },
			nil,
		},
		{"probe firewall without destination", func(w world) {
			firewallIn(*w.State, "k8s-"+w.r.base("local")+"-http-hc").DestinationRanges = nil
		}, nil},
		{
			"shared probes pinned to a deleted Service",
			func(w world) { firewallIn(*w.State, sharedProbes).DestinationRanges = []string{"198.18.9.9"} },
			patch,
		},
		{
			"shared probes on a Local port",
			func(w world) { firewallIn(*w.State, sharedProbes).Allowed[0].Ports = []string{"31316"} },
			patch,
		},
		{
			"outdated tags that still work",
			func(w world) { w.traffic("plain").TargetTags = []string{nodeTag, "old-pool"} },
			nil,
		},
		{"outdated tags that do not", func(w world) { w.traffic("plain").TargetTags = []string{"old-pool"} }, patch},
		{"wrong protocol", func(w world) { w.traffic("udp").Allowed[0].IPProtocol = "tcp" }, patch},
		{"pool without a check", func(w world) { w.pool("plain").HealthChecks = nil }, nil},
		{
			"Local pool without a check",
			func(w world) { w.pool("local").HealthChecks = nil },
			[]string{"targetPools.addHealthCheck"},
		},
		{"pool without affinity", func(w world) { w.pool("plain").SessionAffinity = "" }, nil},
		{"discrete ports", func(w world) {
			w.rule("ports").PortRange, w.rule("ports").Ports = "", []string{"443", "80", "81", "82"}
		}, nil},
		{"API version in a description", func(w world) {
			w.rule("internal").
				Description = `{"kubernetes.io/service-name":"default/internal","kubernetes.io/api-version":"ga"}`
		}, nil},
		{"address still reserved", func(w world) {
			w.Addresses = append(w.Addresses, &compute.Address{
				SelfLink: strings.Replace(w.rule("plain").SelfLink, "forwardingRules", "addresses", 1),
				Address:  w.rule("plain").IPAddress,
			})
		}, nil},
		{"deny mode", world.denyMode, nil},
		{
			"allow rule that lost to its deny rule",
			func(w world) { w.denyMode(); w.traffic("plain").Priority = 1000 },
			patch,
		},
		{"tuned timings", func(w world) {
			w.HTTPHealthChecks[0].CheckIntervalSec = 30
			w.HealthChecks[0].UnhealthyThreshold = 9
		}, nil},
		{
			"timings below the floor",
			func(w world) { w.HTTPHealthChecks[0].CheckIntervalSec = 2 },
			[]string{"httpHealthChecks.patch"},
		},
		{"links on the other host", func(w world) {
			for _, link := range []*string{
				&w.rule("plain").Target, &w.rule("internal").Subnetwork, &w.pool("plain").Instances[0],
				&w.pool("plain").HealthChecks[0],
			} {
				*link = strings.Replace(*link, "www.", "compute.", 1)
			}
		}, nil},
		{"obsolete internal firewall", func(w world) {
			old := *w.traffic("internal")
			old.Name, old.SelfLink, old.Id = w.r.base("internal"), strings.Replace(old.SelfLink, "k8s-fw-", "", 1), 0
			w.Firewalls = append(w.Firewalls, &old)
		}, []string{"firewalls.delete"}},
	} {
		t.Run(variant.name, func(t *testing.T) {
			inUpstreamCluster(t, true, func(r *rig) {
				r.alter(func(s *fake.State) { variant.alter(world{s, r}) })
				r.guardAll()
				r.expectWrites(r.converge, variant.writes...)
				for _, name := range r.serviceNames() {
					for _, flow := range r.guard(name).flows {
						if _, err := r.cloud.Route(flow); err != nil {
							r.t.Fatalf("%s: %v", name, err)
						}
					}
				}
				r.restart()
				r.expectWrites(r.converge)
				r.deleteAll()
			})
		})
	}
}

func TestASharedProbeFirewallWithoutAClusterServiceIsLeftUntilADeletion(t *testing.T) {
	inRig(t, fake.Options{}, func(r *rig) {
		r.serve("web", local(30000))
		stray := *r.firewall("k8s-" + r.base("web") + "-http-hc")
		stray.Name = sharedProbes
		byHand(r, r.api().Firewalls.Insert(project, &stray))
		r.expectWrites(r.drift)
		r.deleteAll()
	})
}

func TestDenyMode(t *testing.T) {
	inUpstreamCluster(t, true, func(r *rig) {
		priorities := func() (allow, deny []int64) {
			for _, f := range r.cloud.Dump().Firewalls {
				if len(f.Denied) > 0 {
					deny = append(deny, f.Priority)
				} else if f.Priority != 1000 {
					allow = append(allow, f.Priority)
				}
			}
			return allow, deny
		}
		r.opts.Cloud.DenyFirewalls = true
		r.restart()
		r.converge()
		if allow, deny := priorities(); !slices.Equal(allow, slices.Repeat([]int64{999}, 9)) ||
			!slices.Equal(deny, slices.Repeat([]int64{1000}, 7)) {
			r.t.Fatalf("allow rules at %v, deny rules at %v", allow, deny)
		}

		// Without the flag, the deny rules stay and every edit still wins over them.
		r.opts.Cloud.DenyFirewalls = false
		r.restart()
		r.edit("plain", ports("80", "443"), local(30000))
		r.serve("neighbour", onIP("198.18.200.1"), ports("443"))
		r.expectAtRest()

		r.opts.Cloud.RemoveDenyFirewalls = true
		r.restart()
		r.converge()
		r.drift()
		if allow, deny := priorities(); len(allow)+len(deny) > 0 {
			r.t.Fatalf("allow rules at %v, deny rules at %v", allow, deny)
		}
	})
}

func TestEditingAdoptedBalancers(t *testing.T) {
	t.Run("an ephemeral IP is reserved only when its rules change", func(t *testing.T) {
		inUpstreamCluster(t, true, func(r *rig) {
			r.edit("plain", sources("192.0.2.0/24"))
			r.expectWrites(r.converge, "firewalls.patch")
			r.edit("plain", ports("80", "443"))
			r.expectWrites(r.converge, "addresses.insert", "forwardingRules.insert", "firewalls.patch")
			r.expectAtRest()
		})
	})
	t.Run("a second protocol on an internal IP is refused", func(t *testing.T) {
		inUpstreamCluster(t, true, func(r *rig) {
			r.edit("internal", ports("80", "53/UDP"))
			r.refused("internal", loadbalancer.ReasonAddressUnavailable, "SHARED_LOADBALANCER_VIP")
			r.edit("internal", ports("80", "443"), annotation(keyInterruptions, "never"))
			r.refused("internal", loadbalancer.ReasonInterruptionRefused)
		})
	})
	t.Run("a further port replaces an internal rule, on the same IP through any crash", func(t *testing.T) {
		for what := range mishaps {
			for nth, happened := 1, true; happened; nth++ {
				inUpstreamCluster(t, true, func(r *rig) {
					r.guard("internal").mayInterrupt = true
					r.edit("internal", ports("80", "443"))
					happened = r.syncWith(what, nth)
					r.converge()
					r.expectEvent(loadbalancer.ReasonInterrupting)
					r.expectIP("internal", "10.128.128.2")
					r.expectAtRest()
				})
			}
		}
	})
	t.Run("upstream's complaint about mixed protocols is cleared", func(t *testing.T) {
		inUpstreamCluster(t, true, func(r *rig) {
			r.edit("udp", ports("53", "53/UDP"), func(s *v1.Service) {
				s.Status.Conditions = []metav1.Condition{
					{Type: conditionMixedPorts, Status: "True"},
					{Type: "someone-elses", Status: "True"},
				}
			})
			r.converge()
			if conditions := r.service("udp").Status.Conditions; len(conditions) != 2 {
				r.t.Errorf("conditions: %+v", conditions)
			}
		})
	})
}

func TestHandOver(t *testing.T) {
	rbs := annotation("cloud.google.com/l4-rbs", "enabled")
	for name, c := range map[string]struct {
		edits []edit
		setUp func(*rig)
	}{
		"annotation":         {edits: []edit{rbs}},
		"external v2":        {edits: []edit{finalizer("gke.networking.io/l4-netlb-v2")}},
		"external v3":        {edits: []edit{finalizer("gke.networking.io/l4-netlb-v3"), ports("80/SCTP")}},
		"internal v2":        {edits: []edit{internal, finalizer("gke.networking.io/l4-ilb-v2")}},
		"external by flag":   {setUp: func(r *rig) { r.opts.Cloud.HandOverExternal = true }},
		"internal by config": {edits: []edit{internal}, setUp: func(r *rig) { r.opts.Cloud.HandOverInternal = true }},
		"class": {edits: []edit{func(s *v1.Service) {
			s.Spec.LoadBalancerClass = new("networking.gke.io/l4-regional-external-legacy")
		}}},
		"rule on a backend service": {setUp: func(r *rig) {
			const regional = "https://www.googleapis.com/compute/v1/projects/acme/regions/us-central1/"
			r.must(r.cloud.Load(fake.State{ForwardingRules: []*compute.ForwardingRule{{
				SelfLink:       regional + "forwardingRules/" + r.base("web"),
				IPAddress:      "192.0.2.9",
				BackendService: regional + "backendServices/k8s2-web",
			}}}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, fake.Options{}, func(r *rig) {
				r.add("web", c.edits...)
				if c.setUp != nil {
					c.setUp(r)
				}
				r.restart()
				service := r.service("web")
				r.expectWrites(func() {
					expectElsewhere := func(err error) {
						if !errors.Is(err, cloudprovider.ImplementedElsewhere) || errors.Unwrap(err) != nil {
							r.t.Errorf("got %v, want the bare ImplementedElsewhere", err)
						}
					}
					if loadbalancer.WantedBy(service) {
						_, err := r.EnsureLoadBalancer(r.ctx, "", service, nil)
						expectElsewhere(err)
						r.must(r.UpdateLoadBalancer(r.ctx, "", service, nil))
						r.drift()
						r.edit("web", deleted)
					}
					expectElsewhere(r.EnsureLoadBalancerDeleted(r.ctx, "", r.service("web")))
					r.drift()
				})
				// Only a Service that no controller has taken is told, and only once.
				warnings := 0
				if loadbalancer.WantedBy(service) && len(service.Finalizers) == 1 {
					warnings = 1
					r.expectEvent(loadbalancer.ReasonLeftToIngressGCE)
				}
				if r.patchCount() > 0 || len(r.eventsSince(0)) != warnings {
					r.t.Errorf("%d patches and Events %v", r.patchCount(), r.eventsSince(0))
				}
			})
		})
	}
	t.Run("what exists in our shape stays ours", func(t *testing.T) {
		inUpstreamCluster(t, true, func(r *rig) {
			r.serve("ours")
			r.opts.Cloud.HandOverExternal, r.opts.Cloud.HandOverInternal = true, true
			r.restart()
			r.edit("plain", rbs)
			r.edit("ours", rbs)
			r.expectWrites(r.converge)
			r.deleteAll()
		})
	})
}
