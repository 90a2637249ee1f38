package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/connect"
)

// OpenRegion is Open for a cluster that has been deleted. It needs no API server,
// and of the network only its project, since the network may be gone too.
func OpenRegion(ctx context.Context, opts Options) (reconcile.Region, error) {
	file, err := config.Load(opts.CloudConfig)
	if err == nil {
		err = file.Override(opts.Project, opts.Zone, opts.Network)
	}
	if err != nil {
		return reconcile.Region{}, err
	}
	for _, warning := range file.Warnings {
		opts.OnWarning(warning)
	}
	if file.Project == "" || file.Zone == "" {
		return reconcile.Region{}, errors.New(
			"without an API server, give --project and --zone (any zone of the region), or a --cloud-config with both")
	}
	file.TokenURL = config.DefaultCredentials
	api, err := connect.Client(ctx, file, cloudapi.Options{
		UserAgent: "holdfast", Limits: cloudapi.DefaultLimits(), OnCall: func(string, cloudapi.Class) { opts.OnCall() },
	})
	if err != nil {
		return reconcile.Region{}, fmt.Errorf("%w; run gcloud auth application-default login", errors.Unwrap(err))
	}
	cfg := model.Config{
		Region:             inventory.RegionOf(file.Zone),
		UnmanagedFirewalls: file.UnmanagedFirewalls,
		UnmanagedGroups:    file.UnmanagedGroups,
		Paused:             file.Paused,
	}
	cfg.Project, err = projectIDOf(ctx, api, file.Project)
	if err != nil {
		return reconcile.Region{}, err
	}
	cfg.Network.Project, err = projectIDOf(ctx, api, cmp.Or(file.Network.Project, file.NetworkProject, cfg.Project))
	return reconcile.Region{Config: cfg, API: api}, err
}

// projectIDOf resolves a project number, because links always spell the ID.
func projectIDOf(ctx context.Context, api *cloudapi.Client, project string) (string, error) {
	if strings.Trim(project, "0123456789") != "" {
		return project, nil
	}
	found, err := cloudapi.Read(ctx, api, api.Compute.Projects.Get(project).Fields("name"))
	if err != nil {
		return "", fmt.Errorf("find the ID of project %s: %w", project, err)
	}
	return found.Name, nil
}
