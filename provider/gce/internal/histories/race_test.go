//go:build race

package histories

import (
	"time"

	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// nodesForStock keeps changes of nodes from the stock controller under the race detector. Its node
// worker reads cachedService.state, which its Service workers write without a lock. The product
// watches the nodes too, and make test runs the histories with both watches, without the detector.
func nodesForStock(nodes informers.NodeInformer) informers.NodeInformer { return unwatchedNodes{nodes} }

type unwatchedNodes struct{ informers.NodeInformer }

func (n unwatchedNodes) Informer() cache.SharedIndexInformer {
	return unwatchedInformer{n.NodeInformer.Informer()}
}

type unwatchedInformer struct{ cache.SharedIndexInformer }

func (i unwatchedInformer) AddEventHandlerWithResyncPeriod(
	_ cache.ResourceEventHandler, period time.Duration,
) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{}, period)
}
