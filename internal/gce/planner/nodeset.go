package planner

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// LabelNodeSubnet names the subnetwork of a node outside the cluster's own.
	LabelNodeSubnet  = "cloud.google.com/gke-node-pool-subnet"
	taintScalingDown = "ToBeDeletedByClusterAutoscaler"
)

// Node is a Node that may get traffic, with what is known of its VM.
type Node struct {
	*v1.Node
	// VM has no zone if the Node has no provider ID and its VM was not found.
	VM model.VM
	// Found says that the next four fields are known.
	Found      bool
	Tags       []string
	Subnetwork cloudapi.Link
	IP         netip.Addr
	HasIPv6    bool
	// Problem says why the VM was not found. It is empty while a listing is under way.
	Problem string
	// Unreadable says that the VM's zone does not answer, so that a later look may find it.
	Unreadable bool
}

// NodeSet is the VMs that should get traffic. It is never changed once made.
type NodeSet struct {
	// Members is sorted.
	Members []model.VM
	// Tags are the firewall tags that select Members: the configured ones, or the VMs' own.
	Tags []string
	// Subnetwork is that of the first member.
	Subnetwork cloudapi.Link
	// Version differs between sets that would lead to different plans.
	Version uint64

	// versionWithIPs is Version for endpoint groups, which list a VM with its IP.
	versionWithIPs uint64
	// held are neither added nor removed: a missing answer is no reason to take
	// traffic away, and a node that is scaled down still has connections.
	held map[model.VM]bool
	// unreadable holds the zones that do not answer. All their members are held.
	unreadable []string
	// doubtful says that some node's tags are unknown, and incomplete that they may be known soon.
	doubtful, incomplete bool
	// otherSubnet holds the members that cannot join the instance groups.
	otherSubnet []model.VM
	// unselected holds the VMs that have none of the configured tags.
	unselected []model.VM
	nodes      map[model.VM]Node
	leftOut    []Node
	// byName, places and withoutIPv6 are of the nodes that were found.
	byName      map[string]model.VM
	places      []place
	withoutIPv6 []model.VM
}

// A place is what the VMs of one endpoint group have in common.
type place struct {
	zone       string
	subnetwork cloudapi.Link
}

// ScalingDown reports whether the cluster autoscaler is about to delete a Node.
func ScalingDown(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == taintScalingDown })
}

// NewNodeSet sorts nodes into members and those that are left as they are.
func NewNodeSet(cfg model.Config, nodes []Node) NodeSet {
	set := NodeSet{
		Tags: cfg.NodeTags, held: map[model.VM]bool{},
		nodes: make(map[model.VM]Node, len(nodes)), byName: make(map[string]model.VM, len(nodes)),
	}
	var ownTags []string
	for _, node := range nodes {
		if node.Found && len(cfg.NodeTags) == 0 && !cfg.UnmanagedFirewalls {
			if tag := ownTag(node); tag == "" {
				node.Found = false
				node.Problem = "have no network tag with which their name begins: set node-tags in gce.conf"
			} else {
				ownTags = append(ownTags, tag)
			}
		}
		set.add(cfg, node)
	}
	set.Members, set.Tags = model.Set(set.Members), model.Set(set.Tags, ownTags)
	set.otherSubnet, set.unselected = model.Set(set.otherSubnet), model.Set(set.unselected)
	set.withoutIPv6 = model.Set(set.withoutIPv6)
	slices.SortFunc(set.places, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.zone, b.zone), cmp.Compare(a.subnetwork.Name, b.subnetwork.Name))
	})
	if len(set.Members) > 0 {
		set.Subnetwork = set.nodes[set.Members[0]].Subnetwork
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, set.Members, set.Tags, set.held, set.otherSubnet)
	set.Version = hash.Sum64()
	for _, vm := range set.Members {
		fmt.Fprint(hash, set.nodes[vm].IP)
	}
	set.versionWithIPs = hash.Sum64()
	return set
}

