package services

import (
	"context"
	"net/netip"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

const (
	indexByIP          = "holdfast-lb.io/ip"
	labelExcludedNodes = v1.LabelNodeExcludeBalancers
)

// endpointSource says where a Service's pods are.
type endpointSource interface {
	Endpoints(ctx context.Context, service string) (planner.Endpoints, error)
}

// cluster implements gce.Cluster and project.EndpointSource.
// It shares the stock controller's informers for Services and Nodes.
type cluster struct {
	endpointSource
	services cache.Indexer
	nodes    cache.Store
}

func ipsOf(object any) ([]string, error) {
	var ips []string
	if service, ok := object.(*v1.Service); ok {
		for _, ip := range planner.IPsOf(service) {
			ips = append(ips, ip.String())
		}
	}
	return ips, nil
}

func typed[T any](objects []any) []*T {
	items := make([]*T, 0, len(objects))
	for _, object := range objects {
		if item, ok := object.(*T); ok {
			items = append(items, item)
		}
	}
	return items
}

func (c *cluster) Nodes() []*v1.Node {
	return slices.DeleteFunc(typed[v1.Node](c.nodes.List()), func(node *v1.Node) bool { return !isEligible(node) })
}

// isEligible is the stock controller's test, in which readiness plays no part: health
// checks see to that. A node that is scaled down is kept, and the planner leaves it as it is.
func isEligible(node *v1.Node) bool {
	if value, labelled := node.Labels[labelExcludedNodes]; labelled {
		if excluded, err := strconv.ParseBool(value); excluded || err != nil {
			return false
		}
	}
	return node.DeletionTimestamp == nil || planner.ScalingDown(node)
}

func (c *cluster) allServices() []*v1.Service { return typed[v1.Service](c.services.List()) }

func (c *cluster) Service(key string) *v1.Service {
	object, _, _ := c.services.GetByKey(key) // An informer's store does not fail.
	service, _ := object.(*v1.Service)
	return service
}

func (c *cluster) ServicesOn(ip netip.Addr) []*v1.Service {
	objects, _ := c.services.ByIndex(indexByIP, ip.String()) // It fails only without the index.
	return typed[v1.Service](objects)
}

// current returns the newest copy of that very Service, or nil if it is gone.
func (c *cluster) current(k key) *v1.Service {
	if current := c.Service(k.name); current != nil && current.UID == k.uid {
		return current
	}
	return nil
}
