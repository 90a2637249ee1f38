package services

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	kubefake "k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	project    = "acme"
	region     = "us-central1"
	testID     = "5f2c9d1e7a3b4c60"
	nodeTag    = "acme-node"
	probeDelay = 5 * time.Second
	draining   = 30 * time.Second
)

func TestMain(m *testing.M) {
	// The clients here use an in-memory transport. Should one ever probe for a
	// metadata server, it finds a closed port on loopback.
	os.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")
	os.Exit(m.Run())
}

// testingT is what testing.T and rapid.T share.
type testingT interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
}

type event struct {
	service string
	loadbalancer.Notice
	// calls is how many Compute calls had been made.
	calls int
}

// A rig is a cluster and a fake cloud on virtual time, in which the test plays
// the stock service controller. The Compute client is the real one.
type rig struct {
	record.EventRecorder
	t       testingT
	cloud   *fake.Cloud
	opts    Options
	limits  cloudapi.Limits
	cluster *cluster
	// readings are the options that the cloud was made with.
	readings fake.Options
	pods     *pods
	// lag is how long traffic takes to follow a change.
	lag time.Duration
	// dualStack gives new VMs an IPv6 address.
	dualStack bool
	// operator makes changes by hand.
	operator *cloudapi.Client

	// The controller's process.
	*Balancers
	ctx  context.Context
	kill context.CancelFunc
	// process is Balancers, for the goroutines that may outlive it.
	process atomic.Pointer[Balancers]
	// storedID is what ConfigMap ingress-uid holds, if anything.
	storedID string

	mu      sync.Mutex
	events  []event
	patches int
	serial  int
	guards  map[string]*guard
}

func inRig(t *testing.T, opts fake.Options, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, opts)
		defer r.close()
		r.must(r.cloud.EnableSubnetworkIPv6("default", "EXTERNAL"))
		r.must(r.cloud.EnableSubnetworkIPv6("other", "INTERNAL"))
		r.dualStack = true
		r.addNodes(3)
		test(r)
	})
}

func newRig(t testingT, opts fake.Options) *rig {
	if opts.OperationLatency == 0 {
		opts.OperationLatency = time.Second
	}
	opts.ProbeDelay = probeDelay
	network := cloudapi.Link{Project: project, Scope: "global", Collection: "networks", Name: "default"}
	if opts.NetworkProject != "" {
		network.Project = opts.NetworkProject
	}
	r := &rig{
		t: t, cloud: fake.New(opts), guards: map[string]*guard{}, limits: cloudapi.DefaultLimits(), storedID: testID,
		cluster: &cluster{
			services: cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{indexByIP: ipsOf}),
			nodes:    cache.NewStore(cache.MetaNamespaceKeyFunc),
		},
		opts: Options{Register: func(...metrics.Registerable) {}, Cloud: gce.Config{
			Project:   project,
			Region:    region,
			Zone:      region + "-a",
			MultiZone: true,
			Network:   network,
			NodeTags:  []string{nodeTag},
			Subnetwork: cloudapi.Link{
				Project: network.Project, Scope: "regions/" + region, Collection: "subnetworks", Name: "default",
			},
		}},
	}
	r.readings, r.pods = opts, &pods{rig: r, nodes: map[string][]string{}}
	r.cluster.endpointSource = r.pods
	if opts.TrafficDelay > 0 {
		r.opts.SettleTime, r.lag = settleTime, opts.TrafficDelay
	}
	r.operator = r.newAPI(cloudapi.Limits{})
	r.cloud.OnChange(r.checkGuards)
	r.restart()
	return r
}

func (r *rig) newAPI(limits cloudapi.Limits) *cloudapi.Client {
	api, err := cloudapi.New(context.Background(), cloudapi.Options{HTTPClient: r.cloud.Client(), Limits: limits})
	r.must(err)
	return api
}

