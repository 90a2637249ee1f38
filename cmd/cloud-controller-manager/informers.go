package main

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
)

// leanInformers returns informers that do not cache the bulky fields that no
// controller reads. Writing such an object back loses nothing: the API server
// keeps managed fields that an update omits, and status is only ever patched.
func leanInformers(client kubernetes.Interface, resync time.Duration) informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(client, resync,
		informers.WithTransform(func(object any) (any, error) {
			if meta, ok := object.(metav1.Object); ok {
				meta.SetManagedFields(nil)
			}
			if node, ok := object.(*v1.Node); ok {
				node.Status.Images = nil
			}
			return object, nil
		}))
}
