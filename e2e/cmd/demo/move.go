package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
)

// moveUnderTraffic moves a Service from its target pool to endpoint groups.
func (d *demo) moveUnderTraffic(ctx context.Context, b balancer) error {
	name := b.service.Name
	switch {
	case len(d.cluster.Cloud.Members(b.service)) > 0:
		d.out.Printf("The Service %s is on endpoint groups already", name)
		return nil
	case isInternal(b.service):
		d.out.Printf("Not moving the Service %s to endpoint groups: "+
			"for an internal one that takes a call which Google does not document, and the fake refuses", name)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	traffic := prober.Start(ctx, b.targets()...)
	defer traffic.Stop()
	if err := traffic.AwaitRounds(ctx, 1); err != nil {
		return err
	}
	rules := d.resourcesOf(b, "forwardingRules")
	d.out.Printf("Moving the Service %s to endpoint groups under traffic, with the annotation %s=%s",
		name, gce.AnnotationBackend, gce.EndpointGroups)
	moved, err := d.move(ctx, b)
	if err != nil {
		return err
	}
	if err := traffic.AwaitRounds(ctx, rounds); err != nil {
		return err
	}

	report := traffic.Stop()
	same, answer := moved.ips[0] == b.ips[0] && maps.Equal(rules, d.resourcesOf(b, "forwardingRules")), "no"
	if same {
		answer = "yes"
	}
	d.out.Printf("\n  Same IP and same rules:      %s", answer)
	d.showTraffic(report)
	if !same || report.Failed() > 0 {
		return errors.New("the move should have kept the IP and the rules, and cost no request")
	}
	return nil
}

// move sets the annotation, and waits until the target pool is gone.
func (d *demo) move(ctx context.Context, b balancer) (moved balancer, err error) {
	services := d.cluster.Client.CoreV1().Services(b.service.Namespace)
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, gce.AnnotationBackend, gce.EndpointGroups)
	if _, err := services.Patch(ctx, b.service.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return moved, fmt.Errorf("annotate the Service: %w", err)
	}
	var refusal error
	err = d.controller.Await(ctx, func() (err error) {
		moved.service, err = services.Get(ctx, b.service.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		_, err = controlplane.ServedIP(moved.service)
		if isRefused(moved.service) {
			refusal = err
			return nil
		}
		if err != nil {
			return err
		}
		if pools := d.resourcesOf(b, "targetPools"); len(pools) > 0 {
			return fmt.Errorf("the Service still has %q", slices.Sorted(maps.Keys(pools)))
		}
		moved.ips, err = controlplane.PublishedIPs(moved.service)
		return err
	})
	return moved, errors.Join(err, refusal)
}

// resourcesOf returns the IDs of a Service's resources in one collection.
func (d *demo) resourcesOf(b balancer, collection string) map[string]uint64 {
	ids, base := d.cluster.Cloud.Inventory(), cloudprovider.DefaultLoadBalancerName(b.service)
	maps.DeleteFunc(ids, func(name string, _ uint64) bool {
		return path.Dir(name) != collection || !strings.Contains(name, base)
	})
	return ids
}
