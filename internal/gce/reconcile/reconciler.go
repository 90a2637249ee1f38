// Package reconcile brings one Service's balancer, or one shared resource, in
// line: it observes the project, plans the steps and applies them.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/project"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

var (
	// ErrElsewhere is a Service that belongs to another controller.
	ErrElsewhere = errors.New("the Service belongs to another controller")
	// ErrEdited ends a sync whose Service has changed. The next must start from the current one.
	ErrEdited = errors.New("the Service has changed")
)

// Step is one step of a plan for GCE.
type Step = loadbalancer.Step[model.Action]

// Reconciler syncs balancers. Different Services may be synced at once; the
// caller must keep two syncs of one Service apart.
type Reconciler struct {
	cfg     model.Config
	cluster project.Cluster
	project *project.Project
	settler settler
}

// New returns a Reconciler. It makes no call.
func New(cfg model.Config, api *cloudapi.Client, vms *inventory.Inventory, cluster project.Cluster) *Reconciler {
	return &Reconciler{cfg: cfg, cluster: cluster, project: project.New(cfg, api, vms, cluster)}
}

// HasEndpointGroups reports whether a Service has any, or is about to.
func (r *Reconciler) HasEndpointGroups(base model.Base) bool {
	return r.project.HasEndpointGroups(base)
}

// Config returns the cluster's place in GCE.
func (r *Reconciler) Config() model.Config { return r.cfg }

// Reload lists the project anew, so that the syncs which follow see any drift.
func (r *Reconciler) Reload(ctx context.Context) error { return r.project.Reload(ctx) }

// Request asks for one sync. No two of its callbacks run at once, except StillWanted.
type Request struct {
	Service *v1.Service
	// Delete removes the balancer, whatever the Service's spec says.
	Delete bool
	// Reloaded says that Reload has just run, so that a refusal needs no second look.
	Reloaded bool
	// StillWanted is asked before each attempt of a write, and returns ErrEdited to stop it.
	// With confirm, the write removes or replaces something, and a cache is not enough.
	StillWanted func(ctx context.Context, confirm bool) error
	// OnChange is called before each round of steps that does more than follow the nodes.
	OnChange func()
	// OnStep hears of each step that was applied, with what serves after it.
	OnStep func(Step, Outcome)
	// OnNotice hears of each notice, before the steps that it is about.
	OnNotice func(loadbalancer.Notice)
}

// Outcome is what serves after a sync, also after one that failed.
type Outcome struct {
	// IPs has one for each family, IPv4 first. It is empty if the Service has no forwarding rule, or that is unknown.
	IPs []netip.Addr
	// Serves says that each IP has its rule and its firewall.
	Serves bool
	// TargetPool or BackendService names what the first rule points at.
	TargetPool, BackendService string
	// Manual holds the firewall changes left to a Shared VPC's administrator.
	Manual []loadbalancer.Notice
	// NoMembers, if it has a reason, says why no node gets the Service's traffic.
	NoMembers loadbalancer.Notice
	// OnlyRepairs says that the last plan carried out no part of a waiting edit.
	OnlyRepairs bool
	// Nodes is the version of the nodes and endpoints that the last plan was for.
	Nodes uint64

	// More says that the nodes changed during the sync. Another is due now, and
	// is left to the caller so that an edit can go first.
	More bool
	// Settling says that resources which traffic has just left are still to be deleted.
	Settling bool
	// RetryAfter, unless zero, is when another sync may have more to do.
	RetryAfter time.Duration
	// Tasks are left to be done apart from the Service.
	Tasks []Task
}

// Sync brings a Service's balancer to what the Service asks for. If that is
// refused or fails, the safe parts still go ahead. The error is a
// *loadbalancer.RefusalError if the Service is paused or must be changed.
func (r *Reconciler) Sync(ctx context.Context, request Request) (Outcome, error) {
	if err := planner.Paused(r.cfg, request.Service.Annotations); err != nil {
		// Whatever is done by hand meanwhile must be seen on resuming.
		r.project.Invalidate(model.BaseOf(request.Service.UID))
		return Outcome{}, err
	}
	s, err := r.begin(request)
	defer s.session.End()
	if request.Delete {
		// No later sync would notice what a deletion has missed.
		r.project.Invalidate(s.spec.Base)
		r.settler.forget(s.spec.Base)
	}
	if err == nil {
		err = s.converge(ctx, planner.Plan)
	}
	if err == nil && s.result.Unfinished {
		err = s.finishDeletion(ctx)
	}
	ended := errors.Is(err, ErrElsewhere) || errors.Is(err, ErrEdited) || ctx.Err() != nil
	if err != nil && !ended && !request.Delete && !s.unread && s.paused() == nil {
		err = s.applySafeParts(ctx, err)
	}
	if request.Delete && err == nil && s.members() == model.KindInstanceGroup && len(s.input.Observed.Busy) > 0 {
		s.leave(Task{Do: DeleteUnusedGroups})
	}
	s.leaveDrains()
	return s.outcome(), err
}

// begin returns a syncer even for an invalid Service, whose refusal is the error.
func (r *Reconciler) begin(request Request) (*syncer, error) {
	spec, err := planner.Nothing(r.cfg, request.Service), error(nil)
	if !request.Delete {
		spec, err = planner.Parse(r.cfg, request.Service)
	}
	return &syncer{Reconciler: r, request: request, spec: spec, session: r.project.Begin(spec)}, err
}

func (s *syncer) applySafeParts(ctx context.Context, cause error) error {
	refusal, refused := errors.AsType[*loadbalancer.RefusalError](cause)
	failed := s.failed
	s.safeParts = true
	s.session.KeepToSafeParts()
	err := s.converge(ctx, func(in planner.Input) (planner.Result, error) {
		return planner.PlanSafeParts(in, refused).WithoutFailed(failed), nil
	})
	if errors.Is(err, ErrElsewhere) || errors.Is(err, ErrEdited) {
		return err
	}
	if refused {
		cause = withWaits(refusal, s.result.Waits)
	}
	if refused && refusal.Reason == loadbalancer.ReasonNodesLeftOut {
		// No event says when a zone answers again.
		s.result.RetryAfter = planner.RetryInterval
	}
	if isRefusal(err) {
		return cause
	}
	s.result.RetryAfter = max(s.result.RetryAfter, retryAfterFailure(err))
	return errors.Join(cause, err)
}

// retryAfterFailure is for a failed repair, which the refusal beside it would keep from being retried.
func retryAfterFailure(err error) time.Duration {
	if err == nil {
		return 0
	}
	return time.Minute
}

func withWaits(refusal *loadbalancer.RefusalError, waits []string) error {
	if len(waits) == 0 {
		return refusal
	}
	return loadbalancer.Refusef(refusal.Reason,
		"%s. These changes wait: %s. Narrower source ranges, changes of nodes and repairs go ahead",
		refusal.Message, strings.Join(waits, ", "))
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*loadbalancer.RefusalError](err)
	return refused
}

// Serving returns what the view knows to be serving, without any write.
func (r *Reconciler) Serving(ctx context.Context, service *v1.Service) (Outcome, error) {
	s, _ := r.begin(Request{Service: service, Delete: true}) // A deletion is never invalid.
	if _, err := s.session.Open(ctx, true); err != nil {
		return Outcome{}, fmt.Errorf("find the balancer: %w", err)
	}
	return s.outcome(), nil
}
