// Package inspect lets a program outside the cluster, and outside GCE, see a
// cluster's balancers as the controller does.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/connect"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/services"
)

// Options says where the cluster is, and how its controller is run.
type Options struct {
	// CloudConfig is the controller's gce.conf, or empty.
	CloudConfig string
	// Project, Zone and Network go before the file. They default to those of a Node's VM.
	Project, Zone, Network string
	// These stand for the controller's flags. See gce.Config.
	DenyFirewalls, RemoveDenyFirewalls, HandOverExternal bool
	// OnWarning hears what was ignored or assumed, and OnCall of each Compute call.
	OnWarning func(string)
	OnCall    func()
}

// Served returns the choice of Services that a gce.conf makes. The path may be empty.
func Served(cloudConfig string) (lbclass.Selector, error) {
	file, err := config.Load(cloudConfig)
	if err != nil {
		return lbclass.Selector{}, err
	}
	return file.Services(), nil
}

// Open returns a Reconciler that has listed the project, for a cluster with
// these Services. It writes nothing, uses Application Default Credentials, and
// asks the metadata server for no setting.
func Open(ctx context.Context, client kubernetes.Interface, all []*v1.Service, opts Options) (*gce.Reconciler, error) {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	file, err := settings(opts, nodes.Items)
	if err != nil {
		return nil, err
	}
	api, err := dial(ctx, *file, opts)
	if err != nil {
		return nil, err
	}
	if err := completeNetwork(ctx, file, api, nodes.Items); err != nil {
		return nil, err
	}
	cfg, err := locate(ctx, file, api, opts)
	if err != nil {
		return nil, err
	}
	cfg.ClusterID, err = clusterID(ctx, client, cfg, api, all)
	if err != nil {
		return nil, err
	}
	cluster, err := services.Snapshot(client, all, nodes.Items)
	if err != nil {
		return nil, err
	}
	reconciler := gce.NewReconciler(cfg, api, cluster)
	return reconciler, reconciler.Reload(ctx)
}

// dial connects with the user's credentials, whichever the file gives the controller.
func dial(ctx context.Context, file config.File, opts Options) (*cloudapi.Client, error) {
	file.TokenURL = config.DefaultCredentials
	api, err := connect.Client(ctx, &file, cloudapi.Options{
		UserAgent: "holdfast", Limits: cloudapi.DefaultLimits(), OnCall: func(string, cloudapi.Class) { opts.OnCall() },
	})
	if err != nil {
		return nil, fmt.Errorf("%w; run gcloud auth application-default login", errors.Unwrap(err))
	}
	return api, nil
}

func locate(ctx context.Context, file *config.File, api *cloudapi.Client, opts Options) (gce.Config, error) {
	cfg, err := connect.Locate(ctx, file, api)
	cfg.DenyFirewalls = opts.DenyFirewalls
	cfg.RemoveDenyFirewalls = opts.RemoveDenyFirewalls
	cfg.HandOverExternal = opts.HandOverExternal
	return cfg, err
}

func clusterID(
	ctx context.Context, client kubernetes.Interface, cfg gce.Config, api *cloudapi.Client, all []*v1.Service,
) (string, error) {
	id, found, err := services.StoredClusterID(ctx, client)
	if err == nil && !found {
		id, err = reconcile.RecoverClusterID(ctx, model.Config(cfg), api, all)
		id = cmp.Or(id, services.UnknownClusterID)
	}
	return id, err
}
