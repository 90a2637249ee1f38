package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	// backgroundServices follow every change of nodes, beside the bystanders.
	backgroundServices = 20
	deletedServices    = 200
	deletionTimeout    = 2 * time.Minute
	churnInterval      = time.Second
	// churnWarmUp is how many nodes join before the clock starts.
	churnWarmUp = 3
)

// outage measures bystanders while one zone answers 503 to every call.
func (b *bench) outage(ctx context.Context) error {
	bystanders, err := b.startWithBystanders(ctx, backgroundServices)
	if err != nil {
		return err
	}
	zone := gce.NodeZone(smallNodes)
	b.progress.Printf("Breaking %s", zone)
	since := time.Now()
	defer b.Cloud.Break(fake.Outage{Zone: zone})()
	// A new node there makes the controller call the zone, whatever it has cached.
	if err := b.AddNode(ctx, smallNodes); err != nil {
		return err
	}
	err = b.awaitCall(ctx, since, "a 503", func(c fake.Call) bool { return c.Status == http.StatusServiceUnavailable })
	if err != nil {
		return err
	}
	return b.addBystanders(ctx, "During a zone outage", bystanders)
}

// stuck measures bystanders while an operation on another Service's target pool does not end.
func (b *bench) stuck(ctx context.Context) error {
	bystanders, err := b.startWithBystanders(ctx, backgroundServices)
	if err != nil {
		return err
	}
	pool := cloudprovider.DefaultLoadBalancerName(b.template.service)
	b.progress.Print("Adding a node, which one pool never finishes")
	since := time.Now()
	defer b.Cloud.Break(fake.Outage{
		Resource: "targetPools/" + pool, Kind: fake.Write, Fault: fake.Fault{OperationLatency: time.Hour},
	})()
	if err := b.AddNode(ctx, smallNodes); err != nil {
		return err
	}
	err = b.awaitCall(ctx, since, "an overdue write to "+pool, func(c fake.Call) bool {
		overdue := c.Status == http.StatusOK && time.Since(c.Time) > 2*operationLatency
		return c.Kind == fake.Write && path.Base(c.Resource) == pool && overdue
	})
	if err != nil {
		return err
	}
	return b.addBystanders(ctx, "During a stuck operation", bystanders)
}

// churn measures bystanders while a node joins every second.
func (b *bench) churn(ctx context.Context) error {
	bystanders, err := b.startWithBystanders(ctx, backgroundServices)
	if err != nil {
		return err
	}
	b.progress.Print("Adding a node every second")
	warm := time.Now().Add(churnWarmUp * churnInterval)
	measured := make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		ticks := time.Tick(churnInterval)
		for i := smallNodes; ; i++ {
			if err := b.AddNode(ctx, i); err != nil {
				return err
			}
			select {
			case <-ticks:
			case <-measured:
				return nil
			}
		}
	})
	group.Go(func() error {
		defer close(measured)
		err := b.awaitCall(ctx, warm, "a new member", func(c fake.Call) bool {
			return c.Method == "targetPools.addInstance"
		})
		if err != nil {
			return err
		}
		return b.addBystanders(ctx, "During node churn", bystanders)
	})
	return group.Wait()
}

// deletion measures bystanders while many Services are deleted, and counts the delete calls.
func (b *bench) deletion(ctx context.Context) error {
	bystanders, err := b.startWithBystanders(ctx, deletedServices)
	if err != nil {
		return err
	}
	bases, err := b.seededBases(ctx)
	if err != nil {
		return err
	}
	resources := b.countResources(bases)

	b.progress.Printf("Deleting %d Services", deletedServices)
	since := time.Now()
	var group errgroup.Group
	for i := range deletedServices {
		group.Go(func() error {
			return b.Client.CoreV1().Services(metav1.NamespaceDefault).
				Delete(ctx, serviceName(i), metav1.DeleteOptions{})
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("delete the Services: %w", err)
	}
	if err := b.awaitCall(ctx, since, "a deletion", isDelete); err != nil {
		return err
	}
	if left := b.countResources(bases); left < resources/2 {
		return fmt.Errorf("only %d of %d resources were left before the clock could start", left, resources)
	}
	figures, err := b.timeBystanders(ctx, bystanders)
	if err != nil {
		return err
	}

	b.progress.Print("Waiting for the deletions to end")
	name := "delete calls"
	if err := b.awaitDeletions(ctx, since); errors.Is(err, errGaveUp) {
		b.progress.Printf("  %v", err)
		name += " (gave up)"
	} else if err != nil {
		return err
	}
	left, err := b.seededBases(ctx)
	if err != nil {
		return err
	}
	deletes := slices.DeleteFunc(b.Cloud.Calls(), func(c fake.Call) bool {
		return c.Time.Before(since) || !isDelete(c)
	})
	b.results.add(fmt.Sprintf("During the deletion of %d Services", deletedServices), append(figures,
		figure{"resources", calls, float64(resources), noTarget},
		figure{name, calls, float64(len(deletes)), float64(resources)},
		figure{"resources left", calls, float64(b.countResources(bases)), 0},
		figure{"Services left", calls, float64(len(left)), 0})...)
	return nil
}

func isDelete(call fake.Call) bool { return strings.HasSuffix(call.Method, ".delete") }

// seededBases returns the base of the resource names of each seeded Service that still exists.
func (b *bench) seededBases(ctx context.Context) ([]string, error) {
	list, err := b.Client.CoreV1().Services(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Services: %w", err)
	}
	var bases []string
	for _, service := range list.Items {
		if strings.HasPrefix(service.Name, servicePrefix) {
			bases = append(bases, cloudprovider.DefaultLoadBalancerName(&service))
		}
	}
	return bases, nil
}

// awaitDeletions waits until the seeded Services are gone, and the calls that trail their deletion have ended.
func (b *bench) awaitDeletions(ctx context.Context, since time.Time) error {
	ctx, cancel := context.WithDeadlineCause(ctx, since.Add(deletionTimeout), errGaveUp)
	defer cancel()
	err := b.controller.Await(ctx, func() error {
		left, err := b.seededBases(ctx)
		if len(left) > 0 {
			return fmt.Errorf("%d Services are left", len(left))
		}
		return err
	})
	if err == nil {
		_, err = b.measureCost(ctx, since, time.Since(since))
	}
	return err
}

// countResources counts the cloud's resources that are named after one of bases.
func (b *bench) countResources(bases []string) (count int) {
	for name := range b.Cloud.Inventory() {
		if slices.ContainsFunc(bases, func(base string) bool { return strings.Contains(name, base) }) {
			count++
		}
	}
	return count
}

// awaitCall waits for a call that shows that a fault has reached the controller.
func (b *bench) awaitCall(ctx context.Context, since time.Time, what string, match func(fake.Call) bool) error {
	ctx, cancel := context.WithTimeout(ctx, giveUpAfter)
	defer cancel()
	return b.controller.Await(ctx, func() error {
		if slices.ContainsFunc(b.Cloud.Calls(), func(c fake.Call) bool { return c.Time.After(since) && match(c) }) {
			return nil
		}
		return errors.New("the cloud has not seen " + what)
	})
}

func (b *bench) addBystanders(ctx context.Context, scenario string, bystanders []bystander) error {
	figures, err := b.timeBystanders(ctx, bystanders)
	if err == nil {
		b.results.add(scenario, figures...)
	}
	return err
}
