package services

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
)

// The cluster ID is kept where the upstream provider and ingress-gce keep it.
const (
	clusterIDMap  = "ingress-uid"
	keyUID        = "uid"
	keyProviderID = "provider-uid"
)

// clusterID returns the cluster's ID, and makes one if there is none yet.
func clusterID(ctx context.Context, client kubernetes.Interface) (string, error) {
	maps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	stored, err := maps.Get(ctx, clusterIDMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		var random [8]byte
		_, _ = rand.Read(random[:]) // It never fails.
		id := hex.EncodeToString(random[:])
		stored, err = maps.Create(ctx, &v1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: clusterIDMap}, Data: map[string]string{keyUID: id, keyProviderID: id},
		}, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			stored, err = maps.Get(ctx, clusterIDMap, metav1.GetOptions{})
		}
	}
	if err != nil {
		return "", fmt.Errorf("read the cluster ID from ConfigMap kube-system/%s: %w", clusterIDMap, err)
	}
	return clusterIDIn(stored)
}

func clusterIDIn(stored *v1.ConfigMap) (string, error) {
	id, found := stored.Data[keyUID]
	if !found {
		return "", fmt.Errorf("ConfigMap kube-system/%s has no key %s", clusterIDMap, keyUID)
	}
	if provider, found := stored.Data[keyProviderID]; found {
		id = provider
	}
	if len(validation.IsDNS1035Label("k8s-"+id+"-node")) > 0 {
		return "", fmt.Errorf("ConfigMap kube-system/%s holds the cluster ID %q, which cannot be part of a GCE name", clusterIDMap, id)
	}
	return id, nil
}
