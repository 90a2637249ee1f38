package planner

import (
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// checkTags refuses target tags that would open every VM, or close the nodes.
func (c choices) checkTags() error {
	if c.Config.UnmanagedFirewalls {
		return nil
	}
	traffic := c.stem().TrafficFirewall()
	for _, key := range []model.Key{traffic, c.probeFirewall()} {
		if cut := c.cutOffBy(key); len(cut) > 0 {
			return loadbalancer.Refusef(loadbalancer.ReasonNoNodeTags,
				"node-tags %v in gce.conf would make firewall %s cut off %d nodes (%s): correct it, or tag their VMs",
				c.Config.NodeTags, key, len(cut), listOf(c.Nodes.namesOf(cut)))
		}
	}
	if c.tagsSelectNoNode() {
		return loadbalancer.Refusef(loadbalancer.ReasonNoNodeTags,
			"no node's VM has any of node-tags %v in gce.conf: correct it, or tag the VMs", c.Config.NodeTags)
	}
	if len(c.tagsFor(traffic)) == 0 {
		return loadbalancer.Refusef(loadbalancer.ReasonNoNodeTags,
			"no node has a VM with a network tag for the firewall to target: add a node, or set node-tags in gce.conf")
	}
	return nil
}

func (in Input) tagsSelectNoNode() bool {
	return len(in.Nodes.unselected) > 0 && len(in.Nodes.unselected) == len(in.Nodes.nodes)
}

// firewallAdmitsNoNode reports whether the eligible nodes have neither the configured tags nor the live ones.
func (in Input) firewallAdmitsNoNode() bool {
	live, _ := in.firewall(in.stem().TrafficFirewall())
	admitted := func(vm model.VM) bool {
		return !model.Contains(in.Nodes.unselected, vm) || in.Nodes.nodes[vm].hasAny(live.Tags)
	}
	return len(live.Tags) > 0 && !slices.ContainsFunc(in.Nodes.Members, admitted)
}

// cutOffBy returns the VMs that a firewall admits now, and would not with the configured tags.
func (in Input) cutOffBy(key model.Key) []model.VM {
	live, _ := in.firewall(key)
	if len(in.Nodes.unselected) == 0 || in.keepsAdoptedTags(live) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(in.Nodes.unselected), func(vm model.VM) bool {
		return !in.Nodes.nodes[vm].hasAny(live.Tags)
	})
}

// keepsAdoptedTags leaves upstream's tags alone while they work, since upstream never corrects them either.
func (in Input) keepsAdoptedTags(live model.Firewall) bool {
	rule, exists := model.Find[model.ForwardingRule](in.live(), in.Spec.Base.Key(model.KindForwardingRule))
	adopted := exists && !rule.Internal && rule.Owner.Cluster == "" && in.Spec.Interruptions != Allowed
	return adopted && in.Nodes.selectedBy(live.Tags)
}

// tagsFor returns the target tags that a firewall should end with.
func (c choices) tagsFor(key model.Key) []string {
	live, _ := c.firewall(key)
	switch {
	case slices.Equal(live.Tags, c.Nodes.Tags) && len(live.Tags) > 0:
		return live.Tags
	case c.keepsAdoptedTags(live), len(c.cutOffBy(key)) > 0:
		return live.Tags
	case len(live.Tags) == 0 && (len(c.Nodes.Tags) == 0 || c.tagsSelectNoNode()):
		// The nodes give no usable tag, but the Service's other firewall has some that work.
		traffic, _ := c.firewall(c.stem().TrafficFirewall())
		probes, _ := c.firewall(c.probeFirewall())
		return model.Set(traffic.Tags, probes.Tags)
	case c.Nodes.complete() && c.retryAfter() == 0:
		return c.Nodes.Tags
	default:
		// A member that is in doubt, still draining or not yet replaced may need one of the live tags.
		return model.Set(live.Tags, c.Nodes.Tags)
	}
}

// withOldTags keeps a firewall's live tags for as long as old nodes get traffic.
func (t *transition) withOldTags(firewall model.Firewall) model.Firewall {
	live, _ := model.Find[model.Firewall](t.state, firewall.Key())
	if len(model.Without(live.Tags, firewall.Tags)) > 0 && t.nodesAreLeaving() {
		firewall.Tags = model.Set(firewall.Tags, live.Tags)
	}
	return firewall
}

// admitNewNodes adds the tags of nodes that are about to get traffic.
func (t *transition) admitNewNodes() {
	for _, key := range []model.Key{t.stem().TrafficFirewall(), t.probeFirewall()} {
		firewall, _ := model.Find[model.Firewall](t.state, key)
		wanted, _ := model.Find[model.Firewall](t.wanted, key)
		lacksTags := len(firewall.Tags) > 0 && len(model.Without(wanted.Tags, firewall.Tags)) > 0
		if lacksTags && !t.Nodes.selectedBy(firewall.Tags) {
			firewall.Tags = wanted.Tags
			patch(t, t.withOldTags(firewall))
		}
	}
}
