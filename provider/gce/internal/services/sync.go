package services

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// maxEdits bounds how often one call starts again because the Service has changed under it.
const maxEdits = 10

// trigger is why a Service is synced.
type trigger string

const (
	onEnsure trigger = "ensure"
	onNodes  trigger = "nodes"
	onDrift  trigger = "drift"
	onDelete trigger = "delete"
	onRetry  trigger = "retry"
)

// syncCurrent syncs a Service if it still wants a balancer. That is decided
// under its lock, so a late call never brings a deleted balancer back.
func (b *Balancers) syncCurrent(ctx context.Context, k key, why trigger) (reconcile.Outcome, error) {
	for edits := 0; ; edits++ {
		service := b.cluster.current(k)
		if service == nil || !b.cfg.Services.Wants(service) {
			return reconcile.Outcome{}, nil
		}
		outcome, err := b.sync(ctx, service, why)
		switch edited := errors.Is(err, reconcile.ErrEdited); {
		case !edited, edits == maxEdits:
			return outcome, err
		case why != onEnsure:
			// An ensure is queued for the edit, and must not wait behind this round.
			b.queue.AddAfter(queue.Background, k, cachePatience)
			return outcome, nil
		}
		b.awaitEdit(ctx, service)
	}
}

// A run is one sync, as its Service's owner hears of it.
type run struct {
	*Balancers
	logger  klog.Logger
	service *v1.Service
	state   *serviceState
	why     trigger
	// unchanged says that the Service was at rest, and has not been edited since.
	unchanged bool
	steps     int
	told      []loadbalancer.Notice
	// ingress is what the Service publishes, with this run's own patches.
	ingress []v1.LoadBalancerIngress
}

// sync runs the reconciler, reports what happened, and queues what is left.
func (b *Balancers) sync(ctx context.Context, service *v1.Service, why trigger) (reconcile.Outcome, error) {
	core, err := b.reconciler(ctx)
	if err != nil {
		return reconcile.Outcome{}, err
	}
	r := &run{Balancers: b, service: service, state: b.states.of(service.UID), why: why}
	r.logger = klog.FromContext(ctx).WithValues("service", klog.KObj(service), "trigger", why)
	r.unchanged, r.state.deleted = r.state.syncedAs(service), false
	r.ingress = service.Status.LoadBalancer.Ingress

	if r.state.condition == nil {
		// A Service's first sync may be the first to list the project, where the last process may have left work.
		defer b.queue.Add(queue.Background, key{job: jobFindTasks})
	}

	began := time.Now()
	outcome, err := core.Sync(klog.NewContext(ctx, r.logger), reconcile.Request{
		Service: service, Delete: why == onDelete, Reloaded: why == onDrift,
		StillWanted: b.stillWanted(service, why == onDelete), OnNotice: r.tell,
		OnChange: func() { r.recordSyncing(ctx) },
		OnStep:   func(step reconcile.Step, serving reconcile.Outcome) { r.stepDone(ctx, step, serving) },
	})
	if errors.Is(err, reconcile.ErrElsewhere) {
		if notice, due := planner.LeftToIngressGCE(service); due && b.cfg.Services.Wants(service) {
			r.tell(notice)
		}
		r.state.told = r.told
		return outcome, err
	}
	if ctx.Err() != nil {
		return outcome, err
	}
	r.queueRest(outcome)
	if errors.Is(err, reconcile.ErrEdited) {
		r.state.synced = nil
		return outcome, err
	}
	if err == nil && r.steps > 0 {
		b.metrics.convergence.WithLabelValues(string(why)).Observe(time.Since(began).Seconds())
	}
	return outcome, errors.Join(err, r.finish(ctx, outcome, err))
}

// tell says once what stays true from one sync to the next.
func (r *run) tell(notice loadbalancer.Notice) {
	r.told = append(r.told, notice)
	if !slices.Contains(r.state.told, notice) || notice.Reason == loadbalancer.ReasonInterrupting {
		report.Emit(r.logger, r.recorder, r.service, notice)
	}
}

// drifted reports whether the Service explains none of the differences.
func (r *run) drifted(outcome reconcile.Outcome) bool {
	return r.why == onDrift && r.unchanged && (!r.state.refused || outcome.OnlyRepairs)
}

