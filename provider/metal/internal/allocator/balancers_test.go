package allocator

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const twoPools = `pools:
  - {name: public, addresses: [192.0.2.10-192.0.2.12, "2001:db8::/120"]}
  - {name: shop, addresses: [198.51.100.1], namespaces: [shop]}
  - {name: spare, addresses: [203.0.113.1-203.0.113.9], autoAssign: false}`

// A rig is a controller on virtual time, in which the test plays the stock one.
type rig struct {
	*testing.T
	*Balancers
	api     *kubefake.Clientset
	path    string
	stop    context.CancelFunc
	reports atomic.Pointer[[]record.Report]
}

func inRig(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			T: t, api: kubefake.NewClientset(), path: filepath.Join(t.TempDir(), "holdfast.yaml"), stop: func() {},
		}
		r.setPools(twoPools)
		r.restart()
		defer func() { r.stop(); time.Sleep(time.Minute) }()
		test(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) setPools(text string) {
	r.must(os.WriteFile(r.path, []byte(text), 0o600))
	time.Sleep(5 * time.Second)
}

func (r *rig) restart() {
	r.stop()
	file, err := config.Open(r.path)
	r.must(err)
	var ctx context.Context
	ctx, r.stop = context.WithCancel(klog.NewContext(r.Context(), logr.Discard()))
	factory := informers.NewSharedInformerFactory(r.api, 0)
	r.Balancers = NewBalancers(file, metrics.NewKubeRegistry().MustRegister)
	r.must(r.Start(ctx, r.api, factory, func() []record.Report { return ptr.Deref(r.reports.Load(), nil) }))
	factory.Start(ctx.Done())
	time.Sleep(time.Second)
}

type edit func(*v1.Service)

func annotation(key, value string) edit {
	return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) }
}

func ports(numbers ...int32) edit {
	return func(s *v1.Service) {
		s.Spec.Ports = nil
		for _, number := range numbers {
			s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Port: number, Protocol: v1.ProtocolTCP})
		}
	}
}

func families(policy v1.IPFamilyPolicy, families ...v1.IPFamily) edit {
	return func(s *v1.Service) { s.Spec.IPFamilyPolicy, s.Spec.IPFamilies = &policy, families }
}

func onIP(ip string) edit    { return func(s *v1.Service) { s.Spec.LoadBalancerIP = ip } }
func local(s *v1.Service)    { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal }
func notLocal(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyCluster }
func unchanged(*v1.Service)  {}

func (r *rig) get(key string) (*v1.Service, error) {
	namespace, name, found := strings.Cut(key, "/")
	if !found {
		namespace, name = "default", key
	}
	service, err := r.api.CoreV1().Services(namespace).Get(r.Context(), name, metav1.GetOptions{})
	if err != nil {
		service = &v1.Service{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: name, UID: types.UID(key), CreationTimestamp: metav1.Now(),
			},
		}
	}
	return service, err
}

// apply creates or edits a Service, and ensures it.
func (r *rig) apply(key string, edits ...edit) {
	service, err := r.get(key)
	if err != nil {
		service.Spec.Type = v1.ServiceTypeLoadBalancer
		service.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
		ports(80)(service)
	}
	for _, edit := range edits {
		edit(service)
	}
	if err != nil {
		_, err = r.api.CoreV1().Services(service.Namespace).Create(r.Context(), service, metav1.CreateOptions{})
	} else {
		_, err = r.api.CoreV1().Services(service.Namespace).Update(r.Context(), service, metav1.UpdateOptions{})
	}
	r.must(err)
	synctest.Wait()
	if _, err := r.EnsureLoadBalancer(klog.NewContext(r.Context(), logr.Discard()), "", service, nil); !isRefusal(err) {
		r.must(err)
	}
	time.Sleep(time.Second)
}

func (r *rig) delete(key string) {
	service, err := r.get(key)
	r.must(err)
	r.must(r.api.CoreV1().Services(service.Namespace).Delete(r.Context(), service.Name, metav1.DeleteOptions{}))
	r.must(r.EnsureLoadBalancerDeleted(r.Context(), "", service))
	time.Sleep(time.Second)
}

