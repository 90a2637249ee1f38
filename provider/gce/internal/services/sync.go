package services

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// trigger is why a Service is synced.
type trigger string

const (
	onEnsure trigger = "ensure"
	onNodes  trigger = "nodes"
	onDrift  trigger = "drift"
	onDelete trigger = "delete"
)

// sync runs the reconciler, and tells the Service's owner what happened.
func (b *Balancers) sync(ctx context.Context, reconciler *gce.Reconciler, account *account, service *v1.Service, why trigger) (gce.Outcome, error) {
	logger := klog.FromContext(ctx).WithValues("service", klog.KObj(service), "trigger", why)
	began, steps := time.Now(), 0
	var told []loadbalancer.Notice
	// What stays true from one sync to the next is said once.
	tell := func(notice loadbalancer.Notice) {
		if told = append(told, notice); !slices.Contains(account.told, notice) || notice.Reason == loadbalancer.ReasonInterrupting {
			report.Emit(logger, b.recorder, service, notice)
		}
	}
	// A difference is drift only if the Service was in sync, and has not changed since.
	drifted := why == onDrift && account.syncedAs(service)

	outcome, err := reconciler.Sync(klog.NewContext(ctx, logger), gce.Request{
		Service: service, Delete: why == onDelete, Reloaded: why == onDrift, OnNotice: tell,
		OnChange: func() {
			// The change matters more than word of it.
			if err := b.recordSyncing(ctx, account, service); err != nil {
				logger.Error(err, "Could not mark the Service as syncing")
			}
		},
		OnStep: func(step gce.Step) {
			steps++
			b.metrics.steps.WithLabelValues(step.Kind, string(step.Verb), strconv.FormatBool(step.Interrupts)).Inc()
			notice := loadbalancer.Notice{Reason: reasonFor(step.Verb), Message: step.String()}
			if drifted {
				b.metrics.repairs.WithLabelValues(step.Kind).Inc()
				notice.Reason = loadbalancer.ReasonDriftRepaired
			}
			report.Emit(logger, b.recorder, service, notice)
		},
	})
	if errors.Is(err, gce.ErrElsewhere) || ctx.Err() != nil {
		return outcome, err
	}

	state := report.Served()
	if err != nil {
		state = loadbalancer.Notice{Reason: reasonOf(err), Message: err.Error()}
		tell(state)
	} else if account.synced = service; len(outcome.Manual) > 0 {
		state = outcome.Manual[0]
	}
	account.told = told
	if err == nil && steps > 0 {
		b.metrics.convergence.WithLabelValues(string(why)).Observe(time.Since(began).Seconds())
	}
	if err != nil || why != onDelete {
		err = errors.Join(err, b.record(ctx, account, service, why, outcome, state))
	}
	b.metrics.syncs.WithLabelValues(string(why), string(state.Reason)).Inc()
	return outcome, err
}

func reasonFor(verb loadbalancer.Verb) loadbalancer.Reason {
	return map[loadbalancer.Verb]loadbalancer.Reason{
		loadbalancer.Create: loadbalancer.ReasonCreated, loadbalancer.Update: loadbalancer.ReasonUpdated,
		loadbalancer.Delete: loadbalancer.ReasonDeleted, loadbalancer.Await: loadbalancer.ReasonAwaited,
	}[verb]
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
