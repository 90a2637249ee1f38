package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

// The controller gets what gce.conf leaves out from its own VM's metadata server. Here, the nodes stand in for that VM.

const (
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// vmsAsked bounds the search for a VM that still exists.
	vmsAsked = 10
)

var errNoPlace = errors.New("the cluster's place in GCE is not known")

// settings returns the file, with the project and zone filled in.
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

	vms := vmsOf(nodes)
	if len(vms) > 0 {
		file.Project, file.Zone = cmp.Or(file.Project, vms[0].Project), cmp.Or(file.Zone, vms[0].Zone)
		return file, nil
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
		return nil, fmt.Errorf("%w: give %s, or a --cloud-config that says so; "+
			"on bare metal, give --cloud-provider=metal", errNoPlace, strings.Join(missing, " and "))
	}
	return file, nil
}

// vmsOf returns the VMs that the Nodes name. The control plane's come first, since the controller usually runs there.
func vmsOf(nodes []v1.Node) []inventory.ID {
	var controlPlane, others []inventory.ID
	for i := range nodes {
		id, named := inventory.IDOf(&nodes[i])
		if _, isControlPlane := nodes[i].Labels[controlPlaneLabel]; named && isControlPlane {
			controlPlane = append(controlPlane, id)
		} else if named {
			others = append(others, id)
		}
	}
	return append(controlPlane, others...)
}

// completeNetwork takes the network from a node's VM, unless the file names one.
func completeNetwork(ctx context.Context, file *config.File, api *cloudapi.Client, nodes []v1.Node) error {
	if file.Network.Name != "" {
		return nil
	}
	const cure = "give --network, or a --cloud-config with network-name"
	vms := vmsOf(nodes)
	for _, id := range vms[:min(len(vms), vmsAsked)] {
		call := api.Compute.Instances.Get(id.Project, id.Zone, id.Name).Fields("networkInterfaces/network")
		vm, err := cloudapi.Read(ctx, api, call)
		if cloudapi.ClassOf(err) == cloudapi.NotFound || err == nil && len(vm.NetworkInterfaces) == 0 {
			continue
		}
		if err == nil {
			file.Network, err = cloudapi.ParseLink(vm.NetworkInterfaces[0].Network)
		}
		if err != nil {
			return fmt.Errorf("%w: read the network of VM %s: %w; %s", errNoPlace, id, err, cure)
		}
		if file.Path != "" {
			// The controller takes only the network's name from its VM, and the project from the file.
			file.Network.Project = ""
		}
		return nil
	}
	return fmt.Errorf("%w: no node's VM was found to take the network from; %s", errNoPlace, cure)
}
