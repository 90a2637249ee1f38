package gce

import (
	"context"

	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/project"
)

// ErrElsewhere is a Service that belongs to another controller.
var ErrElsewhere = reconcile.ErrElsewhere

// Cluster answers from the current Kubernetes objects, without I/O.
type Cluster = project.Cluster

// Step is one step of a plan for GCE.
type Step = reconcile.Step

// IPsOf returns the IPs under which Cluster.ServicesOn must find a Service.
func IPsOf(service *v1.Service) []netip.Addr { return planner.IPsOf(service) }

// UpstreamFinalizers returns those of the upstream provider's finalizers that
// the Service has. They must be removed once its balancer is gone.
func UpstreamFinalizers(service *v1.Service) []string { return planner.UpstreamFinalizersOn(service) }

// Reconciler syncs balancers. Different Services may be synced at once; the
// caller must keep two syncs of one Service apart.
type Reconciler struct {
	core *reconcile.Reconciler
}

// NewReconciler returns a Reconciler. It makes no call.
func NewReconciler(cfg Config, api *cloudapi.Client, cluster Cluster) *Reconciler {
	place := model.Config(cfg)
	return &Reconciler{reconcile.New(place, api, inventory.New(api, place, false), cluster)}
}

// Reload lists the project anew, so that the syncs which follow see any drift.
func (r *Reconciler) Reload(ctx context.Context) error { return r.core.Reload(ctx) }

// Request asks for one sync.
type Request struct {
	Service *v1.Service
	// Delete removes the balancer, whatever the Service's spec says.
	Delete bool
	// Reloaded says that Reload has just run, so that a refusal needs no second look.
	Reloaded bool
	// OnChange is called before each round of steps that does more than add or remove nodes.
	OnChange func()
	// OnStep hears of each step that was applied, and OnNotice of each notice,
	// before the steps that it is about. Neither is called concurrently.
	OnStep   func(Step)
	OnNotice func(loadbalancer.Notice)
}

// Outcome is what serves after a sync, also after one that failed.
type Outcome struct {
	// IP is the IPv4 one if there are two. It is invalid if the Service has no forwarding rule, or that is unknown.
	IP netip.Addr
	// TargetPool or BackendService names what the first rule points at.
	TargetPool, BackendService string
	// Manual holds the firewall changes left to a Shared VPC's administrator.
	Manual []loadbalancer.Notice
}

func outcomeOf(o reconcile.Outcome) Outcome {
	return Outcome{IP: o.IP(), TargetPool: o.TargetPool, BackendService: o.BackendService, Manual: o.Manual}
}

// Sync brings a Service's balancer to what the Service asks for. The error is
// a *loadbalancer.RefusalError if the Service is paused or must be changed.
func (r *Reconciler) Sync(ctx context.Context, request Request) (Outcome, error) {
	onStep := func(step Step) {
		if request.OnStep != nil {
			request.OnStep(step)
		}
	}
	outcome, err := r.core.SyncAlone(ctx, reconcile.Request{
		Service: request.Service, Delete: request.Delete, Reloaded: request.Reloaded,
		OnChange: request.OnChange, OnNotice: request.OnNotice,
		OnStep: func(step Step, _ reconcile.Outcome) { onStep(step) },
	})
	if err == nil {
		for _, task := range r.core.Tasks() {
			// A reservation that cannot be released is not this Service's failure.
			if _, err := r.core.Do(ctx, task, onStep); err != nil {
				klog.FromContext(ctx).Error(err, "Could not clean up", "task", task)
			}
		}
	}
	return outcomeOf(outcome), err
}

// Serving returns what the view knows to be serving, without any write.
func (r *Reconciler) Serving(ctx context.Context, service *v1.Service) (Outcome, error) {
	outcome, err := r.core.Serving(ctx, service)
	return outcomeOf(outcome), err
}
