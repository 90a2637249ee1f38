package allocator

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func shows(ips ...string) edit {
	return func(s *v1.Service) {
		s.Status.LoadBalancer.Ingress = nil
		for _, ip := range ips {
			s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, v1.LoadBalancerIngress{IP: ip})
		}
	}
}

func (r *rig) addNode(ip string) {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: ip}, Status: v1.NodeStatus{Addresses: []v1.NodeAddress{{Address: ip}}},
	}
	_, err := r.api.CoreV1().Nodes().Create(r.Context(), node, metav1.CreateOptions{})
	r.must(err)
	time.Sleep(time.Second)
}

// create makes a Service that the controller does not get to see yet.
func (r *rig) create(key string, edits ...edit) {
	service, _ := r.get(key)
	service.Spec.Type = v1.ServiceTypeLoadBalancer
	for _, edit := range slices.Concat([]edit{ports(80)}, edits) {
		edit(service)
	}
	_, err := r.api.CoreV1().Services(service.Namespace).Create(r.Context(), service, metav1.CreateOptions{})
	r.must(err)
	time.Sleep(time.Second)
}

// wantNone checks that agents would serve nothing for a Service.
func (r *rig) wantNone(key string) {
	r.Helper()
	if service, _ := r.get(key); record.IsAssigned(service) || !wasRefused(service) {
		r.Errorf("%s has the status %+v", key, service.Status)
	}
}

func TestANodesAddressIsNeverKept(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inRig(t, func(r *rig) {
			r.addNode("10.0.0.1")
			r.addNode("10.0.0.2")
			r.apply("first")
			r.create("left", shows("10.0.0.1", "10.0.0.2"))
			r.create("named", shows("10.0.0.1"), onIP("10.0.0.1"))
			r.create("invalid", shows("10.0.0.2"), annotation(record.AnnotationAddresses, "nonsense"))
			if restart {
				r.restart()
			}
			for _, key := range []string{"left", "named", "invalid"} {
				r.apply(key)
			}
			r.want("left", "[192.0.2.11] 0 InSync")
			r.wantNone("named")
			r.wantNone("invalid")
		})
	}
}

func TestAServiceLeavesAnAddressThatANodeJoinsWith(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("any")
		r.apply("named", onIP("192.0.2.12"))
		r.addNode("192.0.2.10")
		r.addNode("192.0.2.12")
		r.want("any", "[192.0.2.11] 0 InSync")
		r.want("named", "[] 0 AddressUnavailable")
		events, err := r.api.CoreV1().Events("default").List(r.Context(), metav1.ListOptions{})
		r.must(err)
		if !slices.ContainsFunc(events.Items, func(e v1.Event) bool {
			return e.Type == "Warning" && e.Reason == "IPLost"
		}) {
			r.Errorf("events: %v", events.Items)
		}
	})
}

func TestAVIPThatItsHolderReportsIsKept(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("web")
		instance := vrrp.Status{State: vrrp.Backup, VIPs: []netip.Addr{netip.MustParseAddr("192.0.2.10")}}
		r.reports.Store(&[]record.Report{
			{Director: record.Director{Node: "192.0.2.10", Instances: []vrrp.Status{instance}}},
		})
		r.addNode("192.0.2.10")
		r.restart()
		r.apply("web")
		r.want("web", "[192.0.2.10] 0 InSync")
	})
}

func TestASlipInTheFileRenumbersNothing(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("web")
		r.setPools(twoPools + "\nvrrp: {unicastPeers: [192.0.2.10]}")
		r.restart()
		r.apply("web", ports(443))
		r.want("web", "[192.0.2.10] 0 InSync")
	})
}

func TestAnAddressInUseAnywhereIsTaken(t *testing.T) {
	for name, use := range map[string][]edit{
		"another class": {shows("192.0.2.10"), func(s *v1.Service) { s.Spec.LoadBalancerClass = new("other") }},
		"external IP": {func(s *v1.Service) {
			s.Spec.Type = v1.ServiceTypeClusterIP
			s.Spec.ExternalIPs = []string{"192.0.2.10"}
		}},
		"cluster IP": {func(s *v1.Service) {
			s.Spec.Type = v1.ServiceTypeClusterIP
			s.Spec.ClusterIPs = []string{"192.0.2.10"}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.create("user", use...)
				r.apply("any")
				r.apply("named", onIP("192.0.2.10"))
				r.want("any", "[192.0.2.11] 0 InSync")
				r.want("named", "[] 0 AddressUnavailable: Service default/user")
				r.delete("user")
				r.want("named", "[192.0.2.10] 0 InSync")

				// Otherwise anyone could take a Service's address away.
				r.create("user", use...)
				r.restart()
				r.apply("named")
				r.want("named", "[192.0.2.10] 0 InSync")
			})
		})
	}
}

func TestACopyStaysRefusedAcrossRestarts(t *testing.T) {
	for name, status := range map[string]func(*v1.Service) edit{
		"the whole status": func(original *v1.Service) edit {
			return func(s *v1.Service) { s.Status = original.Status }
		},
		"only the address": func(*v1.Service) edit { return shows("192.0.2.10") },
		"with another's port": func(*v1.Service) edit {
			return func(s *v1.Service) { shows("192.0.2.10")(s); ports(443)(s) }
		},
	} {
		for _, seenFirst := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				inRig(t, func(r *rig) {
					r.apply("web", onIP("192.0.2.10"))
					original, _ := r.get("web")
					r.create("a-copy", onIP("192.0.2.10"), status(original))
					if seenFirst {
						r.apply("a-copy")
					}
					for range 2 {
						r.restart()
						r.apply("a-copy")
						r.apply("web")
						r.wantNone("a-copy")
						r.want("web", "[192.0.2.10] 0 InSync")
					}
				})
			})
		}
	}
}

func TestServicesThatAnotherControllerLetShareGoOnSharing(t *testing.T) {
	inRig(t, func(r *rig) {
		r.create("tcp", shows("192.0.2.12"))
		r.create("other", shows("192.0.2.12"), ports(443))
		for _, key := range []string{"other", "tcp"} {
			r.restart()
			r.apply(key)
			r.want(key, "[192.0.2.12] 0 TakingOver")
		}
	})
}
