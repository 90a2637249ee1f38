package allocator

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// wantRecord checks the type and the message of the one condition that holds a Service's assignment.
func (r *rig) wantRecord(key, want string) {
	r.Helper()
	service, err := r.get(key)
	r.must(err)
	var got []string
	for _, condition := range service.Status.Conditions {
		if strings.HasPrefix(condition.Type, record.ConditionAssigned) {
			got = append(got, strings.TrimPrefix(condition.Type, "holdfast-lb.io/")+" "+condition.Message)
		}
	}
	if !slices.Equal(got, []string{want}) {
		r.Errorf("%s has the records %q, want %q", key, got, want)
	}
}

func (r *rig) report(directors ...record.Director) {
	var reports []record.Report
	for _, director := range directors {
		reports = append(reports, record.Report{Director: director, Expires: time.Now().Add(time.Hour)})
	}
	r.reports.Store(&reports)
	time.Sleep(time.Second)
}

func holding(ip string) record.Director {
	return record.Director{RecordVersion: record.Version2, Instances: []vrrp.Status{
		{State: vrrp.Master, VIPs: []netip.Addr{netip.MustParseAddr(ip)}},
	}}
}

func (r *rig) wantIngress(key string, want edit) {
	r.Helper()
	service, err := r.get(key)
	r.must(err)
	wanted := &v1.Service{}
	want(wanted)
	if !equality.Semantic.DeepEqual(service.Status.LoadBalancer, wanted.Status.LoadBalancer) {
		r.Errorf("%s has the status %+v", key, service.Status.LoadBalancer)
	}
}

func TestATakeoverLeavesTheIngressAloneUntilADirectorHoldsTheAddress(t *testing.T) {
	inRig(t, func(r *rig) {
		hearsSpeaker := record.Director{RecordVersion: record.Version2}
		hearsNobody := record.Director{RecordVersion: record.Version2, Vacant: holding("192.0.2.12").Held()}
		elsewhere := record.Director{RecordVersion: record.Version2, OffSegment: hearsNobody.Vacant}
		r.apply("web", shows("192.0.2.12"), families("PreferDualStack", "IPv4", "IPv6"))
		for _, step := range []struct {
			directors []record.Director
			want      string
		}{
			{nil, "AssignedV2 pool=public takeover=standby"},
			{[]record.Director{hearsNobody, hearsSpeaker}, "AssignedV2 pool=public takeover=standby"},
			{[]record.Director{elsewhere}, "AssignedV2 pool=public takeover=standby"},
			{[]record.Director{hearsNobody, elsewhere, {}}, "Assigned pool=public takeover=announcing"},
		} {
			r.report(step.directors...)
			r.wantRecord("web", step.want)
			r.restart()
			r.apply("web")
			r.wantRecord("web", step.want)
			r.wantIngress("web", shows("192.0.2.12"))
		}
		r.report(holding("192.0.2.12"))
		r.want("web", "[192.0.2.12 2001:db8::1] 0 InSync")
		r.wantMode("web", record.PolicyCluster, v1.LoadBalancerIPModeProxy)
	})
}

func TestTheControllerBacksOffFromAStatusThatAnotherKeepsRewriting(t *testing.T) {
	for ip, want := range map[string]string{
		"192.0.2.10": "Assigned pool=public takeover=announcing",
		"192.0.2.12": "AssignedV2 pool=public takeover=standby",
	} {
		inRig(t, func(r *rig) {
			r.apply("web")
			r.report(holding("192.0.2.10"))
			rewrites := 0
			for range 60 {
				if service, _ := r.get("web"); service.Status.LoadBalancer.Ingress[0].IPMode != nil {
					shows(ip)(service)
					_, err := r.api.CoreV1().Services("default").UpdateStatus(r.Context(), service,
						metav1.UpdateOptions{})
					r.must(err)
					rewrites++
				}
				time.Sleep(time.Second)
			}
			if rewrites != maxOverwrites {
				r.Errorf("the other controller had to write %d times", rewrites)
			}
			r.want("web", "["+ip+"] 0 StatusContested")
			r.wantRecord("web", want)
			r.wantIngress("web", shows(ip))

			r.report(holding(ip))
			time.Sleep(backOff)
			r.want("web", "["+ip+"] 0 InSync")
		})
	}
}

// An agent of the first release serves only what has the condition Assigned, all in one group on one interface.
func TestGroupsAndSegmentsAreRecordedWhereAnOldAgentDoesNotLook(t *testing.T) {
	inRig(t, func(r *rig) {
		const file = `traffic: {dataPlane: nftables}
pools:
  - {name: lan, addresses: 192.0.2.10-192.0.2.99}
  - {name: dmz, addresses: 198.51.100.10-198.51.100.99, interface: eth1}
`
		key := annotation(record.AnnotationSharingKey, "dns")
		r.setPools(file)
		r.apply("old1")
		r.apply("old2")
		r.setPools(file + "vrrp: {groupRouterIDs: 201-202}")
		r.restart()
		r.apply("a", key)
		r.apply("shares", key, ports(443))
		r.apply("b", local)
		r.apply("dmz", annotation(record.AnnotationPool, "dmz"))
		for _, next := range []string{file + "vrrp: {groupRouterIDs: 205}", onNftables} {
			r.setPools(next)
			r.restart()
			for name, want := range map[string]string{
				"old1": "Assigned pool=lan", "old2": "Assigned pool=lan",
				"a": "AssignedV2 pool=lan group=201", "shares": "AssignedV2 pool=lan group=201",
				"b": "AssignedV2 pool=lan policy=Local group=202", "dmz": "AssignedV2 pool=dmz interface=eth1",
			} {
				r.apply(name)
				r.wantRecord(name, want)
			}
		}
		r.setPools(strings.Replace(file, "eth1", "eth2", 1))
		r.wantRecord("dmz", "AssignedV2 pool=dmz interface=eth2")
	})
}
