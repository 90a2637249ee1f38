// Package services serves the stock service controller on GCE. It adds what that
// controller lacks: a queue for everything but edits, one writer for each Service,
// drift repair, a condition and an Event for each step.
package services

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/component-base/metrics"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// Options configures Balancers.
type Options struct {
	// Cloud's ClusterID is filled in from the cluster.
	Cloud gce.Config
	API   *cloudapi.Client
	// VMs is shared with the node controllers. Without it, Balancers keeps an inventory of its own.
	VMs *inventory.Inventory
	// DriftInterval is the pause between drift passes; 0 turns them off.
	DriftInterval time.Duration
	// SettleTime delays the removal of what traffic has just been moved away from.
	SettleTime time.Duration
	// HealthReadsPerMinute is the budget for the Serving condition; 0 turns that off.
	HealthReadsPerMinute int
	// AnnotateServices writes the name of the pool or backend service on each Service.
	AnnotateServices bool
	Register         func(...metrics.Registerable)
}

// Balancers implements cloudprovider.LoadBalancer.
type Balancers struct {
	opts    Options
	cfg     model.Config
	metrics *instruments
	states  *serviceStates
	queue   *queue.Queue[key]
	// requesters holds, for each task, the Service that gets its Events.
	requesters requesters
	// sweptIdle says that a drift pass has cleaned up since the last Service went. Only drift passes use it.
	sweptIdle bool
	health    healthWatch

	client   kubernetes.Interface
	recorder record.EventRecorder
	cluster  *cluster

	// starting looks up the cluster ID, and then sets core.
	starting   *refresh.Loader
	core       atomic.Pointer[reconcile.Reconciler]
	background sync.WaitGroup
}

var _ cloudprovider.LoadBalancer = (*Balancers)(nil)

// New returns Balancers that must be started before use.
func New(opts Options) *Balancers {
	b := &Balancers{opts: opts, cfg: model.Config(opts.Cloud), metrics: newInstruments(opts.Register)}
	b.states, b.starting = newServiceStates(b.metrics.services), refresh.New(b.startReconciler)
	b.health.services = map[key]*serviceHealth{}
	return b
}

// Start connects to the cluster and starts the queue. It does not block,
// and must come before the informers are started. All work ends with ctx.
func (b *Balancers) Start(
	ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory,
) error {
	slices, err := b.connect(ctx, client, factory)
	if err != nil {
		return err
	}
	services, nodes := factory.Core().V1().Services().Informer(), factory.Core().V1().Nodes().Informer()
	b.recorder = report.NewRecorder(ctx, client)
	b.startQueue(ctx, services.HasSynced, nodes.HasSynced)
	return b.watch(services, nodes, slices.informer)
}

func (b *Balancers) connect(
	ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory,
) (*endpointSlices, error) {
	services, nodes := factory.Core().V1().Services().Informer(), factory.Core().V1().Nodes().Informer()
	if err := services.AddIndexers(cache.Indexers{indexByIP: ipsOf}); err != nil {
		return nil, fmt.Errorf("index Services by IP: %w", err)
	}
	slices, err := newEndpointSlices(ctx, client, &b.background)
	b.client = client
	b.cluster = &cluster{endpointSource: slices, services: services.GetIndexer(), nodes: nodes.GetStore()}
	return slices, err
}

func (b *Balancers) startQueue(ctx context.Context, synced ...cache.InformerSynced) {
	b.queue = queue.New("holdfast", b.handle)
	if b.opts.DriftInterval > 0 {
		b.queue.AddAfter(queue.Urgent, key{job: jobDrift}, b.opts.DriftInterval)
	}
	if b.opts.HealthReadsPerMinute > 0 {
		b.queue.AddAfter(queue.Background, key{job: jobHealth}, firstHealthPass)
	}
	b.background.Go(func() {
		// If ctx ends first, Run only shuts the queue down.
		cache.WaitForCacheSync(ctx.Done(), synced...)
		b.queue.Run(ctx)
	})
}

