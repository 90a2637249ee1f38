package services

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
)

const (
	indexByIP          = "holdfast-lb.io/ip"
	taintScalingDown   = "ToBeDeletedByClusterAutoscaler"
	labelExcludedNodes = v1.LabelNodeExcludeBalancers
)

// cluster implements gce.Cluster on the informers that the stock controller uses.
type cluster struct {
	services cache.Indexer
	nodes    cache.Store
	synced   []cache.InformerSynced
}

func watchCluster(factory informers.SharedInformerFactory, onDeleted func(types.UID)) (*cluster, error) {
	services, nodes := factory.Core().V1().Services().Informer(), factory.Core().V1().Nodes().Informer()
	if err := services.AddIndexers(cache.Indexers{indexByIP: ipsOf}); err != nil {
		return nil, fmt.Errorf("index Services by IP: %w", err)
	}
	_, err := services.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		if service, ok := object.(*v1.Service); ok {
			onDeleted(service.UID)
		}
	}})
	if err != nil {
		return nil, fmt.Errorf("watch Services: %w", err)
	}
	return &cluster{services: services.GetIndexer(), nodes: nodes.GetStore(), synced: []cache.InformerSynced{services.HasSynced, nodes.HasSynced}}, nil
}

func ipsOf(object any) ([]string, error) {
	var ips []string
	if service, ok := object.(*v1.Service); ok {
		for _, ip := range gce.IPsOf(service) {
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

// Nodes applies the stock controller's test, in which readiness plays no part:
// health checks see to that.
func (c *cluster) Nodes() []*v1.Node {
	return slices.DeleteFunc(typed[v1.Node](c.nodes.List()), func(node *v1.Node) bool {
		if value, labelled := node.Labels[labelExcludedNodes]; labelled {
			if excluded, err := strconv.ParseBool(value); excluded || err != nil {
				return true
			}
		}
		return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == taintScalingDown })
	})
}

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
func (c *cluster) current(service *v1.Service) *v1.Service {
	if current := c.Service(cache.MetaObjectToName(service).String()); current != nil && current.UID == service.UID {
		return current
	}
	return nil
}
