package main

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"
)

const (
	onBareMetal = `
metadata: {name: web, namespace: default, finalizers: [example.com/other, service.kubernetes.io/load-balancer-cleanup]}
spec: {type: LoadBalancer}
status:
  loadBalancer: {ingress: [{ip: 192.0.2.10, ipMode: Proxy, ports: [{port: 80, protocol: TCP}]}]}
  conditions: [{type: Other}, {type: holdfast-lb.io/InSync}, {type: holdfast-lb.io/Assigned}, ` +
		`{type: holdfast-lb.io/Serving}]`
	afterRelease = `
metadata: {name: web, namespace: default, finalizers: [example.com/other]}
spec: {type: LoadBalancer}
status:
  loadBalancer: {ingress: [{ip: 192.0.2.10, ipMode: VIP}]}
  conditions: [{type: Other}]`
)

func TestRelease(t *testing.T) {
	t.Setenv("KUBECONFIG", os.DevNull)
	onGCE := strings.Replace(onBareMetal, "Proxy", "VIP", 1)
	ofAnother := strings.ReplaceAll(onBareMetal, "holdfast-lb.io", "example.com")
	withClass := strings.NewReplacer("{type: LoadBalancer}", "{type: LoadBalancer, loadBalancerClass: a.b/c}",
		"service.kubernetes.io/load", "holdfast-lb.io/load").Replace
	for name, c := range map[string]struct {
		before, answer string
		renews         bool
		after, says    string
	}{
		"agreed":               {onBareMetal, "y\n", false, afterRelease, "Released 1 Service."},
		"with a class":         {withClass(onBareMetal), "y\n", false, withClass(afterRelease), "Released 1 Service."},
		"declined":             {onBareMetal, "\n", false, onBareMetal, "nothing was released"},
		"the controller runs":  {onBareMetal, "y\n", true, onBareMetal, "uninstall Holdfast first"},
		"on GCE":               {onGCE, "y\n", false, onGCE, "leaks its load balancer"},
		"another controller's": {ofAnother, "y\n", false, ofAnother, "Released 0 Services."},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, renewed := kubefake.NewClientset(object[v1.Service](t, c.before)), time.Now()
			client.PrependReactor("list", "leases", func(kubetesting.Action) (bool, runtime.Object, error) {
				if c.renews {
					renewed = time.Now()
				}
				spec := coordinationv1.LeaseSpec{
					RenewTime: &metav1.MicroTime{Time: renewed}, LeaseDurationSeconds: new(int32(15)),
				}
				return true, &coordinationv1.LeaseList{Items: []coordinationv1.Lease{{Spec: spec}}}, nil
			})
			output, err := runWith(t, client, c.answer, "release")
			if err != nil {
				output += err.Error()
			}
			wantAll(t, output, c.says)
			got, _ := client.CoreV1().Services("default").Get(t.Context(), "web", metav1.GetOptions{})
			ignored := cmpopts.IgnoreFields(v1.Service{}, "TypeMeta", "ObjectMeta.ManagedFields")
			if diff := cmp.Diff(object[v1.Service](t, c.after), got, ignored); diff != "" {
				t.Errorf("%s (-want +got):\n%s", name, diff)
			}
		})
	}
}

func TestReleaseRefusesWhileADirectorServes(t *testing.T) {
	cluster, _ := metalCluster(t)
	_, err := runOn(t, cluster, "", "release", "--yes")
	if err == nil || !strings.Contains(err.Error(), "one held VIPs") {
		t.Errorf("got %v", err)
	}
}
