package histories

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	kubefake "k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"
)

const (
	servicesResource = "services"
	nodesResource    = "nodes"
	slicesResource   = "endpointslices"
)

// apiServer stores the cluster's objects, with those of the real server's rules
// that matter to a controller. The history's lock guards it. Stored objects never change.
type apiServer struct {
	h         *history
	services  map[string]*v1.Service
	nodes     map[string]*v1.Node
	slices    map[string]*discoveryv1.EndpointSlice
	events    map[string]*v1.Event
	clusterID *v1.ConfigMap
	// changes are what watches deliver. An object's resource version is its place in here, from 1.
	changes  []change
	watchers []*watcher
	patches  int
}

func newAPIServer(h *history) *apiServer {
	return &apiServer{
		h: h, services: map[string]*v1.Service{}, nodes: map[string]*v1.Node{}, events: map[string]*v1.Event{},
		slices: map[string]*discoveryv1.EndpointSlice{},
	}
}

// clientFor returns a client that may write only while the process has the lease.
func (s *apiServer) clientFor(p *process) *kubefake.Clientset {
	client := &kubefake.Clientset{}
	client.AddReactor("*", "*", func(action kubetesting.Action) (bool, runtime.Object, error) {
		s.h.mu.Lock()
		defer s.h.mu.Unlock()
		if verb := action.GetVerb(); verb != "get" && verb != "list" && !p.leads.Load() {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errNoLease)
		}
		object, err := s.serve(action)
		if err != nil {
			return true, nil, err
		}
		return true, object.DeepCopyObject(), nil
	})
	client.AddWatchReactor("*", func(action kubetesting.Action) (bool, watch.Interface, error) {
		s.h.mu.Lock()
		defer s.h.mu.Unlock()
		request, _ := action.(kubetesting.WatchAction)
		from, err := strconv.Atoi(request.GetWatchRestrictions().ResourceVersion)
		return true, s.watch(p, action.GetResource().Resource, from), err
	})
	return client
}

func (s *apiServer) serve(action kubetesting.Action) (runtime.Object, error) {
	resource := action.GetResource().Resource
	switch action := action.(type) {
	case kubetesting.ListActionImpl:
		return s.list(resource)
	case kubetesting.GetActionImpl:
		if service := s.services[action.Name]; resource == servicesResource && service != nil {
			return service, nil
		}
		return nil, apierrors.NewNotFound(v1.Resource(resource), action.Name)
	case kubetesting.CreateActionImpl:
		return s.create(action.Object)
	case kubetesting.PatchActionImpl:
		if resource == "events" {
			return s.create(s.events[action.Name])
		}
		// The controller's role allows no other patch.
		if resource == servicesResource && action.Subresource == "status" {
			return s.patchStatus(action)
		}
	}
	s.h.failf("unexpected request", "%s %s", action.GetVerb(), resource)
	return nil, apierrors.NewMethodNotSupported(v1.Resource(resource), action.GetVerb())
}

func (s *apiServer) list(resource string) (runtime.Object, error) {
	version := metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.changes))}
	switch resource {
	case servicesResource:
		return &v1.ServiceList{ListMeta: version, Items: itemsOf(s.services)}, nil
	case nodesResource:
		return &v1.NodeList{ListMeta: version, Items: itemsOf(s.nodes)}, nil
	case slicesResource:
		return &discoveryv1.EndpointSliceList{ListMeta: version, Items: itemsOf(s.slices)}, nil
	case "configmaps":
		list := &v1.ConfigMapList{}
		if s.clusterID != nil {
			list.Items = append(list.Items, *s.clusterID)
		}
		return list, nil
	}
	s.h.failf("unexpected request", "list %s", resource)
	return nil, apierrors.NewMethodNotSupported(v1.Resource(resource), "list")
}

func itemsOf[T any](objects map[string]*T) []T {
	var items []T
	for _, object := range objects {
		items = append(items, *object)
	}
	return items
}

