package gce

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/project"
)

// ErrElsewhere is a Service that belongs to another controller.
var ErrElsewhere = errors.New("the Service belongs to another controller")

// Cluster answers from the current Kubernetes objects, without I/O.
type Cluster = project.Cluster

// Step is one step of a plan for GCE.
type Step = loadbalancer.Step[model.Action]

// IPsOf returns the IPs under which Cluster.ServicesOn must find a Service.
func IPsOf(service *v1.Service) []netip.Addr { return planner.IPsOf(service) }

// UpstreamFinalizers returns those of the upstream provider's finalizers that
// the Service has. They must be removed once its balancer is gone.
func UpstreamFinalizers(service *v1.Service) []string {
	return slices.DeleteFunc(planner.UpstreamFinalizers(), func(f string) bool { return !slices.Contains(service.Finalizers, f) })
}

// Reconciler syncs balancers. Different Services may be synced at once; the
// caller must keep two syncs of one Service apart.
type Reconciler struct {
	cfg     Config
	cluster Cluster
	project *project.Project
}

// NewReconciler returns a Reconciler. It makes no call.
func NewReconciler(cfg Config, api *cloudapi.Client, cluster Cluster) *Reconciler {
	return &Reconciler{cfg: cfg, cluster: cluster, project: project.New(cfg, api, cluster)}
}

// Reload lists the project anew, so that the syncs which follow see any drift.
func (r *Reconciler) Reload(ctx context.Context) error { return r.project.Reload(ctx) }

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
	// IP is invalid if the Service has no forwarding rule, or that is unknown.
	IP netip.Addr
	// TargetPool or BackendService names what the first rule points at.
	TargetPool, BackendService string
	// Manual holds the firewall changes left to a Shared VPC's administrator.
	Manual []loadbalancer.Notice
}

// Sync brings a Service's balancer to what the Service asks for. The error is
// a *loadbalancer.RefusalError if the Service is paused or must be changed.
func (r *Reconciler) Sync(ctx context.Context, request Request) (Outcome, error) {
	if err := planner.Paused(request.Service.Annotations); err != nil {
		// Whatever is done by hand meanwhile must be seen on resuming.
		r.project.Doubt(model.BaseOf(request.Service.UID))
		return Outcome{}, err
	}
	want, err := planner.Nothing(r.cfg, request.Service), error(nil)
	if request.Delete {
		// A deletion gets no second chance to notice anything.
		r.project.Doubt(want.Base)
	} else {
		want, err = planner.Desire(r.cfg, request.Service)
	}

	s := &syncer{Reconciler: r, request: request, want: want, session: r.project.Begin(want)}
	defer s.session.End(ctx)
	if err == nil {
		err = s.converge(ctx, planner.Plan)
	}
	if err != nil && !errors.Is(err, ErrElsewhere) && !request.Delete && ctx.Err() == nil && !s.unread && s.paused() == nil {
		s.session.FollowNodesOnly()
		upkeep := s.converge(ctx, func(in planner.Input) (planner.Result, error) { return planner.Upkeep(in), nil })
		if errors.Is(upkeep, ErrElsewhere) {
			return Outcome{}, upkeep
		}
		if _, refused := errors.AsType[*loadbalancer.RefusalError](upkeep); !refused {
			err = errors.Join(err, upkeep)
		}
	}
	return s.outcome(), err
}

// Serving returns what the view knows to be serving, without any write.
func (r *Reconciler) Serving(ctx context.Context, service *v1.Service) (Outcome, error) {
	want := planner.Nothing(r.cfg, service)
	s := &syncer{Reconciler: r, want: want, session: r.project.Begin(want)}
	if _, err := s.session.Open(ctx); err != nil {
		return Outcome{}, err
	}
	return s.outcome(), nil
}
