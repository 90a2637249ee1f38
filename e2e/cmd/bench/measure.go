package main

import (
	"context"
	"fmt"
	"log"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	leaseName = "cloud-controller-manager"
	// quiet is how long the cloud must go without a call before calls are counted.
	quiet = 2 * operationLatency
)

// bench is a cluster under measurement.
type bench struct {
	*gce.Cluster

	progress   *log.Logger
	results    *table
	controller *manager.Manager
	// services counts those that have been created, which all stay.
	services int
	template *template
	// onGroups gives each Service endpoint groups, policy Local and a pod in each zone.
	onGroups bool
}

// A cost is what a piece of work took.
type cost struct {
	took          time.Duration
	reads, writes int
	// peak is the process's peak memory so far, in MiB.
	peak float64
}

// figures sets the time and the calls beside their limits.
func (c cost) figures(maxSeconds, maxReads, maxWrites float64) []figure {
	return []figure{
		{"time", seconds, c.took.Seconds(), maxSeconds},
		{"reads", calls, float64(c.reads), maxReads},
		{"writes", calls, float64(c.writes), maxWrites},
	}
}

// launch replaces the controller with a new process.
func (b *bench) launch(ctx context.Context, flags ...string) error {
	b.halt()
	// Times start when the process leads, so there is no point in waiting for the lease to expire.
	err := b.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, leaseName, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the old lease: %w", err)
	}
	started, err := b.Controllers.Start(ctx, flags...)
	if err == nil {
		b.controller = started
	}
	return err
}

func (b *bench) halt() {
	if b.controller != nil {
		b.controller.Kill()
	}
}

// leadingSince returns when the controller took the lease.
func (b *bench) leadingSince(ctx context.Context) (time.Time, error) {
	lease, err := b.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, leaseName, metav1.GetOptions{})
	if err != nil {
		return time.Time{}, fmt.Errorf("read the lease: %w", err)
	}
	if lease.Spec.AcquireTime == nil {
		return time.Time{}, fmt.Errorf("the lease %s has never been taken", leaseName)
	}
	return lease.Spec.AcquireTime.Time, nil
}

// timeStart starts a controller, and measures until it has ensured every Service.
func (b *bench) timeStart(ctx context.Context, flags ...string) (cost, error) {
	b.halt()
	since := time.Now()
	if err := b.launch(ctx, flags...); err != nil {
		return cost{}, err
	}
	if err := b.controller.AwaitCount(ctx, manager.InSync(), b.services); err != nil {
		return cost{}, err
	}
	if err := b.controller.AwaitCount(ctx, manager.Ensured(), b.services); err != nil {
		return cost{}, err
	}
	finished := time.Now()
	began, err := b.leadingSince(ctx)
	if err != nil {
		return cost{}, err
	}
	return b.measureCost(ctx, since, finished.Sub(began))
}

// measureCost counts the calls since a time, including any that trail the work.
func (b *bench) measureCost(ctx context.Context, since time.Time, took time.Duration) (cost, error) {
	var all []fake.Call
	err := b.controller.Await(ctx, func() error {
		all = b.Cloud.Calls()
		if len(all) > 0 && time.Since(all[len(all)-1].Time) < quiet {
			return fmt.Errorf("the controller still calls %s", all[len(all)-1].Method)
		}
		return nil
	})
	if err != nil {
		return cost{}, err
	}
	peak, err := b.controller.PeakMemory()
	if err != nil {
		return cost{}, err
	}
	c := cost{took: took, peak: float64(peak) / (1 << 20)}
	for _, call := range all {
		switch {
		case call.Time.Before(since):
		case call.Kind == fake.Read:
			c.reads++
		case call.Kind == fake.Write:
			c.writes++
		}
	}
	b.progress.Printf("  %.1f s, %d reads, %d writes, peak memory %.0f MiB", took.Seconds(), c.reads, c.writes, c.peak)
	return c, nil
}

// nextListing returns a function that waits until the controller next lists the project,
// as it does when a restart or a drift pass begins, and returns the time of that listing.
func (b *bench) nextListing() func(context.Context) (time.Time, error) {
	began := make(chan time.Time, 1)
	b.Cloud.Intercept(func(call fake.Call) *fake.Fault {
		if call.Method == "targetPools.list" {
			select {
			case began <- call.Time:
			default:
			}
		}
		return nil
	})
	return func(ctx context.Context) (time.Time, error) {
		defer b.Cloud.Intercept(nil)
		select {
		case at := <-began:
			return at, nil
		case <-b.controller.Done():
			return time.Time{}, manager.ErrEnded
		case <-ctx.Done():
			return time.Time{}, fmt.Errorf("wait for a listing: %w", context.Cause(ctx))
		}
	}
}

// timeNewService creates a Service, and measures until its IP is published.
func (b *bench) timeNewService(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	b.services++
	service, err := b.createService(ctx, serviceName(b.services-1))
	if err != nil {
		return 0, err
	}
	err = b.controller.Await(ctx, func() error {
		current, err := b.Client.CoreV1().Services(service.Namespace).Get(ctx, service.Name, metav1.GetOptions{})
		if err == nil {
			_, err = controlplane.ServedIP(current)
		}
		return err
	})
	return time.Since(began), err
}
