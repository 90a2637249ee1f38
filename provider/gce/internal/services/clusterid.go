package services

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
)

// The cluster ID is kept where the upstream provider and ingress-gce keep it.
const (
	clusterIDMap  = "ingress-uid"
	keyUID        = "uid"
	keyProviderID = "provider-uid"
)

// StoredClusterID returns the cluster's ID, if it has one yet.
func StoredClusterID(ctx context.Context, client kubernetes.Interface) (id string, found bool, err error) {
	// Upstream watches the map, so its roles allow a list where they allow no get.
	byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, clusterIDMap).String()}
	list, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, byName)
	if err != nil {
		return "", false, fmt.Errorf("read the cluster ID from ConfigMap kube-system/%s: %w", clusterIDMap, err)
	}
	if len(list.Items) == 0 {
		return "", false, nil
	}
	id, err = clusterIDIn(&list.Items[0])
	return id, err == nil, err
}

// clusterID returns the cluster's ID, and makes one if there is none yet.
func clusterID(ctx context.Context, client kubernetes.Interface) (string, error) {
	if id, found, err := StoredClusterID(ctx, client); found || err != nil {
		return id, err
	}
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	id := hex.EncodeToString(random[:])
	stored := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: clusterIDMap}, Data: map[string]string{keyUID: id, keyProviderID: id}}
	// If ingress-gce is first, this fails and the next sync reads its ID.
	if _, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx, stored, metav1.CreateOptions{}); err != nil {
		return "", fmt.Errorf("store a new cluster ID in ConfigMap kube-system/%s: %w", clusterIDMap, err)
	}
	return id, nil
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