func (s *apiServer) create(object runtime.Object) (runtime.Object, error) {
	switch object := object.(type) {
	case *v1.ConfigMap:
		if s.clusterID != nil {
			return nil, apierrors.NewAlreadyExists(v1.Resource("configmaps"), object.Name)
		}
		s.clusterID = object
	case *v1.Event:
		if object == nil {
			return nil, apierrors.NewNotFound(v1.Resource("events"), "")
		}
		s.events[object.Name] = object
		s.h.onEvent(object)
	default:
		s.h.failf("unexpected request", "create %T", object)
	}
	return object, nil
}

func (s *apiServer) patchStatus(action kubetesting.PatchActionImpl) (runtime.Object, error) {
	s.patches++
	old := s.services[action.Name]
	if old == nil {
		return nil, apierrors.NewNotFound(v1.Resource(servicesResource), action.Name)
	}
	if action.PatchType != types.StrategicMergePatchType {
		s.h.failf("unexpected request", "a patch of type %s", action.PatchType)
	}
	original, err := json.Marshal(old)
	must(err)
	merged, err := strategicpatch.StrategicMergePatch(original, action.Patch, v1.Service{})
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	next := &v1.Service{}
	must(json.Unmarshal(merged, next))
	next.Spec = old.Spec
	if err := validateUpdate(old, next); err != nil {
		s.h.logf("  %s: patch refused: %v", old.Name, err)
		return nil, err
	}
	if !equality.Semantic.DeepEqual(old, next) {
		s.h.logf("  %s: %s", old.Name, describeStatus(next))
		s.storeService(next)
	}
	return next, nil
}

func validateUpdate(old, next *v1.Service) error {
	invalid := func(path, why string) error {
		problems := field.ErrorList{field.Forbidden(field.NewPath(path), why)}
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, old.Name, problems)
	}
	isNew := func(finalizer string) bool { return !slices.Contains(old.Finalizers, finalizer) }
	switch {
	case next.ResourceVersion != old.ResourceVersion:
		return apierrors.NewConflict(v1.Resource(servicesResource), old.Name, errors.New("it has been modified"))
	case next.UID != old.UID:
		return invalid("metadata.uid", "field is immutable")
	case old.DeletionTimestamp != nil && slices.ContainsFunc(next.Finalizers, isNew):
		return invalid("metadata.finalizers", "no new finalizers can be added if the object is being deleted")
	case next.Spec.Type != v1.ServiceTypeLoadBalancer && len(next.Status.LoadBalancer.Ingress) > 0:
		return invalid("status.loadBalancer.ingress", "may only be used when the type is LoadBalancer")
	}
	return nil
}

// storeService takes ownership of a new version of a Service.
func (s *apiServer) storeService(service *v1.Service) {
	if service.Spec.Type != v1.ServiceTypeLoadBalancer {
		service.Status.LoadBalancer = v1.LoadBalancerStatus{}
		service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = "", 0
	}
	gone := service.DeletionTimestamp != nil && len(service.Finalizers) == 0
	store(s, servicesResource, s.services, service, gone)
	s.h.onService(service, gone)
}

func (s *apiServer) storeNode(node *v1.Node, gone bool) { store(s, nodesResource, s.nodes, node, gone) }

type object interface {
	metav1.Object
	runtime.Object
}

func store[T object](s *apiServer, resource string, objects map[string]T, next T, gone bool) {
	kind := watch.Added
	if _, exists := objects[next.GetName()]; exists {
		kind = watch.Modified
	}
	next.SetResourceVersion(strconv.Itoa(len(s.changes) + 1))
	objects[next.GetName()] = next
	if gone {
		kind = watch.Deleted
		delete(objects, next.GetName())
	}
	s.publish(resource, watch.Event{Type: kind, Object: next})
}

func describeStatus(service *v1.Service) string {
	text := fmt.Sprintf("publishes %q, %d finalizers", publishedIPs(service), len(service.Finalizers))
	if condition := conditionOf(service); condition != nil {
		text += ", " + condition.Reason
	}
	return text
}
