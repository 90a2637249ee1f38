package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const (
	// deadline bounds each wait. Only a failing test gets near it.
	deadline = time.Minute
	// rounds is how many probes each flow sends before and after a change.
	rounds = 10
	// fastDrift makes drift passes follow each other closely.
	fastDrift = "--drift-interval=300ms"
	// shortSettle is enough for a fake whose traffic does not lag.
	shortSettle = "--cloud-settle-time=100ms"
	// operationLatency makes any gap between two operations last for several probes.
	operationLatency = 50 * time.Millisecond
)

// electionFlags turn leader election on, with a short lease.
func electionFlags() []string {
	return []string{
		fastDrift, "--leader-elect=true",
		"--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=250ms",
	}
}

// alarming matches what no controller's log may hold: a refusal by RBAC.
var alarming = regexp.MustCompile(`.*is forbidden: User.*`)

// A rig is a cluster, and the controller that currently looks after it.
type rig struct {
	*gce.Cluster

	controller *manager.Manager
}

// newRig starts a cluster whose balancers carry traffic, and makes the test parallel.
func newRig(t *testing.T, opts gce.Options) *rig {
	t.Helper()
	opts.Controller = program(t, "cloud-controller-manager")
	t.Parallel()
	cluster, err := gce.Start(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { reviewLogs(t, cluster.Controllers.Started()) })
	cluster.Cloud.Listen()
	return &rig{Cluster: cluster}
}

func reviewLogs(t *testing.T, controllers []*manager.Manager) {
	const shownLogs, shownLines = 2, 60
	for i, controller := range controllers {
		log := controller.Output()
		if at := alarming.FindStringIndex(log); at != nil {
			t.Errorf("controller %d logged:\n%.4000s", i+1, log[at[0]:])
		}
		if t.Failed() && i >= len(controllers)-shownLogs {
			t.Logf("The end of the log of controller %d:\n%s", i+1, process.Tail(log, shownLines))
		}
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	t.Cleanup(cancel)
	return ctx
}

// start starts a controller that outlasts the subtest, and needs no election unless flags say so.
func (r *rig) start(t *testing.T, flags ...string) {
	t.Helper()
	var err error
	r.controller, err = r.Controllers.Start(context.WithoutCancel(t.Context()),
		append([]string{"--leader-elect=false", shortSettle}, flags...)...)
	must(t, err)
}

func (r *rig) eventually(t *testing.T, check func() error) {
	t.Helper()
	must(t, r.controller.Await(bounded(t), check))
}

func (r *rig) count(t *testing.T, series manager.Series) (count int) {
	t.Helper()
	ctx := bounded(t)
	r.eventually(t, func() (err error) {
		count, err = r.controller.Count(ctx, series)
		return err
	})
	return count
}

// awaitDriftPass waits for a whole pass: the next one to end may have begun already.
func (r *rig) awaitDriftPass(t *testing.T) {
	t.Helper()
	must(t, r.controller.AwaitCount(bounded(t), manager.DriftPasses(), r.count(t, manager.DriftPasses())+2))
}

func (r *rig) writes() []fake.Call { return r.Cloud.CallsOf(fake.Write) }

// A balancer is a Service as it was when it was first served.
type balancer struct {
	*v1.Service

	ip netip.Addr
}

// base is the name of the Service's rule, pool and address.
func base(service *v1.Service) string { return cloudprovider.DefaultLoadBalancerName(service) }

func (b balancer) targets() []prober.Target { return gce.Targets(b.ip, b.Spec.Ports...) }

func (r *rig) create(t *testing.T, name string, edits ...edit) *v1.Service {
	t.Helper()
	service := controlplane.NewService(name)
	for _, apply := range edits {
		apply(service)
	}
	created, err := r.Client.CoreV1().Services(service.Namespace).Create(t.Context(), service, metav1.CreateOptions{})
	must(t, err)
	return created
}

// serve creates a Service and waits for its balancer.
func (r *rig) serve(t *testing.T, name string, edits ...edit) balancer {
	t.Helper()
	r.create(t, name, edits...)
	return r.awaitServed(t, name)
}

func (r *rig) awaitServed(t *testing.T, name string) (b balancer) {
	t.Helper()
	r.eventually(t, func() (err error) {
		b.Service = r.get(t, name)
		b.ip, err = controlplane.ServedIP(b.Service)
		return err
	})
	return b
}

func (r *rig) get(t *testing.T, name string) *v1.Service {
	t.Helper()
	service, err := r.Client.CoreV1().Services(metav1.NamespaceDefault).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return service
}

func (r *rig) update(t *testing.T, name string, apply edit) {
	t.Helper()
	must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		service := r.get(t, name)
		apply(service)
		_, err := r.Client.CoreV1().Services(service.Namespace).Update(t.Context(), service, metav1.UpdateOptions{})
		return err
	}))
}

