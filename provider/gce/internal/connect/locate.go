package connect

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"cloud.google.com/go/compute/metadata"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

// Locate completes the file from the metadata server and the Compute API.
// It asks them only for what the file leaves open.
func Locate(ctx context.Context, file *config.File, api *cloudapi.Client) (gce.Config, error) {
	l := locator{file: file, api: api, projectIDs: map[string]string{}}
	cluster := gce.Config{
		MultiZone:          file.MultiZone,
		NodeTags:           file.NodeTags,
		NodeInstancePrefix: file.NodeInstancePrefix,
		UnmanagedFirewalls: file.UnmanagedFirewalls,
		UnmanagedGroups:    file.UnmanagedGroups,
		HandOverInternal:   file.HandOverInternal,

		ExternalGroupsPrefix: file.ExternalGroupsPrefix,
		Services:             file.Services(),
		DefaultInterruptions: file.DefaultInterruptions,
		DefaultBackend:       file.DefaultBackend,
		Paused:               file.Paused,
		RollbackSafe:         file.RollbackSafe,
	}
	project, err := l.orMetadata(ctx, "project-id", file.Project, "project/project-id")
	if err != nil {
		return gce.Config{}, err
	}
	cluster.Project, err = l.projectID(ctx, "project-id", project)
	if err != nil {
		return gce.Config{}, err
	}
	cluster.Zone, err = l.orMetadata(ctx, "local-zone", file.Zone, "instance/zone")
	if err != nil {
		return gce.Config{}, err
	}
	cluster.Region = inventory.RegionOf(cluster.Zone)
	cluster.Network, err = l.network(ctx, cluster.Project)
	if err != nil {
		return gce.Config{}, err
	}
	if file.Subnetwork.Name != "" {
		cluster.Subnetwork, err = l.subnetwork(ctx, cluster.Network, cluster.Region)
	} else {
		cluster.Subnetwork, cluster.LegacyNetwork, err = l.discoverSubnetwork(ctx, cluster.Network, cluster.Region)
	}
	if err != nil {
		return gce.Config{}, err
	}
	return cluster, nil
}

type locator struct {
	file *config.File
	api  *cloudapi.Client
	// projectIDs holds the project numbers that have been resolved.
	projectIDs map[string]string
}

// orMetadata returns value, or else the last part of a metadata entry.
func (l locator) orMetadata(ctx context.Context, key, value, entry string) (string, error) {
	if value != "" {
		return value, nil
	}
	value, err := metadata.GetWithContext(ctx, entry)
	value = strings.TrimSpace(value)
	if err == nil && value == "" {
		err = metadata.NotDefinedError(entry)
	}
	if err != nil {
		return "", l.file.KeyError(key, fmt.Errorf("it is not set, and the metadata server did not supply it: %w", err))
	}
	return path.Base(value), nil
}

// projectID resolves a project number, because links always spell the ID.
func (l locator) projectID(ctx context.Context, key, project string) (string, error) {
	if project == "" || strings.Trim(project, "0123456789") != "" {
		return project, nil
	}
	if id, ok := l.projectIDs[project]; ok {
		return id, nil
	}
	found, err := cloudapi.Read(ctx, l.api, l.api.Compute.Projects.Get(project).Fields("name"))
	if err != nil {
		return "", l.file.KeyError(key, fmt.Errorf("find the ID of project %s: %w", project, err))
	}
	l.projectIDs[project] = found.Name
	return found.Name, nil
}

func (l locator) network(ctx context.Context, project string) (cloudapi.Link, error) {
	const key = "network-name"
	name, err := l.orMetadata(ctx, key, l.file.Network.Name, "instance/network-interfaces/0/network")
	if err != nil {
		return cloudapi.Link{}, err
	}
	host, err := l.projectID(ctx, "network-project-id", l.file.NetworkProject)
	if err != nil {
		return cloudapi.Link{}, err
	}
	linked, err := l.projectID(ctx, key, l.file.Network.Project)
	if err != nil {
		return cloudapi.Link{}, err
	}
	if host != "" && linked != "" && host != linked {
		return cloudapi.Link{}, l.file.KeyError(key,
			fmt.Errorf("it is in project %s, but network-project-id is %s", linked, host))
	}
	return cloudapi.Link{
		Project: cmp.Or(linked, host, project), Scope: "global", Collection: "networks", Name: name,
	}, nil
}

// subnetwork completes the link that the file gave.
func (l locator) subnetwork(ctx context.Context, network cloudapi.Link, region string) (cloudapi.Link, error) {
	const key = "subnetwork-name"
	link := l.file.Subnetwork
	project, err := l.projectID(ctx, key, link.Project)
	if err != nil {
		return cloudapi.Link{}, err
	}
	link.Project, link.Scope = cmp.Or(project, network.Project), cmp.Or(link.Scope, "regions/"+region)
	switch {
	case link.Project != network.Project:
		err = fmt.Errorf("it is in project %s, but the network is in %s; check network-project-id",
			link.Project, network.Project)
	case link.Location() != region:
		err = fmt.Errorf("it is in region %s, but the cluster is in %s", link.Location(), region)
	default:
		return link, nil
	}
	return cloudapi.Link{}, l.file.KeyError(key, err)
}