func (r *rig) close() {
	r.kill()
	r.background.Wait()
	r.cloud.Close()
	if r.t.Failed() {
		for _, e := range r.events[max(0, len(r.events)-80):] {
			r.t.Logf("%s %s: %s", e.service, e.Reason, e.Message)
		}
	}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

// restart replaces the controller with one that remembers nothing.
func (r *rig) restart() {
	if r.kill != nil {
		r.kill()
		r.background.Wait()
	}
	client := &kubefake.Clientset{}
	client.AddReactor("list", "configmaps", func(kubetesting.Action) (bool, runtime.Object, error) {
		if r.storedID == "" {
			return true, &v1.ConfigMapList{}, nil
		}
		return true, &v1.ConfigMapList{Items: []v1.ConfigMap{{Data: map[string]string{keyUID: r.storedID}}}}, nil
	})
	client.AddReactor("create", "configmaps", func(action kubetesting.Action) (bool, runtime.Object, error) {
		create, _ := action.(kubetesting.CreateAction)
		stored, _ := create.GetObject().(*v1.ConfigMap)
		r.storedID = stored.Data[keyUID]
		return true, stored, nil
	})
	client.AddReactor("list", "services", func(action kubetesting.Action) (bool, runtime.Object, error) {
		list, _ := action.(kubetesting.ListAction)
		name, _ := list.GetListRestrictions().Fields.RequiresExactMatch(metav1.ObjectNameField)
		if service := r.service(name); service != nil {
			return true, &v1.ServiceList{Items: []v1.Service{*service}}, nil
		}
		return true, &v1.ServiceList{}, nil
	})
	client.AddReactor("patch", "services", r.patchService)
	r.ctx, r.kill = context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	r.opts.API = r.newAPI(r.limits)
	b := New(r.opts)
	b.client, b.cluster, b.recorder = client, r.cluster, r
	b.startQueue(r.ctx)
	r.Balancers = b
	r.process.Store(b)
}

// awaitQueue returns once no round is due or under way. Retries that are due later may remain.
func (r *rig) awaitQueue() {
	for synctest.Wait(); !r.queue.Idle() && r.ctx.Err() == nil; synctest.Wait() {
		time.Sleep(100 * time.Millisecond)
	}
}

// store replaces a Service, or removes it for nil, and tells the controller as its informer would.
func (r *rig) store(before, after *v1.Service) error {
	defer r.process.Load().serviceChanged(before, after)
	if after == nil {
		return r.cluster.services.Delete(before)
	}
	return r.cluster.services.Update(after)
}

func (r *rig) patchService(action kubetesting.Action) (bool, runtime.Object, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.patches++
	patch, _ := action.(kubetesting.PatchAction)
	service := r.service(patch.GetName())
	if service == nil {
		return true, nil, apierrors.NewNotFound(v1.Resource("services"), patch.GetName())
	}
	original, err := json.Marshal(service)
	if err != nil {
		return true, nil, err
	}
	merged, err := strategicpatch.StrategicMergePatch(original, patch.GetPatch(), v1.Service{})
	if err != nil {
		return true, nil, err
	}
	patched := &v1.Service{}
	if err := json.Unmarshal(merged, patched); err != nil {
		return true, nil, err
	}
	if patched.UID != service.UID {
		r.t.Errorf("a patch for a deleted %s was sent to its successor", service.Name)
	}
	return true, patched, r.store(service, patched)
}

// Event implements record.EventRecorder.
func (r *rig) Event(object runtime.Object, _, reason, message string) {
	service, _ := object.(*v1.Service)
	e := event{
		service: service.Name, Notice: loadbalancer.Notice{Reason: loadbalancer.Reason(reason), Message: message},
	}
	if e.Reason == loadbalancer.ReasonInterrupting {
		e.calls = len(r.cloud.Calls())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
	if guard := r.guards[service.Name]; guard != nil && e.Reason == loadbalancer.ReasonInterrupting {
		if !guard.mayInterrupt {
			r.t.Errorf("%s is interrupted without need: %s", service.Name, message)
		}
		guard.flows = nil
	}
}

// eventsSince returns the Events after the first few. Like patchCount it locks, for drains end in the background.
func (r *rig) eventsSince(few int) []event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events[few:])
}

func (r *rig) patchCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.patches
}