// updateAndSync edits a Service, and waits until the controller has carried that out.
func (r *rig) updateAndSync(t *testing.T, name string, apply edit) {
	t.Helper()
	before := r.count(t, manager.EnsureCalls())
	r.update(t, name, apply)
	must(t, r.controller.AwaitCount(bounded(t), manager.EnsureCalls(), before+1))
	r.awaitCondition(t, name, metav1.ConditionTrue, loadbalancer.ReasonInSync)
}

func (r *rig) delete(t *testing.T, name string) {
	t.Helper()
	must(t, r.Client.CoreV1().Services(metav1.NamespaceDefault).Delete(t.Context(), name, metav1.DeleteOptions{}))
}

func (r *rig) checkGone(ctx context.Context, name string) error {
	service, err := r.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err == nil:
		return fmt.Errorf("the Service %s is still there, with the finalizers %q", name, service.Finalizers)
	default:
		return err
	}
}

func (r *rig) awaitGone(t *testing.T, name string) {
	t.Helper()
	r.eventually(t, func() error { return r.checkGone(t.Context(), name) })
}

// resourceNames lists the cloud's resources, once no operation is running.
func (r *rig) resourceNames() []string {
	r.Cloud.Settle()
	return slices.Sorted(maps.Keys(r.Cloud.Inventory()))
}

// wantOnly checks that the cloud holds exactly these resources.
func (r *rig) wantOnly(t *testing.T, names ...string) {
	t.Helper()
	if got := r.resourceNames(); !slices.Equal(got, names) {
		t.Errorf("the cloud holds %q, want %q", got, names)
	}
}

func (r *rig) awaitCondition(t *testing.T, name string, status metav1.ConditionStatus, reason loadbalancer.Reason) {
	t.Helper()
	r.eventually(t, func() error {
		got := controlplane.InSync(r.get(t, name))
		if got == nil || got.Status != status || got.Reason != string(reason) {
			return fmt.Errorf("the condition of %s is %v, want %s and %s", name, got, status, reason)
		}
		return nil
	})
}

// anyEventType makes awaitEvent accept both Normal and Warning.
const anyEventType = ""

// awaitEvent waits for an Event on a Service whose message holds text.
func (r *rig) awaitEvent(t *testing.T, name, eventType string, reason loadbalancer.Reason, text string) {
	t.Helper()
	r.eventually(t, func() error {
		events, err := r.Client.CoreV1().Events(metav1.NamespaceDefault).
			List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + name})
		if err != nil {
			return err
		}
		var seen strings.Builder
		for _, event := range events.Items {
			ofType := eventType == anyEventType || event.Type == eventType
			if ofType && event.Reason == string(reason) && strings.Contains(event.Message, text) {
				return nil
			}
			fmt.Fprintf(&seen, "\n%s %s %s", event.Type, event.Reason, event.Message)
		}
		return fmt.Errorf("%s has no %s Event %s about %q, only:%s", name, eventType, reason, text, &seen)
	})
}

// probe starts a prober, and returns once its connections are open.
func probe(t *testing.T, targets ...prober.Target) *prober.Prober {
	t.Helper()
	traffic := prober.Start(t.Context(), targets...)
	t.Cleanup(func() { traffic.Stop() })
	must(t, traffic.AwaitRounds(bounded(t), rounds))
	return traffic
}

// wantUnbroken probes a little longer, and checks that no probe has ever failed.
func wantUnbroken(t *testing.T, traffic *prober.Prober) {
	t.Helper()
	must(t, traffic.AwaitRounds(bounded(t), rounds))
	if report := traffic.Stop(); report.Failed() > 0 || len(report.Answers) == 0 {
		t.Errorf("%d of %d probes failed: %q", report.Failed(), report.Sent, report.Failures)
	}
}

// An edit changes a Service.
type edit func(*v1.Service)

func tcp(port int32) v1.ServicePort { return controlplane.Port(v1.ProtocolTCP, port) }
func udp(port int32) v1.ServicePort { return controlplane.Port(v1.ProtocolUDP, port) }

func ports(ports ...v1.ServicePort) edit {
	return func(s *v1.Service) { s.Spec.Ports = ports }
}

func sources(ranges ...string) edit {
	return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

func affinity(affinity v1.ServiceAffinity) edit {
	return func(s *v1.Service) { s.Spec.SessionAffinity = affinity }
}

func policy(policy v1.ServiceExternalTrafficPolicy) edit {
	return func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = policy }
}

func annotation(key, value string) edit {
	return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) }
}

func internal() edit { return annotation("networking.gke.io/load-balancer-type", "Internal") }