// want checks a Service's addresses, router ID and state, as in "[192.0.2.10] 0 InSync".
func (r *rig) want(key, want string) {
	r.Helper()
	service, err := r.get(key)
	r.must(err)
	a := record.Read(service)
	condition := meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionInSync)
	got := fmt.Sprintf("%v %d %s: %s", a.Addresses, a.RouterID, condition.Reason, condition.Message)
	if !strings.HasPrefix(got, want) {
		r.Errorf("%s has %s, want %s", key, got, want)
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if a.Stage != record.StageDone {
			if ptr.Deref(ingress.IPMode, "") == v1.LoadBalancerIPModeProxy {
				r.Errorf("%s has mode Proxy before a director holds it", key)
			}
		} else if (*ingress.IPMode == v1.LoadBalancerIPModeProxy) == (a.Policy == record.PolicyLocal) {
			r.Errorf("%s has mode %s", key, *ingress.IPMode)
		}
	}
}

func TestWhatAServiceGets(t *testing.T) {
	v4, v6 := v1.IPv4Protocol, v1.IPv6Protocol
	for _, c := range []struct {
		key, want string
		edits     []edit
	}{
		{"web", "[192.0.2.10] 0 InSync", nil},
		{"web", "[192.0.2.10] 101 InSync", []edit{local}},
		{"web", "[2001:db8::1] 0 InSync", []edit{families("SingleStack", v6)}},
		{"web", "[2001:db8::1 192.0.2.10] 0 InSync", []edit{families("RequireDualStack", v6, v4)}},
		{
			"web",
			"[192.0.2.12 2001:db8::7] 0 InSync",
			[]edit{
				families("PreferDualStack", v4, v6), annotation(record.AnnotationAddresses, "2001:DB8::7, 192.0.2.12"),
			},
		},
		{"web", "[203.0.113.1] 0 InSync", []edit{annotation(record.AnnotationPool, " Spare")}},
		{"web", "[203.0.113.5] 0 InSync", []edit{onIP("203.0.113.5")}},
		{"shop/web", "[198.51.100.1] 0 InSync", []edit{families("PreferDualStack", v4, v6)}},
		{"shop/web", "[] 0 PoolExhausted", []edit{families("RequireDualStack", v4, v6)}},
		{"web", "[] 0 AddressUnavailable", []edit{onIP("198.51.100.1")}},
		{"web", "[] 0 AddressUnavailable", []edit{onIP("10.0.0.1")}},
		{"web", "[] 0 InvalidService", []edit{onIP("2001:db8::1")}},
		{"web", "[] 0 InvalidService", []edit{annotation(record.AnnotationPool, "shop")}},
		{"web", "[] 0 InvalidService", []edit{func(s *v1.Service) { s.Spec.Ports[0].Protocol = v1.ProtocolSCTP }}},
		{
			"web",
			"[192.0.2.10] 0 InSync: The load balancer is as the Service asks; annotation",
			[]edit{annotation(record.AnnotationScheduler, "best")},
		},
	} {
		inRig(t, func(r *rig) {
			r.apply(c.key, c.edits...)
			r.want(c.key, c.want)
		})
	}
}

func TestARestartLoadsEveryAssignmentFirstAndWritesNothing(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("old", local)
		r.restart()
		r.apply("new", local)
		r.want("new", "[192.0.2.11] 102 InSync")
		r.restart()
		r.api.ClearActions()
		r.apply("old", unchanged)
		if slices.ContainsFunc(r.api.Actions(), func(a kubetesting.Action) bool { return a.GetVerb() == "patch" }) {
			r.Errorf("actions: %v", r.api.Actions())
		}
	})
}

func TestEditingAPoolNeverRenumbers(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply("any")
		r.apply("named", annotation(record.AnnotationPool, "spare"))
		r.setPools("pools: [{name: spare, addresses: [10.0.0.0/24]}, {name: other, addresses: [203.0.113.1]}]")
		for range 2 {
			r.apply("any", ports(443))
			r.apply("named", ports(443))
			r.want("any", "[192.0.2.10] 0 InSync")
			r.want("named", "[203.0.113.1] 0 InSync")
			r.restart()
		}
		r.apply("any", annotation(record.AnnotationPool, "spare"))
		r.want("any", "[10.0.0.1] 0 InSync")
	})
}