// said returns the Events with that reason whose message has all the parts.
func (r *rig) said(reason loadbalancer.Reason, parts ...string) []event {
	return slices.DeleteFunc(r.eventsSince(0), func(e event) bool {
		return e.Reason != reason ||
			slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(e.Message, part) })
	})
}

func (r *rig) expectEvent(reason loadbalancer.Reason, parts ...string) event {
	r.t.Helper()
	events := r.said(reason, parts...)
	if len(events) == 0 {
		r.t.Fatalf("no %s Event says %q", reason, parts)
	}
	return events[0]
}

func (r *rig) addNodes(count int) {
	for range count {
		n := r.next()
		r.addNode(fmt.Sprintf("node-%d", n), fmt.Sprintf("%s-%c", region, 'a'+n%3), nodeTag)
	}
}

func (r *rig) addNode(name, zone string, tags ...string) *v1.Node {
	return r.addVM(fake.VM{Zone: zone, Name: name, Tags: tags, DualStack: r.dualStack})
}

// addVM makes a VM and its Node.
func (r *rig) addVM(vm fake.VM) *v1.Node {
	r.must(r.cloud.AddVM(vm))
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: vm.Name, UID: types.UID(vm.Name)}}
	r.must(r.cluster.nodes.Add(node))
	return node
}

func (r *rig) removeNode(name string) {
	r.must(r.cluster.nodes.Delete(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
}

func (r *rig) nodeNames() []string {
	var names []string
	for _, node := range r.cluster.Nodes() {
		names = append(names, node.Name)
	}
	slices.Sort(names)
	return names
}

func (r *rig) next() int {
	r.serial++
	return r.serial - 1
}

func (r *rig) service(name string) *v1.Service { return r.cluster.Service("default/" + name) }

func (r *rig) serviceNames() []string {
	names := r.cluster.services.ListKeys()
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], "default/")
	}
	slices.Sort(names)
	return names
}

// base returns the name that the Service's resources are derived from.
func (r *rig) base(name string) string { return r.GetLoadBalancerName(r.ctx, "", r.service(name)) }

func (r *rig) ip(name string) netip.Addr {
	for _, ingress := range r.service(name).Status.LoadBalancer.Ingress {
		return netip.MustParseAddr(ingress.IP)
	}
	return netip.Addr{}
}

// ips returns all that a Service publishes.
func (r *rig) ips(name string) []netip.Addr {
	var ips []netip.Addr
	for _, ingress := range r.service(name).Status.LoadBalancer.Ingress {
		ips = append(ips, netip.MustParseAddr(ingress.IP))
	}
	return ips
}

// add makes the plainest Service, with the edits applied, and does not sync it.
func (r *rig) add(name string, edits ...edit) {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, Finalizers: []string{servicehelpers.LoadBalancerCleanupFinalizer},
			UID: types.UID(fmt.Sprintf("%08x-2222-3333-4444-555555555556", r.next())), Annotations: map[string]string{},
		},
		Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer},
	}
	ports("80")(service)
	for _, edit := range edits {
		edit(service)
	}
	r.must(r.cluster.services.Add(service))
}

func (r *rig) edit(name string, edits ...edit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	service := r.service(name).DeepCopy()
	for _, edit := range edits {
		edit(service)
	}
	r.must(r.store(r.service(name), service))
	if guard := r.guards[name]; guard != nil {
		guard.narrowTo(service)
	}
}

// reconcile does what the stock controller does with a queued Service.
func (r *rig) reconcile(name string) error {
	b, ctx, service := r.Balancers, r.ctx, r.service(name).DeepCopy()
	if loadbalancer.WantedBy(service) {
		status, err := b.EnsureLoadBalancer(ctx, "", service, nil)
		if err == nil && !servicehelpers.LoadBalancerStatusEqual(status, &service.Status.LoadBalancer) {
			r.edit(name, func(s *v1.Service) { s.Status.LoadBalancer, r.patches = *status, r.patches+1 })
		}
		return err
	}
	_, exists, err := b.GetLoadBalancer(ctx, "", service)
	if err == nil && exists {
		err = b.EnsureLoadBalancerDeleted(ctx, "", service)
	}
	if err != nil {
		return err
	}
	r.edit(name, func(s *v1.Service) {
		s.Finalizers = slices.DeleteFunc(s.Finalizers, func(f string) bool {
			return f == servicehelpers.LoadBalancerCleanupFinalizer
		})
	})
	service = r.service(name)
	if service.DeletionTimestamp != nil && len(service.Finalizers) == 0 {
		return r.store(service, nil)
	}
	return nil
}