func (s *NodeSet) add(cfg model.Config, node Node) {
	if !node.Found {
		s.held[node.VM], s.doubtful = true, true
		s.incomplete = s.incomplete || node.Unreadable || node.Problem == ""
		if zone := node.VM.Zone(); node.Unreadable && !slices.Contains(s.unreadable, zone) {
			s.unreadable = append(s.unreadable, zone)
		}
		if node.Problem != "" && !ScalingDown(node.Node) {
			s.leftOut = append(s.leftOut, node)
		}
		return
	}
	s.nodes[node.VM], s.byName[node.Name] = node, node.VM
	if where := (place{node.VM.Zone(), node.Subnetwork}); !slices.Contains(s.places, where) {
		s.places = append(s.places, where)
	}
	if !node.HasIPv6 {
		s.withoutIPv6 = append(s.withoutIPv6, node.VM)
	}
	if len(cfg.NodeTags) > 0 && !cfg.UnmanagedFirewalls && !node.hasAny(cfg.NodeTags) {
		s.unselected = append(s.unselected, node.VM)
	}
	if ScalingDown(node.Node) {
		s.held[node.VM] = true
		return
	}
	s.Members = append(s.Members, node.VM)
	subnet := node.Labels[LabelNodeSubnet]
	if subnet != "" && cfg.Subnetwork.Name != "" && subnet != cfg.Subnetwork.Name {
		s.otherSubnet = append(s.otherSubnet, node.VM)
	}
}

// ownTag returns the longest of a VM's tags with which its name begins.
func ownTag(node Node) string {
	var longest string
	for _, tag := range node.Tags {
		if len(tag) > len(longest) && strings.HasPrefix(node.VM.Name(), tag) {
			longest = tag
		}
	}
	return longest
}

func (n Node) hasAny(tags []string) bool {
	return slices.ContainsFunc(n.Tags, func(tag string) bool { return slices.Contains(tags, tag) })
}

// Incomplete reports whether a zone has yet to say something about a node's VM.
func (s NodeSet) Incomplete() bool { return s.incomplete }

// Holds reports whether a VM must stay wherever it is a member.
func (s NodeSet) Holds(vm model.VM) bool {
	return s.held[vm] || s.held[model.VMIn("", vm.Name())] || slices.Contains(s.unreadable, vm.Zone())
}

// AgreesToRemove reports whether a removal that was planned for an earlier set is
// still right: none of its VMs has come back, and one of the planned members remains.
func (s NodeSet) AgreesToRemove(planned NodeSet, vms []model.VM) bool {
	cameBack := func(vm model.VM) bool {
		return s.Holds(vm) || model.Contains(s.Members, vm) && !model.Contains(planned.Members, vm)
	}
	return !slices.ContainsFunc(vms, cameBack) && len(model.Common(s.Members, planned.Members)) > 0
}

// Replaced returns the members whose VM has been made again with another IP, so that their endpoint gets no traffic.
func (s NodeSet) Replaced(group model.EndpointGroup) []model.VM {
	return slices.DeleteFunc(slices.Clone(group.Members), func(vm model.VM) bool {
		listed, current := group.IPs[vm], s.nodes[vm].IP
		return !listed.IsValid() || !current.IsValid() || listed == current
	})
}

// withIPs returns a group that has its members' IPs, among them those of the VMs that have just been added.
func (s NodeSet) withIPs(group model.EndpointGroup, added []model.VM) model.EndpointGroup {
	ips := make(map[model.VM]netip.Addr, len(group.Members))
	for _, vm := range group.Members {
		ips[vm] = group.IPs[vm]
	}
	for _, vm := range added {
		ips[vm] = s.nodes[vm].IP
	}
	group.IPs = ips
	return group
}

// atRest returns the members of a pool or group: the eligible ones, and those of its live ones that are held.
func (s NodeSet) atRest(live, eligible []model.VM) []model.VM {
	stay := slices.DeleteFunc(model.Without(live, eligible), func(vm model.VM) bool { return !s.Holds(vm) })
	if len(stay) == 0 {
		return eligible
	}
	return model.Set(eligible, stay)
}

// holdsIn reports whether a zone has a VM that is held.
func (s NodeSet) holdsIn(zone string) bool {
	for vm := range s.held {
		if vm.Zone() == zone || vm.Zone() == "" {
			return true
		}
	}
	return false
}

// complete reports whether every node's tags are known.
func (s NodeSet) complete() bool { return len(s.Members) > 0 && !s.doubtful }

// selectedBy reports whether every node that was found has one of the tags.
func (s NodeSet) selectedBy(tags []string) bool {
	for _, node := range s.nodes {
		if !node.hasAny(tags) {
			return false
		}
	}
	return len(tags) > 0
}

func (s NodeSet) namesOf(vms []model.VM) []string {
	var names []string
	for _, vm := range vms {
		if node, found := s.nodes[vm]; found {
			names = append(names, node.Name)
		}
	}
	return names
}