func TestTheOldestWaitingServiceGetsTheNextAddress(t *testing.T) {
	inRig(t, func(r *rig) {
		for _, name := range []string{"a", "b", "c", "older", "newer", "newest"} {
			r.apply(name)
		}
		r.want("older", "[] 0 PoolExhausted")
		events, err := r.api.CoreV1().Events("default").List(r.Context(), metav1.ListOptions{})
		r.must(err)
		if !slices.ContainsFunc(events.Items, func(e v1.Event) bool {
			return e.Type == "Warning" && e.Reason == "PoolExhausted"
		}) {
			r.Errorf("events: %v", events.Items)
		}
		r.delete("b")
		r.want("older", "[192.0.2.11] 0 InSync")
		r.apply("a", onIP("203.0.113.1"))
		r.want("newer", "[192.0.2.10] 0 InSync")
		r.setPools(strings.Replace(twoPools, "192.0.2.12", "192.0.2.13", 1))
		r.want("newest", "[192.0.2.13] 0 InSync")
	})
}

func TestHostsThatTheFileNamesAreNotHandedOut(t *testing.T) {
	inRig(t, func(r *rig) {
		r.setPools(`pools: [{name: wide, addresses: [192.0.2.1-192.0.2.9]}]
vrrp: {unicastPeers: [192.0.2.1, 192.0.2.2]}
controlPlane:
  vrrpInstances: [{virtualIPs: [192.0.2.100], unicastPeers: [192.0.2.3]}]
  virtualServers: [{address: 192.0.2.100}]
  backends: [192.0.2.4]`)
		r.apply("any")
		r.apply("named", onIP("192.0.2.2"))
		r.want("any", "[192.0.2.5] 0 InSync")
		r.want("named", "[] 0 AddressUnavailable")
	})
}

func TestTheGaugesShowExhaustionAndEveryRefusal(t *testing.T) {
	inRig(t, func(r *rig) {
		for _, name := range []string{"a", "b", "c", "waiting"} {
			r.apply(name)
		}
		r.apply("invalid", annotation(record.AnnotationAddresses, "203.0.113.300"))
		g := r.allocator.gauges
		want := func(name string, gauge metrics.GaugeMetric, value float64) {
			if got, err := testutil.GetGaugeMetricValue(gauge); err != nil || got != value {
				r.Errorf("%s: %v, %v; want %v", name, got, err, value)
			}
		}
		want("IPv4 size", g.size.WithLabelValues("public", "IPv4"), 3)
		want("IPv4 used", g.used.WithLabelValues("public", "IPv4"), 3)
		want("IPv6 size", g.size.WithLabelValues("public", "IPv6"), 255)
		want("IPv6 used", g.used.WithLabelValues("public", "IPv6"), 0)
		want("refused", g.waiting, 2)
		r.delete("invalid")
		want("refused after a deletion", g.waiting, 1)
	})
}

func TestSharingIsOptIn(t *testing.T) {
	inRig(t, func(r *rig) {
		key := annotation(record.AnnotationSharingKey, "dns")
		r.apply("first", key)
		r.apply("second", key, ports(443))
		r.apply("same-port", key)
		r.apply("no-key", onIP("192.0.2.10"), ports(22))
		r.want("second", "[192.0.2.10] 0 InSync")
		r.want("same-port", "[192.0.2.11] 0 InSync")
		r.want("no-key", "[] 0 AddressUnavailable: Service default/first")

		r.apply("second", ports(80, 443))
		r.restart()
		r.apply("second", unchanged)
		r.apply("first", unchanged)
		r.want("second", "[192.0.2.10] 0 PortClash: Service default/first")
		r.want("first", "[192.0.2.10] 0 InSync")

		r.apply("first", local)
		r.want("first", "[192.0.2.10] 0 AddressUnavailable")
		r.apply("first", notLocal, ports(81))
		r.want("second", "[192.0.2.10] 0 InSync")
	})
}

func TestTheStatusIsKeptAndRestored(t *testing.T) {
	inRig(t, func(r *rig) {
		r.addNode("192.0.2.10")
		r.apply("web")
		r.apply("adopted", shows("10.9.9.9"))
		r.apply("copy", shows("192.0.2.11"))
		r.want("web", "[192.0.2.11] 0 InSync")
		r.want("adopted", "[10.9.9.9] 0 TakingOver")
		r.want("copy", "[192.0.2.12] 0 InSync")

		wiped, _ := r.get("web")
		wiped.Status = v1.ServiceStatus{}
		_, err := r.api.CoreV1().Services("default").UpdateStatus(r.Context(), wiped, metav1.UpdateOptions{})
		r.must(err)
		time.Sleep(time.Second)
		r.want("web", "[192.0.2.11] 0 InSync")
	})
}