// reconcileAll syncs every Service at once, and returns the failures.
func (r *rig) reconcileAll() map[string]error {
	var mu sync.Mutex
	var running sync.WaitGroup
	failures := map[string]error{}
	for _, name := range r.serviceNames() {
		running.Go(func() {
			if err := r.reconcile(name); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[name] = err
			}
		})
	}
	running.Wait()
	r.awaitQueue()
	return failures
}

// converge syncs every Service, which must succeed, and lets the probes catch up.
func (r *rig) converge() {
	r.t.Helper()
	if failures := r.reconcileAll(); len(failures) > 0 {
		r.t.Fatalf("syncs failed: %v", failures)
	}
	// A change of affinity and of all nodes waits three times, and then its last step lags.
	time.Sleep(8 * r.lag)
	time.Sleep(2 * probeDelay)
	if len(r.cloud.Dump().NetworkEndpointGroups) > 0 {
		// A member drains, and then its empty group waits as long again.
		time.Sleep(2*draining + planner.RetryInterval)
	}
}

// serve adds a Service, brings it up and guards its traffic.
func (r *rig) serve(name string, edits ...edit) {
	r.t.Helper()
	r.add(name, edits...)
	r.converge()
	r.guard(name)
}

// refused syncs one Service, which must fail for that reason without a write.
func (r *rig) refused(name string, reason loadbalancer.Reason, parts ...string) {
	r.t.Helper()
	var err error
	r.expectWrites(func() { err = r.reconcile(name) })
	if reasonOf(err) != reason {
		r.t.Fatalf("sync of %s: %v, want reason %s", name, err, reason)
	}
	r.expectEvent(reason, parts...)
	r.expectCondition(name, reason)
}

func (r *rig) drift() {
	r.t.Helper()
	r.must(r.driftPass(r.ctx))
	r.awaitQueue()
	time.Sleep(2 * probeDelay)
}

// calls returns the Compute calls of that kind which an action makes.
func (r *rig) calls(kind fake.CallKind, action func()) []fake.Call {
	before := len(r.cloud.Calls())
	action()
	return slices.DeleteFunc(r.cloud.Calls()[before:], func(call fake.Call) bool { return call.Kind != kind })
}

func methods(calls []fake.Call) []string {
	var names []string
	for _, call := range calls {
		names = append(names, call.Method)
	}
	return names
}

// expectWrites checks the methods that an action writes with, in any order.
func (r *rig) expectWrites(action func(), want ...string) {
	r.t.Helper()
	got := methods(r.calls(fake.Write, action))
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		r.t.Fatalf("writes %v, want %v", got, want)
	}
}

// byHand makes a change as an operator would, unguarded.
func byHand[C cloudapi.WriteCall[C]](r *rig, call C) {
	r.t.Helper()
	r.dropGuards()
	r.must(cloudapi.Write(context.Background(), r.operator, call))
}

func (r *rig) api() *compute.Service { return r.operator.Compute }

// reserve makes a user's own address, and returns its IP.
func (r *rig) reserve(address compute.Address) string {
	r.t.Helper()
	ctx := context.Background()
	r.must(cloudapi.Write(ctx, r.operator, r.api().Addresses.Insert(project, region, &address)))
	reserved, err := cloudapi.Read(ctx, r.operator, r.api().Addresses.Get(project, region, address.Name))
	r.must(err)
	return reserved.Address
}

// alter changes the stored resources behind the API's back.
func (r *rig) alter(change func(*fake.State)) {
	r.t.Helper()
	r.dropGuards()
	state := r.cloud.Dump()
	change(&state)
	r.must(r.cloud.Load(state))
}
