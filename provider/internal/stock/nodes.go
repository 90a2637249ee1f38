package stock

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// anyNode is the name under which the stock controller hears of every node.
const anyNode = "any-node"

// coalescedNodes is the node informer as the stock controller gets it.
//
// That controller queues each node's name, and for each makes the same pass over
// all Services and nodes: a thousand passes at every start of a large cluster.
// Under one name, its queue holds one pass however many nodes have changed.
type coalescedNodes struct{ informers.NodeInformer }

func (n coalescedNodes) Informer() cache.SharedIndexInformer {
	return coalescedInformer{n.NodeInformer.Informer()}
}

type coalescedInformer struct{ cache.SharedIndexInformer }

func (i coalescedInformer) AddEventHandlerWithResyncPeriod(
	handler cache.ResourceEventHandler, period time.Duration,
) (cache.ResourceEventHandlerRegistration, error) {
	nameOnly := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: anyNode}}
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { handler.OnAdd(nameOnly, false) },
		DeleteFunc: func(any) { handler.OnDelete(nameOnly) },
		UpdateFunc: func(old, current any) {
			// The handler compares the two, so this one keeps its fields.
			if node, ok := current.(*v1.Node); ok {
				renamed := *node
				renamed.Name = anyNode
				handler.OnUpdate(old, &renamed)
			}
		},
	}, period)
}