// GetLoadBalancerName implements cloudprovider.LoadBalancer.
func (*Balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

// GetLoadBalancer implements cloudprovider.LoadBalancer. The caller skips the
// deletion on "absent", so a Service with a finalizer is never reported so:
// only a deletion's own fresh read can tell that no part remains.
func (b *Balancers) GetLoadBalancer(
	ctx context.Context, _ string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	core, err := b.reconciler(ctx)
	if err != nil {
		return nil, false, err
	}
	outcome, err := core.Serving(ctx, service)
	if err != nil {
		return nil, false, err
	}
	finalized := servicehelpers.HasLBFinalizer(service) || len(planner.UpstreamFinalizersOn(service)) > 0
	return statusOf(outcome.IPs), len(outcome.IPs) > 0 || finalized, nil
}

// EnsureLoadBalancer implements cloudprovider.LoadBalancer. It works from the
// current Service and nodes, not the ones passed, which may have waited behind another sync.
func (b *Balancers) EnsureLoadBalancer(
	ctx context.Context, _ string, service *v1.Service, _ []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	var outcome reconcile.Outcome
	err := b.withLock(ctx, service, func() (err error) {
		outcome, err = b.syncCurrent(ctx, keyOf(service), onEnsure)
		return err
	})
	if err != nil && reasonOf(err) != loadbalancer.ReasonPaused {
		return nil, err
	}
	if len(outcome.IPs) == 0 {
		return service.Status.LoadBalancer.DeepCopy(), nil
	}
	return statusOf(outcome.IPs), nil
}

// UpdateLoadBalancer implements cloudprovider.LoadBalancer. It only queues the
// Service, because the caller makes all other Services wait for the slowest.
func (b *Balancers) UpdateLoadBalancer(_ context.Context, _ string, service *v1.Service, _ []*v1.Node) error {
	b.enqueue(queue.Background, service, request{trigger: onNodes})
	return nil
}

// EnsureLoadBalancerDeleted implements cloudprovider.LoadBalancer. No client
// waits for a deletion, so it leaves part of the API's limits to edits.
func (b *Balancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	return b.withLock(ctx, service, func() error {
		if current := b.cluster.current(keyOf(service)); current != nil && b.wantsByClass(current) {
			// The Service has come back with a class of ours. Only the stock finalizer is left to remove.
			return nil
		}
		err := b.deleteBalancer(apicall.Background(ctx, make(chan struct{})), service)
		if errors.Is(err, errClaimed) {
			b.awaitSuccessor(service)
			return nil
		}
		return err
	})
}

// wantsByClass reports whether a Service wants a balancer that the stock controller will not ask for.
func (b *Balancers) wantsByClass(service *v1.Service) bool {
	return lbclass.Has(service) && b.cfg.Services.Wants(service)
}

// withLock runs one of the stock controller's calls under the Service's lock.
func (b *Balancers) withLock(ctx context.Context, service *v1.Service, call func() error) error {
	unlock, err := b.queue.Lock(ctx, keyOf(service))
	if err != nil {
		return err
	}
	defer unlock()
	err = call()
	if b.cluster.current(keyOf(service)) == nil {
		// The Service's state is forgotten by a round, which may have run already.
		b.queue.Add(queue.Background, keyOf(service))
	}
	if errors.Is(err, reconcile.ErrElsewhere) {
		// The stock controller compares this with ==.
		return cloudprovider.ImplementedElsewhere
	}
	return err
}

// statusOf names the mode that the API server would fill in, or every ensure
// would look like a change.
func statusOf(ips []netip.Addr) *v1.LoadBalancerStatus {
	status := &v1.LoadBalancerStatus{}
	for _, ip := range ips {
		ingress := v1.LoadBalancerIngress{IP: ip.String(), IPMode: new(v1.LoadBalancerIPModeVIP)}
		status.Ingress = append(status.Ingress, ingress)
	}
	return status
}
