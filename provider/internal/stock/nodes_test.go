package stock

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

type recordingInformer struct {
	cache.SharedIndexInformer
	handler cache.ResourceEventHandler
}

func (r *recordingInformer) AddEventHandlerWithResyncPeriod(
	handler cache.ResourceEventHandler, _ time.Duration,
) (cache.ResourceEventHandlerRegistration, error) {
	r.handler = handler
	return nil, nil
}

func TestEveryNodeEventHasOneKey(t *testing.T) {
	var keys []string
	enqueue := func(object any) {
		key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
		keys = append(keys, key)
	}
	informer := &recordingInformer{}
	_, err := coalescedInformer{informer}.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, DeleteFunc: enqueue,
		UpdateFunc: func(_, current any) {
			if node, ok := current.(*v1.Node); ok && node.Spec.ProviderID == "set" {
				enqueue(current)
			}
		},
	}, 0)
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "b"}, Spec: v1.NodeSpec{ProviderID: "set"}}
	informer.handler.OnAdd(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, true)
	informer.handler.OnUpdate(&v1.Node{}, node)
	informer.handler.OnDelete(cache.DeletedFinalStateUnknown{Key: "c"})
	if err != nil || !slices.Equal(keys, []string{anyNode, anyNode, anyNode}) || node.Name != "b" {
		t.Errorf("keys %v, the cache's node is %s: %v", keys, node.Name, err)
	}
}
