package fake

import (
	"cmp"
	"slices"

	"google.golang.org/api/compute/v1"
)

// healthReport answers getHealth: one status for each wanted member and each IP that it serves.
func (c *Cloud) healthReport(at ref, wanted func(membership) bool) ([]*compute.HealthStatus, error) {
	c.mu.Lock()
	t := c.live.target(at)
	if t == nil {
		c.mu.Unlock()
		return nil, errNotFound(at)
	}
	t.members = slices.DeleteFunc(t.members, func(m membership) bool { return !wanted(m) })
	rules := c.live.rulesByIP(at)
	rounds := make([]probeRound, len(rules))
	for i, rule := range rules {
		rounds[i] = c.probe(t, ipOfRule(rule))
	}
	vms := make([]*compute.Instance, len(t.members))
	for i, m := range t.members {
		vms[i] = cmp.Or(c.live.instances.get(m.vm), &compute.Instance{})
	}
	c.mu.Unlock()

	var statuses []*compute.HealthStatus
	for i, rule := range rules {
		for j, m := range t.members {
			status := healthStatus(rule, m, vms[j], rounds[i].isHealthy(m.vm))
			if t.weighted {
				rounds[i].reportWeight(m.vm, status)
			}
			statuses = append(statuses, status)
		}
	}
	return statuses, nil
}

func healthStatus(
	rule *compute.ForwardingRule, m membership, vm *compute.Instance, healthy bool,
) *compute.HealthStatus {
	state := "UNHEALTHY"
	if healthy {
		state = "HEALTHY"
	}
	status := &compute.HealthStatus{
		Instance: m.vm.link(), HealthState: state,
		IpAddress: rule.IPAddress, ForwardingRule: rule.SelfLink, ForwardingRuleIp: rule.IPAddress,
	}
	isIPv6 := ipOfRule(rule).Is6()
	if isIPv6 || m.group.collection() == endpointGroups {
		status.IpAddress = primaryNIC(vm).NetworkIP
	}
	if isIPv6 {
		status.HealthState, status.Ipv6HealthState = "", state
	}
	if ip := ipv6Of(vm); isIPv6 && ip.IsValid() {
		status.Ipv6Address = ip.String()
	}
	return status
}

// rulesByIP returns one rule for each IP that leads to a target, or one blank rule if none does.
func (w *world) rulesByIP(target ref) []*compute.ForwardingRule {
	var rules []*compute.ForwardingRule
	seen := map[string]bool{}
	for _, rule := range w.rules.under("projects", "") {
		if targetOf(rule) == target && !seen[rule.IPAddress] {
			rules, seen[rule.IPAddress] = append(rules, rule), true
		}
	}
	if len(rules) == 0 {
		return []*compute.ForwardingRule{{}}
	}
	return rules
}
