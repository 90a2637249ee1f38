package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/controllers/service"
	"k8s.io/component-base/featuregate"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// standInIP is the first address of the bare-metal pool too.
const standInIP = "192.0.2.10"

// A standIn is the cluster's present controller: the stock service controller, on a provider that only takes notes.
type standIn struct {
	cloudprovider.Interface

	asked sync.Map
}

func (s *standIn) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return s, true }

func (*standIn) ProviderName() string { return "stand-in" }

func (*standIn) GetLoadBalancerName(context.Context, string, *v1.Service) string { return "" }

func (s *standIn) GetLoadBalancer(
	_ context.Context, _ string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	s.asked.Store(service.Name, true)
	return nil, false, nil
}

func (s *standIn) EnsureLoadBalancer(
	_ context.Context, _ string, service *v1.Service, _ []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	s.asked.Store(service.Name, true)
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: standInIP}}}, nil
}

func (*standIn) UpdateLoadBalancer(context.Context, string, *v1.Service, []*v1.Node) error {
	return nil
}

func (*standIn) EnsureLoadBalancerDeleted(context.Context, string, *v1.Service) error { return nil }

func (r *rig) startStandIn(t *testing.T) *standIn {
	t.Helper()
	present, factory := &standIn{}, informers.NewSharedInformerFactory(r.Client, 0)
	// The stock controller's node worker reads what its Service worker writes without a lock, which
	// the race detector would report. Without nodes that worker never runs.
	empty := informers.NewSharedInformerFactory(fake.NewClientset(), 0)
	stock, err := service.New(present, r.Client, factory.Core().V1().Services(), empty.Core().V1().Nodes(), "",
		featuregate.NewFeatureGate())
	must(t, err)
	go stock.Run(t.Context(), 1, controllermetrics.NewControllerManagerMetrics("stand-in"))
	factory.Start(t.Context().Done())
	empty.Start(t.Context().Done())
	return present
}

// configFlag writes a file for --cloud-config.
func configFlag(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return "--cloud-config=" + path
}

func (r *rig) gceConfWith(t *testing.T, lines string) string {
	t.Helper()
	text, err := os.ReadFile(r.ConfigFile)
	must(t, err)
	return configFlag(t, "gce.conf", string(text)+lines)
}

func metalFlags(t *testing.T, services string) []string {
	t.Helper()
	file := "pools: [{name: lan, addresses: [192.0.2.10-192.0.2.20]}]\nservices: " + services
	return []string{"--cloud-provider=metal", "--director-lease-namespace=", configFlag(t, "holdfast.yaml", file)}
}

// versions returns the resource version of every Service and Node, and the names of the Leases and ConfigMaps.
func (r *rig) versions(t *testing.T) []string {
	t.Helper()
	var found []string
	all, core := metav1.ListOptions{}, r.Client.CoreV1()
	services, err := core.Services(metav1.NamespaceDefault).List(t.Context(), all)
	must(t, err)
	for _, service := range services.Items {
		found = append(found, service.Name+"@"+service.ResourceVersion)
	}
	nodes, err := core.Nodes().List(t.Context(), all)
	must(t, err)
	for _, node := range nodes.Items {
		found = append(found, node.Name+"@"+node.ResourceVersion)
	}
	leases, err := r.Client.CoordinationV1().Leases("").List(t.Context(), all)
	must(t, err)
	for _, lease := range leases.Items {
		found = append(found, "Lease "+lease.Name)
	}
	maps, err := core.ConfigMaps("").List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=ingress-uid"})
	must(t, err)
	for _, stored := range maps.Items {
		found = append(found, "ConfigMap "+stored.Name)
	}
	return found
}

func ourClass(s *v1.Service) { s.Spec.LoadBalancerClass = new("holdfast-lb.io/lb") }

