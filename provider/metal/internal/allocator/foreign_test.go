package allocator

import (
	"net/netip"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	keyIPs     = "metallb.io/loadBalancerIPs"
	keyOldIPs  = "metallb.universe.tf/loadBalancerIPs"
	keyPool    = "metallb.io/address-pool"
	inSyncWith = " 0 InSync: The load balancer is as the Service asks; annotation "
)

func TestOtherLoadBalancersAnnotations(t *testing.T) {
	for _, c := range []struct {
		want  string
		edits []edit
	}{
		{"[192.0.2.12] 0 InSync", []edit{annotation(keyIPs, "192.0.2.12")}},
		{"[192.0.2.12] 0 InSync", []edit{annotation(keyOldIPs, " 192.0.2.12\n")}},
		{"[192.0.2.12] 0 InSync", []edit{annotation("kube-vip.io/loadbalancerIPs", "192.0.2.12")}},
		{"[192.0.2.12] 0 InSync", []edit{annotation("lbipam.cilium.io/ips", "192.0.2.12")}},
		{"[192.0.2.12] 0 InSync", []edit{annotation("io.cilium/lb-ipam-ips", "192.0.2.12")}},
		{"[192.0.2.12 2001:db8::7] 0 InSync", []edit{
			families("RequireDualStack", "IPv4", "IPv6"), annotation(keyIPs, "2001:db8::7,192.0.2.12"),
		}},
		{"[203.0.113.1] 0 InSync", []edit{annotation(keyPool, "spare")}},
		{"[203.0.113.1] 0 InSync", []edit{annotation("metallb.universe.tf/address-pool", "spare")}},

		{"[192.0.2.12]" + inSyncWith + keyOldIPs + " differs from " + keyIPs, []edit{
			annotation(keyIPs, "192.0.2.12"), annotation(keyOldIPs, "192.0.2.11"),
		}},
		{"[192.0.2.11]" + inSyncWith + keyIPs + " has 192.0.2.12, but", []edit{
			annotation(keyIPs, "192.0.2.12"), annotation(record.AnnotationAddresses, "192.0.2.11"),
		}},
		{"[192.0.2.10]" + inSyncWith + keyPool + " differs from holdfast-lb.io/pool", []edit{
			annotation(keyPool, "spare"), annotation(record.AnnotationPool, "public"),
		}},
		{"[192.0.2.11]" + inSyncWith + keyPool + " names a pool", []edit{
			annotation(keyPool, "spare"), onIP("192.0.2.11"),
		}},
		{"[203.0.113.1]" + inSyncWith + keyIPs + " has 192.0.2.12, which is not in", []edit{
			annotation(keyIPs, "192.0.2.12"), annotation(record.AnnotationPool, "spare"),
		}},
		{"[192.0.2.10]" + inSyncWith + "kube-vip.io/egress is another",
			[]edit{annotation("kube-vip.io/egress", "true")}},

		{"[] 0 InvalidService: annotation " + keyIPs, []edit{annotation(keyIPs, "192.0.2.300")}},
		{"[] 0 InvalidService: annotation " + keyPool, []edit{annotation(keyPool, "none")}},
		{"[] 0 AddressUnavailable", []edit{annotation("kube-vip.io/loadbalancerIPs", "0.0.0.0")}},
	} {
		inRig(t, func(r *rig) {
			r.apply("web", c.edits...)
			r.want("web", c.want)
		})
	}
}

func TestMetalLBsSharingKey(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("first", annotation("metallb.io/allow-shared-ip", "dns"))
		r.apply("second", annotation("metallb.universe.tf/allow-shared-ip", "dns"), ports(443))
		r.want("second", "[192.0.2.10] 0 InSync")
	})
}

// The status is then as an earlier release left it, which ignored the annotation.
func TestAForeignAnnotationMovesNoLiveServiceUnlessItAllowsThat(t *testing.T) {
	for _, asks := range []edit{annotation(keyIPs, "203.0.113.1"), annotation(keyPool, "spare")} {
		inRig(t, func(r *rig) {
			r.apply("web")
			for range 2 {
				r.apply("web", asks)
				r.want("web", "[192.0.2.10]"+inSyncWith+"metallb.io/")
				r.restart()
			}
			r.apply("web", annotation(record.AnnotationInterruptions, "allowed"))
			r.want("web", "[203.0.113.1] 0 InSync")
		})
	}
}

func TestAnEditOfAnHonouredAnnotationMovesTheService(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("web", annotation(keyIPs, "192.0.2.11"))
		r.restart()
		r.apply("web", annotation(keyIPs, "192.0.2.12"))
		r.want("web", "[192.0.2.12] 0 InSync")
	})
}

func TestPoolsByPriorityAndSelector(t *testing.T) {
	inRig(t, func(r *rig) {
		r.setPools(`pools:
  - {name: last, addresses: 10.0.0.1-10.0.0.9}
  - {name: second, addresses: 10.0.2.1, priority: 20}
  - {name: first, addresses: 10.0.0.254-10.0.1.2, priority: 3, avoidBuggyIPs: true, exclude: [10.0.0.254, 10.0.1.1]}
  - {name: team, addresses: 10.0.3.1, namespaceSelectors: team=shop, fallBack: true}
  - {name: edge, addresses: 10.0.4.1, serviceSelectors: [tier=edge]}`)
		for _, name := range []string{"default", "shop"} {
			namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{"team": name}}}
			_, err := r.api.CoreV1().Namespaces().Create(r.Context(), namespace, metav1.CreateOptions{})
			r.must(err)
		}
		edge := func(s *v1.Service) { s.Labels = labels.Set{"tier": "edge"} }
		for _, c := range []struct {
			key, want string
			edit      edit
		}{
			{"a", "[10.0.1.2] 0 InSync", unchanged},
			{"b", "[10.0.2.1] 0 InSync", unchanged},
			{"c", "[10.0.0.1] 0 InSync", unchanged},
			{"shop/a", "[10.0.3.1] 0 InSync", unchanged},
			{"shop/b", "[10.0.0.2] 0 InSync", unchanged},
			{"d", "[] 0 AddressUnavailable", onIP("10.0.4.1")},
			{"d", "[10.0.4.1] 0 InSync", edge},
			{"e", "[] 0 PoolExhausted", edge},
			{"f", "[] 0 AddressUnavailable", onIP("10.0.1.0")},
		} {
			r.apply(c.key, c.edit)
			r.want(c.key, c.want)
		}
		if size := UsageOf(r.file.Current().Pools[2:3], slices.Values([]netip.Addr{}))[0].Size; size != 1 {
			r.Errorf("the pool first has %v addresses, want 1", size)
		}
	})
}
