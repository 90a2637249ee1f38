package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// metalLease is the default name of the bare-metal controller's Lease.
const metalLease = "holdfast-metal"

func (c *cli) releaseCommand(name string) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "release",
		Short: "After an uninstall from bare metal, take Holdfast's finalizer, conditions and ipMode off the Services",
		Example: examples(name,
			"Leave the Services, with their addresses, to another load balancer", "release"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.release(cmd.Context(), yes) },
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "Do not ask.")
	return cmd
}

func (c *cli) release(ctx context.Context, yes bool) error {
	all, err := c.listServices(ctx)
	if err != nil {
		return err
	}
	// The Services' own marks decide, since the file that named the classes may be gone.
	chosen := slices.DeleteFunc(all, func(s *v1.Service) bool {
		return !c.inNamespace(s) ||
			!lbclass.HasFinalizer(s) && !slices.ContainsFunc(s.Status.Conditions, isOurCondition)
	})
	// An uninstall deletes the directors' Leases, so detect bare metal by ipMode Proxy, which only it sets.
	metal := c.onMetal(ctx) || c.provider == "" && slices.ContainsFunc(chosen, func(s *v1.Service) bool {
		return slices.ContainsFunc(s.Status.LoadBalancer.Ingress, isProxied)
	})
	if len(chosen) > 0 && !metal {
		return errors.New("release is for bare metal: on GCE, a Service without its finalizer leaks its load " +
			"balancer. If this is bare metal, give --cloud-provider=metal")
	}
	if err := c.checkNoDirector(ctx); err != nil {
		return err
	}
	if err := c.awaitNoController(ctx); err != nil {
		return err
	}
	c.progress.stop()
	if len(chosen) > 0 && !yes &&
		!c.confirm(ctx, fmt.Sprintf("Release %s from Holdfast?", count(len(chosen), "Service"))) {
		return errors.New("nothing was released")
	}

	released := []string{}
	for _, service := range chosen {
		if releaseErr := c.releaseService(ctx, service); releaseErr != nil {
			err = errors.Join(err, fmt.Errorf("release %s: %w", nameOf(service), releaseErr))
		} else {
			released = append(released, nameOf(service))
		}
	}
	if c.output == outputJSON {
		return errors.Join(err, printJSON(c.out, map[string][]string{"released": released}))
	}
	for _, name := range released {
		c.out.line(plain, "%s", name)
	}
	c.out.line(plain, "Released %s.", count(len(released), "Service"))
	return err
}

func isOurCondition(condition metav1.Condition) bool {
	return strings.HasPrefix(condition.Type, "holdfast-lb.io/")
}

func isProxied(ingress v1.LoadBalancerIngress) bool {
	return ptr.Deref(ingress.IPMode, "") == v1.LoadBalancerIPModeProxy
}

// checkNoDirector fails while agents serve, since they stop serving a Service that is released.
func (c *cli) checkNoDirector(ctx context.Context) error {
	directors, err := metalinspect.Directors(ctx, c.client)
	for _, director := range directors {
		if len(director.Held()) > 0 {
			return fmt.Errorf(
				"%s held VIPs within the last minute: uninstall Holdfast first, or wait for its Lease to run out",
				director.Node)
		}
	}
	return err
}

// awaitNoController waits for the Lease of a controller that has just stopped to
// run out. It fails as soon as it sees that one still runs, since that would undo the release.
func (c *cli) awaitNoController(ctx context.Context) error {
	c.progress.begin("Checking that the controller has stopped")
	first := map[string]time.Time{}
	for start := time.Now(); ; {
		leases, err := c.client.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{
			FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, metalLease).String(),
		})
		if err != nil {
			return fmt.Errorf("look for the controller's Lease: %w", err)
		}
		running := false
		for _, lease := range leases.Items {
			renewed := ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
			if before, seen := first[lease.Namespace]; seen && !before.Equal(renewed) {
				return fmt.Errorf("the controller still holds the Lease %s/%s: uninstall Holdfast first",
					lease.Namespace, lease.Name)
			}
			first[lease.Namespace] = renewed
			// Use only this machine's clock, because the controller's may differ.
			running = running ||
				time.Since(start) < time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second
		}
		if !running {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

// releaseService keeps the addresses, so that a successor can adopt them, and gives them back to kube-proxy.
func (c *cli) releaseService(ctx context.Context, listed *v1.Service) error {
	services := c.client.CoreV1().Services(listed.Namespace)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		service, err := services.Get(ctx, listed.Name, metav1.GetOptions{})
		if err != nil || service.UID != listed.UID {
			return err
		}
		service.Finalizers = slices.DeleteFunc(service.Finalizers, func(name string) bool {
			return name == lbclass.Finalizer || name == lbclass.FinalizerFor(service)
		})
		service.Status.Conditions = slices.DeleteFunc(service.Status.Conditions, isOurCondition)
		for i, ingress := range service.Status.LoadBalancer.Ingress {
			if isProxied(ingress) {
				service.Status.LoadBalancer.Ingress[i] = v1.LoadBalancerIngress{
					IP: ingress.IP, IPMode: new(v1.LoadBalancerIPModeVIP),
				}
			}
		}
		// The status subresource takes the metadata too, so this is one write.
		_, err = services.UpdateStatus(ctx, service, metav1.UpdateOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