func TestOneServiceBesideThePresentController(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 2})
	present := r.startStandIn(t)
	for provider, flags := range map[string][]string{
		"gce":   {"--controllers=service", fastDrift, r.gceConfWith(t, "serve-without-class = false\n")},
		"metal": metalFlags(t, "{withoutClass: false}"),
	} {
		t.Run(provider, func(t *testing.T) {
			r.start(t, flags...)
			defer r.controller.Kill()
			r.create(t, "theirs")
			r.create(t, "another-class", func(s *v1.Service) { s.Spec.LoadBalancerClass = new("example.com/lb") })
			var theirs *v1.Service
			r.eventually(t, func() error {
				if theirs = r.get(t, "theirs"); len(theirs.Status.LoadBalancer.Ingress) == 0 {
					return fmt.Errorf("the stand-in has not served its Service: %+v", theirs.Status)
				}
				return nil
			})

			ours := r.serve(t, "ours", ourClass)
			if provider == "gce" {
				traffic := probe(t, ours.targets()...)
				r.updateAndSync(t, "ours", ports(tcp(80), tcp(443)))
				r.awaitDriftPass(t)
				wantUnbroken(t, traffic)
			} else if ours.ip.String() == standInIP {
				t.Errorf("the present controller's address was handed out again")
			}
			r.delete(t, "ours")
			r.awaitGone(t, "ours")

			if _, asked := present.asked.Load("ours"); asked {
				t.Errorf("the present controller has acted on our Service")
			}
			if now := r.get(t, "theirs"); now.ResourceVersion != theirs.ResourceVersion ||
				len(now.Status.Conditions) > 0 {
				t.Errorf("the present controller's Service was changed: %+v", now)
			}
			if other := r.get(t, "another-class"); len(other.Finalizers)+len(other.Status.Conditions) > 0 {
				t.Errorf("another class's Service was changed: %+v", other)
			}
			for _, name := range []string{"theirs", "another-class"} {
				r.delete(t, name)
				r.awaitGone(t, name)
			}
			for _, call := range r.writes() {
				if strings.Contains(call.Resource, base(theirs)) {
					t.Errorf("%s %s is for the present controller's Service", call.Method, call.Resource)
				}
			}
		})
	}
}

func TestObserveOnly(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 2, ServiceAccounts: true})
	observed := func(result string) manager.Series {
		return manager.Series{Name: "holdfast_observed_services", Labels: map[string]string{"result": result}}
	}
	withheld := func(target string) manager.Series {
		return manager.Series{Name: "holdfast_withheld_writes_total", Labels: map[string]string{"target": target}}
	}
	// observe checks that an observer with the controller's full rights gets this far, and changes nothing.
	observe := func(t *testing.T, flags []string, logged string, awaited ...manager.Series) {
		t.Helper()
		versions, writes := r.versions(t), len(r.writes())
		r.start(t, append(flags, "--observe-only", "--leader-elect=true", fastDrift)...)
		for _, series := range awaited {
			must(t, r.controller.AwaitCount(bounded(t), series, 1))
		}
		must(t, r.controller.Signal(syscall.SIGTERM))
		<-r.controller.Done()
		if !strings.Contains(r.controller.Output(), logged) {
			t.Errorf("the log lacks %q", logged)
		}
		if now := r.versions(t); !slices.Equal(now, versions) || len(r.writes()) != writes {
			t.Errorf("the cluster went from %v to %v, and the cloud got %v", versions, now, r.writes()[writes:])
		}
	}

	r.create(t, "web")
	r.create(t, "wrong", annotation("cloud.google.com/network-tier", "Gold"))
	t.Run("a cluster without balancers", func(t *testing.T) {
		node, err := r.Client.CoreV1().Nodes().Get(t.Context(), gce.NodeName(0), metav1.GetOptions{})
		must(t, err)
		node.Spec.PodCIDR = "10.64.0.0/24"
		_, err = r.Client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
		must(t, err)
		observe(t, []string{"--configure-cloud-routes", "--cluster-cidr=10.64.0.0/14"}, "create forwarding rule",
			observed("changed"), observed("refused"), withheld("nodes/status"), withheld("cloud"))
	})
	t.Run("bare metal", func(t *testing.T) {
		observe(t, metalFlags(t, "{}"), "[] -> [192.0.2.10]", observed("changed"))
	})
	t.Run("an edit that waits", func(t *testing.T) {
		r.start(t)
		r.awaitServed(t, "web")
		r.serve(t, "calm")
		r.awaitCondition(t, "wrong", metav1.ConditionFalse, loadbalancer.ReasonInvalidService)
		r.controller.Kill()
		r.update(t, "web", internal())
		interrupts := manager.Series{Name: "holdfast_observed_steps", Labels: map[string]string{"interrupts": "true"}}
		observe(t, nil, "Traffic will be interrupted", observed("unchanged"), interrupts)
	})
}