func (r *run) stepDone(ctx context.Context, step reconcile.Step, serving reconcile.Outcome) {
	r.steps++
	followsNodes := planner.FollowsNodes(step) && serving.Nodes != r.state.nodes
	cleansUp := step.Verb == loadbalancer.Delete && step.Action.Resource.Key().Base() != model.BaseOf(r.service.UID)
	r.reportStep(r.logger, r.service, step, r.drifted(serving) && !followsNodes && !cleansUp)
	r.publishMove(ctx, serving)
}

// reportStep only logs a step that no Service has asked for.
func (b *Balancers) reportStep(logger klog.Logger, service *v1.Service, step reconcile.Step, drifted bool) {
	b.metrics.countStep(step)
	notice := noticeOf(step)
	if drifted {
		b.metrics.repairs.WithLabelValues(step.Kind).Inc()
		notice.Reason = loadbalancer.ReasonDriftRepaired
	}
	if service == nil {
		logger.Info("Changed a shared resource", "step", notice.Message)
		return
	}
	report.Emit(logger, b.recorder, service, notice)
}

func (r *run) queueRest(outcome reconcile.Outcome) {
	r.enqueueTasks(outcome.Tasks, requester{r.service, r.drifted(outcome) && outcome.Nodes == r.state.nodes})
	if r.why != onDelete && outcome.More {
		r.enqueue(queue.Background, r.service, request{trigger: onNodes})
	} else if r.why != onDelete && outcome.RetryAfter > 0 {
		r.queue.AddAfter(queue.Background, keyOf(r.service), outcome.RetryAfter)
	}
	// Another Service on the IP may be waiting for a port or a reservation that this one has just let go.
	if r.steps == 0 && (r.why != onEnsure || r.unchanged) {
		return
	}
	for _, ip := range planner.IPsOf(r.service) {
		for _, peer := range r.cluster.ServicesOn(ip) {
			if peer.UID != r.service.UID && r.ownership(peer) == planner.Served {
				r.enqueue(queue.Background, peer, request{trigger: onRetry})
			}
		}
	}
}

// finish writes the sync's result on the Service.
func (r *run) finish(ctx context.Context, outcome reconcile.Outcome, syncErr error) error {
	result := report.Served()
	switch {
	case syncErr != nil:
		result = loadbalancer.Notice{Reason: reasonOf(syncErr), Message: syncErr.Error()}
		r.tell(result)
	case len(outcome.Manual) > 0:
		result = outcome.Manual[0]
	case outcome.NoMembers.Reason != "":
		result = outcome.NoMembers
		if !slices.Contains(r.told, result) {
			r.tell(result)
		}
	case outcome.Settling:
		result = loadbalancer.Noticef(loadbalancer.ReasonSyncing,
			"The change is made. What traffic has left is removed after the settle time of %s", r.opts.SettleTime)
	}
	r.state.told, r.state.synced, r.state.nodes = r.told, nil, 0
	if syncErr == nil || isRefusal(syncErr) {
		r.state.synced, r.state.refused = r.service, syncErr != nil
	}
	if !outcome.More && outcome.RetryAfter == 0 && len(outcome.Tasks) == 0 {
		r.state.nodes = outcome.Nodes
	}
	defer r.metrics.syncs.WithLabelValues(string(r.why), string(result.Reason)).Inc()
	if r.why == onDelete && (syncErr == nil || r.cluster.current(keyOf(r.service)) == nil) {
		return nil
	}
	return r.record(ctx, outcome, result, syncErr == nil)
}

func noticeOf(step reconcile.Step) loadbalancer.Notice {
	reasons := map[loadbalancer.Verb]loadbalancer.Reason{
		loadbalancer.Create: loadbalancer.ReasonCreated, loadbalancer.Update: loadbalancer.ReasonUpdated,
		loadbalancer.Delete: loadbalancer.ReasonDeleted, loadbalancer.Await: loadbalancer.ReasonAwaited,
	}
	return loadbalancer.Notice{Reason: reasons[step.Verb], Message: step.String()}
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*loadbalancer.RefusalError](err)
	return refused
}

// reasonOf returns the reason under which an error is reported, or "" for nil.
func reasonOf(err error) loadbalancer.Reason {
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused {
		return refusal.Reason
	}
	switch class := cloudapi.ClassOf(err); {
	case err == nil:
		return ""
	case class == cloudapi.Quota:
		return loadbalancer.ReasonQuotaExceeded
	case class == cloudapi.Forbidden:
		return loadbalancer.ReasonPermissionDenied
	default:
		return loadbalancer.ReasonCloudError
	}
}
