package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	// The targets, in seconds, for Services that a fault does not concern.
	editSeconds, publishSeconds = 3, 6
	// giveUpAfter ends a measurement that has long missed its target.
	giveUpAfter = 30 * time.Second
)

var errGaveUp = errors.New("gave up")

// A bystander is a served Service that a fault should not hold up.
type bystander struct {
	name string
	flow fake.Flow
}

// startWithBystanders starts a controller on so many Services in sync, and adds
// an external and an internal bystander.
func (b *bench) startWithBystanders(ctx context.Context, services int) ([]bystander, error) {
	if _, err := b.timeRestartWith(ctx, services); err != nil {
		return nil, err
	}
	external, internal := controlplane.NewService("external"), controlplane.NewService("internal")
	internal.Annotations = map[string]string{"networking.gke.io/load-balancer-type": "Internal"}
	var bystanders []bystander
	for _, service := range []*v1.Service{external, internal} {
		_, err := b.Client.CoreV1().Services(service.Namespace).Create(ctx, service, metav1.CreateOptions{})
		if err != nil {
			return nil, fmt.Errorf("create the Service %s: %w", service.Name, err)
		}
		flow, err := b.awaitPublished(ctx, service.Name)
		if err != nil {
			return nil, err
		}
		// Otherwise the edit would seem to be applied from the start.
		if _, err := b.Cloud.Route(fromOtherClient(flow)); err != nil {
			return nil, fmt.Errorf("the Service %s is not open to all: %w", service.Name, err)
		}
		bystanders = append(bystanders, bystander{service.Name, flow})
	}
	return bystanders, nil
}

func fromOtherClient(flow fake.Flow) fake.Flow {
	flow.Source = flow.Source.Next()
	return flow
}

// awaitPublished waits until a Service has an IP that serves, and returns a flow
// to it. It ignores the condition, which may rightly report the fault.
func (b *bench) awaitPublished(ctx context.Context, name string) (flow fake.Flow, err error) {
	err = b.controller.Await(ctx, func() error {
		service, err := b.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ip, err := controlplane.PublishedIP(service)
		if err != nil {
			return err
		}
		flow = gce.Flow(ip, service.Spec.Ports[0])
		_, err = b.Cloud.Route(flow)
		return err
	})
	return flow, err
}

// timeBystanders edits the bystanders and creates a Service, all at once, and times each.
func (b *bench) timeBystanders(ctx context.Context, bystanders []bystander) ([]figure, error) {
	b.progress.Print("Editing the bystanders, and creating a Service")
	ctx, cancel := context.WithTimeoutCause(ctx, giveUpAfter, errGaveUp)
	defer cancel()
	figures := make([]figure, len(bystanders)+1)
	var group errgroup.Group
	measure := func(f *figure, name string, limit float64, work func() error) {
		group.Go(func() error {
			began := time.Now()
			err := work()
			*f = figure{name, seconds, time.Since(began).Seconds(), limit}
			if errors.Is(err, errGaveUp) {
				b.progress.Printf("  %s: %v", name, err)
				f.name += " (gave up)"
				return nil
			}
			return err
		})
	}
	for i, s := range bystanders {
		measure(&figures[i], s.name+" edit", editSeconds, func() error { return b.narrowSources(ctx, s) })
	}
	measure(&figures[len(bystanders)], "new Service", publishSeconds, func() error {
		service, err := b.createService(ctx, "new")
		if err == nil {
			_, err = b.awaitPublished(ctx, service.Name)
		}
		return err
	})
	return figures, group.Wait()
}

// narrowSources restricts a bystander to one client, and waits until the cloud serves that one and no other.
func (b *bench) narrowSources(ctx context.Context, s bystander) error {
	patch := fmt.Appendf(nil, `{"spec": {"loadBalancerSourceRanges": ["%s/32"]}}`, s.flow.Source)
	services := b.Client.CoreV1().Services(metav1.NamespaceDefault)
	if _, err := services.Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("edit the Service %s: %w", s.name, err)
	}
	return b.controller.Await(ctx, func() error {
		if _, err := b.Cloud.Route(fromOtherClient(s.flow)); err == nil {
			return errors.New("other clients are still served")
		}
		_, err := b.Cloud.Route(s.flow)
		return err
	})
}
