package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

// nodes is what is known of the VMs of the nodes that should get traffic.
type nodes struct {
	// found and lost are sorted by the Node's name. The VMs of lost do not exist where the controller looks.
	found, lost []inventory.Lookup
	// err says that some VMs could not be listed. Their nodes are in neither list.
	err error
}

func (p Project) lookUpNodes(ctx context.Context, vms *inventory.Inventory) nodes {
	survey, err := vms.Survey(ctx, p.Cluster.Nodes())
	if err != nil {
		return nodes{err: err}
	}
	survey.Update(ctx, false)
	survey.AwaitSlow(ctx)
	result, lookups := nodes{err: survey.Err()}, survey.Lookups()
	slices.SortFunc(lookups, func(a, b inventory.Lookup) int { return strings.Compare(a.Node.Name, b.Node.Name) })
	for _, lookup := range lookups {
		if lookup.Err == nil {
			result.found = append(result.found, lookup)
		} else if !lookup.Unreadable {
			result.lost = append(result.lost, lookup)
		}
	}
	return result
}

// newCheck starts a check that depends on the VMs, and so is incomplete if some could not be listed.
func (n nodes) newCheck(name string) *checkup.Check {
	if n.err != nil {
		return checkup.New(name).Unreadable(n.err)
	}
	return checkup.New(name)
}

func vmOf(lookup inventory.Lookup) model.VM { return model.VMIn(lookup.VM.ID.Zone, lookup.VM.ID.Name) }

// checkNodes checks that each node has a VM, with a network tag that the firewalls will target.
func (p Project) checkNodes(all nodes) *checkup.Check {
	check := all.newCheck(CheckNodes)
	check.Subject = "the VMs and network tags of " + checkup.Count(len(p.Cluster.Nodes()), "node")
	if len(p.Cluster.Nodes()) == 0 {
		check.Add(checkup.Problem, "no node may get traffic",
			"add a node without the label node.kubernetes.io/exclude-from-external-load-balancers")
	}
	lost := map[string][]string{}
	for _, lookup := range all.lost {
		lost[lookup.Err.Error()] = append(lost[lookup.Err.Error()], lookup.Node.Name)
	}
	for _, cause := range slices.Sorted(maps.Keys(lost)) {
		check.Add(checkup.Problem,
			fmt.Sprintf("no traffic would go to %s, like all that %s", checkup.Some("node", lost[cause]), cause),
			"correct gce.conf or the provider IDs, or delete the Nodes whose VMs are gone")
	}

	p.checkIPv6(check, all)

	var untagged []string
	for _, lookup := range all.found {
		if !p.Config.UnmanagedFirewalls && !p.isTargeted(lookup) {
			untagged = append(untagged, lookup.Node.Name)
		}
	}
	switch tags := strings.Join(p.Config.NodeTags, ","); {
	case len(untagged) == 0:
	case tags == "":
		check.Add(checkup.Problem,
			"node-tags is not set, and no network tag is the start of the VM's name on "+checkup.Some("node", untagged),
			"set node-tags in gce.conf to a tag that every node's VM has")
	default:
		check.Add(checkup.Problem,
			fmt.Sprintf("the firewalls target node-tags %s, and so would not admit traffic to %s",
				tags, checkup.Some("node", untagged)),
			"correct node-tags in gce.conf, or run gcloud compute instances add-tags for those VMs")
	}
	return check
}

func (p Project) isTargeted(lookup inventory.Lookup) bool {
	node := planner.Node{Node: lookup.Node, VM: vmOf(lookup), Found: true, Tags: lookup.VM.Tags}
	targets := planner.NewNodeSet(p.Config, []planner.Node{node}).Tags
	return slices.ContainsFunc(targets, func(tag string) bool { return slices.Contains(node.Tags, tag) })
}

// checkIPv6 finds the nodes that get none of the IPv6 traffic which some Service asks for.
func (p Project) checkIPv6(check *checkup.Check, all nodes) {
	wanted := slices.ContainsFunc(p.Services, func(service *v1.Service) bool {
		return slices.Contains(service.Spec.IPFamilies, v1.IPv6Protocol) && onEndpointGroups(p.Config, service)
	})
	var lacking []string
	for _, lookup := range all.found {
		if nics := lookup.VM.Interfaces; wanted && len(nics) > 0 && !nics[0].IPv6.IsValid() {
			lacking = append(lacking, lookup.Node.Name)
		}
	}
	result := checkup.Warning
	if len(lacking) == len(all.found) {
		result = checkup.Problem
	}
	if len(lacking) > 0 {
		check.Add(result, "no IPv6 traffic would go to "+checkup.Some("node", lacking), "make their VMs dual-stack")
	}
}
