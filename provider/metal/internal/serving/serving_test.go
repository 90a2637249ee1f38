package serving

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	namespace = "holdfast-system"
	master    = `"instances": [{"state": "MASTER", "vips": ["192.0.2.10"]}]`
	fault     = `"instances": [{"state": "FAULT", "vips": ["192.0.2.10"]}]`
	noPods    = `"withoutBackends": ["default/web"]`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lease(node, status string, age time.Duration) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: node,
			Labels:      map[string]string{record.DirectorLabel: "true"},
			Annotations: map[string]string{record.DirectorAnnotation: status},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &node,
			LeaseDurationSeconds: new(int32(60)),
			RenewTime:            &metav1.MicroTime{Time: time.Now().Add(-age)},
		},
	}
}

func web(assignment string, ips ...string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer},
	}
	service.Status.Conditions = []metav1.Condition{
		{Type: record.ConditionAssigned, Status: metav1.ConditionTrue, Message: assignment},
	}
	for _, ip := range ips {
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress,
			v1.LoadBalancerIngress{IP: ip})
	}
	return service
}

func stateOf(service *v1.Service, leases ...*coordinationv1.Lease) string {
	state := NewDirectors(record.ReadLeases(leases), time.Now()).StateOf(service)
	return fmt.Sprintf("%s: %s", state.Reason, state.Message)
}

func TestWhyAServiceIsNotServed(t *testing.T) {
	cluster, local := web("pool=p", "192.0.2.10"), web("pool=p routerID=101", "192.0.2.10")
	for _, c := range []struct {
		service       *v1.Service
		status        string
		age           time.Duration
		reason, words string
	}{
		{cluster, master, 0, "Serving", ""},
		{web("pool=p", "192.0.2.10", "2001:db8::1"), master, 0, "NoDirector", "No director holds 2001:db8::1"},
		{web("pool=p"), master, 0, "NoDirector", "has no address"},
		{cluster, master, time.Hour, "NoDirector", "a has not reported since"},
		{cluster, master + "," + noPods, 0, "NoBackends", "a holds 192.0.2.10, but has no back end"},
		{cluster, master + `, "unanswered": ["default/web"], "problems": ["rp_filter"]`, 0, "NoAnswer", "rp_filter"},
		{local, fault + "," + noPods, 0, "NoBackends", "a ready pod on a director"},
		{local, fault + `, "maintenance": true`, 0, "NoDirector", "a has handed over"},
		{cluster, fault + `, "withdrawing": "annotation"`, 0, "NoDirector", "a has withdrawn"},
		{
			cluster, `"instances": [{"state": "STOPPED", "vips": ["192.0.2.10"]}], "problems": ` +
				`["keepalived is not running"]`, 0, "NoDirector", "keepalived is not running",
		},
		{cluster, noPods + `, "problems": ["nft refuses"]`, 0, "NoDirector", "nft refuses"},
	} {
		got := stateOf(c.service, lease("a", "{"+c.status+"}", c.age))
		if !strings.HasPrefix(got, c.reason+":") || !strings.Contains(got, c.words) {
			t.Errorf("%s gives %q, want %s and %q", c.status, got, c.reason, c.words)
		}
	}
	if got := stateOf(cluster); !strings.Contains(got, "label two or more nodes") {
		t.Errorf("without a director: %s", got)
	}
}

func TestTheLeaseOfVersion1(t *testing.T) {
	status, err := os.ReadFile("testdata/version1/lease-status.json")
	must(t, err)
	released := lease("a", string(status), 0)
	if got := stateOf(web("pool=p", "192.0.2.10"), released); !strings.HasPrefix(got, "Serving:") {
		t.Error(got)
	}
	if got := record.ReadLease(released); fmt.Sprint(got.Draining,
		len(got.Problems)) != "[{TCP 192.0.2.10:80 10.0.0.2:8080 3}] 1" {
		t.Errorf("got %+v", got)
	}
}

// start runs a reporter until the returned function is called.
func start(t *testing.T, api *kubefake.Clientset) (stop func()) {
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
	factory := informers.NewSharedInformerFactory(api, 0)
	Start(ctx, api, factory, namespace, lbclass.Selector{})
	factory.Start(ctx.Done())
	time.Sleep(2 * interval)
	return func() { cancel(); time.Sleep(interval) }
}

func TestOnlyALastingFaultIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := kubefake.NewClientset(web("pool=p", "192.0.2.10"), lease("a", "{"+master+"}", 0))
		services := api.CoreV1().Services("default")
		stop := start(t, api)
		defer func() { stop(); time.Sleep(time.Minute) }()
		after := func(status string, period time.Duration, want string) {
			t.Helper()
			_, err := api.CoordinationV1().Leases(namespace).
				Update(t.Context(), lease("a", "{"+status+"}", 0), metav1.UpdateOptions{})
			must(t, err)
			time.Sleep(period)
			service, err := services.Get(t.Context(), "web", metav1.GetOptions{})
			must(t, err)
			events, err := api.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{})
			must(t, err)
			got := "none"
			condition := meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionServing)
			if condition != nil {
				got = string(condition.Status)
			}
			for _, event := range events.Items {
				got += fmt.Sprintf(" %s:%s:%d", event.Type, event.Reason, event.Count)
			}
			if got != want {
				t.Errorf("after %s: %s, want %s", status, got, want)
			}
		}
		after(fault, grace/2, "True")
		after(master, grace, "True")
		after(fault, 2*grace, "False Warning:NoDirector:1")

		stop()
		api.ClearActions()
		stop = start(t, api)
		after(fault, 2*grace, "False Warning:NoDirector:1")
		for _, action := range api.Actions() {
			if action.GetVerb() == "patch" {
				t.Errorf("a restart did %v", action)
			}
		}
		after(master, 2*interval, "True Warning:NoDirector:1 Normal:Serving:1")

		service, err := services.Get(t.Context(), "web", metav1.GetOptions{})
		must(t, err)
		service.Spec.Type = v1.ServiceTypeClusterIP
		_, err = services.Update(t.Context(), service, metav1.UpdateOptions{})
		must(t, err)
		after(master, 2*interval, "none Warning:NoDirector:1 Normal:Serving:1")
	})
}

func TestOnlyTheSilentLeaseOfAGoneNodeIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := kubefake.NewClientset(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "down"}},
			lease("down", "{}", time.Hour), lease("gone", "{}", time.Hour), lease("no-node", "{}", 0))
		start(t, api)()
		leases, err := api.CoordinationV1().Leases(namespace).List(t.Context(), metav1.ListOptions{})
		must(t, err)
		if len(leases.Items) != 2 || leases.Items[0].Name != "down" || leases.Items[1].Name != "no-node" {
			t.Errorf("the Leases are %v", leases.Items)
		}
		time.Sleep(time.Minute)
	})
}
