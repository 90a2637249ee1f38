// Package services serves the stock service controller on GCE. It adds what
// that controller lacks: one writer for each Service, drift repair, a condition
// and an Event for each step.
package services

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/component-base/metrics"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// Options configures Balancers.
type Options struct {
	// Cloud's ClusterID is filled in from the cluster.
	Cloud gce.Config
	API   *cloudapi.Client
	// DriftInterval is the pause between drift passes; 0 turns them off.
	DriftInterval time.Duration
	// AnnotateServices writes the name of the pool or backend service on each Service.
	AnnotateServices bool
	Register         func(...metrics.Registerable)
}

// Balancers implements cloudprovider.LoadBalancer.
type Balancers struct {
	opts    Options
	metrics *instruments
	ledger  ledger

	client   kubernetes.Interface
	recorder record.EventRecorder
	cluster  *cluster
	stopped  <-chan struct{}

	// starting lets one caller look up the cluster ID.
	starting   chan struct{}
	reconciler *gce.Reconciler
	background sync.WaitGroup
}

var _ cloudprovider.LoadBalancer = (*Balancers)(nil)

// New returns Balancers that must be started before use.
func New(opts Options) *Balancers {
	b := &Balancers{opts: opts, metrics: newInstruments(opts.Register), starting: make(chan struct{}, 1)}
	b.ledger.states = b.metrics.services
	return b
}

// Start connects to the cluster and begins drift repair. It does not block,
// and must come before the informers are started. All work ends with ctx.
func (b *Balancers) Start(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) error {
	cluster, err := watchCluster(factory, b.ledger.forget)
	if err != nil {
		return err
	}
	b.client, b.cluster, b.stopped, b.recorder = client, cluster, ctx.Done(), report.NewRecorder(ctx, client)
	if b.opts.DriftInterval > 0 {
		b.background.Go(func() { b.repairDrift(ctx) })
	}
	return nil
}

// GetLoadBalancerName implements cloudprovider.LoadBalancer.
func (*Balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

// GetLoadBalancer implements cloudprovider.LoadBalancer. The caller skips the
// deletion on "absent", so a Service with a finalizer is never reported so:
// only a deletion's own fresh read can tell that no part remains.
func (b *Balancers) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	var outcome gce.Outcome
	err := b.withService(ctx, service, func(ctx context.Context, reconciler *gce.Reconciler, _ *account) (err error) {
		outcome, err = reconciler.Serving(ctx, service)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	exists := outcome.IP.IsValid() || servicehelpers.HasLBFinalizer(service) || len(gce.UpstreamFinalizers(service)) > 0
	return statusOf(outcome.IP), exists, nil
}

// EnsureLoadBalancer implements cloudprovider.LoadBalancer. Like the other
// methods it works from the current Service and nodes, not the ones passed,
// which may have waited behind another sync.
func (b *Balancers) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, error) {
	outcome, err := b.syncCurrent(ctx, service, onEnsure)
	if err != nil && reasonOf(err) != loadbalancer.ReasonPaused {
		return nil, err
	}
	if !outcome.IP.IsValid() {
		return service.Status.LoadBalancer.DeepCopy(), nil
	}
	return statusOf(outcome.IP), nil
}

// UpdateLoadBalancer implements cloudprovider.LoadBalancer.
func (b *Balancers) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, _ []*v1.Node) error {
	_, err := b.syncCurrent(ctx, service, onNodes)
	if reasonOf(err) == loadbalancer.ReasonPaused {
		return nil
	}
	return err
}

// EnsureLoadBalancerDeleted implements cloudprovider.LoadBalancer.
func (b *Balancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	return b.withService(ctx, service, func(ctx context.Context, reconciler *gce.Reconciler, account *account) error {
		current := b.cluster.current(service)
		if current != nil {
			service = current
		}
		if _, err := b.sync(ctx, reconciler, account, service, onDelete); err != nil || current == nil {
			return err
		}
		return b.release(ctx, account, service)
	})
}

// syncCurrent syncs a Service if it still wants a balancer. That is decided
// under its lock, so a late call never brings a deleted balancer back.
func (b *Balancers) syncCurrent(ctx context.Context, service *v1.Service, why trigger) (outcome gce.Outcome, err error) {
	err = b.withService(ctx, service, func(ctx context.Context, reconciler *gce.Reconciler, account *account) (err error) {
		current := b.cluster.current(service)
		// The caller of an ensure has just added the finalizer, perhaps unseen.
		if current == nil || !loadbalancer.WantedBy(current) || why != onEnsure && !takenOn(current) {
			return nil
		}
		outcome, err = b.sync(ctx, reconciler, account, current, why)
		return err
	})
	return outcome, err
}

// withService runs work under the Service's lock, and no longer than the process leads.
func (b *Balancers) withService(ctx context.Context, service *v1.Service, work func(context.Context, *gce.Reconciler, *account) error) error {
	// The stock controller passes node updates a context that never ends.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-b.stopped:
			cancel()
		case <-ctx.Done():
		}
	}()

	reconciler, err := b.reconcilerOnce(ctx)
	if err != nil {
		return err
	}
	account, err := b.ledger.lock(ctx, service.UID)
	if err != nil {
		return err
	}
	defer func() { b.ledger.unlock(service.UID, b.cluster.current(service) == nil) }()
	if err = work(ctx, reconciler, account); errors.Is(err, gce.ErrElsewhere) {
		// The stock controller compares this with ==.
		return cloudprovider.ImplementedElsewhere
	}
	return err
}

func (b *Balancers) reconcilerOnce(ctx context.Context) (*gce.Reconciler, error) {
	select {
	case b.starting <- struct{}{}:
		defer func() { <-b.starting }()
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the cluster ID: %w", context.Cause(ctx))
	}
	if b.reconciler == nil {
		cfg := b.opts.Cloud
		var err error
		if cfg.ClusterID, err = clusterID(ctx, b.client); err != nil {
			return nil, err
		}
		b.reconciler = gce.NewReconciler(cfg, b.opts.API, b.cluster)
	}
	return b.reconciler, nil
}

// takenOn reports whether the stock controller has begun to serve a Service.
// Before it adds its finalizer, nothing would delete what we create. A Service
// that has an IP and has lost the finalizer still has to follow the nodes.
func takenOn(service *v1.Service) bool {
	return servicehelpers.HasLBFinalizer(service) || len(service.Status.LoadBalancer.Ingress) > 0
}

// statusOf names the mode that the API server would fill in, or every ensure
// would look like a change.
func statusOf(ip netip.Addr) *v1.LoadBalancerStatus {
	if !ip.IsValid() {
		return &v1.LoadBalancerStatus{}
	}
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: ip.String(), IPMode: ptr.To(v1.LoadBalancerIPModeVIP)}}}
}
