// Package inspect lets a program outside the cluster, and outside GCE, see a
// cluster's balancers as the controller does.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/connect"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/services"
)

// unknownClusterID stands in the names of a cluster that has had no balancer yet.
const unknownClusterID = "new-cluster-id"

// Options says where the cluster is, and how its controller is run.
type Options struct {
	// CloudConfig is the controller's gce.conf, or empty.
	CloudConfig string
	// Project, Zone and Network go before the file. The first two default to a Node's.
	Project, Zone, Network string
	// These stand for the controller's flags. See gce.Config.
	DenyFirewalls, RemoveDenyFirewalls, HandOverExternal bool
	// OnWarning hears what was ignored or assumed, and OnCall of each Compute call.
	OnWarning func(string)
	OnCall    func()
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
	api, err := connect.Client(ctx, file, cloudapi.Options{
		UserAgent: "holdfast", Limits: cloudapi.DefaultLimits(), OnCall: func(string, cloudapi.Class) { opts.OnCall() },
	})
	if err != nil {
		return nil, fmt.Errorf("%w; run gcloud auth application-default login", errors.Unwrap(err))
	}
	cfg, err := connect.Locate(ctx, file, api)
	if err != nil {
		return nil, err
	}
	cfg.DenyFirewalls = opts.DenyFirewalls
	cfg.RemoveDenyFirewalls = opts.RemoveDenyFirewalls
	cfg.HandOverExternal = opts.HandOverExternal

	var found bool
	cfg.ClusterID, found, err = services.StoredClusterID(ctx, client)
	if err != nil {
		return nil, err
	} else if !found {
		cfg.ClusterID, err = reconcile.RecoverClusterID(ctx, model.Config(cfg), api, all)
		if err != nil {
			return nil, err
		}
		cfg.ClusterID = cmp.Or(cfg.ClusterID, unknownClusterID)
	}
	cluster, err := services.Snapshot(all, nodes.Items)
	if err != nil {
		return nil, err
	}
	reconciler := gce.NewReconciler(cfg, api, cluster)
	return reconciler, reconciler.Reload(ctx)
}

func settings(opts Options, nodes []v1.Node) (*config.File, error) {
	file, err := config.Load(opts.CloudConfig)
	if err == nil {
		err = file.Override(opts.Project, opts.Zone, opts.Network)
	}
	if err != nil {
		return nil, err
	}
	for _, warning := range file.Warnings {
		opts.OnWarning(warning)
	}
	if opts.CloudConfig == "" {
		file.MultiZone = true
		opts.OnWarning("without --cloud-config, every zone counts and firewall tags come from the VMs; " +
			"the controller's gce.conf may say otherwise")
	}
	file.TokenURL = config.DefaultCredentials

	for _, node := range nodes {
		if place, isGCE := strings.CutPrefix(node.Spec.ProviderID, "gce://"); isGCE && strings.Count(place, "/") == 2 {
			parts := strings.Split(place, "/")
			file.Project, file.Zone = cmp.Or(file.Project, parts[0]), cmp.Or(file.Zone, parts[1])
			break
		}
	}
	var missing []string
	for _, setting := range [][2]string{
		{"--project", file.Project},
		{"--zone", file.Zone},
		{"--network", file.Network.Name},
	} {
		if setting[1] == "" {
			missing = append(missing, setting[0])
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the cluster's place in GCE is not known: give %s, or a --cloud-config that says so; "+
			"on bare metal, give --cloud-provider=metal", strings.Join(missing, " and "))
	}
	return file, nil
}
