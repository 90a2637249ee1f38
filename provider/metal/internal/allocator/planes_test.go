package allocator

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const onNftables = twoPools + "\ntraffic: {dataPlane: nftables}"

func (r *rig) wantMode(name string, policy record.Policy, mode v1.LoadBalancerIPMode) {
	r.Helper()
	service, err := r.get(name)
	r.must(err)
	got, gotMode := record.Read(service).Policy, *service.Status.LoadBalancer.Ingress[0].IPMode
	if got != policy || gotMode != mode {
		r.Errorf("%s has the policy %q and the mode %s, want %q and %s", name, got, gotMode, policy, mode)
	}
}

func TestPolicyLocalFollowsTheDataPlane(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("old", local)
		r.setPools(onNftables)
		// Its VIP would be down while it moved to the shared instance.
		r.want("old", "[192.0.2.10] 101 InSync")
		r.wantMode("old", record.PolicyLocal, v1.LoadBalancerIPModeVIP)
		r.apply("new", local)
		r.restart()
		r.apply("new", unchanged)
		r.want("new", "[192.0.2.11] 0 InSync")
		r.wantMode("new", record.PolicyLocal, v1.LoadBalancerIPModeVIP)

		r.setPools(twoPools)
		r.want("old", "[192.0.2.10] 101 InSync")
		r.want("new", "[192.0.2.11] 102 InSync")
		r.wantMode("new", record.PolicyLocalOnDirector, v1.LoadBalancerIPModeProxy)
	})
}

func TestPolicyLocalSharesAnAddressOnlyOnNftables(t *testing.T) {
	inRig(t, func(r *rig) {
		r.setPools(onNftables)
		key := annotation(record.AnnotationSharingKey, "dns")
		r.apply("first", key, local)
		r.apply("second", key, local, ports(443))
		r.want("second", "[192.0.2.10] 0 InSync")
		r.setPools(twoPools)
		r.want("second", "[192.0.2.10] 0 AddressUnavailable")
	})
}

func TestASchedulerThatThePlaneLacksIsRefused(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("web", annotation(record.AnnotationScheduler, "wlc"))
		r.want("web", "[192.0.2.10] 0 InSync")
		r.setPools(onNftables)
		r.want("web", "[192.0.2.10] 0 InvalidService: annotation holdfast-lb.io/scheduler is wlc")
	})
}
