package services

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
)

// Snapshot returns the cluster as the controller would see these objects.
// EndpointSlices are read when a plan needs them.
func Snapshot(client kubernetes.Interface, services []*v1.Service, nodes []v1.Node) (gce.Cluster, error) {
	c := &cluster{
		endpointSource: listedSlices{client},
		services:       cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{indexByIP: ipsOf}),
		nodes:          cache.NewStore(cache.MetaNamespaceKeyFunc),
	}
	var err error
	for _, service := range services {
		err = errors.Join(err, c.services.Add(service))
	}
	for i := range nodes {
		err = errors.Join(err, c.nodes.Add(&nodes[i]))
	}
	return c, err
}
