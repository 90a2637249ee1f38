package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// checkSubnets checks that the nodes and gce.conf agree on the network, and that each zone's nodes fit in one group.
func (p Project) checkSubnets(ctx context.Context, all nodes) *checkup.Check {
	check := all.newCheck(CheckSubnets)
	check.Subject = fmt.Sprintf("of network %s in project %s", p.Config.Network, p.Config.Network.Project)
	if p.Config.LegacyNetwork {
		return check.Add(p.forInternal(), "the network is a legacy one, which cannot have internal load balancers",
			"convert it to a VPC network")
	}
	nodesIn, byZone := map[cloudapi.Link][]string{}, map[string][]string{}
	for _, lookup := range all.found {
		if len(lookup.VM.Interfaces) == 0 {
			continue
		}
		subnet, zone := lookup.VM.Interfaces[0].Subnetwork, lookup.VM.ID.Zone
		nodesIn[subnet] = append(nodesIn[subnet], lookup.Node.Name)
		label, own := lookup.Node.Labels[planner.LabelNodeSubnet], p.Config.Subnetwork.Name
		if joinsGroup := label == "" || own == "" || label == own; joinsGroup {
			byZone[zone] = append(byZone[zone], subnet.Name)
		}
	}

	if own := p.Config.Subnetwork; own.Name != "" {
		p.checkOwnSubnet(ctx, check, own)
	}
	byURL := func(a, b cloudapi.Link) int { return strings.Compare(a.URL(), b.URL()) }
	for _, subnet := range slices.SortedFunc(maps.Keys(nodesIn), byURL) {
		switch network, _, err := p.readSubnet(ctx, subnet); {
		case err != nil:
			check.Unreadable(err)
		case network != p.Config.Network:
			check.Add(checkup.Problem,
				fmt.Sprintf("the firewalls would not apply to %s, in network %s of project %s",
					checkup.Some("node", nodesIn[subnet]), network, network.Project),
				"correct network-name and network-project-id in gce.conf")
		}
	}
	for _, zone := range slices.Sorted(maps.Keys(byZone)) {
		if subnets := slices.Compact(slices.Sorted(slices.Values(byZone[zone]))); len(subnets) > 1 {
			check.Add(p.forInstanceGroups(),
				fmt.Sprintf("the nodes of %s are in %s, and classic internal load balancers can use those of only one",
					zone, checkup.Some("subnetwork", subnets)),
				"set subnetwork-name in gce.conf, and label each node outside it "+
					planner.LabelNodeSubnet+"=SUBNETWORK"+orEndpointGroups)
		}
	}
	return check
}

func (p Project) checkOwnSubnet(ctx context.Context, check *checkup.Check, subnet cloudapi.Link) {
	var fault string
	switch network, purpose, err := p.readSubnet(ctx, subnet); {
	case cloudapi.ClassOf(err) == cloudapi.NotFound:
		fault = "does not exist in " + subnet.Location()
	case err != nil:
		check.Unreadable(err)
	case network != p.Config.Network:
		fault = "belongs to network " + network.Name
	case !slices.Contains([]string{"", "PRIVATE", "PRIVATE_RFC_1918"}, purpose):
		fault = "is kept for the purpose " + purpose
	}
	if fault != "" {
		check.Add(p.forInternal(),
			fmt.Sprintf("internal load balancers take their IPs from subnetwork %s, which %s", subnet, fault),
			"correct subnetwork-name in gce.conf")
	}
}

func (p Project) readSubnet(
	ctx context.Context, subnet cloudapi.Link,
) (network cloudapi.Link, purpose string, err error) {
	found, err := cloudapi.Read(ctx, p.API,
		p.API.Compute.Subnetworks.Get(subnet.Project, subnet.Location(), subnet.Name).Fields("network", "purpose"))
	if err != nil {
		return cloudapi.Link{}, "", fmt.Errorf("read subnetwork %s: %w", subnet, err)
	}
	network, err = cloudapi.ParseLink(found.Network)
	return network, found.Purpose, err
}
