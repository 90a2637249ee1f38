package services

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"math"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// The cluster ID is kept where the upstream provider and ingress-gce keep it.
const (
	clusterIDMap  = "ingress-uid"
	keyUID        = "uid"
	keyProviderID = "provider-uid"
)

// UnknownClusterID stands in the names of a cluster that has had no balancer yet, where no ID may be stored.
const UnknownClusterID = "new-cluster-id"

// StoredClusterID returns the cluster's ID, if it has one yet.
func StoredClusterID(ctx context.Context, client kubernetes.Interface) (id string, found bool, err error) {
	// Upstream watches the map, so its roles allow a list where they allow no get.
	byName := metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, clusterIDMap).String(),
	}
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

// reconciler returns the one Reconciler, which needs the cluster ID.
func (b *Balancers) reconciler(ctx context.Context) (*reconcile.Reconciler, error) {
	err := b.starting.Ensure(ctx, refresh.Need{MaxAge: math.MaxInt64})
	return b.core.Load(), err
}

func (b *Balancers) startReconciler(ctx context.Context) error {
	id, err := b.clusterID(ctx)
	if err == nil {
		b.core.Store(b.newReconciler(id))
	}
	return err
}

func (b *Balancers) newReconciler(clusterID string) *reconcile.Reconciler {
	cfg, vms := b.cfg, b.opts.VMs
	cfg.ClusterID = clusterID
	if vms == nil {
		vms = inventory.New(b.opts.API, cfg, false)
	}
	core := reconcile.New(cfg, b.opts.API, vms, b.cluster)
	core.SetSettleTime(b.opts.SettleTime)
	return core
}

// clusterID returns the stored ID. If there is none, it stores the one that live balancers have, or else a new one.
func (b *Balancers) clusterID(ctx context.Context) (string, error) {
	if id, found, err := StoredClusterID(ctx, b.client); found || err != nil {
		return id, err
	}
	id, err := reconcile.RecoverClusterID(ctx, b.cfg, b.opts.API, b.cluster.allServices())
	if err != nil {
		return "", err
	}
	recovered := id != ""
	if !recovered {
		var random [8]byte
		_, _ = rand.Read(random[:]) // It never fails.
		id = hex.EncodeToString(random[:])
	}
	stored := &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: clusterIDMap}, Data: map[string]string{keyUID: id, keyProviderID: id},
	}
	// If ingress-gce is first, this fails and the next sync reads its ID.
	if _, err := b.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).
		Create(ctx, stored, metav1.CreateOptions{}); err != nil {
		return "", fmt.Errorf("store the cluster ID in ConfigMap kube-system/%s: %w", clusterIDMap, err)
	}
	if recovered {
		notice := loadbalancer.Noticef(loadbalancer.ReasonClusterIDRecovered,
			"ConfigMap kube-system/%s was missing. "+
				"It was made again with the cluster ID %s from the balancers' resources",
			clusterIDMap, id)
		for _, service := range b.served() {
			report.Emit(klog.FromContext(ctx).WithValues("service", klog.KObj(service)), b.recorder, service, notice)
		}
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
		return "", fmt.Errorf("ConfigMap kube-system/%s holds the cluster ID %q, which cannot be part of a GCE name",
			clusterIDMap, id)
	}
	return id, nil
}
