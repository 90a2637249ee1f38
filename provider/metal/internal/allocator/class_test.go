package allocator

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

func class(name string) edit { return func(s *v1.Service) { s.Spec.LoadBalancerClass = &name } }

// write creates or edits a Service, and returns it as it is a moment later. No stock controller hears of it.
func (r *rig) write(key string, edits ...edit) *v1.Service {
	service, missing := r.get(key)
	if missing != nil {
		service.Spec.Type = v1.ServiceTypeLoadBalancer
		ports(80)(service)
	}
	for _, edit := range edits {
		edit(service)
	}
	api := r.api.CoreV1().Services(service.Namespace)
	_, err := api.Update(r.Context(), service, metav1.UpdateOptions{})
	if missing != nil {
		_, err = api.Create(r.Context(), service, metav1.CreateOptions{})
	}
	r.must(err)
	time.Sleep(time.Second)
	service, err = r.get(key)
	r.must(err)
	return service
}

func TestAServiceWithOurClassNeedsNoStockController(t *testing.T) {
	for name, last := range map[string]edit{
		"deleted": func(s *v1.Service) { s.DeletionTimestamp = new(metav1.Now()) },
		"of another type": func(s *v1.Service) {
			s.Spec.Type, s.Spec.LoadBalancerClass, s.Status.LoadBalancer.Ingress = v1.ServiceTypeClusterIP, nil, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(r *rig) {
				r.write("web", class(lbclass.Default))
				r.want("web", "[192.0.2.10] 0 InSync")
				r.restart()
				web := r.write("web", local, func(s *v1.Service) { s.Finalizers = nil })
				r.want("web", "[192.0.2.10] 101 InSync")
				if !record.IsAssigned(web) || !slices.Equal(web.Finalizers, []string{lbclass.Finalizer}) {
					t.Errorf("agents would not serve it, or its finalizers are wrong: %+v", web)
				}
				if web = r.write("web", last); record.IsAssigned(web) || len(web.Finalizers) > 0 {
					t.Errorf("it is not released: %+v", web)
				}
				r.write("next", class(lbclass.Default))
				r.want("next", "[192.0.2.10] 0 InSync")
			})
		})
	}
}

func TestServicesThatAreNotOursKeepTheirAddressesAndGetNoPatch(t *testing.T) {
	inRig(t, func(r *rig) {
		web := r.write("web", class(lbclass.Default))
		r.setPools(twoPools + "\nservices: {classes: [example.com/lb], withoutClass: false}")
		r.restart()
		shows := func(ip string) edit {
			return func(s *v1.Service) { s.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: ip}} }
		}
		copied := func(s *v1.Service) { s.Status.Conditions = web.Status.Conditions }
		r.api.ClearActions()
		r.write("theirs", shows("192.0.2.11"))
		r.write("theirs", ports(81))
		if record.IsAssigned(r.write("copy", class("example.com/other"), shows("198.51.100.9"), copied)) {
			t.Error("agents would serve another class's Service, for the conditions that were copied to it")
		}
		if !record.IsAssigned(r.write("web", ports(81))) {
			t.Error("agents would drop a Service whose class is no longer listed")
		}
		for _, action := range r.api.Actions() {
			if action.GetVerb() == "patch" {
				t.Errorf("the controller sent %v", action)
			}
		}
		r.write("new", class("example.com/lb"))
		r.want("new", "[192.0.2.12] 0 InSync")
	})
}
