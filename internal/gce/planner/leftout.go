package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// namedNodes bounds a list of names, since an Event holds about a kilobyte.
const namedNodes = 10

// nodesLeftOut names the nodes that get none of the Service's traffic, by cause.
func (c choices) nodesLeftOut() []loadbalancer.Notice {
	byCause := map[string][]string{}
	add := func(cause string, names ...string) {
		if len(names) > 0 {
			byCause[cause] = append(byCause[cause], names...)
		}
	}
	if len(c.Nodes.leftOut) > 0 {
		serving := map[string]bool{}
		for _, vm := range c.liveMembers() {
			serving[vm.Name()] = true
		}
		for _, node := range c.Nodes.leftOut {
			if !serving[node.VM.Name()] {
				add(node.Problem, node.Name)
			}
		}
	}
	add("have none of the node-tags in gce.conf, so the firewalls do not admit traffic to them",
		c.Nodes.namesOf(model.Common(c.Nodes.unselected, c.Nodes.Members))...)
	for vm, why := range c.Observed.Rejected[c.Spec.Members] {
		add("are refused as members: "+why, c.Nodes.namesOf([]model.VM{vm})...)
	}
	if c.Spec.Members == model.KindInstanceGroup {
		c.nodesLeftOutOfGroups(add)
	} else if c.Spec.UsesEndpointGroups() {
		c.nodesLeftOutOfEndpointGroups(add)
	}

	var notices []loadbalancer.Notice
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonNodesLeftOut,
			"%d nodes (%s) %s", len(byCause[cause]), listOf(byCause[cause]), cause))
	}
	return notices
}

func listOf(names []string) string {
	names = model.Set(names)
	if more := len(names) - namedNodes; more > 0 {
		names = append(names[:namedNodes], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
