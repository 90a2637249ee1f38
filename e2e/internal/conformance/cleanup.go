package conformance

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const cleanupTimeout = 15 * time.Minute

// collections returns those in which the suite may have resources, users before what they use.
func (s site) collections() []string {
	all := []string{
		s.inNetwork("routes"), s.inNetwork("firewalls"), s.regional("forwardingRules"), s.regional("targetPools"),
		s.regional("backendServices"), s.regional("addresses"), s.regional("healthChecks"), s.global("healthChecks"),
		s.global("httpHealthChecks"),
	}
	for _, zone := range s.zones {
		all = append(all, s.zonal(zone, "instanceGroups"), s.zonal(zone, "networkEndpointGroups"),
			s.zonal(zone, "instances"))
	}
	return all
}

// find returns the paths of the resources in a collection whose names match.
func (s *Suite) find(ctx context.Context, collection string, matches func(name string) bool) ([]string, error) {
	found, err := list[struct{ Name string }](ctx, s.cloud, http.MethodGet, collection, "")
	var paths []string
	for _, resource := range found {
		if matches(resource.Name) {
			paths = append(paths, collection+"/"+resource.Name)
		}
	}
	return paths, err
}

// sweep deletes the resources whose names match. It goes on after a failure.
func (s *Suite) sweep(ctx context.Context, matches func(name string) bool) error {
	var errs []error
	for _, collection := range s.site.collections() {
		paths, err := s.find(ctx, collection, matches)
		var deletions errgroup.Group
		for _, resource := range paths {
			deletions.Go(func() error {
				if err := s.cloud.write(ctx, http.MethodDelete, resource, nil); err != nil && !isNotFound(err) {
					return fmt.Errorf("delete %s: %w", resource, err)
				}
				return nil
			})
		}
		errs = append(errs, err, deletions.Wait())
	}
	return errors.Join(errs...)
}

// awaitOperations waits for the operations on the suite's resources, since no list shows what is being created.
func (s *Suite) awaitOperations(ctx context.Context) error {
	s.guard.awaitWrites()
	scopes := []string{s.site.global("operations"), s.site.inNetwork("operations"), s.site.regional("operations")}
	for _, zone := range s.site.zones {
		scopes = append(scopes, s.site.zonal(zone, "operations"))
	}
	for _, scope := range slices.Compact(scopes) {
		running, err := list[*compute.Operation](ctx, s.cloud, http.MethodGet, scope, "status ne "+operationDone)
		if err != nil {
			return err
		}
		for _, op := range running {
			if !s.guard.owns(path.Base(op.TargetLink)) {
				continue
			}
			err := s.cloud.await(ctx, op)
			if _, finished := errors.AsType[*apiError](err); err != nil && !finished {
				return err
			}
		}
	}
	return nil
}

// Clean removes everything that has the suite's prefix, even if ctx has ended.
// The Services go last, because only their UIDs say which balancers are the suite's.
func (s *Suite) Clean(ctx context.Context) error {
	const attempts = 5
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	var err error
	for attempt := range attempts {
		err = sleep.OrErr(ctx, time.Duration(attempt)*s.pause())
		if err == nil {
			err = errors.Join(s.guard.learnBalancers(ctx), s.awaitOperations(ctx), s.sweep(ctx, s.guard.owns))
		}
		if err == nil {
			err = s.deleteNamespace(ctx)
		}
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("clean up: %w\nRun again with -clean=%s to finish that", err, s.opts.Prefix)
}

func (s *Suite) deleteNamespace(ctx context.Context) error {
	services, err := s.services().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the Services: %w", err)
	}
	var errs []error
	for _, service := range services.Items {
		// The controller, which would remove its finalizer, has been stopped.
		_, err := s.services().Patch(ctx, service.Name, types.MergePatchType,
			[]byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		errs = append(errs, err, s.services().Delete(ctx, service.Name, metav1.DeleteOptions{}))
	}
	errs = append(errs, s.client.CoreV1().Namespaces().Delete(ctx, s.opts.Prefix, metav1.DeleteOptions{}))
	if err := errors.Join(slices.DeleteFunc(errs, apierrors.IsNotFound)...); err != nil {
		return fmt.Errorf("delete the namespace: %w", err)
	}
	return nil
}
