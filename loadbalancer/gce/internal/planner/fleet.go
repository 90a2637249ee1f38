package planner

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

const labelNodeSubnet = "cloud.google.com/gke-node-pool-subnet"

// Fleet is the VMs that should get traffic.
type Fleet struct {
	// Members is sorted.
	Members []model.VM
	// Tags are the firewall tags that select all of Members.
	Tags []string
	// Subnetwork is that of the first member.
	Subnetwork cloudapi.Link

	// doubtful names the nodes whose VM or tag was not found. They are neither
	// added nor removed: a missing answer is no reason to take traffic away.
	doubtful map[string]bool
	untagged []string
	// otherSubnet holds the members that cannot join the instance groups.
	otherSubnet []model.VM
	instances   map[string]model.Instance
}

// VMName returns the name of a node's VM.
func VMName(node *v1.Node) string {
	name, _, _ := strings.Cut(node.Name, ".")
	return name
}

// FleetOf matches nodes with the project's VMs, which are keyed by name.
func FleetOf(cfg model.Config, nodes []*v1.Node, instances map[string]model.Instance) Fleet {
	fleet := Fleet{
		Members: make([]model.VM, 0, len(nodes)), Tags: slices.Clone(cfg.NodeTags),
		doubtful: map[string]bool{}, instances: instances,
	}
	for _, node := range nodes {
		name := VMName(node)
		instance, found := instances[name]
		if !found {
			fleet.doubtful[name] = true
			continue
		}
		if len(cfg.NodeTags) == 0 && !cfg.UnmanagedFirewalls {
			tag := ownTag(instance)
			if tag == "" {
				fleet.doubtful[name], fleet.untagged = true, append(fleet.untagged, name)
				continue
			}
			if !slices.Contains(fleet.Tags, tag) {
				fleet.Tags = append(fleet.Tags, tag)
			}
		}
		fleet.Members = append(fleet.Members, instance.VM)
		if subnet := node.Labels[labelNodeSubnet]; subnet != "" && cfg.Subnetwork.Name != "" && subnet != cfg.Subnetwork.Name {
			fleet.otherSubnet = append(fleet.otherSubnet, instance.VM)
		}
	}
	slices.Sort(fleet.Members)
	fleet.Members = slices.Compact(fleet.Members)
	fleet.Tags, fleet.untagged, fleet.otherSubnet = model.Set(fleet.Tags), model.Set(fleet.untagged), model.Set(fleet.otherSubnet)
	if len(fleet.Members) > 0 {
		fleet.Subnetwork = instances[fleet.Members[0].Name()].Subnetwork
	}
	return fleet
}

// ownTag returns the longest of a VM's tags with which its name begins.
func ownTag(instance model.Instance) string {
	var longest string
	for _, tag := range instance.Tags {
		if len(tag) > len(longest) && strings.HasPrefix(instance.VM.Name(), tag) {
			longest = tag
		}
	}
	return longest
}

// leaving returns the live members that should go, given all that should stay.
func (f Fleet) leaving(live, staying []model.VM) []model.VM {
	if len(staying) == 0 {
		return nil
	}
	return slices.DeleteFunc(model.Without(live, staying), func(vm model.VM) bool { return f.doubtful[vm.Name()] })
}

// complete reports whether every node is accounted for.
func (f Fleet) complete() bool { return len(f.Members) > 0 && len(f.doubtful) == 0 }

// selectedBy reports whether every member has one of the tags.
func (f Fleet) selectedBy(tags []string) bool {
	return len(tags) > 0 && !slices.ContainsFunc(f.Members, func(vm model.VM) bool {
		return !slices.ContainsFunc(f.instances[vm.Name()].Tags, func(tag string) bool { return slices.Contains(tags, tag) })
	})
}
