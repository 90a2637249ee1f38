package connect

import (
	"context"
	"fmt"
	"net/netip"

	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// autoModeRange holds the subnetworks that GCE makes for an auto-mode network.
const autoModeRange = "10.128.0.0/9"

// discoverSubnetwork returns the region's automatic subnetwork. It returns the
// zero Link, which stands for the nodes' own, if there is none.
func (l locator) discoverSubnetwork(
	ctx context.Context, network cloudapi.Link, region string,
) (subnetwork cloudapi.Link, legacy bool, err error) {
	found, err := cloudapi.Read(ctx, l.api,
		l.api.Compute.Networks.Get(network.Project, network.Name).Fields("IPv4Range", "autoCreateSubnetworks"))
	if err == nil && found.AutoCreateSubnetworks {
		subnetwork, err = l.automaticSubnetwork(ctx, network, region)
	}
	switch {
	case cloudapi.ClassOf(err) == cloudapi.Forbidden:
		// A Shared VPC's host project often denies this, and upstream goes on too.
		klog.FromContext(ctx).Error(err, "Cannot read the network, "+
			"so internal load balancers will use the nodes' subnetwork; set subnetwork-name to choose another")
		return cloudapi.Link{}, false, nil
	case err != nil:
		return cloudapi.Link{}, false, l.file.KeyError("network-name",
			fmt.Errorf("read network %s of project %s: %w", network, network.Project, err))
	default:
		return subnetwork, found.IPv4Range != "", nil
	}
}

func (l locator) automaticSubnetwork(ctx context.Context, network cloudapi.Link, region string) (cloudapi.Link, error) {
	automatic := netip.MustParsePrefix(autoModeRange)
	var found []cloudapi.Link
	call := l.api.Compute.Subnetworks.List(network.Project, region).
		Fields("nextPageToken", "warning", "items(name,network,ipCidrRange)")
	err := cloudapi.Pages(ctx, l.api, call, func(page *compute.SubnetworkList) {
		for _, item := range page.Items {
			// What does not parse is zero, and so matches nothing.
			owner, _ := cloudapi.ParseLink(item.Network)
			cidr, _ := netip.ParsePrefix(item.IpCidrRange)
			if owner == network && automatic.Contains(cidr.Addr()) {
				found = append(found, cloudapi.Link{
					Project: network.Project, Scope: "regions/" + region, Collection: "subnetworks", Name: item.Name,
				})
			}
		}
	})
	if err != nil || len(found) != 1 {
		return cloudapi.Link{}, err
	}
	return found[0], nil
}
